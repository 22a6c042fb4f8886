"""Links: the record of one recipient's access to a container that the key server stores."""

import time
from dataclasses import dataclass
from enum import StrEnum

from twinseal import limits

PART_BYTES = 8 * limits.MIB  # of every part of a container but the last
MAX_LINK_DAYS = 365
PARTS_PATH = "/v1/links/parts/"
CONTENT_PATH = "/v1/links/content/"


class LinkState(StrEnum):
    ACTIVE = "active"
    WITHDRAWN = "withdrawn"
    EXPIRED = "expired"


@dataclass(frozen=True)
class Link:
    reference: str  # identifies the link to its sender and to admins, but does not download it
    sender: str
    recipient: str
    message_id: str
    size: int
    created: int
    expires: int
    fetched: int | None  # when the first download completed
    ended: int | None
    state: LinkState

    def describe_status(self) -> str:
        fetch_status = f"fetched {format_time(self.fetched)}" if self.fetched else "not fetched"
        verb = "expires" if self.state == LinkState.ACTIVE else self.state
        return f"{fetch_status}; {verb} {format_time(self.ended or self.expires)}"


def build_link_url(reader_url: str, link_id: str) -> str:
    return f"{reader_url}?m={link_id}"


def format_time(timestamp: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(timestamp))


def format_size(byte_count: int) -> str:
    """In decimal units, as mail providers state their limits."""
    for unit, factor in (("TB", 10**12), ("GB", 10**9), ("MB", 10**6)):
        if byte_count >= factor:
            return f"{byte_count / factor:.1f}".removesuffix(".0") + f" {unit}"
    return f"{-(-byte_count // 1000)} kB"
