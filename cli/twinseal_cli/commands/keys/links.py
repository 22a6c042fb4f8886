"""Links to stored mail, for an admin."""

import re
from pathlib import Path

import click

from twinseal.address import canonicalize_address
from twinseal.directory.links import Link, format_size, format_time
from twinseal.errors import TwinsealError
from twinseal_cli.commands.keys.access import admin_option, load_admin_client


@click.group()
def link() -> None:
    """Links, which carry large mail to recipients who have an access code."""


@link.command("list")
@click.argument("sender", required=False, type=canonicalize_address)
@admin_option
def list_links(sender: str | None, admin_file: Path) -> None:
    """List the newest links, of everyone or of SENDER, each with its reference and status."""
    items = load_admin_client(admin_file).list_items("links", sender=sender)
    for each in (Link(**item) for item in items):
        click.echo(
            f"{each.reference}  {format_time(each.created)}  {each.sender} to {each.recipient}"
            f"  {format_size(each.size)}  {each.describe_status()}"
        )
    if not items:
        click.echo("There are no links.", err=True)


@link.command("withdraw")
@click.argument("target", metavar="REFERENCE|SENDER")
@admin_option
def withdraw_links(target: str, admin_file: Path) -> None:
    """Withdraw the link that `list` shows as REFERENCE, or all the links of SENDER."""
    if "@" in (target := target.strip()):
        selection = {"sender": canonicalize_address(target)}
    elif re.fullmatch("[0-9a-fA-F]{32}", target):
        selection = {"reference": target.lower()}
    else:
        raise click.UsageError("give a reference from `twinseal keys link list`, or an address")
    count = load_admin_client(admin_file).post_update("links/withdrawals", **selection)["count"]
    if not count:
        raise TwinsealError(f"{target} has no active link")
    click.echo(f"Withdrew {count}. What was already fetched cannot be taken back.")


COMMANDS = (link,)
