"""The times that a user gives as `--since` and `--until`, or in the console's filters."""

import re
import time
from contextlib import suppress
from datetime import UTC, date, datetime

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def parse_datetime(text: str) -> datetime:
    """Parse an age, such as 2h, or an ISO 8601 date or time, which is UTC unless it has a zone."""
    text = text.strip()
    if age := re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([smhdw])", text.lower()):
        seconds = time.time() - float(age[1]) * _UNIT_SECONDS[age[2]]
        return datetime.fromtimestamp(max(seconds, 0), UTC)
    with suppress(ValueError):
        parsed = datetime.fromisoformat(text.upper().removesuffix(" UTC"))
        return parsed.replace(tzinfo=parsed.tzinfo or UTC)
    raise ValueError(
        f"{text[:40]!r} is not an age like 30m, 2h or 7d, nor a time like 2027-01-08 14:00"
    )


def parse_inclusive_end(text: str) -> datetime:
    """Like `parse_datetime`, but a date without a time gives the end of that day."""
    with suppress(ValueError):
        return datetime.combine(date.fromisoformat(text.strip()), datetime.max.time(), UTC)
    return parse_datetime(text)
