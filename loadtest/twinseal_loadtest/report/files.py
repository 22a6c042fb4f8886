"""Report files: HTML for reading, JSON for reloading, CSV for spreadsheets."""

import csv
import io
import itertools
import json
from collections.abc import Iterator
from pathlib import Path

import jinja2
from pydantic import ValidationError

from twinseal.errors import TwinsealError
from twinseal.io.output import write_file
from twinseal_loadtest.report import formatting
from twinseal_loadtest.report.model import Block, Finding, Measured, Published, Report, Table

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("twinseal_loadtest.report", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)
_CSV_FIELDS = "section table row column kind value stdev min max samples unit text".split()  # noqa: SIM905
_FORMULA_STARTS = ("=", "+", "-", "@")


class ReportError(TwinsealError):
    """A file is not a saved report."""


def save_report(report: Report, directory: Path, json_file: Path | None = None) -> Path:
    """Write report.json, .csv and .html, and a JSON copy to `json_file`. Return the HTML path."""
    directory.mkdir(parents=True, exist_ok=True)
    as_json = json.dumps(report.model_dump(mode="json"), indent=1) + "\n"
    write_file(directory / "report.json", as_json, replace=True)
    write_file(directory / "report.csv", _render_csv(report), replace=True)
    write_file(directory / "report.html", _render_html(report), replace=True)
    if json_file:
        write_file(json_file, as_json, replace=True)
    return directory / "report.html"


def load_report(path: Path) -> Report:
    """Load a report from `path`: its JSON file, or the directory that contains report.json."""
    path = path / "report.json" if path.is_dir() else path
    try:
        return Report.model_validate(json.loads(path.read_bytes()))
    except ValidationError as error:
        first = error.errors()[0]
        field_path = ".".join(str(step) for step in first["loc"] if "[" not in str(step))
        cause = f"{field_path or 'the whole'}: {first['msg']}"
    except (ValueError, RecursionError) as error:
        cause = f"not JSON: {error}"
    raise ReportError(f"{path} is not a report ({cause}); give the report.json of a run")


def _render_html(report: Report) -> str:
    from twinseal_loadtest.report.charts import (
        render_chart,  # matplotlib takes half a second to import
    )

    numbers = itertools.count()
    return _TEMPLATES.get_template("page.html").render(
        report=report,
        spread=formatting.SPREAD,
        format_cell=formatting.format_cell,
        build_footnotes=formatting.build_footnotes,
        get_numeric_columns=formatting.get_numeric_columns,
        render_chart=lambda table, chart: render_chart(table, chart, next(numbers)),
    )


def _render_csv(report: Report) -> str:
    text = io.StringIO()
    text.write("\N{BYTE ORDER MARK}")  # otherwise Excel assumes the local code page
    # Quoting text prevents formula injection in spreadsheets that split on semicolons.
    writer = csv.DictWriter(text, _CSV_FIELDS, quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    for section in report.sections:
        for block in section.blocks:
            for csv_row in _build_csv_rows(block):
                fields = {"section": section.title} | csv_row
                writer.writerow({name: _escape_formula(value) for name, value in fields.items()})
    return text.getvalue()


def _build_csv_rows(block: Block) -> Iterator[dict[str, object]]:
    if isinstance(block, Finding):
        yield {"row": block.claim, "kind": block.verdict, "text": block.evidence}
    elif isinstance(block, Table):
        for row, column, cell in block.iter_cells():
            csv_row: dict[str, object] = {"table": block.title, "row": row, "column": column}
            if isinstance(cell, Measured):
                csv_row |= {
                    "min": min(cell.samples),
                    "max": max(cell.samples),
                    "stdev": cell.spread,
                }
                csv_row |= {"samples": len(cell.samples)}
                yield csv_row | {"kind": "measured", "value": cell.value, "unit": cell.unit}
            elif isinstance(cell, Published):
                csv_row |= {"text": f"{cell.source}; from other hardware"}
                yield csv_row | {"kind": "published", "value": cell.value, "unit": cell.unit}
            elif cell:
                yield csv_row | {"kind": "text", "text": cell}
        if block.note:
            yield {"table": block.title, "kind": "note", "text": block.note}


def _escape_formula(value: object) -> object:
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return "'" + value
    return value
