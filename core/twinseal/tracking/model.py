"""Queries of the tracking store, and their results. Times are Unix seconds."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import quote
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from twinseal.address import canonicalize_address, canonicalize_name, parse_single_mailbox
from twinseal.errors import AddressError
from twinseal.time_input import parse_datetime, parse_inclusive_end
from twinseal.tracking.events import MAX_TEXT_LENGTH, NULL_SENDER, Role, sanitize_event_text

MAX_PAGE_SIZE = 1000
_MAX_TIME = 2**34


class Status(StrEnum):
    QUEUED = "queued"
    DEFERRED = "deferred"
    HELD = "held"
    DELIVERED = "delivered"
    REFUSED = "refused"
    BOUNCED = "bounced"
    DISCARDED = "discarded"
    UNKNOWN = "unknown"


def parse_time(text: str) -> float:
    return max(parse_datetime(text).timestamp(), 0)


def parse_end_time(text: str) -> float:
    return max(parse_inclusive_end(text).timestamp(), 0)


def format_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(seconds))


def normalize_address(text: str) -> str:
    """Canonicalize `text` if it is an address. An MTA also logs ones that are malformed."""
    local_part, _, domain = text.rpartition("@")
    if local_part:
        with suppress(AddressError):
            return canonicalize_address(text)
        with suppress(AddressError):  # Exim logs a failed address without its quotes
            return canonicalize_address(f'"{quote(local_part)}"@{domain}')
    return text.lower()


def normalize_message_id(text: str) -> str:
    """The identifier without its angle brackets and any comment or field name around them."""
    match = re.search(r"<(.*)>", text)
    return (match[1] if match else text).strip()


def _parse_name(text: str) -> str:
    """An address or a domain, as typed or as copied from a header field."""
    if (text := text.strip()) in ("", NULL_SENDER):
        return text
    try:
        name = text.removeprefix("*").removeprefix("@") if text.startswith(("@", "*@")) else text
        return ("<" in name and parse_single_mailbox(name)) or canonicalize_name(name)
    except AddressError as error:
        raise ValueError(str(error)) from None


_Text = Annotated[
    str, Field(max_length=MAX_TEXT_LENGTH), AfterValidator(lambda s: sanitize_event_text(s.strip()))
]
_Name = Annotated[_Text, AfterValidator(_parse_name)]
_Time = Annotated[float, Field(ge=0, le=_MAX_TIME, strict=True)]
_EMPTY_AS_NONE = BeforeValidator(lambda value: None if value == "" else value)


class TraceQuery(BaseModel):
    """A story must match every field that is set. A name is an address or a domain."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    sender: _Name = ""
    recipient: _Name = ""
    address: _Name = Field(default="", description="The sender or the recipient.")
    message_id: Annotated[_Text, AfterValidator(normalize_message_id)] = ""
    queue_id: _Text = ""
    status: Annotated[Status | None, _EMPTY_AS_NONE] = None
    treatment: _Text = ""
    since: Annotated[_Time | None, _EMPTY_AS_NONE] = None
    until: Annotated[_Time | None, _EMPTY_AS_NONE] = None
    limit: int = Field(default=50, ge=1, le=MAX_PAGE_SIZE, strict=True)
    cursor: str = Field(default="", pattern=r"^([0-9]{1,15}-[0-9]{1,18})?$")


@dataclass
class Step:
    """`count` identical events, from `time` to `last_time`."""

    time: float
    last_time: float
    count: int
    kind: str
    node: str
    queue_id: str
    summary: str
    reply: str = ""


@dataclass
class Story:
    """What happened to one message for one recipient."""

    message_key: int
    time: float
    updated: float
    message_id: str
    sender: str
    author: str
    login: str
    origin: str
    direction: Literal["inbound", "outbound", "internal"]
    recipient: str
    original_recipient: str
    status: Status
    reply: str
    remote_host: str
    treatment: str
    key_fingerprint: str
    rule: str
    content_rules: list[str]
    queue_id: str
    mail_server: str  # set while the message is in that server's queue
    steps: list[Step] = field(default_factory=list)


@dataclass
class Gap:
    """A period whose records may be incomplete. `end` is None while it lasts."""

    start: float
    end: float | None
    node: str
    cause: str


@dataclass
class TraceResult:
    stories: list[Story]
    gaps: list[Gap]
    next_cursor: str = ""


@dataclass
class StoryCount:
    time: float
    direction: str
    treatment: str
    status: Status
    count: int


@dataclass
class Node:
    name: str
    role: Role
    state: Literal["ready", "unready", "silent", "stopped"]
    error: str
    version: str
    last_seen: float
    process_count: int
