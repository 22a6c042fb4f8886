"""Pinning a key server, and creating the client for a key file's pin."""

import sys
from collections.abc import Callable
from pathlib import Path

import click

from twinseal.directory.cache import create_user_client
from twinseal.directory.client import DirectoryClient, fetch_document
from twinseal.directory.pin import Pin, parse_fingerprint
from twinseal.directory.transport import Transport
from twinseal.errors import LookupFailedError, TwinsealError
from twinseal.keys.keyring import Keyring
from twinseal.keys.public import format_fingerprint
from twinseal_cli.options import EXISTING_FILE


def add_pinning_options[Command: Callable[..., object]](command: Command) -> Command:
    ca = click.option("--ca", type=EXISTING_FILE, help="The server's CA, if that is private.")
    return ca(
        create_fingerprint_option("The server's directory key; otherwise you are asked.")(command)
    )


def create_fingerprint_option[Command: Callable[..., object]](
    help_text: str,
) -> Callable[[Command], Command]:
    return click.option("--fingerprint", type=parse_fingerprint, metavar="HEX", help=help_text)


def confirm_fingerprint(subject: str, fingerprint: str, instruction: str) -> None:
    click.echo(f"{subject} has the fingerprint\n  {format_fingerprint(fingerprint)}", err=True)
    if not sys.stdin.isatty():
        raise click.UsageError(f"{instruction}, then repeat the command with it as --fingerprint")
    if not click.confirm(f"{instruction.capitalize()}. Is it right?", err=True):
        raise TwinsealError("nothing was changed; find out why the fingerprints differ")


def pin_key_server(url: str, ca_file: Path | None, fingerprint: str | None) -> Pin:
    """Return a pin on the directory key at `url`, which must match `fingerprint`.

    If `fingerprint` is None, prompt the user to confirm the server's.
    """
    ca = _read_ca_certificates(ca_file) if ca_file else None
    transport = Transport(url, ca)
    try:
        document = fetch_document(transport)
    except LookupFailedError as error:
        if ca or "not trusted" not in str(error):
            raise
        raise LookupFailedError(f"{error}; if its CA is private, give that as --ca") from None
    if fingerprint is None:
        subject = f"The key server of {', '.join(sorted(document.own))!a}"
        confirm_fingerprint(
            subject, document.key.fingerprint, "compare it with what its admin says"
        )
    elif not document.contains_key(fingerprint):
        actual = format_fingerprint(document.key.fingerprint)
        raise TwinsealError(f"the server's fingerprint is {actual}, not that; ask its admin why")
    return Pin(transport.url, document.key.fingerprint, ca, document.raw)


def _read_ca_certificates(path: Path) -> str:
    from twinseal_deploy.tls.certificates import read_certificates_pem  # slow to import

    try:
        return read_certificates_pem(path)
    except ValueError:
        raise click.UsageError(f"{path} holds no certificate as PEM text, in UTF-8") from None


def create_directory_client(keyring: Keyring) -> DirectoryClient:
    if pin := Pin.from_keyring(keyring):
        return create_user_client(pin)
    raise click.UsageError("the key file names no key server: run `twinseal keys enrol` or `pin`")
