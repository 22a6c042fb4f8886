"""Merging events into their messages, and deriving the records and the hourly counts again."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import batched
from typing import Any

from sqlalchemy import Column, Connection, Row, select

from twinseal.address import get_domain, strip_subaddress
from twinseal.tracking.events import Event, EventKind, encode_event
from twinseal.tracking.model import Story, normalize_address, normalize_message_id
from twinseal_keyserver.tracking.database import upsert_rows
from twinseal_keyserver.tracking.paths import build_paths
from twinseal_keyserver.tracking.schema import (
    INDEX_BITS,
    counts,
    messages,
    queue_ids,
    records,
    state,
)
from twinseal_keyserver.tracking.stories import build_story

_HOUR_MILLISECONDS = 3_600_000
_MAX_PARAMETERS = 5000
# Further ones are merged into the last: some servers put a session id in each reply.
_MAX_DISTINCT_DEFERRALS = 100
# Postfix reuses a short queue id. One that is assigned again after this long is another message's.
_REUSE_SECONDS = 3600
_KINDS = {each.value: each for each in EventKind}
_COUNT_KEY = [each.name for each in counts.primary_key]

type _Record = dict[str, Any]


def decode_events(text: str) -> list[Event]:
    return [Event(_KINDS[kind], *values) for kind, *values in json.loads(text)]


def encode_events(events: Iterable[Event]) -> str:
    return json.dumps(list(map(encode_event, events)), separators=(",", ":"))


def build_record(story: Story, index: int) -> _Record:
    record = {
        "id": story.message_key << INDEX_BITS | index,
        "time": int(story.time * 1000),
        "status": story.status.value,
        "direction": story.direction,
        "message_id": story.message_id,
        "treatment": story.treatment,
        "mail_server": story.mail_server or None,
        "queue_id": story.queue_id if story.mail_server else None,
    }
    for name, address, other_name, other_address in (
        ("sender", story.sender, "author", story.author),
        ("recipient", story.recipient, "original", story.original_recipient),
    ):
        for suffix, convert in (("", strip_subaddress), ("_domain", get_domain)):
            value, other_value = convert(address), convert(other_address)
            record[name + suffix] = value
            record[other_name + suffix] = None if other_value in ("", value) else other_value
    # A helpdesk also sees what its users sent under another domain's address.
    if (
        "@" in story.login
        and (domain := get_domain(story.login).lower()) != record["sender_domain"]
    ):
        record["author_domain"] = record["author_domain"] or domain
    return record


def get_count_key(record: _Record, domains: Collection[str]) -> tuple[Any, ...]:
    """The primary key of the row of `counts` that includes `record`."""

    def select_own_domain(first: str, second: str | None) -> str:
        return first if first in domains else second if second and second in domains else ""

    return (
        record["time"] // _HOUR_MILLISECONDS,
        *(record["direction"], record["treatment"], record["status"]),
        select_own_domain(record["sender_domain"], record["author_domain"]),
        select_own_domain(record["recipient_domain"], record["original_domain"]),
    )


class MessageWriter:
    """For one write transaction. `domains` are the site's own."""

    def __init__(self, connection: Connection, domains: Collection[str], now: float) -> None:
        self._connection = connection
        self._domains = domains
        self._now = now

    def add_events(self, events: Sequence[Event]) -> None:
        """Idempotent, and independent of the order of the events but for RETURNED."""
        events = list(map(_normalize_event, events))
        self._add_linked_events([each for each in events if each.kind is not EventKind.RETURNED])
        self._add_returns([each for each in events if each.kind is EventKind.RETURNED])

    def _add_returns(self, events: Sequence[Event]) -> None:
        """Add each to the message that it names. One that matches no story is dropped."""
        returns: defaultdict[tuple[str, ...], list[Event]] = defaultdict(list)
        for each in events:
            addresses = map(strip_subaddress, (each.sender, each.recipient))
            returns[each.message_id, *addresses].append(each)
        added: defaultdict[int, list[Event]] = defaultdict(list)
        for row in self._select_rows(records.c.message_id, {key[0] for key in returns} - {""}):
            if matching := returns.get((row.message_id, row.sender, row.recipient)):
                added[row.id >> INDEX_BITS] += matching
        stored = self._select_rows(messages.c.key, added)
        merged = {row.key: [*decode_events(row.events), *added[row.key]] for row in stored}
        self._write_messages(stored, {key: _merge_repeats(each) for key, each in merged.items()})

    def _add_linked_events(self, events: Sequence[Event]) -> None:
        """Events that share a queue id belong to one message."""
        ids = {each for event in events for each in (event.queue_id, event.next_queue_id) if each}
        owners = {
            row.queue_id: (row.message_key, row.time)
            for row in self._select_rows(queue_ids.c.queue_id, ids)
        }
        known_owners = dict(owners)
        last_key = last_stored_key = self._connection.scalar(select(state.c.last_message_key)) or 0
        merged_into: dict[int, int] = {}
        added: defaultdict[int, list[Event]] = defaultdict(list)

        def resolve_key(key: int) -> int:
            while key in merged_into:
                key = merged_into[key]
            return key

        for event in events:
            for each in _list_assigned_ids(event):
                if each in owners and event.time > owners[each][1] + _REUSE_SECONDS:
                    del owners[each]
            linked_ids = [each for each in (event.queue_id, event.next_queue_id) if each]
            keys = {resolve_key(owners[each][0]) for each in linked_ids if each in owners}
            key = min(keys) if keys else (last_key := last_key + 1)
            merged_into |= dict.fromkeys(keys - {key}, key)
            for each in linked_ids:
                owners.setdefault(each, (key, event.time))
            added[key].append(event)

        stored_keys = [each for each in {*added, *merged_into} if each <= last_stored_key]
        stored = self._select_rows(messages.c.key, stored_keys)
        message_events: defaultdict[int, list[Event]] = defaultdict(list)
        for row in stored:
            message_events[resolve_key(row.key)] += decode_events(row.events)
        for key, new_events in added.items():
            message_events[resolve_key(key)] += new_events
        for key in merged_into.keys() & stored_keys:
            self._connection.execute(messages.delete().where(messages.c.key == key))
            move_ids = queue_ids.update().where(queue_ids.c.message_key == key)
            self._connection.execute(move_ids.values(message_key=resolve_key(key)))
        new_owners = [
            {"queue_id": each, "message_key": resolve_key(key), "time": time}
            for each, (key, time) in owners.items()
            if known_owners.get(each) != (key, time)
        ]
        upsert_rows(self._connection, queue_ids, new_owners)
        self._connection.execute(state.update().values(last_message_key=last_key))
        self._write_messages(stored, {k: _merge_repeats(v) for k, v in message_events.items()})

    def reevaluate_messages(self, keys: Collection[int]) -> None:
        """Derive the records of `keys` again, since a status can depend on the time."""
        stored = self._select_rows(messages.c.key, keys)
        self._write_messages(stored, {row.key: decode_events(row.events) for row in stored})

    def delete_messages(self, stored: Sequence[Row[*tuple[Any, ...]]]) -> None:
        """Delete the rows `stored` of `messages`, and all that is derived from them."""
        self._write_messages(stored, {})
        keys = [row.key for row in stored]
        self._connection.execute(messages.delete().where(messages.c.key.in_(keys)))
        self._connection.execute(queue_ids.delete().where(queue_ids.c.message_key.in_(keys)))

    def _write_messages(
        self, stored: Sequence[Row[*tuple[Any, ...]]], events: dict[int, list[Event]]
    ) -> None:
        old_ids = [row.key << INDEX_BITS | i for row in stored for i in range(row.record_count)]
        old_records = {row.id: row._asdict() for row in self._select_rows(records.c.id, old_ids)}
        new_records: dict[int, _Record] = {}
        rows = []
        for key, message_events in events.items():
            paths = build_paths(message_events)
            for index, path in enumerate(paths):
                record = build_record(build_story(key, path, self._domains, self._now), index)
                new_records[record["id"]] = record
            rows.append(
                {
                    "key": key,
                    "updated": max(each.last_time or each.time for each in message_events),
                    "evaluated": self._now,
                    "record_count": len(paths),
                    "events": encode_events(message_events),
                }
            )
        upsert_rows(self._connection, messages, rows)
        removed = [each for key, each in old_records.items() if each != new_records.get(key)]
        inserted = [each for key, each in new_records.items() if each != old_records.get(key)]
        for batch in batched((each["id"] for each in removed), _MAX_PARAMETERS, strict=False):
            self._connection.execute(records.delete().where(records.c.id.in_(batch)))
        if inserted:
            self._connection.execute(records.insert(), inserted)
        changes = Counter(get_count_key(each, self._domains) for each in inserted)
        changes.subtract(get_count_key(each, self._domains) for each in removed)
        count_rows = [
            dict(zip(_COUNT_KEY, key, strict=True), total=change)
            for key, change in changes.items()
            if change
        ]
        upsert_rows(self._connection, counts, count_rows, sum_column="total")

    def _select_rows(self, column: Column[Any], values: Iterable[object]) -> list[Row[Any]]:
        return [
            row
            for batch in batched(values, _MAX_PARAMETERS, strict=False)
            for row in self._connection.execute(column.table.select().where(column.in_(batch)))
        ]


