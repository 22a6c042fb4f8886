"""Admin commands for site-wide state: partners, recovery and the directory key."""

from pathlib import Path

import click

from twinseal.address import canonicalize_domain, get_domain
from twinseal.directory.statements import KeyStatus
from twinseal.errors import TwinsealError
from twinseal.keys.files import load_public_key
from twinseal.keys.public import Kind, PublicKey, format_fingerprint
from twinseal.protection import get_scheme, is_weaker
from twinseal_cli.commands.keys.access import admin_option, load_admin_client
from twinseal_cli.directory import add_pinning_options, pin_key_server
from twinseal_cli.options import EXISTING_FILE

_domain_argument = click.argument("domain", type=canonicalize_domain)


@click.group()
def partner() -> None:
    """Pin other organisations' key servers, so that ours answers for their domains."""


@partner.command("add")
@_domain_argument
@click.argument("url")
@add_pinning_options
@admin_option
def add_partner(
    domain: str, url: str, ca: Path | None, fingerprint: str | None, admin_file: Path
) -> None:
    """Trust the key server at URL for DOMAIN only."""
    admin = load_admin_client(admin_file)
    pin = pin_key_server(url, ca, fingerprint)
    admin.add_partner(domain, pin)
    click.echo(f"{domain} is a partner, pinned to {format_fingerprint(pin.fingerprint)}")


@partner.command("list")
@admin_option
def list_partners(admin_file: Path) -> None:
    """List the partners and their pins."""
    for each in load_admin_client(admin_file).list_items("partners"):
        click.echo(f"{each['domain']}\t{each['url']}\t{each['fingerprint']}")


@partner.command("remove")
@_domain_argument
@admin_option
def remove_partner(domain: str, admin_file: Path) -> None:
    """Stop answering for DOMAIN."""
    load_admin_client(admin_file).post_update("partners/removals", domain=domain)
    click.echo(f"{domain} is no longer a partner.")


@click.group()
def recovery() -> None:
    """Have all mail to a domain sealed to an offline key as well. Staff can see that it is."""


@recovery.command("on")
@click.argument("key", metavar="KEY.pub", type=EXISTING_FILE)
@admin_option
def enable_recovery(key: Path, admin_file: Path) -> None:
    """Use this key, made by `keygen DOMAIN --kind recovery`."""
    public = load_public_key(key)
    admin = load_admin_client(admin_file)
    admin.post_update("recovery", key=public.token)
    click.echo(
        f"New mail to {public.name} can be read with that key. Keep its secret half offline."
    )
    current_keys = (
        PublicKey.parse(record["text"])
        for record in admin.list_key_records()
        if record["status"] == KeyStatus.CURRENT and get_domain(record["name"]) == public.name
    )
    if count := sum(is_weaker(get_scheme(public), get_scheme(each)) for each in current_keys):
        click.echo(
            f"Warning: mail to post-quantum keys ({count} here) is now only {public.scheme};"
            " make the recovery key with `--scheme post-quantum`",
            err=True,
        )


@recovery.command("off")
@_domain_argument
@admin_option
def disable_recovery(domain: str, admin_file: Path) -> None:
    """Retire the recovery key of DOMAIN. It still opens the mail that was sealed to it."""
    admin = load_admin_client(admin_file)
    for record in admin.list_key_records(domain):
        if (record["kind"], record["status"]) == (Kind.RECOVERY, KeyStatus.CURRENT):
            admin.post_update(
                "revocations", fingerprint=record["fingerprint"], reason=KeyStatus.RETIRED
            )
            click.echo(f"Recovery is off for {domain}.")
            return
    raise TwinsealError(f"recovery is not on for {domain}; see `twinseal keys list`")


@click.command("rotate-directory")
@admin_option
def rotate_directory(admin_file: Path) -> None:
    """Replace the key server's own key. Clients and partners follow by themselves."""
    (fingerprint,) = load_admin_client(admin_file).post_update("directory/rotations")[
        "fingerprints"
    ]
    click.echo(f"New fingerprint: {format_fingerprint(fingerprint)}")
    click.echo("Make a new backup: clients will not go back to the key in an older one.")


COMMANDS = (partner, recovery, rotate_directory)
