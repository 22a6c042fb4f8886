"""Commands for the OpenPGP keys that the key server stores for the gateways."""

import base64
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import click

from twinseal.address import canonicalize_address, get_domain
from twinseal.directory.openpgp import Source, parse_import_name, parse_record_name
from twinseal.errors import AddressError, TwinsealError
from twinseal_cli.commands.keys.access import admin_option, load_admin_client
from twinseal_cli.describe import format_expiry_warning
from twinseal_cli.options import EXISTING_FILE
from twinseal_cli.passphrase import Passphrase, passphrase_option
from twinseal_cli.services import create_config_option, open_offline_gateway

if TYPE_CHECKING:
    from twinseal_gateway.gateway import Gateway
    from twinseal_gateway.methods.openpgp.keys import OpenPgpKeys


def _parse_user_address(text: str) -> str:
    if "*" in text:
        raise AddressError(f"{text[:80]!r} is a pattern; give the address of one local user")
    return canonicalize_address(text.strip())


def _read_key_file(path: Path) -> bytes:
    from twinseal_gateway.methods.openpgp.key_packets import MAX_KEY_BYTES
    from twinseal_gateway.methods.openpgp.public_import import check_key_file

    with path.open("rb") as file:
        data = file.read(MAX_KEY_BYTES + 1)
    check_key_file(str(path), data)
    return data


def _get_openpgp_keys(gateway: Gateway, config: Path, *addresses: str) -> OpenPgpKeys:
    if not gateway.context.openpgp:
        raise TwinsealError(f"{config} has no [openpgp] table; add one")
    for address in addresses:
        if get_domain(address) not in gateway.context.keys.get_keyrings():
            raise click.UsageError(f"{address} is not in a domain of this gateway")
    return gateway.context.openpgp


_gpg_option = click.option(
    "--gpg", default="gpg", show_default=True, help="The gateway's GnuPG, if openpgp.gpg is set."
)
_address_argument = click.argument("address", type=parse_record_name)


@click.group()
def openpgp() -> None:
    """OpenPGP keys: correspondents', and those that the gateway makes for local users."""


@openpgp.command("import")
@click.argument("address", type=parse_import_name)
@click.argument("file", type=EXISTING_FILE)
@click.option("--replace", is_flag=True, help="Take it in place of another key that is known.")
@_gpg_option
@admin_option
def import_public_key(address: str, file: Path, replace: bool, gpg: str, admin_file: Path) -> None:
    """Use the public key in FILE for ADDRESS. A newer copy of the known key updates it.

    With a domain or '*@DOMAIN' as ADDRESS, it serves everyone there who has no key of their own.
    """
    from twinseal_gateway.methods.openpgp.public_import import prepare_public_import

    admin = load_admin_client(admin_file)
    stored_keys = {
        each["fingerprint"]: each["public"] for each in admin.list_items("openpgp", address=address)
    }
    record, warning = prepare_public_import(
        gpg, address, str(file), _read_key_file(file), stored_keys
    )
    admin.post_update("openpgp/imports", record=record.to_json(), replace=replace)
    click.echo(
        f"{address} has the key {record.fingerprint}" + (f", which {warning}" if warning else "")
    )


@openpgp.command("import-key")
@click.argument("address", type=_parse_user_address)
@click.argument("file", type=EXISTING_FILE)
@passphrase_option
@create_config_option("gateway.toml")
@admin_option
def import_secret_key(
    address: str, file: Path, passphrase: Passphrase, config: Path, admin_file: Path
) -> None:
    """Give the local user ADDRESS the existing secret key in FILE.

    It is published and signs their mail. Their earlier keys are kept for decrypting.
    """
    from twinseal_gateway.methods.openpgp.secret_import import prepare_secret_import

    admin, data = load_admin_client(admin_file), _read_key_file(file)
    with open_offline_gateway(config) as gateway:
        keys = _get_openpgp_keys(gateway, config, address)
        prepared = prepare_secret_import(keys, address, data, passphrase.read_existing_passphrase)
    admin.post_update(
        "openpgp/secret-imports",
        record=prepared.record.to_json(),
        expected_secret=base64.b64encode(prepared.previous_secret).decode(),
    )
    click.echo(f"{prepared.record.address} has the key {prepared.record.fingerprint}")
    for fingerprint, cause in prepared.decrypt_only.items():
        click.echo(f"{fingerprint} is kept for decrypting only: it {cause}")


@openpgp.command("list")
@admin_option
def list_keys(admin_file: Path) -> None:
    """List each address's key, where it came from, and any other key that was offered."""
    admin, after = load_admin_client(admin_file), None
    while page := admin.list_items("openpgp", after=after):
        for each in page:
            notes = ["only when asked"] * (
                each["source"] == Source.AUTOCRYPT and not each["mutual"]
            )
            notes += [f"CONFLICT: also offered {each['conflict']}"] * bool(each["conflict"])
            notes += filter(None, [format_expiry_warning(each["expires"])])
            click.echo("\t".join([each["address"], each["fingerprint"], each["source"], *notes]))
        after = page[-1]["address"]


@openpgp.command("read-expiries")
@_gpg_option
@admin_option
def read_expiries(gpg: str, admin_file: Path) -> None:
    """Record when each partner's key expires, where an earlier release stored it without that."""
    from twinseal_gateway.methods.openpgp.gnupg_keys import KeyOperations

    admin, after, updated_count = load_admin_client(admin_file), None, 0
    with tempfile.TemporaryDirectory() as home:
        operations = KeyOperations(gpg, Path(home))
        while page := admin.list_items("openpgp", after=after):
            for each in (e for e in page if e["source"] != Source.OWN and not e["expires"]):
                for key in operations.read_keys(base64.b64decode(each["public"])):
                    if key.expires:
                        fields = {name: each[name] for name in ("address", "public")}
                        admin.post_update("openpgp/expiries", expires=key.expires, **fields)
                        updated_count += 1
            after = page[-1]["address"]
    click.echo(f"Expiry dates recorded: {updated_count}.")


@openpgp.command()
@_address_argument
@admin_option
def export(address: str, admin_file: Path) -> None:
    """Write the public key of ADDRESS to standard output, in binary."""
    if not (records := load_admin_client(admin_file).list_items("openpgp", address=address)):
        raise TwinsealError(f"{address} has no OpenPGP key; see `twinseal keys openpgp list`")
    click.echo(base64.b64decode(records[0]["public"]), nl=False)


@openpgp.command()
@_address_argument
@admin_option
def remove(address: str, admin_file: Path) -> None:
    """Forget the key of ADDRESS. A local user loses all of theirs, and mail encrypted to them."""
    load_admin_client(admin_file).post_update("openpgp/removals", address=address)
    click.echo(f"{address} has no OpenPGP key now.")


@openpgp.command()
@click.argument("addresses", nargs=-1, required=True, type=_parse_user_address)
@create_config_option("gateway.toml")
def create(addresses: tuple[str, ...], config: Path) -> None:
    """Make local users' keys now. Otherwise each is made when its user first needs it."""
    with open_offline_gateway(config) as gateway:
        keys = _get_openpgp_keys(gateway, config, *addresses)
        for address in addresses:
            keys.get_signing_key(address, create=True)
            published = keys.get_decryption_keys(address)[:1]
            click.echo("\t".join([address, *(each.fingerprint for each in published)]))


COMMANDS = (openpgp,)
