"""Running a search, and reporting its result."""

import json
from contextlib import nullcontext
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

import click

from twinseal.keys.jose import Json
from twinseal_cli.describe import sanitize_text
from twinseal_cli.exit_statuses import UNVERIFIED_STATUS
from twinseal_cli.opening.credentials import Credentials
from twinseal_cli.opening.maildir import require_messages
from twinseal_cli.search import export
from twinseal_cli.search.query import Query
from twinseal_cli.search.scan import MaildirScanner

_MAX_LISTED_GAPS = 20
_MAX_LISTED_RECIPIENTS = 3


def search_maildir(
    maildir: Path,
    credentials: Credentials,
    query: Query,
    output: Path | None,
    export_format: str,
    *,
    prints_json: bool,
) -> int:
    """Return the exit status."""
    require_messages(maildir)
    scanner = MaildirScanner(maildir, credentials, query, output)
    with export.create_export_directory(output, maildir) if output else nullcontext():
        manifest = _build_manifest(maildir, credentials.load_keys(), query, scanner)
        if output:
            arrange = export.merge_into_mbox if export_format == "mbox" else export.number_files
            arrange(output, manifest["matches"])
            export.write_manifest(output, manifest)
    if prints_json:
        click.echo(json.dumps(manifest, indent=1))
    else:
        click.echo("".join(map(_format_match, manifest["matches"])), nl=False)
    _print_summary(manifest)
    return UNVERIFIED_STATUS if manifest["not_searched"] else 0


def _build_manifest(
    maildir: Path, fingerprints: list[str], query: Query, scanner: MaildirScanner
) -> Json:
    started = datetime.now(UTC).isoformat(timespec="seconds")
    message_count, matches, gaps = 0, [], []
    for result in scanner.scan_messages():
        message_count += 1
        if result.match:
            matches.append(result.match)
        if result.gap:
            gaps.append({"source": result.source, "cause": result.gap})
    criteria = {name: value for name, value in asdict(query).items() if value}
    return {
        "maildir": str(maildir.resolve()),
        "started": started,
        "query": {k: v.isoformat() if isinstance(v, datetime) else v for k, v in criteria.items()},
        "keys": fingerprints,
        "message_count": message_count,
        "matches": sorted(matches, key=lambda each: (each["date"], each["source"])),
        "not_searched": gaps,
    }


def _format_match(match: Json) -> str:
    recipients = ",".join(match["to"][:_MAX_LISTED_RECIPIENTS])
    if (other_count := len(match["to"]) - _MAX_LISTED_RECIPIENTS) > 0:
        recipients += f",+{other_count}"
    columns = [match["date"][:16], "".join(match["from"][:1]), recipients, match["subject"]]
    return "\t".join(map(sanitize_text, [*columns, match["outcome"], match["source"]])) + "\n"


def _print_summary(manifest: Json) -> None:
    gaps = manifest["not_searched"]
    for gap in gaps[:_MAX_LISTED_GAPS]:
        click.echo(
            sanitize_text(f"{gap['source']}: not searched in full: {gap['cause']}"), err=True
        )
    summary = f"{len(manifest['matches'])} of {manifest['message_count']} messages match"
    if gaps:
        summary += f"; {len(gaps)} could not be searched in full"
    if len(gaps) > _MAX_LISTED_GAPS:
        summary += ", which --json and the manifest list"
    click.echo(summary, err=True)