def _normalize_event(event: Event) -> Event:
    return event._replace(
        time=round(event.time, 3),
        recipient=normalize_address(event.recipient),
        original_recipient=normalize_address(event.original_recipient),
        sender=normalize_address(event.sender),
        message_id=event.message_id and normalize_message_id(event.message_id),
    )


def _list_assigned_ids(event: Event) -> Iterator[str]:
    """The queue ids that the MTA assigned at the time of `event`."""
    if event.next_queue_id:
        yield event.next_queue_id
    # Postfix logs the sender, with no client or Message-ID, for each attempt.
    if event.kind is EventKind.RECEIVED and (event.remote_host or event.message_id):
        yield event.queue_id


def _merge_repeats(events: Iterable[Event]) -> list[Event]:
    """Merge events that differ only in their times. One that was merged before changes nothing."""
    merged: list[Event] = []
    indexes: dict[Event, int] = {}
    deferral_indexes: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for event in events:
        identity = event._replace(time=0, node="", repeat_count=0, last_time=0)
        index = indexes.get(identity)
        if index is None and event.kind is EventKind.DEFERRED:
            deferrals = deferral_indexes[event.queue_id, event.recipient]
            if len(deferrals) < _MAX_DISTINCT_DEFERRALS:
                deferrals.append(len(merged))
            else:
                index = deferrals[-1]
        if index is None:
            indexes[identity] = len(merged)
            merged.append(event)
            continue
        earlier = merged[index]
        end = earlier.last_time or earlier.time
        if not earlier.time <= event.time <= end:
            merged[index] = event._replace(
                time=min(earlier.time, event.time),
                repeat_count=earlier.repeat_count + event.repeat_count + 1,
                last_time=max(end, event.last_time or event.time),
            )
    return merged
