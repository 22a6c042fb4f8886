"""Tracking events, and the reports that carry them to the key server."""

import re
from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import Any, NamedTuple

REPORT_PATH = "/v1/tracking/reports"
REPORT_ACTION = "tracking"
HEARTBEAT_SECONDS = 10
NULL_SENDER = "<>"  # "" means that the event does not name the sender
REINJECTED = "reinjected"  # the `origin` of a RECEIVED event for a gateway's copy
QUEUE_ID_PATTERN = r"^[0-9A-Za-z][0-9A-Za-z-]{0,63}$"
MAX_TEXT_LENGTH = 600
_MAX_BATCH_EVENTS = 500
_MAX_BATCH_CHARACTERS = 80_000  # JSON escapes one in up to 12 bytes, and a request may be 1 MiB
_NEXT_QUEUE_ID = re.compile(r"(?:\bid=|queued as |forwarded as )([0-9A-Za-z-]+)")


class Role(StrEnum):
    GATEWAY = "gateway"
    MAIL_SERVER = "mail-server"


class EventKind(StrEnum):
    PROCESSED = "processed"  # a gateway's result for a recipient
    GENERATED = "generated"  # a gateway's own message, such as a journal copy
    RECEIVED = "received"
    FILTERED = "filtered"  # a gateway accepted the message from the MTA
    FORWARDED = "forwarded"  # the MTA queued it again, as `next_queue_id`
    QUEUED = "queued"
    HELD = "held"
    DEFERRED = "deferred"
    DELIVERED = "delivered"
    BOUNCED = "bounced"
    REFUSED = "refused"  # by the MTA, in the SMTP session
    DISCARDED = "discarded"
    # A notification from outside. It has the `message_id`, `sender` and `recipient` that failed.
    RETURNED = "returned"
    COMPLETED = "completed"  # the message is no longer in the queue


class Event(NamedTuple):
    """It is sent and stored as a JSON array, so add fields only at the end.

    With no `recipient`, it applies to each recipient of `queue_id` who has no final result.
    """

    kind: EventKind
    time: float
    queue_id: str
    node: str = ""
    recipient: str = ""
    reply: str = ""
    remote_host: str = ""
    original_recipient: str = ""  # the alias that `recipient` is a member of
    next_queue_id: str = ""
    sender: str = ""
    message_id: str = ""
    origin: str = ""
    login: str = ""
    author: str = ""
    treatment: str = ""
    key_fingerprint: str = ""
    rule: str = ""
    content_rules: str = ""  # their names, separated by ", "
    repeat_count: int = 0  # the store merges identical events
    last_time: float = 0
    verdict: str = ""  # of incoming mail: its method, and who signed it or why it stays encrypted


class LostEvents(NamedTuple):
    """A period for which a reporter knows that it has no events."""

    start: float
    end: float
    cause: str


def parse_next_queue_id(reply: str) -> str:
    """The queue id in Exim's or Postfix's reply to a message, or ""."""
    match = _NEXT_QUEUE_ID.search(reply)
    return match[1] if match else ""


def sanitize_event_text(text: str) -> str:
    """Bound `text`, and replace control characters and surrogates, which no database stores."""
    text = text[:MAX_TEXT_LENGTH]
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)


def encode_event(event: Event) -> list[Any]:
    """The fields of `event`, sanitized, without the trailing ones that are empty."""
    values = list(event)
    while not values[-1]:
        values.pop()
    return [sanitize_event_text(each) if type(each) is str else each for each in values]


def encode_batches(events: Iterable[Event]) -> Iterator[list[list[Any]]]:
    """Encode `events`, in batches that each fit in one report."""
    batch: list[list[Any]] = []
    character_count = 0
    for values in map(encode_event, events):
        size = sum(len(each) for each in values if type(each) is str)
        if len(batch) == _MAX_BATCH_EVENTS or character_count + size > _MAX_BATCH_CHARACTERS:
            yield batch
            batch, character_count = [], 0
        batch.append(values)
        character_count += size
    if batch:
        yield batch
