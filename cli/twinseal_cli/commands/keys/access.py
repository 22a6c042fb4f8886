"""Authentication for `twinseal keys`: with a key file or with an admin token."""

from dataclasses import replace
from pathlib import Path

import click

from twinseal.address import canonicalize_name
from twinseal.directory.admin import AdminClient
from twinseal.directory.client import DirectoryClient
from twinseal.directory.settings import AdminSettings
from twinseal.directory.statements import LookupResponse
from twinseal.keys.files import load_keyring, save_keyring
from twinseal.keys.keyring import Keyring
from twinseal.keys.public import Kind, PublicKey, Scheme, format_fingerprint
from twinseal.keys.secret import SecretKey
from twinseal.protection import describe_weakening
from twinseal_cli.options import EXISTING_FILE, NEW_FILE
from twinseal_cli.passphrase import Passphrase

admin_option = click.option(
    "--admin",
    "admin_file",
    type=NEW_FILE,
    default="admin.toml",
    envvar="TWINSEAL_ADMIN",
    show_default=True,
    show_envvar=True,
    help="The admin's configuration, which `init` writes.",
)
own_key_option = click.option("--key", "key_path", type=EXISTING_FILE, help="Act as its owner.")


def load_admin_client(path: Path) -> AdminClient:
    if not path.exists():
        raise click.UsageError(f"there is no {path}: give --admin, or set TWINSEAL_ADMIN")
    return AdminClient(AdminSettings.load(path))


def parse_holder_name(text: str) -> str:
    return canonicalize_name(text.strip())


def describe_foreign_key(answer: LookupResponse, keyring: Keyring) -> str | None:
    """Return a warning if the user's published key in `answer` is not in `keyring`."""
    if not answer.own or answer.own in (each.public.fingerprint for each in keyring.keys):
        return None
    return (
        f"the server publishes another key for you, {format_fingerprint(answer.own)};"
        " if that is not yours, tell your admin"
    )


def warn_of_weaker_delivery(directory: DirectoryClient, key: PublicKey) -> None:
    """Warn if a gateway or recovery key weakens the protection of mail to `key`'s holder."""
    if key.scheme is not Scheme.POST_QUANTUM:
        return
    address = key.name if key.kind is Kind.PERSON else f"postmaster@{key.name}"
    answer = directory.look_up_addresses([address])[address]
    if isinstance(answer, LookupResponse):
        # For a gateway, the postmaster's answer only supplies the domain's recovery key.
        other_keys = [
            each
            for each in answer.public_keys
            if key.kind is Kind.PERSON or each.kind is Kind.RECOVERY
        ]
        if weakening := describe_weakening([key, *other_keys]):
            click.echo(f"Warning: for mail to {key.name}, {weakening}", err=True)


class KeyFile:
    """A key file that is rewritten in place, with its existing passphrase."""

    def __init__(self, path: Path, passphrase: Passphrase) -> None:
        self.path = path
        self._passphrase = passphrase
        self.keyring = load_keyring(path, passphrase.read_existing_passphrase)

    def save_keyring(self, keyring: Keyring) -> None:
        save_keyring(self.path, keyring, self._passphrase.cached_value, replace=True)
        self.keyring = keyring

    def set_current_key(self, key: SecretKey) -> None:
        other_keys = (each for each in self.keyring.keys if each.public != key.public)
        self.save_keyring(replace(self.keyring, keys=(key, *other_keys)))
