"""Settings for a connection between two services of one site: loopback, or pinned TLS."""

import ssl
from pathlib import Path
from typing import Annotated, Self

from cryptography import x509
from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from twinseal.config import (
    Endpoint,
    HostPort,
    RelativePath,
    SecretFromFile,
    Settings,
    read_config_file,
)
from twinseal.directory.transport import Transport, is_loopback


def _validate_pinned_certificate(path: Path) -> Path:
    """Reject a CA: host names are not checked, so every certificate it issued would be accepted."""
    try:
        (certificate,) = x509.load_pem_x509_certificates(read_config_file(path))
        certificate.verify_directly_issued_by(certificate)
        if not certificate.extensions.get_extension_for_class(x509.BasicConstraints).value.ca:
            return path
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except ValueError, x509.ExtensionNotFound:
        pass
    raise ValueError(f"{path} must be one self-signed certificate and no CA, like hop.crt")


class Hop(Settings):
    """`certificate` authenticates the server, and `secret` authenticates the client."""

    certificate: Annotated[RelativePath, AfterValidator(_validate_pinned_certificate)] | None = None
    address: HostPort
    secret: SecretFromFile = Field(alias="secret_file", repr=False)

    @field_validator("address")
    @classmethod
    def _validate_address(cls, address: Endpoint, info: ValidationInfo) -> Endpoint:
        if info.data.get("certificate", "invalid") is None and not is_loopback(address.host):
            raise ValueError("must be a loopback address, unless this hop has a certificate")
        return address

    def create_client_tls_context(self) -> ssl.SSLContext | None:
        if not self.certificate:
            return None
        context = ssl.create_default_context(cafile=self.certificate)
        context.check_hostname = False
        return context

    def create_transport(self) -> Transport:
        url = f"{'https' if self.certificate else 'http'}://{self.address}"
        return Transport(url, self.create_client_tls_context(), self.secret, timeout=8)


class ListeningHop(Hop):
    key: RelativePath | None = None

    @model_validator(mode="after")
    def _validate_key_pair(self) -> Self:
        try:
            if bool(self.key) == bool(self.certificate):
                self.create_server_tls_context()
                return self
        except OSError:
            pass
        raise ValueError("certificate and key must be a pair of PEM files that can be read")

    def create_server_tls_context(self) -> ssl.SSLContext | None:
        if not self.certificate:
            return None
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(self.certificate, self.key, password="")
        return context
