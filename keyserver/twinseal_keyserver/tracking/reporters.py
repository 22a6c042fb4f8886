"""The health of the processes that report events, and the gaps in their reports."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from sqlalchemy import Connection, Row, select

from twinseal.tracking.events import HEARTBEAT_SECONDS, Role
from twinseal.tracking.model import Gap, Node
from twinseal_keyserver.tracking.schema import gaps, reporters, state

_SILENCE_SECONDS = 4 * HEARTBEAT_SECONDS
_NO_TRACKER = (
    "No mail server has reported, so final results and the queue are missing;"
    " start `twinseal tracker` on the mail server"
)


def find_nodes(connection: Connection, now: float) -> list[Node]:
    nodes = []
    for (role, name), rows in sorted(_group_reporters(connection).items()):
        live = [row for row in rows if not row.is_stopped and not _is_silent(row, now)]
        latest = max(live or rows, key=lambda row: row.last_seen)
        error = next((row.error for row in live if row.error), "")
        node_state: Literal["ready", "unready", "silent", "stopped"]
        if live:
            node_state = "unready" if error else "ready"
        else:
            node_state = "stopped" if latest.is_stopped else "silent"
        nodes.append(
            Node(name, Role(role), node_state, error, latest.version, latest.last_seen, len(live))
        )
    return nodes


def find_gaps(
    connection: Connection, since: float, until: float | None, cutoff: float, now: float
) -> list[Gap]:
    """The gaps that overlap the period. Records from before `cutoff` have been deleted."""
    created = connection.scalar(select(state.c.created)) or 0
    groups = _group_reporters(connection)
    found = [
        Gap(row.start, row.end, row.node, row.cause) for row in connection.execute(gaps.select())
    ]
    found += [gap for rows in groups.values() for gap in _find_silences(rows, now)]
    if groups and all(role != Role.MAIL_SERVER for role, _ in groups):
        found.append(Gap(created, None, "", _NO_TRACKER))
    if 0 < since < max(created, cutoff):
        cause = "Tracking had not begun" if created > cutoff else "Records this old are deleted"
        found.append(Gap(since, max(created, cutoff), "", cause))
    end = math.inf if until is None else until
    overlapping = (each for each in found if each.start < end and (each.end or now) >= since)
    return sorted(overlapping, key=lambda each: each.start)


def _group_reporters(connection: Connection) -> dict[tuple[str, str], list[Row[Any]]]:
    groups = defaultdict(list)
    for row in connection.execute(reporters.select()):
        groups[row.role, row.node].append(row)
    return groups


def _is_silent(row: Row[Any], now: float) -> bool:
    return bool(now - row.last_seen > _SILENCE_SECONDS)


def _find_silences(rows: Sequence[Row[Any]], now: float) -> Iterator[Gap]:
    """`rows` are of one node. A silence is no gap once its reporter has sent the backlog."""
    for row in rows:
        if row.role == Role.MAIL_SERVER:
            if row.is_stopped or _is_silent(row, now):
                cause = f"The tracker of the mail server {row.node} is not reporting"
                yield Gap(row.last_seen, None, row.node, cause)
            elif row.error:
                cause = f"The tracker of the mail server {row.node} has an error: {row.error}"
                yield Gap(row.last_seen, None, row.node, cause)
        elif not row.is_stopped and _is_silent(row, now):
            starts = (each.started for each in rows if each is not row)
            restart = min((each for each in starts if each > row.last_seen), default=None)
            reason = "ended without its last report" if restart else "is not reporting"
            cause = f"A process of the gateway {row.node} {reason}"
            yield Gap(row.last_seen, restart, row.node, cause)
