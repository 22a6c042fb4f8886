"""Access codes, for an admin."""

import getpass
import os
import socket
from pathlib import Path

import click

from twinseal.address import canonicalize_address
from twinseal_cli.commands.keys.access import admin_option, load_admin_client, parse_holder_name
from twinseal_cli.describe import print_rows
from twinseal_cli.services import create_config_option, open_offline_gateway


@click.group()
def code() -> None:
    """Access codes, which open mail for recipients who have no key."""


@code.command()
@click.argument("sender", type=canonicalize_address)
@click.argument("recipient", type=canonicalize_address)
@create_config_option("gateway.toml")
def show(sender: str, recipient: str, config: Path) -> None:
    """Show the code that the gateway uses for mail from SENDER to RECIPIENT. This is audited."""
    from twinseal_gateway.methods.access_code.disclosure import ForeignSenderError, disclose_code

    viewer = f"{os.environ.get('SUDO_USER') or _get_login()} on {socket.gethostname()}"
    with open_offline_gateway(config) as gateway:
        try:
            access_code = disclose_code(gateway.context.keys, sender, recipient, viewer)
        except ForeignSenderError as error:
            raise click.UsageError(str(error)) from None
    print_rows([("Code", access_code.text), ("Spoken", ", ".join(access_code.phonetic_groups))])


def _get_login() -> str:
    try:
        return getpass.getuser()
    except OSError:  # a container's user may have no name
        return f"uid {os.getuid()}"


@code.command()
@click.argument("sender", metavar="SENDER|DOMAIN", type=parse_holder_name)
@click.argument("recipient", required=False, type=canonicalize_address)
@admin_option
def reset(sender: str, recipient: str | None, admin_file: Path) -> None:
    """Cancel all of a sender's or a domain's codes, or only the gateway's for RECIPIENT."""
    reply = load_admin_client(admin_file).post_update(
        "codes/resets", name=sender, recipient=recipient
    )
    click.echo(f"Cancelled {reply['count']}. New mail gets new codes; old mail opens as before.")


COMMANDS = (code,)
