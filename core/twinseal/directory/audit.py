"""The audit log's export formats, for `twinseal keys audit` and the console."""

import csv
import io
import json
import time
from collections.abc import Iterable, Iterator
from itertools import chain

from twinseal.keys.jose import Json

FIELDS = ("time", "actor", "action", "name", "detail")
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n")


def format_entry(entry: Json) -> list[str]:
    """The values of `FIELDS`, with the time in ISO 8601."""
    timestamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(entry["time"]))
    return [timestamp, *(entry[name] for name in FIELDS[1:])]


def generate_json(entries: Iterable[Json]) -> Iterator[str]:
    """Yield an array with one object on each line."""
    yield "["
    for index, entry in enumerate(entries):
        fields = dict(zip(FIELDS, format_entry(entry), strict=True))
        yield f"{',' * bool(index)}\n{json.dumps(fields)}"
    yield "\n]\n"


def generate_csv(entries: Iterable[Json]) -> Iterator[str]:
    """Yield rows. An apostrophe precedes a value that a spreadsheet would run as a formula."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, quoting=csv.QUOTE_ALL)
    for values in chain([FIELDS], map(format_entry, entries)):
        writer.writerow("'" * each.startswith(_FORMULA_PREFIXES) + each for each in values)
        yield buffer.getvalue()
        buffer.seek(0)
        buffer.truncate()
