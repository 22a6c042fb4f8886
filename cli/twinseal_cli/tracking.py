"""Options and output shared by `trace` and `queue`."""

import json
from collections.abc import Callable, Iterable
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click
from pydantic import ValidationError

from twinseal.config import format_validation_errors
from twinseal.tracking.admin import TrackingAdminClient
from twinseal.tracking.model import Gap, Story, TraceQuery, TraceResult, format_time
from twinseal_cli.commands.keys.access import admin_option, load_admin_client
from twinseal_cli.describe import sanitize_text

_OPTION_NAMES = {"sender": "--from", "recipient": "--to"}
_TIME_FIELDS = ("time", "last_time", "updated", "start", "end")


def add_query_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        admin_option,
        click.option("--json", "as_json", is_flag=True, help="Print one JSON object."),
        click.option("--message-id", default="", metavar="ID", help="With or without <>."),
        click.option("--to", "recipient", default="", metavar="ADDRESS", help="Or a domain."),
        click.option("--from", "sender", default="", metavar="ADDRESS", help="Or a domain."),
    ):
        command = option(command)
    return command


def build_query(**values: Any) -> TraceQuery:
    try:
        return TraceQuery(**values)
    except ValidationError as error:
        name, _, cause = format_validation_errors(error.errors())[0].partition(": ")
        option = _OPTION_NAMES.get(name, "--" + name.replace("_", "-"))
        raise click.UsageError(f"{option}: {cause}") from None


def load_tracking_client(admin_file: Path) -> TrackingAdminClient:
    return TrackingAdminClient(load_admin_client(admin_file))


def print_json(result: TraceResult) -> None:
    def build_object(items: list[tuple[str, Any]]) -> dict[str, Any]:
        return {
            name: _format_iso_time(value) if name in _TIME_FIELDS and value is not None else value
            for name, value in items
        }

    document = asdict(result, dict_factory=build_object)
    document["has_more"] = bool(document.pop("next_cursor"))
    click.echo(json.dumps(document, indent=2))


def _format_iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def print_gaps(gaps: Iterable[Gap]) -> None:
    for gap in gaps:
        period = f"from {format_time(gap.start)} to {format_time(gap.end)}" if gap.end else ""
        period = period or f"since {format_time(gap.start)}"
        click.secho(f"GAP {period} UTC: {sanitize_text(gap.cause)}", fg="yellow")


def describe_route(story: Story) -> str:
    sender = story.sender or "(not recorded)"
    author = f" (From: {story.author})" if story.author not in ("", story.sender) else ""
    alias = f" (through {story.original_recipient})" if story.original_recipient else ""
    return f"{sender}{author} -> {story.recipient or '(not recorded)'}{alias}"
