from pathlib import Path

import click

from twinseal.errors import AddressError
from twinseal.keys.files import get_public_key_path, save_keyring
from twinseal.keys.keyring import Keyring
from twinseal.keys.material import Algorithm
from twinseal.keys.public import Kind, Scheme, format_fingerprint
from twinseal.keys.secret import DEFAULT_LIFETIME_DAYS, SecretKey
from twinseal_cli.options import NEW_FILE, check_paths_absent
from twinseal_cli.passphrase import Passphrase, passphrase_option

_SIGNING_ALGORITHMS = {"ecdsa": Algorithm.P256, "rsa": Algorithm.RSA}
_KINDS = [kind.value for kind in Kind if kind.receives_mail]


@click.command("keygen", context_settings={"show_default": True})
@click.argument("address")
@click.option("-o", "--output", required=True, type=NEW_FILE, help="Writes this, and this.pub.")
@click.option("--scheme", type=click.Choice([each.value for each in Scheme]), default="hybrid")
@click.option("--sign", type=click.Choice(list(_SIGNING_ALGORITHMS)), default="ecdsa")
@click.option(
    "--kind",
    type=click.Choice(_KINDS),
    default="person",
    help="For a gateway or recovery key, ADDRESS is a domain.",
)
@click.option(
    "--days",
    type=click.IntRange(0, 36500),
    help="How long people may seal to it; 0 for ever. Old mail always opens."
    f"  [default: {DEFAULT_LIFETIME_DAYS}; for a recovery key, 0]",
)
@click.option("--no-passphrase", is_flag=True, help="Store the secret key unencrypted.")
@passphrase_option
def command(
    address: str,
    output: Path,
    scheme: str,
    sign: str,
    kind: str,
    days: int | None,
    no_passphrase: bool,
    passphrase: Passphrase,
) -> None:
    """Make a key for ADDRESS. No file is ever overwritten."""
    try:
        name = Kind(kind).canonicalize_name(address.strip())
    except AddressError as error:
        raise click.UsageError(str(error)) from None
    check_paths_absent(output, get_public_key_path(output))
    secret = None if no_passphrase else passphrase.read_new_passphrase(is_optional=True)
    if days is None and kind != Kind.RECOVERY:
        days = DEFAULT_LIFETIME_DAYS
    key = SecretKey.generate(
        name, Kind(kind), Scheme(scheme), _SIGNING_ALGORITHMS[sign], days or None
    )
    save_keyring(output, Keyring((key,)), secret)
    click.echo(f"Secret key:  {output} (keep a backup: without it, your mail is unreadable)")
    click.echo(f"Public key:  {get_public_key_path(output)}")
    click.echo(f"Fingerprint: {format_fingerprint(key.public.fingerprint)}")
