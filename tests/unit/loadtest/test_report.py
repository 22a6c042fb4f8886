import csv
import io
import json
import math
import socket

import pytest
from pydantic import ValidationError
from rich.console import Console

from support.reader import launch_browser
from twinseal_loadtest.report.compare import compare_reports
from twinseal_loadtest.report.files import ReportError, load_report, save_report
from twinseal_loadtest.report.formatting import format_quantity
from twinseal_loadtest.report.model import (
    Chart,
    Finding,
    Measured,
    Published,
    Report,
    Section,
    Table,
    build_measured_cell,
    format_published_column,
)
from twinseal_loadtest.report.terminal import print_report

UNSAFE_TEXT = "=<script>x</script>$\\a{$[/b]"


def build_seconds_cell(*samples):
    return Measured(samples=samples, unit="s")


def build_report(*blocks, **fields):
    return Report(title="Run", sections=[Section(title="Speed", blocks=blocks)], **fields)


@pytest.fixture(scope="module")
def report():
    published = Published(value=0.5, unit="s", source="Someone, Table I")
    table = Table(
        title="Encrypt",
        columns=["Size", "RSA", format_published_column("RSA"), UNSAFE_TEXT],
        rows=[
            ["10 MB", build_seconds_cell(0.01, 0.02, 0.03), published, build_seconds_cell(0)],
            [UNSAFE_TEXT, build_seconds_cell(2), "", "日本語\x1b[2J\udcff"],
        ],
        note=UNSAFE_TEXT,
        charts=[
            Chart(),
            Chart(kind="lines", title=UNSAFE_TEXT, x=[10, 500], log_x=True, log_y=True),
        ],
    )
    finding = Finding(claim=UNSAFE_TEXT, held=False, evidence=UNSAFE_TEXT)
    return build_report(
        UNSAFE_TEXT, table, finding, facts={UNSAFE_TEXT: UNSAFE_TEXT}, raw={"runs": [1, "\udcff"]}
    )


@pytest.fixture(scope="module")
def report_directory(report, tmp_path_factory):
    return save_report(report, tmp_path_factory.mktemp("report") / "new").parent


def test_saved_report_round_trips(report, report_directory):
    assert load_report(report_directory).model_dump(mode="json") == report.model_dump(mode="json")
    assert socket.gethostname() not in json.dumps(report.machine).split()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_load_report_accepts_other_encodings(report_directory, tmp_path, encoding):
    text = (report_directory / "report.json").read_text()
    (tmp_path / "again.json").write_text(text, encoding, newline="\r\n")
    assert load_report(tmp_path / "again.json").sections == load_report(report_directory).sections


@pytest.mark.parametrize("content", [b"", b"<html>", b"[]", b'{"figures": []}', b"\xff\x00\x01"])
def test_load_report_rejects_non_report_file(tmp_path, content):
    (tmp_path / "other").write_bytes(content)
    with pytest.raises(ReportError, match="other is not a report"):
        load_report(tmp_path / "other")


def test_csv_has_plain_numbers_and_escapes_formulas(report_directory):
    with (report_directory / "report.csv").open(encoding="utf-8-sig", newline="") as file:
        lines = list(csv.DictReader(file))
    measured_row, published = lines[:2]
    assert [float(measured_row[name]) for name in ("value", "stdev", "min", "max", "samples")] == (
        pytest.approx([0.02, 0.01, 0.01, 0.03, 3])
    )
    assert (published["kind"], published["value"]) == ("published", "0.5")
    assert "other hardware" in published["text"]
    assert (lines[-2]["kind"], lines[-2]["text"]) == ("note", "'" + UNSAFE_TEXT)
    assert (lines[-1]["kind"], lines[-1]["row"]) == ("did not hold", "'" + UNSAFE_TEXT)
    assert not [value for line in lines for value in line.values() if value.startswith("=")]


def test_html_is_self_contained_responsive_and_escaped(report_directory):
    with launch_browser() as context:
        page = context.new_page()
        page.set_viewport_size({"width": 360, "height": 700})
        fetched = []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto((report_directory / "report.html").as_uri())
        assert fetched == [page.url]
        assert page.locator("script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert page.locator("td").all_inner_texts()[:2] == ["20.0 ± 10.0 ms", "500 ms †"]
        assert "from other hardware: Someone, Table I" in page.inner_text("body")
        assert page.locator("svg").count() == 2
        assert page.locator("svg text").all_text_contents().count(UNSAFE_TEXT) == 3
        ids = page.eval_on_selector_all("[id]", "all => all.map(one => one.id)")
        assert len(ids) == len(set(ids))


def test_narrow_terminal_shows_all_values_and_escapes_control_characters(report):
    console = Console(file=io.StringIO(), width=50)
    print_report(report, console)
    output = console.file.getvalue()
    for text in ("20.0 ± 10.0 ms", "500 ms †", f"Did not hold. {UNSAFE_TEXT}", "\\x1b[2J\\udcff"):
        assert text in output
    assert "Each ± is of 3 samples." in output


def test_comparison_reports_ratios_and_unmatched_items():
    first = Table(
        title="Encrypt",
        columns=["Size", "RSA", "ECC"],
        rows=[
            ["1", build_seconds_cell(1, 3), build_seconds_cell(1)],
            ["1", build_seconds_cell(0), ""],
            ["2", build_seconds_cell(1), ""],
        ],
    )
    second = Table(
        title="Encrypt",
        columns=["Size", "Hybrid", "RSA"],
        rows=[
            ["1", build_seconds_cell(9), build_seconds_cell(1)],
            ["1", "", build_seconds_cell(5)],
        ],
    )
    extra = Table(title="Sign", columns=["Size"], rows=[])
    claims = [Finding(claim="Fast", held=held, evidence="") for held in (True, None)]
    _, speed, unmatched = compare_reports(
        build_report(first, claims[0]), build_report(extra, second, claims[1])
    ).sections
    assert speed.blocks[0].rows == [["Fast", "held", "undecided"]]
    assert speed.blocks[1].rows == [
        ["1: RSA", build_seconds_cell(1, 3), build_seconds_cell(1), Measured(samples=[0.5])],
        ["1 (no. 2): RSA", build_seconds_cell(0), build_seconds_cell(5), ""],
    ]
    assert unmatched.blocks == [
        "Only the second has, in “Speed”, the table “Sign”.",
        "Only the first has, in “Encrypt”, the column “ECC”.",
        "Only the second has, in “Encrypt”, the column “Hybrid”.",
        "Only the first has, in “Encrypt”, the row “2”.",
    ]


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (0, "s", "0 s"),
        (0.0009996, "s", "1.00 ms"),
        (2.5e-8, "s", "0.0250 µs"),
        (1234.56, "s", "1,235 s"),
        (1_536_000, "B", "1.54 MB"),
        (-0.25, "%", "-0.250 %"),
        (12345, "", "12,345"),
    ],
)
def test_format_quantity_uses_three_digits_and_unit_prefix(value, unit, text):
    assert format_quantity(value, unit) == text


def test_cell_without_finite_samples_is_not_measured():
    assert build_measured_cell([math.nan], "s") == build_measured_cell([], "s") == "not measured"


@pytest.mark.parametrize(
    "fields",
    [{"rows": [["1"]]}, {"charts": [Chart(columns=["ECC"])]}, {"charts": [Chart(x=[1, 2])]}],
)
def test_table_rejects_inconsistent_dimensions(fields):
    with pytest.raises(ValidationError):
        Table(**{"title": "", "columns": ["Size", "RSA"], "rows": [["1", ""]]} | fields)
