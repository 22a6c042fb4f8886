from collections.abc import Callable
from datetime import datetime
from pathlib import Path

import click

from twinseal.address import parse_address_or_domain
from twinseal.time_input import parse_datetime, parse_inclusive_end
from twinseal_cli.opening.options import KeyOptions, add_key_options
from twinseal_cli.search.query import Query
from twinseal_cli.startup import suspend_gc


def _create_name_option[Command: Callable[..., object]](
    flag: str, name: str, help_text: str
) -> Callable[[Command], Command]:
    return click.option(
        flag,
        name,
        multiple=True,
        type=parse_address_or_domain,
        metavar="ADDRESS_OR_DOMAIN",
        help=f"{help_text} If repeated, any one.",
    )


@click.command("search")
@click.argument("maildir", type=click.Path(exists=True, file_okay=False, path_type=Path))
@_create_name_option("--from", "senders", "The sender.")
@_create_name_option("--to", "recipients", "A recipient, blind ones too.")
@_create_name_option("--address", "participants", "The sender or a recipient.")
@click.option("--since", type=parse_datetime, metavar="TIME", help="Like 7d or 2026-03-01, in UTC.")
@click.option("--until", type=parse_inclusive_end, metavar="TIME", help="A date is included.")
@click.option(
    "--text",
    "phrases",
    multiple=True,
    help="In the subject, body or an attachment, in any letter case. If repeated, all.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="Export the matches, opened, and manifest.json to this new directory.",
)
@click.option(
    "--format",
    "export_format",
    type=click.Choice(["eml", "mbox"], case_sensitive=False),
    help="Export one .eml file each, which is the default, or one mbox.",
)
@click.option("--json", "prints_json", is_flag=True, help="Print the manifest, not a list.")
@add_key_options
def command(
    maildir: Path,
    senders: tuple[str, ...],
    recipients: tuple[str, ...],
    participants: tuple[str, ...],
    since: datetime | None,
    until: datetime | None,
    phrases: tuple[str, ...],
    output: Path | None,
    export_format: str | None,
    prints_json: bool,
    key_options: KeyOptions,
) -> int:
    """Find mail in MAILDIR and all its folders, opening what is encrypted, on all cores.

    Exit status: 0 if everything was searched, 3 if something could not be, 1 failed, 2 usage.
    """
    with suspend_gc():
        from twinseal_cli.opening.credentials import Credentials
        from twinseal_cli.search.run import search_maildir

    if export_format and not output:
        raise click.UsageError("--format needs the directory to export to, as -o")
    if since and until and since > until:
        raise click.UsageError("--since is after --until")
    query = Query(senders, recipients, participants, since, until, phrases)
    credentials = Credentials(key_options)
    return search_maildir(
        maildir, credentials, query, output, export_format or "eml", prints_json=prints_json
    )
