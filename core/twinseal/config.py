"""TOML configuration for the services, fully validated before startup."""

import os
import socket
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
)

from twinseal import limits
from twinseal.address import canonicalize_address, canonicalize_domain
from twinseal.errors import TwinsealError

_MAX_FILE_BYTES = 4 * limits.MIB
_MIN_SECRET_LENGTH, _MAX_SECRET_LENGTH = 20, 1000  # the maximum fits in an SMTP AUTH command
_ERROR_TEXTS = {"extra_forbidden": "this name is unknown; check its spelling and its table"}


class ConfigError(TwinsealError):
    """Invalid configuration. Each argument is one error, with its file and field path."""

    def __str__(self) -> str:
        return "; ".join(self.args)


class Endpoint(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @classmethod
    def parse(cls, text: object) -> Endpoint:
        host, _, port = str(text).strip().rpartition(":")
        if not (host and port.isdecimal() and 0 < int(port) < 65536):
            raise ValueError("must be HOST:PORT")
        return cls(host.strip("[]"), int(port))

    def bind_socket(self) -> socket.socket:
        """Return a socket bound to this address. It refuses connections until `listen`."""
        try:
            family, socket_type, protocol, _, address = socket.getaddrinfo(
                *self, 0, socket.SOCK_STREAM
            )[0]
            bound_socket = socket.socket(family, socket_type, protocol)
            bound_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            bound_socket.bind(address)
        except OSError as error:
            raise ConfigError(f"cannot listen on {self}: {error.strerror}") from None
        return bound_socket


def read_config_file(path: Path) -> bytes:
    with path.open("rb") as file:
        content = file.read(_MAX_FILE_BYTES + 1)
    if len(content) > _MAX_FILE_BYTES:
        raise ValueError("the file is past the limit of 4 MiB; check that it is the right one")
    return content


def resolve_relative_path(path: Path, info: ValidationInfo) -> Path:
    if path == Path():
        raise ValueError("must name a file or directory")
    context = info.context or {}
    path = Path(context.get("directory", ""), os.path.expanduser(path))
    context.get("referenced_paths", []).append(path)
    return path


def _read_secret(name: object, info: ValidationInfo) -> str:
    path = resolve_relative_path(Path(str(name)), info)
    try:
        secret = read_config_file(path).decode("utf-8-sig").strip()
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    if not (_MIN_SECRET_LENGTH <= len(secret) <= _MAX_SECRET_LENGTH and secret.isascii()):
        raise ValueError(f"{path} must hold at least 20 random ASCII characters, and at most 1,000")
    return secret


HostPort = Annotated[Endpoint, BeforeValidator(Endpoint.parse)]
RelativePath = Annotated[Path, AfterValidator(resolve_relative_path)]
SecretFromFile = Annotated[str, BeforeValidator(_read_secret)]
Domain = Annotated[str, AfterValidator(lambda text: canonicalize_domain(text.strip()))]
Address = Annotated[str, AfterValidator(lambda text: canonicalize_address(text.strip()))]
case_insensitive = BeforeValidator(
    lambda value: value.strip().lower() if isinstance(value, str) else value
)


def format_validation_errors(errors: Iterable[Mapping[str, Any]]) -> list[str]:
    """Format pydantic's `errors` as "field path: message", omitting the input values."""
    lines = (
        f"{_format_field_path(error['loc'])}: {_ERROR_TEXTS.get(error['type'], error['msg'])}"
        for error in errors
    )
    return [line.removeprefix(": ").replace("Value error, ", "") for line in lines]


def _format_field_path(location: Iterable[str | int]) -> str:
    """Format `location` with 1-based indexes, such as rule[2].to[1]."""
    parts = (
        f"[{segment + 1}]" if isinstance(segment, int) else f".{segment}" for segment in location
    )
    return "".join(parts).removeprefix(".").removesuffix(".[key]")


class Settings(BaseModel):
    """Base model: unknown settings are errors, and paths are relative to the TOML file."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    @classmethod
    def load(cls, path: Path, referenced_paths: list[Path] | None = None) -> Self:
        """Load and validate `path`, appending each path in it to `referenced_paths`."""
        context = {
            "directory": path.absolute().parent,
            "referenced_paths": [] if referenced_paths is None else referenced_paths,
        }
        try:
            table = tomllib.loads(read_config_file(path).decode("utf-8-sig"))
            return cls.model_validate(table, context=context)
        except UnicodeDecodeError:
            raise ConfigError(f"{path}: not UTF-8; save it as UTF-8") from None
        except tomllib.TOMLDecodeError as error:
            raise ConfigError(f"{path}: not valid TOML: {error}") from None
        except ValidationError as error:
            messages = (
                f"{path}: {message}" for message in format_validation_errors(error.errors())
            )
            raise ConfigError(*messages) from None
        except RecursionError:
            raise ConfigError(f"{path}: not valid TOML: it is nested too deeply") from None
        except (
            ValueError
        ) as error:  # tomllib also raises this, for an integer with thousands of digits
            raise ConfigError(f"{path}: {error}") from None


class ProcessSettings(Settings):
    """Settings shared by the gateway and the key server."""

    workers: int | None = Field(default=None, ge=1, le=256)
    stop_seconds: float = Field(default=20, ge=0, le=3600)
    metrics: HostPort | None = None

    @property
    def worker_count(self) -> int:
        return self.workers or os.process_cpu_count() or 1
