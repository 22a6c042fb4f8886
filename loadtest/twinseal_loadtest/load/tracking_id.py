"""The ID of a load test message. It is part of the Message-ID, so bounces quote it too."""

import re
from enum import StrEnum
from typing import NamedTuple

DOMAIN_MARKER = "twinseal-load.invalid"


class ReadMode(StrEnum):
    """How the reader opens the message."""

    WARM = "warm"
    COLD = "cold"  # with an empty key cache
    THUNDERBIRD = "thunderbird"


TRACKING_ID_PATTERN = re.compile(
    rf"[0-9a-f]{{12}}-[0-9]{{1,9}}-(?:{'|'.join(ReadMode)})\.{re.escape(DOMAIN_MARKER)}"
)


class TrackingId(NamedTuple):
    test_id: str
    number: int
    read_mode: ReadMode

    def __str__(self) -> str:
        """Format as a domain name, the only part of a Message-ID configurable in Thunderbird."""
        return f"{self.test_id}-{self.number}-{self.read_mode}.{DOMAIN_MARKER}"


def find_tracking_id(text: str) -> TrackingId | None:
    if not (match := TRACKING_ID_PATTERN.search(text)):
        return None
    test_id, number, read_mode = match[0].partition(".")[0].split("-")
    return TrackingId(test_id, int(number), ReadMode(read_mode))
