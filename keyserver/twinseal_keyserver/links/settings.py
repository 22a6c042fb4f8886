"""The `[links]` table of keyserver.toml."""

from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, ValidationInfo, model_validator

from twinseal.config import RelativePath, Settings, read_config_file, resolve_relative_path
from twinseal.directory.transport import is_loopback


def _validate_endpoint(text: str) -> str:
    parts = urlsplit(url := text.strip().rstrip("/"))
    is_plain_allowed = parts.scheme == "http" and is_loopback(parts.hostname or "")
    is_bare = not (parts.path or parts.query or parts.username) and parts.port != 0
    if not (is_bare and parts.hostname and (parts.scheme == "https" or is_plain_allowed)):
        raise ValueError(
            "must be a URL with no bucket, like https://s3.example.org; http is only for 127.0.0.1"
        )
    return url


def _resolve_data_path(path: Path, info: ValidationInfo) -> Path:
    """Unlike a `RelativePath`, it is not among the files that are copied to a service."""
    resolved = resolve_relative_path(path, info)
    (info.context or {}).get("referenced_paths", [resolved]).remove(resolved)
    return resolved


def _read_secret_key(name: str, info: ValidationInfo) -> str:
    """Unlike `SecretFromFile` it has no minimum length, as the storage service chooses it."""
    path = resolve_relative_path(Path(name), info)
    try:
        secret = read_config_file(path).decode("utf-8-sig").strip()
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    if len(secret.split()) != 1:
        raise ValueError(f"{path} must hold the secret key, and nothing else")
    return secret


class S3Settings(Settings):
    endpoint: Annotated[str, AfterValidator(_validate_endpoint)]
    bucket: str = Field(pattern=r"^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$")
    prefix: str = Field(default="", pattern=r"^([\w-][\w.-]*/?)*$")
    region: str = Field(default="us-east-1", pattern=r"^[\w-]+$")
    access_key: str = Field(pattern=r"^\S+$")
    secret_key: Annotated[str, AfterValidator(_read_secret_key)] = Field(
        alias="secret_key_file", repr=False
    )
    ca_file: RelativePath | None = None


class LinkSettings(Settings):
    directory: Annotated[Path, AfterValidator(_resolve_data_path)] | None = None
    s3: S3Settings | None = None
    quota_bytes: int = Field(default=20 * 10**9, gt=0)

    @model_validator(mode="after")
    def _require_one_backend(self) -> Self:
        if bool(self.directory) == bool(self.s3):
            raise ValueError('give either a directory, like "data/links", or [links.s3]')
        return self
