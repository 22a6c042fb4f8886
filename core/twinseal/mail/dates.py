"""A message's Date and arrival time, by the rules of docs/reference/format.md."""

import re
from datetime import UTC, datetime
from typing import NamedTuple

from twinseal.mail.headers import Headers

_MAX_DATE_CHARACTERS = 256
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_ZONE_HOURS = {
    "edt": -4,
    "est": -5,
    "cdt": -5,
    "cst": -6,
    "mdt": -6,
    "mst": -7,
    "pdt": -7,
    "pst": -8,
}
# RFC 5322 sections 3.3 and 4.3. `email.utils` accepts more forms than the add-on does.
_DATE = re.compile(
    r"(?:[a-z]+ ?, ?)?(\d\d?) ([a-z]{3}) (\d{2,4}) (\d\d?) ?: ?(\d\d)(?: ?: ?([0-5]\d|60))?"
    r"(?: ?([+-])(\d\d)([0-5]\d)| ([a-z]{1,5}))?",
    re.ASCII,
)
_COMMENT = re.compile(r"\([^()]*\)")


class MessageTimes(NamedTuple):
    """In seconds since 1970, or None if unknown."""

    written: int | None
    received: int | None


def parse_date(value: str) -> int | None:
    if len(value) > _MAX_DATE_CHARACTERS:
        return None
    while (stripped := _COMMENT.sub(" ", value)) != value:
        value = stripped
    text = " ".join(filter(None, value.replace("\t", " ").split(" ")))
    if not (text.isascii() and (match := _DATE.fullmatch(text.lower()))):
        return None
    day, month, year, hour, minute, second, sign, zone_hours, zone_minutes, zone = match.groups()
    century = 0 if len(year) == 4 else 2000 if len(year) == 2 and int(year) < 50 else 1900
    try:
        date = (century + int(year), _MONTHS.index(month) + 1, int(day))
        local = datetime(*date, int(hour), int(minute), tzinfo=UTC)
    except ValueError:
        return None
    offset_minutes = _ZONE_HOURS.get(zone, 0) * 60
    if sign:
        offset_minutes = int(sign + zone_hours) * 60 + int(sign + zone_minutes)
    if local.year < 1900:
        return None
    return int(local.timestamp()) + int(second or 0) - offset_minutes * 60


def read_message_times(
    inner: Headers, outer: Headers | None, received: int | None = None
) -> MessageTimes:
    """`received` defaults to the first Received field, which the recipient's MTA wrote."""
    if received is None and outer and (trace := outer.get_values("received")):
        received = parse_date(trace[0].rpartition(";")[2])
    # If the inner message has no Date, the sealer writes the sealing time to the outer Date.
    values = inner.get_values("date") or (outer.get_values("date") if outer else [])
    written = parse_date(values[0]) if len(values) == 1 else None
    return MessageTimes(received if written is None else written, received)
