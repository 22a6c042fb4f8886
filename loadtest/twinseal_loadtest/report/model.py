"""The report model, which is also the schema of report.json."""

import math
import re
import shlex
import statistics
import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, FiniteFloat, model_validator

from twinseal_loadtest.report.machine import describe_machine

# Control characters can drive a terminal; non-UTF-8 file names contain surrogates.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_PUBLISHED = ", published"
NOT_MEASURED = "not measured"


def _escape_unprintable_characters(text: object) -> object:
    if isinstance(text, str):
        return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
    return text


Text = Annotated[str, BeforeValidator(_escape_unprintable_characters)]


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Measured(_StrictModel):
    """The units "s", "B" and "B/s" are shown with a prefix that suits the value."""

    samples: Sequence[FiniteFloat] = Field(min_length=1)
    unit: Text = ""

    @property
    def value(self) -> float:
        return statistics.fmean(self.samples)

    @property
    def spread(self) -> float | None:
        """The sample standard deviation, or None for a single sample."""
        return statistics.stdev(self.samples) if len(self.samples) > 1 else None


class Published(_StrictModel):
    """A published value, measured on other hardware."""

    value: FiniteFloat
    unit: Text
    source: Text


Cell = Measured | Published | Text


def build_measured_cell(samples: Iterable[float], unit: str) -> Cell:
    """Return a cell of the finite `samples`, or NOT_MEASURED if there are none."""
    finite = [sample for sample in samples if math.isfinite(sample)]
    return Measured(samples=finite, unit=unit) if finite else NOT_MEASURED


def format_published_column(name: str) -> str:
    """Return the heading for published values, which charts draw in column `name`'s colour."""
    return name + _PUBLISHED


def strip_published_suffix(column: str) -> str:
    return column.removesuffix(_PUBLISHED)


class Chart(_StrictModel):
    """A chart of the enclosing table: one series per column, one position per row."""

    kind: Literal["bars", "lines"] = "bars"
    title: Text = ""
    columns: Sequence[Text] = ()  # default: all numeric columns
    x: Sequence[FiniteFloat] = ()  # each row's x value in a line chart; default: evenly spaced
    log_x: bool = False
    log_y: bool = False  # only if the values span a wide range; bars then become points


class Table(_StrictModel):
    """The first column names the rows."""

    title: Text
    columns: Sequence[Text] = Field(min_length=1)
    rows: Sequence[Sequence[Cell]]
    note: Text = ""
    charts: Sequence[Chart] = ()

    @model_validator(mode="after")
    def _check_dimensions(self) -> Self:
        if any(len(row) != len(self.columns) or not isinstance(row[0], str) for row in self.rows):
            raise ValueError("each row needs a name, then a cell for every other column")
        for chart in self.charts:
            if unknown := set(chart.columns) - set(self.columns[1:]):
                raise ValueError(f"a chart names columns that its table lacks: {sorted(unknown)}")
            if chart.x and len(chart.x) != len(self.rows):
                raise ValueError("a chart needs one x for each row")
        return self

    def iter_cells(self) -> Iterator[tuple[str, str, Cell]]:
        """Yield (row name, column name, cell) for each cell."""
        for name, *cells in self.rows:
            for column, cell in zip(self.columns[1:], cells, strict=True):
                yield str(name), column, cell

    @property
    def sources(self) -> list[str]:
        cited = (cell.source for *_, cell in self.iter_cells() if isinstance(cell, Published))
        return list(dict.fromkeys(cited))


class Finding(_StrictModel):
    claim: Text
    held: bool | None  # None if the data are inconclusive
    evidence: Text

    @property
    def verdict(self) -> str:
        return {True: "held", False: "did not hold", None: "undecided"}[self.held]


Block = Table | Finding | Text


class Section(_StrictModel):
    title: Text
    blocks: Sequence[Block]  # text is a paragraph


class Report(_StrictModel):
    format: Literal["twinseal-report/1"] = "twinseal-report/1"
    title: Text
    command: Text = Field(default_factory=lambda: shlex.join(["twinseal", *sys.argv[1:]]))
    when: datetime = Field(default_factory=lambda: datetime.now(UTC).replace(microsecond=0))
    machine: dict[Text, Text] = Field(default_factory=describe_machine)
    facts: dict[Text, Text] = {}
    sections: Sequence[Section]
    raw: Any = None  # arbitrary JSON from the caller

    model_config = ConfigDict(validate_default=True)
