import time
from collections.abc import Sequence
from pathlib import Path

import click

from twinseal.errors import TwinsealError
from twinseal.tracking.admin import TrackingAdminClient
from twinseal.tracking.model import Status, Story, TraceQuery, TraceResult
from twinseal_cli.describe import sanitize_text
from twinseal_cli.tracking import (
    add_query_options,
    build_query,
    describe_route,
    load_tracking_client,
    print_gaps,
    print_json,
)

_MAX_AWAITED_MESSAGES = 50
_POLL_SECONDS = 1


@click.command("queue")
@click.argument("action", type=click.Choice(["list", "retry"]), default="list")
@click.argument("queue_ids", metavar="[QUEUE_ID]...", nargs=-1)
@add_query_options
@click.option(
    "--wait",
    "timeout",
    type=click.FloatRange(0, 3600),
    default=20,
    show_default=True,
    metavar="SECONDS",
    help="How long `retry` waits for the results.",
)
def command(
    action: str,
    queue_ids: Sequence[str],
    admin_file: Path,
    as_json: bool,
    timeout: float,
    **filters: str,
) -> None:
    """List the mail that waits in the mail servers' queues and why, or retry it now.

    Both act on all such mail, unless queue ids or options select some. Held mail is retried only by
    its queue id.
    """
    query, client = build_query(**filters), load_tracking_client(admin_file)
    result = client.list_queue(query)
    if queue_ids:
        result.stories = [each for each in result.stories if each.queue_id in queue_ids]
        if missing_ids := sorted(set(queue_ids) - {each.queue_id for each in result.stories}):
            missing_id = sanitize_text(missing_ids[0])
            raise TwinsealError(
                f"{missing_id} is not in a queue; see `twinseal trace --queue-id {missing_id}`"
            )
    if action == "retry":
        selected = [each for each in result.stories if queue_ids or each.status is not Status.HELD]
        if held_count := len(result.stories) - len(selected):
            click.echo(f"Skipped {held_count:,} on hold; name a queue id to retry it.", err=True)
        result.stories = _retry_stories(client, selected, timeout) if selected else []
    if as_json:
        print_json(result)
    else:
        _print_queue(result, is_filtered=query != TraceQuery(), is_retry=action == "retry")


def _retry_stories(
    client: TrackingAdminClient, stories: Sequence[Story], timeout: float
) -> list[Story]:
    """Return `stories` as they are after the attempt, or after `timeout` seconds."""
    queue_ids = client.request_retries(sorted({each.queue_id for each in stories}))
    click.echo(f"Retrying {len(queue_ids):,} message(s).", err=True)
    if len(queue_ids) > _MAX_AWAITED_MESSAGES or not timeout:
        click.echo("`twinseal queue` will show what still waits.", err=True)
        return list(stories)
    deadline, pending, finished = time.monotonic() + timeout, list(stories), []
    latest = {id(each): [each] for each in stories}
    while pending and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        current = {
            queue_id: client.search_stories(TraceQuery(queue_id=queue_id)).stories
            for queue_id in {each.queue_id for each in pending}
        }
        for before in list(pending):
            after = latest[id(before)] = _select_successors(before, current[before.queue_id])
            if all(e.updated > before.updated and e.status is not Status.QUEUED for e in after):
                pending.remove(before)
                finished += after
    if pending:
        click.echo(f"No result yet for {len(pending):,} recipient(s).", err=True)
    if any(each.status is Status.HELD for each in pending):
        click.echo("Postfix retries held mail only after `postsuper -H QUEUE_ID`.", err=True)
    return finished + [each for before in pending for each in latest[id(before)]]


def _select_successors(before: Story, stories: Sequence[Story]) -> list[Story]:
    """The story `before` has become, or those of its members if it was an alias."""
    return [
        each for each in stories if before.recipient in (each.recipient, each.original_recipient)
    ]


def _print_queue(result: TraceResult, *, is_filtered: bool, is_retry: bool) -> None:
    width = max((len(each.queue_id) for each in result.stories), default=0)
    if result.stories:
        click.echo(f"{'QUEUE ID':<{width}}  {'AGE':>5}  {'STATUS':<9}  MESSAGE")
    has_several_servers = len({each.mail_server for each in result.stories} - {""}) > 1
    for story in sorted(result.stories, key=lambda each: each.time):
        server = f", on {story.mail_server}" if has_several_servers and story.mail_server else ""
        columns = f"{story.queue_id:<{width}}  {_format_age(story.time):>5}  {story.status:<9}"
        click.echo(sanitize_text(f"{columns}  {describe_route(story)}{server}"))
        if reason := _describe_reason(story):
            click.echo(f"{'':<{width + 20}}{sanitize_text(reason)}")
    print_gaps(result.gaps)
    if not result.stories:
        text = "No mail" + " that matches" * is_filtered
        text += " is known to wait" if result.gaps else " is waiting"
        click.echo("Nothing to retry." if is_retry else f"{text}.")


def _describe_reason(story: Story) -> str:
    defaults = {Status.QUEUED: "no attempt has ended yet", Status.HELD: "held or frozen"}
    reason = story.reply or defaults.get(story.status, "")
    is_named = story.remote_host.partition("[")[0].strip() in reason or "gateway" in reason
    return reason if is_named else f"{story.remote_host}: {reason}"


def _format_age(start: float) -> str:
    seconds = max(time.time() - start, 0)
    for unit, unit_seconds in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * unit_seconds:
            return f"{seconds // unit_seconds:.0f}{unit}"
    return f"{seconds:.0f}s"
