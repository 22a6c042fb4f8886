"""Generates a new site's secrets, configuration files and key directory."""

import secrets
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from cryptography.hazmat.primitives.asymmetric import ed25519, rsa

from twinseal.directory.settings import AdminSettings
from twinseal.io.output import write_file
from twinseal.keys.files import save_keyring
from twinseal.keys.keyring import Keyring
from twinseal.keys.public import Kind, PublicKey, Scheme
from twinseal.keys.secret import SecretKey
from twinseal_deploy.site import tracker
from twinseal_deploy.site.originals import save_original
from twinseal_deploy.tls.certificates import (
    encode_private_key,
    make_self_signed_certificate,
)
from twinseal_gateway.dkim.signing import SigningKey
from twinseal_keyserver.directory.registry import Registry
from twinseal_keyserver.server import create_directory
from twinseal_keyserver.settings import KeyServerSettings
from twinseal_keyserver.storage.database import WriteTransaction

if TYPE_CHECKING:
    from twinseal_deploy.site.model import Site

DKIM_KEY_GENERATORS: dict[str, Callable[[], SigningKey]] = {
    "twinseal-rsa": lambda: rsa.generate_private_key(65537, 2048),
    "twinseal-ed25519": ed25519.Ed25519PrivateKey.generate,
}


def write_site_files(site: Site, recovery: PublicKey | None) -> str:
    """Return the directory key's fingerprint."""
    for name in ("pinned", "mail", "spool", "log", Path(site.database_file).parent):
        (site.directory / name).mkdir(exist_ok=True)
    _write_secrets(site)
    for name, text in site.render_mail_files().items():
        (site.directory / name).parent.mkdir(parents=True, exist_ok=True)
        write_file(site.directory / name, text)
        save_original(site.directory, name, text)
    write_file(
        site.directory / "keyserver.toml", site.render_template("keyserver.toml"), mode=0o600
    )
    return _initialize_keys(site, recovery)


def write_dkim_keys(site: Site, domain: str) -> None:
    for selector, name in site.get_dkim_files(domain).items():
        if not (site.directory / name).exists():
            key = DKIM_KEY_GENERATORS[selector]()
            write_file(site.directory / name, encode_private_key(key), mode=0o600)


def create_gateway_key(
    registry: Registry, transaction: WriteTransaction, domain: str, scheme: Scheme
) -> SecretKey:
    """Generate and publish a key for `domain`, and return it with its certificate."""
    key = SecretKey.generate(domain, Kind.GATEWAY, scheme)
    return replace(key, public=registry.publish_key(transaction, key.public, "import"))


def save_gateway_key(site: Site, path: Path, key: SecretKey) -> None:
    """The file carries the directory's pin, from admin.toml."""
    pin = AdminSettings.load(site.directory / "admin.toml").load_pin()
    save_keyring(path, pin.add_to_keyring(Keyring((key,))))


def _write_secrets(site: Site) -> None:
    if site.gateways:
        make_self_signed_certificate("exim").save_files(site.directory, "hop")
    secret_names = [f"{name}.secret" for name in ("lmtp", "reinject", "outcomes", "directory")]
    if site.service_certificate and not site.microsoft_tenant:
        secret_names.append("tenant.secret")
    for name in (*secret_names, tracker.SECRET_NAME, "admin.token"):
        write_file(site.directory / name, secrets.token_urlsafe(32) + "\n", mode=0o600)
    write_dkim_keys(site, site.domain)
    write_file(site.directory / "passwords", "", mode=0o600)
    for name in ("aliases", "mailboxes"):
        write_file(site.directory / name, "")
    write_file(site.directory / "mail.secret", site.add_user("keyserver") + "\n", mode=0o600)
    if site.mail_service:
        write_file(site.directory / "relay.secret", site.add_user("relay") + "\n", mode=0o600)


def _initialize_keys(site: Site, recovery: PublicKey | None) -> str:
    """Create the directory and gateway keys, and write the files that pin the directory key."""
    registry = create_directory(KeyServerSettings.load(site.directory / "keyserver.toml"))
    with registry.database.begin_write("init") as change:
        gateway_key = create_gateway_key(registry, change, site.domain, site.scheme)
        if recovery:
            registry.publish_key(change, recovery, "turn recovery on")
        fingerprint = registry.authority.get_keys(change.connection).current.public.fingerprint
    registry.database.engine.dispose()
    for name in ("gateway.toml", "admin.toml", "policies.json"):
        write_file(site.directory / name, site.render_template(name, fingerprint=fingerprint))
    write_file(site.directory / tracker.CONFIG_NAME, tracker.render_tracker_config(site))
    save_gateway_key(site, site.directory / "gateway.key", gateway_key)
    return fingerprint
