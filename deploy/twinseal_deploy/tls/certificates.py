"""A private certificate authority, for a site that has no TLS certificate of its own."""

import ipaddress
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from twinseal.io.output import write_file

_AUTHORITY_DAYS = 3650
_SERVER_DAYS = 825  # the longest that Apple's systems accept
_LEAF = x509.BasicConstraints(ca=False, path_length=None)


@dataclass(frozen=True)
class Credential:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @property
    def certificate_pem(self) -> str:
        return self.certificate.public_bytes(serialization.Encoding.PEM).decode()

    @property
    def key_pem(self) -> str:
        return encode_private_key(self.key)

    def save_files(self, directory: Path, name: str) -> None:
        write_file(directory / f"{name}.crt", self.certificate_pem)
        write_file(directory / f"{name}.key", self.key_pem, mode=0o600)


def encode_private_key(key: PrivateKeyTypes) -> str:
    encoding, key_format = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(encoding, key_format, serialization.NoEncryption()).decode()


def read_certificates_pem(path: Path) -> str:
    """Return only the certificates in `path`: it may hold a key, and the copy is public."""
    certificates = x509.load_pem_x509_certificates(path.read_bytes())
    return "".join(each.public_bytes(serialization.Encoding.PEM).decode() for each in certificates)


def read_subject_names(certificate: Path) -> list[str]:
    leaf = x509.load_pem_x509_certificates(certificate.read_bytes())[0]
    extension = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName)
    return [str(name.value).lower() for name in extension.value]


def make_authority(names: Sequence[str]) -> Credential:
    """Create a CA name-constrained to `names` and loopback, so it cannot certify other hosts."""
    permitted = _build_general_names(names, ipaddress.ip_network)
    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    critical = [
        x509.BasicConstraints(ca=True, path_length=0),
        signs_certificates,
        x509.NameConstraints(permitted, None),
    ]
    return _issue_certificate(f"Twinseal CA for {names[0]}", None, _AUTHORITY_DAYS, critical, [])


def make_server_certificate(authority: Credential, *names: str) -> Credential:
    non_critical = [
        x509.SubjectAlternativeName(_build_general_names(names, ipaddress.ip_address)),
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.key.public_key()),
    ]
    return _issue_certificate(
        f"Twinseal on {names[0]}", authority, _SERVER_DAYS, [_LEAF], non_critical
    )


def make_self_signed_certificate(name: str) -> Credential:
    """Create a self-signed certificate for clients that pin it."""
    names = x509.SubjectAlternativeName(_build_general_names([name], ipaddress.ip_address))
    return _issue_certificate(f"Twinseal {name}", None, _AUTHORITY_DAYS, [_LEAF], [names])


def _build_general_names(
    names: Sequence[str], parse_ip: Callable[[str], Any]
) -> list[x509.GeneralName]:
    def to_general_name(name: str) -> x509.GeneralName:
        try:
            return x509.IPAddress(parse_ip(name))
        except ValueError:
            return x509.DNSName(name)

    return [to_general_name(name) for name in dict.fromkeys([*names, "localhost", "127.0.0.1"])]


def _issue_certificate(
    common_name: str,
    issuer: Credential | None,
    days: int,
    critical: Sequence[x509.ExtensionType],
    non_critical: Sequence[x509.ExtensionType],
) -> Credential:
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name[:64])])
    start = datetime.now(UTC) - timedelta(hours=1)
    builder = x509.CertificateBuilder(
        issuer_name=issuer.certificate.subject if issuer else subject,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=start,
        not_valid_after=start + timedelta(days=days),
    )
    for extension in [
        *critical,
        *non_critical,
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
    ]:
        builder = builder.add_extension(extension, critical=extension in critical)
    return Credential(builder.sign(issuer.key if issuer else key, hashes.SHA256()), key)
