"""Admin commands that modify keys. Owners can also run `revoke` and `delivery`."""

from pathlib import Path

import click

from twinseal.address import canonicalize_address
from twinseal.directory.admin import AdminClient
from twinseal.directory.client import DirectoryClient
from twinseal.directory.owner import KeyOwnerClient
from twinseal.directory.statements import Delivery, KeyStatus, LookupResponse
from twinseal.errors import TwinsealError
from twinseal.keys.files import list_visible_files, load_public_key
from twinseal.keys.public import Kind, PublicKey, format_fingerprint
from twinseal_cli.commands.keys.access import (
    KeyFile,
    admin_option,
    describe_foreign_key,
    load_admin_client,
    own_key_option,
    parse_holder_name,
    warn_of_weaker_delivery,
)
from twinseal_cli.describe import print_rows
from twinseal_cli.directory import (
    confirm_fingerprint,
    create_directory_client,
    create_fingerprint_option,
)
from twinseal_cli.passphrase import Passphrase, passphrase_option


@click.command()
@click.argument("address", type=canonicalize_address)
@create_fingerprint_option("The new key, as its owner read it to you; otherwise you are asked.")
@click.option("--compromised", is_flag=True, help="Someone else may have the old key.")
@admin_option
def approve(address: str, fingerprint: str | None, compromised: bool, admin_file: Path) -> None:
    """Let a new key replace one that its owner has lost."""
    admin = load_admin_client(admin_file)
    pending = [
        each["fingerprint"] for each in admin.list_items("waiting") if each["address"] == address
    ]
    if not pending or (fingerprint and fingerprint not in pending):
        raise TwinsealError(f"no such key awaits approval for {address}; see `twinseal keys list`")
    if not fingerprint:
        if len(pending) > 1:
            raise click.UsageError("several keys are waiting: give the right one as --fingerprint")
        (fingerprint,) = pending
        confirm_fingerprint(
            f"The new key of {address}", fingerprint, "have them read theirs to you"
        )
        compromised = compromised or click.confirm(
            "Could someone else have the old key", default=None, err=True
        )
    old_key = KeyStatus.COMPROMISED if compromised else KeyStatus.RETIRED
    admin.post_update("approvals", fingerprint=fingerprint, old_key=old_key)
    click.echo(f"Approved. Mail to {address} is now sealed to the new key.")


@click.command()
@click.argument("name", required=False, type=parse_holder_name)
@click.option(
    "--reason",
    required=True,
    type=click.Choice([KeyStatus.RETIRED.value, KeyStatus.COMPROMISED.value]),
    help="`compromised` also revokes the holder's earlier keys and this key's successors.",
)
@create_fingerprint_option("Revoke this key, not the latest.")
@own_key_option
@passphrase_option
@admin_option
def revoke(
    name: str | None,
    reason: str,
    fingerprint: str | None,
    key_path: Path | None,
    passphrase: Passphrase,
    admin_file: Path,
) -> None:
    """Revoke your own key or, as an admin, that of the address or gateway's domain NAME."""
    if key_path and not name:
        _revoke_key_as_owner(KeyFile(key_path, passphrase), fingerprint, KeyStatus(reason))
    elif name and not key_path:
        _revoke_key_as_admin(load_admin_client(admin_file), name, fingerprint, KeyStatus(reason))
    else:
        raise click.UsageError("give either NAME or --key")


def _revoke_key_as_owner(file: KeyFile, fingerprint: str | None, reason: KeyStatus) -> None:
    key = next(
        (each for each in file.keyring.keys if fingerprint in (None, each.public.fingerprint)), None
    )
    if key is None:
        raise TwinsealError(f"{file.path} has no key with that fingerprint; check it")
    directory, name = create_directory_client(file.keyring), key.public.name
    _print_revoked_keys(
        key.public.fingerprint, KeyOwnerClient(directory, key).revoke_key(reason), reason
    )
    if key.public.kind is Kind.PERSON:
        answer = directory.look_up_addresses([name])[name]
        if (
            isinstance(answer, LookupResponse)
            and answer.key
            and (warning := describe_foreign_key(answer, file.keyring))
        ):
            click.echo(f"Warning: {warning}", err=True)


