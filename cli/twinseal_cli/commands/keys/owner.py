"""Commands for the owner of an enrolled key."""

from dataclasses import replace
from pathlib import Path

import click

from twinseal.address import get_domain
from twinseal.directory.client import DirectoryClient
from twinseal.directory.owner import KeyOwnerClient, attach_certificate
from twinseal.directory.statements import KeyStatus, LookupResponse
from twinseal.errors import TwinsealError
from twinseal.keys.keyring import NEXT_KEY_MEMBER, Keyring
from twinseal.keys.material import get_algorithm
from twinseal.keys.public import Kind, Role, Scheme, format_fingerprint
from twinseal.keys.secret import DEFAULT_LIFETIME_DAYS, SecretKey
from twinseal.protection import describe_weakening, get_weakest_scheme
from twinseal_cli.commands.keys.access import (
    KeyFile,
    admin_option,
    describe_foreign_key,
    load_admin_client,
    warn_of_weaker_delivery,
)
from twinseal_cli.describe import SCHEME_DESCRIPTIONS, describe_key, print_rows
from twinseal_cli.directory import create_directory_client
from twinseal_cli.options import key_option
from twinseal_cli.passphrase import Passphrase, passphrase_option


@click.command()
@key_option
@passphrase_option
def status(key_path: Path, passphrase: Passphrase) -> None:
    """Show what the key server says about your key, and who can read your mail."""
    keyring = KeyFile(key_path, passphrase).keyring
    key, directory = keyring.current.public, create_directory_client(keyring)
    record = directory.look_up_signer(key.fingerprint, get_domain(key.name))
    print_rows([*describe_key(key), ("Key server", directory.pin.url), ("Status", record.status)])
    if key.kind is not Kind.PERSON:
        return
    answer = directory.look_up_addresses([key.name])[key.name]
    if not isinstance(answer, LookupResponse):
        raise answer
    recovery = "off"
    if answer.recovery:
        recovery = f"ON: {answer.recovery.name} can read your mail, with the key "
        recovery += format_fingerprint(answer.recovery.fingerprint)
    delivery = "end to end" if answer.holder is Kind.PERSON else "opened by the gateway"
    print_rows(
        [("Delivery", delivery if answer.key else answer.no_key_reason), ("Recovery", recovery)]
    )
    if answer.key:
        weakening = describe_weakening([key, *answer.public_keys])
        weakest = SCHEME_DESCRIPTIONS[get_weakest_scheme(answer.public_keys)]
        print_rows(
            [("Protection", weakening.removeprefix("protection is ") if weakening else weakest)]
        )
    if warning := describe_foreign_key(answer, keyring):
        raise TwinsealError(warning)


@click.command()
@key_option
@click.option("--scheme", type=click.Choice(["hybrid", "post-quantum"]), help="By default, as now.")
@click.option(
    "--days", type=click.IntRange(0, 36500), default=DEFAULT_LIFETIME_DAYS, show_default=True
)
@click.option("--prepare", is_flag=True, help="Only add the new key to the file; publish it later.")
@click.option(
    "--compromised",
    is_flag=True,
    help="As an admin: enrol the new key afresh, and revoke the old one with its successors.",
)
@passphrase_option
@admin_option
def rotate(
    key_path: Path,
    scheme: str | None,
    days: int,
    prepare: bool,
    compromised: bool,
    passphrase: Passphrase,
    admin_file: Path,
) -> None:
    """Replace a person's or a gateway's key. The file keeps the old one, for old mail."""
    if prepare and compromised:
        raise click.UsageError("--compromised takes effect at once; leave out --prepare")
    admin = load_admin_client(admin_file) if compromised else None
    file = KeyFile(key_path, passphrase)
    keyring, old = file.keyring, file.keyring.current
    directory = create_directory_client(keyring)
    if not (old.public.kind.signs_mail and old.public.scheme):
        raise click.UsageError("only a person's or a gateway's key can be rotated")
    if compromised:
        keyring = _discard_unpublished_key(keyring, directory)
    new = None if compromised else keyring.next_key
    if new is None or (scheme and scheme != new.public.scheme):
        signing_algorithm = get_algorithm(old.jwks[Role.SIGN])
        assert signing_algorithm
        new_scheme = Scheme(scheme or old.public.scheme)
        new = SecretKey.generate(
            old.public.name, old.public.kind, new_scheme, signing_algorithm, days or None
        )
        # Save before publishing: mail may be sealed to the key as soon as it is published.
        members = keyring.other_members | {NEXT_KEY_MEMBER: new.public.fingerprint}
        file.save_keyring(replace(keyring, keys=(*keyring.keys, new), other_members=members))
    if prepare:
        click.echo(f"Copy {key_path} to every place that uses it, then rotate without --prepare.")
        return
    if admin:
        list(admin.import_keys([new.public], replace=True))
        admin.post_update(
            "revocations", fingerprint=old.public.fingerprint, reason=KeyStatus.COMPROMISED
        )
        click.echo(f"Revoked as compromised: {format_fingerprint(old.public.fingerprint)}")
    certificate = KeyOwnerClient(directory, new).fetch_certificate() or KeyOwnerClient(
        directory, old
    ).rotate_key(new.public)
    del file.keyring.other_members[NEXT_KEY_MEMBER]
    file.set_current_key(attach_certificate(new, certificate))
    click.echo(f"New fingerprint: {format_fingerprint(new.public.fingerprint)}")
    click.echo(f"Back up {key_path} again: older backups cannot open new mail.")
    warn_of_weaker_delivery(directory, new.public)


def _discard_unpublished_key(keyring: Keyring, directory: DirectoryClient) -> Keyring:
    """Remove an unpublished prepared key from `keyring`.

    It was stolen with the file, no revocation covers it, and a key file trusts its own keys.
    """
    if not (prepared := keyring.next_key):
        return keyring
    record = directory.look_up_signer(prepared.public.fingerprint, get_domain(prepared.public.name))
    if record.status is not KeyStatus.UNKNOWN:
        return keyring
    return replace(keyring, keys=tuple(key for key in keyring.keys if key is not prepared))


COMMANDS = (status, rotate)
