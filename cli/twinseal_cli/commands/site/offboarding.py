"""The `users` commands for people who leave, and who come back."""

from http import HTTPStatus
from pathlib import Path

import click

from twinseal.accounts.admin import AccountAdminClient
from twinseal.address import get_domain, parse_single_mailbox
from twinseal.config import ConfigError
from twinseal.directory.admin import AdminClient
from twinseal.directory.transport import RefusedError
from twinseal.keys.public import format_fingerprint
from twinseal_cli.accounts import (
    address_argument,
    admin_option,
    has_own_exim,
    load_account_client,
    load_users,
    parse_address,
    print_changes,
)
from twinseal_cli.commands.keys.access import load_admin_client
from twinseal_cli.describe import Row, print_rows
from twinseal_cli.services import site_option
from twinseal_deploy.site.senders import remove_sender_logins
from twinseal_deploy.site.users import Users

_OTHER_SERVER_STEPS = (
    "disable their login on your mail server",
    "take them out of that server's own aliases and lists, or they still get that mail",
    "run `twinseal keys code reset ADDRESS` for each of those that sends with access codes",
)


@click.command("offboard")
@address_argument
@click.option("--forward-to", metavar="ADDRESS", help="Who gets their mail from now on.")
@click.option(
    "--compromised", is_flag=True, help="Make all that they signed Unverified, old mail too."
)
@click.option("--force", is_flag=True, help="Accept addresses that Twinseal does not know.")
@site_option
@admin_option
def offboard_user(
    name: str,
    forward_to: str | None,
    compromised: bool,
    force: bool,
    site_directory: Path,
    admin_file: Path | None,
) -> None:
    """End a user's login, keys, access codes and rights. It is safe to run again."""
    client = load_account_client(site_directory, admin_file)
    address = parse_address(name, site_directory)
    forward_to = forward_to and parse_address(forward_to, site_directory)
    users = load_users(site_directory) if has_own_exim(site_directory) else None
    if users and forward_to and not force:
        _check_forward_target(client, users, forward_to)
    has_mailbox = bool(users and users.get_name(address) in users.list_names())
    key_status = "compromised" if compromised else "retired"
    report = client.offboard_user(address, forward_to, key_status, force=force or has_mailbox)
    rows = [("Key", f"{key_status} {format_fingerprint(each)}") for each in report.revoked_keys]
    rows = rows or [("Key", "none to revoke")]
    if users:
        admin = load_admin_client(admin_file or site_directory / "admin.toml")
        report.code_count += _cancel_alias_codes(admin, users, report.addresses)
    rows.append(("Codes", f"{report.code_count} cancelled"))
    if group_ids := [each.id for each in report.changes if each.id != address]:
        rows.append(("Rights", f"removed from {', '.join(group_ids)}"))
    rows.append(("New mail", f"goes to {forward_to}" if forward_to else "is not forwarded"))
    rows += [
        ("To do", f"mail for {each} was forwarded to them; give it a new --forward-to")
        for each in report.broken_forwards
    ]
    print_rows(rows)
    if users:
        print_rows(_remove_logins(users, report.addresses))
    else:
        print_rows(("To do", each) for each in _OTHER_SERVER_STEPS)
    if remove_sender_logins(site_directory / "gateway.toml", report.addresses):
        print_rows([("[senders]", "their line is removed from gateway.toml")])
    click.echo(f"{address} is offboarded.")


def _check_forward_target(client: AccountAdminClient, users: Users, address: str) -> None:
    is_local = get_domain(address) in (users.domain, *users.other_domains)
    if is_local and not (
        users.is_deliverable(address) or client.fetch_snapshot().find_account(address)
    ):
        raise ConfigError(f"there is no {address} to forward to; check it, or give --force")


def _cancel_alias_codes(admin: AdminClient, users: Users, addresses: list[str]) -> int:
    """The gateway mails an alias's codes to its members. The key server cannot see `aliases`."""
    count, aliases, pending = 0, set[str](), list(map(users.get_name, addresses))
    while pending:  # an alias may be a member of another
        pending += (found := set(users.list_aliases(pending.pop())) - aliases)
        aliases |= found
    for sender in filter(None, map(parse_single_mailbox, map(users.get_address, aliases))):
        try:
            count += admin.post_update("codes/resets", name=sender)["count"]
        except RefusedError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
    return count


def _remove_logins(users: Users, addresses: list[str]) -> list[Row]:
    rows = []
    for name in map(users.get_name, addresses):
        if name in users.list_names():
            users.remove_user(name)
            rows.append(("Login", f"removed; their mail stays in {users.get_maildir(name)}"))
        rows += [
            ("To do", f"take {name} out of {each} in aliases") for each in users.list_aliases(name)
        ]
    return rows


@click.command("reinstate")
@address_argument
@site_option
@admin_option
def reinstate_user(name: str, site_directory: Path, admin_file: Path | None) -> None:
    """Undo an offboarding, or forget a user who was removed from LDAP or the CSV file."""
    address = parse_address(name, site_directory)
    print_changes(load_account_client(site_directory, admin_file).reinstate_user(address).changes)
    click.echo(
        f"{address} is no longer offboarded. A revoked key stays revoked, so they enrol a new one."
    )