def _revoke_key_as_admin(
    admin: AdminClient, name: str, fingerprint: str | None, reason: KeyStatus
) -> None:
    records = list(admin.list_key_records(name))
    latest = (each for each in records if each["delivery"] and each["kind"] != Kind.RECOVERY)
    fingerprint = fingerprint or next((each["fingerprint"] for each in latest), None)
    if not fingerprint or fingerprint not in (each["fingerprint"] for each in records):
        raise TwinsealError(f"{name} has no such key; see `twinseal keys list --all`")
    reply = admin.post_update("revocations", fingerprint=fingerprint, reason=reason)
    _print_revoked_keys(fingerprint, reply["successors"], reason)


def _print_revoked_keys(fingerprint: str, successors: list[str], reason: KeyStatus) -> None:
    click.echo(f"Revoked as {reason}: {format_fingerprint(fingerprint)}")
    for each in successors:
        click.echo(f"Revoked as its successor: {format_fingerprint(each)}")


@click.command("lost")
@click.argument("address", type=canonicalize_address)
@click.option("--withdraw-links", is_flag=True, help="Also withdraw the links that they sent.")
@admin_option
def report_lost_device(address: str, withdraw_links: bool, admin_file: Path) -> None:
    """After a lost laptop: revoke the key of ADDRESS as compromised, and cancel their codes."""
    report = load_admin_client(admin_file).post_update(
        "lost-devices", address=address, withdraw_links=withdraw_links
    )
    rows = [("Key", f"compromised {format_fingerprint(each)}") for each in report["revoked_keys"]]
    print_rows(rows or [("Key", "none to revoke")])
    print_rows(
        [
            ("Codes", f"{report['code_count']} cancelled"),
            ("Enrolments", f"{report['enrolment_count']} cancelled"),
            ("Links", f"{report['link_count']} withdrawn"),
            ("To do", "change their mail password, then approve their new key"),
            ("To do", "run `keys code reset` for any alias that only the mail server gives them"),
        ]
    )


@click.command()
@click.argument("mode", type=click.Choice([each.value for each in Delivery]))
@click.argument("address", required=False, type=canonicalize_address)
@own_key_option
@passphrase_option
@admin_option
def delivery(
    mode: str, address: str | None, key_path: Path | None, passphrase: Passphrase, admin_file: Path
) -> None:
    """Choose who opens your mail or, as an admin, that of ADDRESS.

    What the gateway opens can be read on a phone and searched, and is not encrypted in the mailbox.
    """
    if bool(address) == bool(key_path):
        raise click.UsageError("give either ADDRESS or --key")
    if key_path:
        keyring = KeyFile(key_path, passphrase).keyring
        directory, key = create_directory_client(keyring), keyring.current.public
        KeyOwnerClient(directory, keyring.current).set_delivery_mode(Delivery(mode))
    else:
        admin = load_admin_client(admin_file)
        admin.post_update("delivery", address=address, mode=mode)
        latest = next(each for each in admin.list_key_records(address) if each["delivery"])
        directory, key = DirectoryClient(admin.pin), PublicKey.parse(latest["text"])
    click.echo(f"Delivery is now {mode}. Senders follow as their cached answers expire.")
    warn_of_weaker_delivery(directory, key)


@click.command("import")
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--replace", is_flag=True, help="Retire any other key that a holder has.")
@admin_option
def import_keys(paths: tuple[Path, ...], replace: bool, admin_file: Path) -> None:
    """Publish .pub files, or directories of them, with no code by mail."""
    files = [
        file for path in paths for file in (list_visible_files(path) if path.is_dir() else [path])
    ]
    keys = list(dict.fromkeys(map(load_public_key, files)))
    if len({key.name for key in keys}) < len(keys):
        raise TwinsealError("two of these keys have the same name; leave out the old one")
    imported = list(load_admin_client(admin_file).import_keys(keys, replace=replace))
    click.echo(f"Imported {len(imported)}; {len(keys) - len(imported)} were current already.")


COMMANDS = (approve, revoke, report_lost_device, delivery, import_keys)
