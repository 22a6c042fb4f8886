"""The stacked columns of "Mail by protection"."""

import math
import time
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

from twinseal.tracking.model import Status, StoryCount

# From the bottom of a column up. console.css has a colour for each.
_SERIES_LABELS = {
    "end-to-end": "End to end",
    "sealed": "Sealed",
    "openpgp": "OpenPGP",
    "smime": "S/MIME",
    "code": "Access code",
    "opened": "Opened on arrival",
    "tls": "TLS only",
    "plain": "Unencrypted",
    "other": "Passed on unchanged",
    "pending": "Not yet handled",
    "refused": "Refused",
}
_SERIES_BY_TREATMENT = {"link": "code", "unverified": "opened"}
_GATEWAY_MAIL_LABELS = {
    "reduced": "Reduced bounce",
    "journal": "Journal copy",
    "code-mail": "Notice of a code",
    "refusal-notice": "Notice of a refusal",
}


class Period(NamedTuple):
    bucket_seconds: int
    bucket_count: int
    label_format: str

    def get_start(self) -> int:
        """The start of the first bucket. The last bucket holds the present."""
        return (
            int(time.time()) // self.bucket_seconds - self.bucket_count + 1
        ) * self.bucket_seconds


PERIODS = {
    "day": Period(3600, 24, "%H:%M"),
    "week": Period(6 * 3600, 28, "%a %H:%M"),
    "month": Period(86400, 30, "%d %b"),
}


class Segment(NamedTuple):
    series: str
    label: str
    height: int
    top: int


class Column(NamedTuple):
    label: str
    segments: list[Segment]


class Chart(NamedTuple):
    columns: list[Column]
    maximum: int  # of the vertical axis
    totals: list[tuple[str, str, int]]  # series, label and count
    total: int


def describe_treatment(treatment: str) -> str:
    if treatment in ("", "none"):
        return "None"
    return _GATEWAY_MAIL_LABELS.get(treatment) or _SERIES_LABELS[_get_series(treatment)]


def build_chart(counts: Iterable[StoryCount], period: Period, start: int) -> Chart:
    """The gateway's own mail, such as journal copies, is not counted."""
    buckets = [Counter[str]() for _ in range(period.bucket_count)]
    for each in counts:
        index = int(each.time - start) // period.bucket_seconds
        if 0 <= index < len(buckets) and each.treatment not in _GATEWAY_MAIL_LABELS:
            buckets[index][_classify_count(each)] += each.count
    columns = []
    for index, bucket in enumerate(buckets):
        names = [each for each in _SERIES_LABELS if bucket[each]]
        tops = accumulate(bucket[each] for each in names)
        segments = [
            Segment(name, _SERIES_LABELS[name], bucket[name], top)
            for name, top in zip(names, tops, strict=True)
        ]
        bucket_start = time.gmtime(start + index * period.bucket_seconds)
        columns.append(Column(time.strftime(period.label_format, bucket_start), segments))
    totals = sum(buckets, Counter[str]())
    return Chart(
        columns,
        _round_axis_maximum(max(each.total() for each in buckets)),
        [(name, label, totals[name]) for name, label in _SERIES_LABELS.items() if totals[name]],
        totals.total(),
    )


def _classify_count(count: StoryCount) -> str:
    if count.status is Status.REFUSED:
        return "refused"
    if count.treatment != "none" or count.status is Status.DELIVERED:
        return _get_series(count.treatment)
    is_waiting = count.status in (Status.QUEUED, Status.DEFERRED, Status.HELD)
    return "pending" if is_waiting else "refused" if count.status is Status.BOUNCED else "other"


def _get_series(treatment: str) -> str:
    series = _SERIES_BY_TREATMENT.get(treatment, treatment)
    return series if series in _SERIES_LABELS else "other"


def _round_axis_maximum(value: int) -> int:
    """Round up to twice a number with one significant digit, which labels the middle line."""
    half = max(math.ceil(value / 2), 1)
    unit: int = 10 ** (len(str(half)) - 1)
    return 2 * unit * math.ceil(half / unit)
