"""A pin as a table in a configuration file."""

import re
import ssl
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from twinseal.config import RelativePath, SecretFromFile, Settings
from twinseal.directory.pin import Pin, parse_fingerprint
from twinseal.errors import BadKeyError
from twinseal.keys.files import read_key_text

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[\w\s+/=]*-----END CERTIFICATE-----", re.A)


def read_ca_certificates(path: Path) -> str:
    """Return only the PEM blocks in `path`: `ssl` rejects a bundle's non-ASCII comments."""
    certificates = _CERTIFICATE.findall(read_key_text(path))
    return "".join(
        f"{line.strip()}\n" for certificate in certificates for line in certificate.splitlines()
    )


def _validate_ca_file(path: Path) -> Path:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(
            cadata=read_ca_certificates(path)
        )
    except ssl.SSLError, ValueError:
        raise ValueError(f"{path} must hold certificates, as PEM") from None
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except BadKeyError as error:
        raise ValueError(f"{path}: {error}") from None
    return path


CaFile = Annotated[RelativePath, AfterValidator(_validate_ca_file)]


class PinSettings(Settings):
    url: str
    fingerprint: Annotated[str, AfterValidator(parse_fingerprint)]
    ca_file: CaFile | None = None

    def load_pin(self) -> Pin:
        ca = read_ca_certificates(self.ca_file) if self.ca_file else None
        return Pin(self.url, self.fingerprint, ca)


class AdminSettings(PinSettings):
    """The contents of admin.toml."""

    token: SecretFromFile = Field(alias="token_file", repr=False)
