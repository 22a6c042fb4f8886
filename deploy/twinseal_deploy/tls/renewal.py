"""Replacing a site's TLS certificate."""

import json
import ssl
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import tomlkit
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from twinseal.config import ConfigError
from twinseal.directory.settings import AdminSettings
from twinseal.io.output import write_file
from twinseal.keys.files import load_keyring, save_keyring
from twinseal_deploy.site.files import rewrite_file
from twinseal_deploy.site.init import ProvidedCertificate
from twinseal_deploy.tls.certificates import (
    Credential,
    make_server_certificate,
    read_certificates_pem,
    read_subject_names,
)

_LOOPBACK = ("localhost", "127.0.0.1")
_HANDSHAKE_ROUND_TRIPS = 3  # with a HelloRetryRequest (RFC 8446 section 4.1.4)


def renew_private_certificate(directory: Path) -> None:
    if not (directory / "ca.key").exists():
        raise ConfigError(f"there is no {directory / 'ca.key'}: put it back, or give --tls-cert")
    key = load_pem_private_key((directory / "ca.key").read_bytes(), None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    authority = Credential(x509.load_pem_x509_certificate((directory / "ca.crt").read_bytes()), key)
    server = make_server_certificate(authority, *read_subject_names(directory / "tls.crt"))
    _write_credential(directory, server.certificate_pem, server.key_pem)


def install_certificate(directory: Path, certificate: ProvidedCertificate) -> bool:
    """Copy `certificate` into the site. Return whether it replaces the CA that `init` made."""
    had_private_authority = (
        "Twinseal CA" in _load_leaf_certificate(directory).issuer.rfc4514_string()
    )
    hostnames = [
        name for name in read_subject_names(directory / "tls.crt") if name not in _LOOPBACK
    ]
    certificate.validate_hostnames(
        hostnames if had_private_authority else [_get_public_host(directory)]
    )
    if had_private_authority:  # its key is deleted, so this cannot be undone
        _check_chain(certificate)
    _write_credential(
        directory, read_certificates_pem(certificate.certificate), certificate.key.read_text()
    )
    if had_private_authority:
        _remove_private_authority(directory, (hostnames or _LOOPBACK)[0], certificate.authority)
    return had_private_authority


def _check_chain(certificate: ProvidedCertificate) -> None:
    """Verify `certificate` as the services will, by a handshake in memory."""
    server_context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    server_context.load_cert_chain(certificate.certificate, certificate.key)
    client_context = ssl.create_default_context(cafile=certificate.authority)
    client_context.check_hostname = False
    to_client, to_server = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = client_context.wrap_bio(to_client, to_server)
    server = server_context.wrap_bio(to_server, to_client, server_side=True)
    try:
        for peer in (client, server) * _HANDSHAKE_ROUND_TRIPS:
            with suppress(ssl.SSLWantReadError):
                peer.do_handshake()
    except ssl.SSLCertVerificationError as error:
        raise ConfigError(
            f"the services would not trust {certificate.certificate} ({error.verify_message});"
            " give it with its whole chain, and its CA as --tls-ca if that is private"
        ) from None


def _load_leaf_certificate(directory: Path) -> x509.Certificate:
    return x509.load_pem_x509_certificates((directory / "tls.crt").read_bytes())[0]


def _get_public_host(directory: Path) -> str:
    return urlsplit(AdminSettings.load(directory / "admin.toml").url).hostname or ""


def _write_credential(directory: Path, certificate: str, key: str) -> None:
    for name, text, mode in (("tls.key", key, 0o600), ("tls.crt", certificate, 0o644)):
        if (directory / name).is_symlink():
            (directory / name).unlink()
            write_file(directory / name, text, mode=mode)
        else:
            rewrite_file(directory / name, text)


def _replace_prefix(table: dict[str, Any], key: str, old: str, new: str) -> None:
    if isinstance(value := table.get(key), str) and value.startswith(old):
        table[key] = new + value.removeprefix(old)


def _remove_private_authority(directory: Path, hostname: str, authority: Path | None) -> None:
    """A public certificate does not name loopback, so the services must now use the host's name."""
    tracker_configs = [each.name for each in directory.glob("tracker.toml")]
    for name in ("gateway.toml", "keyserver.toml", "admin.toml", *tracker_configs):
        config = tomlkit.parse((directory / name).read_text(encoding="utf-8-sig"))
        for table in (config, *(value for value in config.values() if isinstance(value, dict))):
            for key in ("url", "reader_url"):
                _replace_prefix(table, key, "https://127.0.0.1:", f"https://{hostname}:")
            if table.get("starttls", True):
                _replace_prefix(table, "server", "127.0.0.1:", f"{hostname}:")
            if not authority and table.get("ca_file") == "ca.crt":
                del table["ca_file"]
        rewrite_file(directory / name, config.as_string())
    (directory / "ca.key").unlink(missing_ok=True)
    if authority:
        rewrite_file(directory / "ca.crt", read_certificates_pem(authority))
    else:
        (directory / "ca.crt").unlink()
        policies = json.loads((directory / "policies.json").read_bytes())
        policies["policies"].pop("Certificates", None)
        rewrite_file(directory / "policies.json", json.dumps(policies, indent=2) + "\n")
    pin, path = AdminSettings.load(directory / "admin.toml").load_pin(), directory / "gateway.key"
    save_keyring(path, pin.add_to_keyring(load_keyring(path)), replace=True)
