from pathlib import Path
from typing import Any

import click

from twinseal.tracking.model import Status, Story, format_time, parse_end_time, parse_time
from twinseal_cli.describe import sanitize_text
from twinseal_cli.tracking import (
    add_query_options,
    build_query,
    describe_route,
    load_tracking_client,
    print_gaps,
    print_json,
)

_STATUSES = click.Choice([each.value for each in Status], case_sensitive=False)
_COLOURS = {Status.DELIVERED: "green", Status.REFUSED: "red", Status.BOUNCED: "red"}


@click.command("trace")
@add_query_options
@click.option("--queue-id", default="", metavar="ID", help="The message's, or one of its copies'.")
@click.option("--since", type=parse_time, metavar="TIME", help="Like 2h, 7d or 2027-01-08T14:00.")
@click.option(
    "--until", type=parse_end_time, metavar="TIME", help="A date is included. Times are UTC."
)
@click.option("--status", type=_STATUSES)
@click.option("--limit", type=click.IntRange(0), default=50, show_default=True, help="0 for all.")
def command(admin_file: Path, as_json: bool, limit: int, **filters: Any) -> None:
    """Show what happened to mail, for each recipient, newest first."""
    query = build_query(**filters)
    if query.since is not None and query.until is not None and query.since >= query.until:
        raise click.UsageError("--since must be earlier than --until")
    result = load_tracking_client(admin_file).search_stories(query, limit or None)
    if as_json:
        print_json(result)
        return
    for story in result.stories:
        _print_story(story)
    print_gaps(result.gaps)
    if result.next_cursor:
        click.echo(f"These are the newest {limit:,}; narrow the search, or raise --limit.")
    elif not result.stories:
        click.echo("No record matches." + " It may be in a gap." * bool(result.gaps))


def _print_story(story: Story) -> None:
    status = click.style(story.status.upper(), _COLOURS.get(story.status, "yellow"), bold=True)
    click.echo(f"{format_time(story.time)} UTC  {status}  {sanitize_text(describe_route(story))}")
    lines = [f"Message-ID <{story.message_id}>"] if story.message_id else []
    queue_id = ""
    for step in story.steps:
        text = f"GAP: {step.summary}" if step.kind == "gap" else step.summary
        if step.count > 1:
            text += f" ({step.count:,} times, until {format_time(step.last_time)})"
        is_new_id = step.queue_id != queue_id and not step.queue_id.startswith("noqueue-")
        source = ", ".join(filter(None, (step.node, step.queue_id if is_new_id else "")))
        lines.append(f"{format_time(step.time)}  {text}" + f"  [{source}]" * bool(source))
        lines += [f"{'':<21}{step.reply}"] if step.reply else []
        queue_id = step.queue_id
    click.echo("".join(f"  {sanitize_text(line)}\n" for line in lines))
