"""Searching the records. Each query reads one index in time order, and stops at the page's end."""

from collections.abc import Collection, Sequence
from itertools import starmap
from typing import Any, NamedTuple

from sqlalchemy import Column, ColumnElement, Connection, Row, false, or_, select

from twinseal.address import strip_subaddress
from twinseal.tracking.events import NULL_SENDER
from twinseal.tracking.model import Status, TraceQuery
from twinseal_keyserver.tracking.schema import INDEX_BITS, IS_UNDELIVERED, queue_ids, records

_SAMPLE_SIZE = 200
_SENDER, _RECIPIENT = ("sender", "author"), ("recipient", "original")
# The expected number of matches grows in this order.
_RANK_MESSAGE, _RANK_ADDRESS, _RANK_QUEUE, _RANK_STATUS, _RANK_DOMAIN, _RANK_OTHER = range(6)


class _Filter(NamedTuple):
    """A record matches if it has any one of the `alternatives`, each a column and its value."""

    rank: int
    alternatives: list[tuple[Column[Any], str]]


def build_scope_condition(domains: Collection[str]) -> ColumnElement[bool]:
    return _build_unindexed_condition(_build_scope_filter(domains))


def find_records(
    connection: Connection,
    query: TraceQuery,
    domains: Collection[str] | None,
    *,
    is_waiting: bool = False,
    message_key: int | None = None,
    limit: int | None,
) -> Sequence[Row[*tuple[Any, ...]]]:
    """The ids and times of up to `limit` matching records, newest first."""
    filters = sorted(_build_filters(query, domains), key=lambda each: each.rank)
    if query.queue_id:
        owner = select(queue_ids.c.message_key).where(queue_ids.c.queue_id == query.queue_id)
        if (message_key := connection.scalar(owner)) is None:
            return []
    statement = select(records.c.id, records.c.time).limit(limit)
    time: ColumnElement[int] = records.c.time
    index_filter: _Filter | None = None
    if message_key is not None:
        time = records.c.time + 0  # no planner may prefer the time index to the range of ids
        first_id = message_key << INDEX_BITS
        statement = statement.where(records.c.id.between(first_id, first_id + 2**INDEX_BITS - 1))
    elif filters and not (is_waiting and filters[0].rank > _RANK_QUEUE):
        filters.remove(index_filter := _select_index_filter(connection, filters))
        if connection.dialect.name == "postgresql":  # it would fetch all matches, to sort them
            connection.exec_driver_sql("SET LOCAL enable_sort = off")
    statement = statement.where(*map(_build_unindexed_condition, filters))
    if is_waiting:
        statement = statement.where(records.c.mail_server.is_not(None))
    if query.status not in (None, Status.DELIVERED):
        statement = statement.where(IS_UNDELIVERED)
    if query.since is not None:
        statement = statement.where(time >= int(query.since * 1000))
    if query.until is not None:
        statement = statement.where(time < int(query.until * 1000))
    if query.cursor:
        last_time, last_id = map(int, query.cursor.split("-"))
        statement = statement.where(
            time <= last_time, (time < last_time) | (records.c.id > last_id)
        )
    statement = statement.order_by(time.desc(), records.c.id)
    if not index_filter:
        return connection.execute(statement).all()
    rows = {
        row
        for column, value in index_filter.alternatives
        for row in connection.execute(statement.where(column == value))
    }
    return sorted(rows, key=lambda row: (-row.time, row.id))[:limit]


def _build_unindexed_condition(record_filter: _Filter) -> ColumnElement[bool]:
    """An expression keeps the query planner from choosing the column's index."""
    alternatives = record_filter.alternatives
    return or_(false(), *(column.concat("") == value for column, value in alternatives))


def _select_index_filter(connection: Connection, filters: list[_Filter]) -> _Filter:
    """The one with the sparsest matches: a sample of them reaches furthest back in time."""

    def find_sample_start(column: Column[Any], value: str) -> int:
        statement = select(records.c.time).where(column == value).order_by(records.c.time.desc())
        if column is records.c.status:
            statement = statement.where(IS_UNDELIVERED)
        return connection.scalar(statement.offset(_SAMPLE_SIZE).limit(1)) or 0

    candidates = [each for each in filters if each.rank <= _RANK_OTHER]
    if len(candidates) < 2 or filters[0].rank == _RANK_MESSAGE:
        return filters[0]
    return min(
        candidates, key=lambda each: max(starmap(find_sample_start, each.alternatives), default=0)
    )


def _build_filters(query: TraceQuery, domains: Collection[str] | None) -> list[_Filter]:
    filters = [
        _build_name_filter(name, column_names)
        for name, column_names in (
            (query.recipient, _RECIPIENT),
            (query.sender, _SENDER),
            (query.address, _SENDER + _RECIPIENT),
        )
        if name
    ]
    status_rank = _RANK_OTHER + 1 if query.status is Status.DELIVERED else _RANK_STATUS
    for rank, column, value in (
        (_RANK_MESSAGE, records.c.message_id, query.message_id),
        (status_rank, records.c.status, query.status and query.status.value),
        (_RANK_OTHER, records.c.treatment, query.treatment),
    ):
        filters += [_Filter(rank, [(column, value)])] if value else []
    return filters + ([] if domains is None else [_build_scope_filter(domains)])


def _build_name_filter(name: str, column_names: Sequence[str]) -> _Filter:
    if "@" in name or name == NULL_SENDER:
        address = strip_subaddress(name)
        return _Filter(_RANK_ADDRESS, [(records.c[each], address) for each in column_names])
    return _Filter(_RANK_DOMAIN, [(records.c[f"{each}_domain"], name) for each in column_names])


def _build_scope_filter(domains: Collection[str]) -> _Filter:
    columns = [records.c[f"{each}_domain"] for each in _SENDER + _RECIPIENT]
    return _Filter(_RANK_DOMAIN, [(column, domain) for domain in domains for column in columns])
