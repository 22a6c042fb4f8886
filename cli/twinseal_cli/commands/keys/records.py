"""Admin commands that read the key server's records."""

import math
import time
from itertools import chain, islice
from pathlib import Path
from urllib.parse import quote

import click

from twinseal.directory.audit import format_entry, generate_csv, generate_json
from twinseal.directory.statements import KeyStatus
from twinseal.errors import TwinsealError
from twinseal.io.output import write_file
from twinseal.keys.jose import Json
from twinseal.keys.public import Kind, PublicKey
from twinseal.tracking.model import parse_end_time, parse_time
from twinseal_cli.commands.keys.access import (
    admin_option,
    load_admin_client,
    parse_holder_name,
)
from twinseal_cli.describe import describe_key, format_date, print_rows, sanitize_text


def _get_status(record: Json) -> str:
    is_expired = (
        record["status"] == KeyStatus.CURRENT and (record["expires"] or 1e99) <= time.time()
    )
    return "expired" if is_expired else str(record["status"])


@click.command("list")
@click.option(
    "--all", "include_replaced", is_flag=True, help="Include keys that have been replaced."
)
@admin_option
def list_keys(include_replaced: bool, admin_file: Path) -> None:
    """List each holder's key, and the keys that await approval."""
    admin = load_admin_client(admin_file)
    lines = [
        (each["name"], each["kind"], _get_status(each), each["expires"], each["fingerprint"])
        for each in admin.list_key_records()
        if include_replaced or each["delivery"]
    ]
    pending = admin.list_items("waiting")
    lines += [(each["address"], "person", "unapproved", 0, each["fingerprint"]) for each in pending]
    click.echo(f"{'NAME':<32} {'KIND':<8} {'STATUS':<11} {'EXPIRES':<10} FINGERPRINT")
    for name, kind, status, expires, fingerprint in sorted(lines, key=lambda line: line[:3]):
        expiry = format_date(expires) if expires else "-"
        click.echo(f"{name:<32} {kind:<8} {status:<11} {expiry:<10} {fingerprint}")


@click.command()
@click.argument("name", type=parse_holder_name)
@admin_option
def show(name: str, admin_file: Path) -> None:
    """Show every key that an address or domain has had."""
    records = list(load_admin_client(admin_file).list_key_records(name))
    if not records:
        raise TwinsealError(f"{name} has never had a key; see `twinseal keys list`")
    keys = [(PublicKey.parse(record["text"]), record) for record in records]
    for key, record in sorted(keys, key=lambda pair: (not pair[1]["delivery"], -pair[0].created)):
        has_delivery_mode = record["delivery"] and key.kind is Kind.PERSON
        delivery = [("Delivery", record["delivery"])] if has_delivery_mode else []
        print_rows([*describe_key(key), ("Status", _get_status(record)), *delivery])
        click.echo()


@click.command()
@click.argument("name", required=False, type=parse_holder_name)
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write NAME.pub files into this directory, not lines to standard output.",
)
@admin_option
def export(name: str | None, output: Path | None, admin_file: Path) -> None:
    """Write the current public keys of people and gateways, or of NAME alone."""
    exported_count = 0
    for record in load_admin_client(admin_file).list_key_records(name):
        if (
            record["delivery"]
            and _get_status(record) == "current"
            and record["kind"] != Kind.RECOVERY
        ):
            exported_count += 1
            if output:
                output.mkdir(parents=True, exist_ok=True)
                path = output / f"{quote(record['name'], safe='@+')}.pub"
                write_file(path, record["text"] + "\n", replace=True)
            else:
                click.echo(record["text"])
    if name and not exported_count:
        raise TwinsealError(f"{name} has no current key; see `twinseal keys show {name}`")
    click.echo(f"Exported {exported_count}.", err=True)


def _parse_time(text: str) -> int:
    return int(parse_time(text))


def _parse_end_time(text: str) -> int:
    return math.ceil(parse_end_time(text))


@click.command()
@click.argument("name", required=False, type=parse_holder_name)
@click.option("--since", type=_parse_time, metavar="TIME", help="An age like 7d, or a UTC time.")
@click.option("--until", type=_parse_end_time, metavar="TIME", help="A date is included.")
@click.option("--actor", help='Only those by this actor, such as "admin alice".')
@click.option("--action", help='Only this action, such as "show access code".')
@click.option("--json", "output_format", flag_value="json", help="Write a JSON array.")
@click.option("--csv", "output_format", flag_value="csv", help="Write CSV, with a header row.")
@admin_option
def audit(name: str | None, output_format: str | None, admin_file: Path, **filters: object) -> None:
    """List the audit log, oldest first: all of it, or what concerns NAME."""
    entries = load_admin_client(admin_file).list_audit_entries(name, **filters)
    if output_format:
        # Request the first page before any output, so that a failure writes nothing.
        entries = chain(list(islice(entries, 1)), entries)
        for text in (generate_json if output_format == "json" else generate_csv)(entries):
            click.echo(text, nl=False)
    else:
        for entry in entries:
            click.echo("\t".join(map(sanitize_text, format_entry(entry))))


COMMANDS = (list_keys, show, export, audit)
