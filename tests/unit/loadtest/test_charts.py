"""A chart must not exaggerate differences."""

import re

import pytest

from twinseal_loadtest.report.charts import render_chart
from twinseal_loadtest.report.model import Chart, Measured, Table

# A filled rectangle in the first series' colour: its baseline, and its top.
BAR = re.compile(r'<path d="M \S+ (\S+) \nL .+\nL \S+ (\S+) \nL .+\nz\n"[^>]+fill: #0072b2')


def render_values(values):
    rows = [
        [f"row {index}", Measured(samples=[each], unit="s")] for index, each in enumerate(values)
    ]
    table = Table(title="Latency", columns=["Size", "median"], rows=rows)
    return render_chart(table, Chart(log_y=True), 0)


def test_bar_lengths_are_proportional_to_values():
    svg = render_values([0.96, 1.3])
    short, long, *_legend = (float(base) - float(top) for base, top in BAR.findall(svg))
    assert short / long == pytest.approx(0.96 / 1.3, rel=1e-3)
    assert "log scale" not in svg


def test_error_bar_spans_the_samples():
    table = Table(
        title="T", columns=["A", "B"], rows=[["x", Measured(samples=[1, 2, 9], unit="s")]]
    )
    svg = render_chart(table, Chart(), 0)
    base, mean = map(float, BAR.findall(svg)[0])
    ends = re.search(r'<path d="M (\S+) (\S+) \nL \1 (\S+) \n"[^>]+stroke-width: 0.9', svg)
    values = [4 * (base - float(end)) / (base - mean) for end in ends.groups()[1:]]
    assert values == pytest.approx([1, 9], rel=1e-3)


def test_wide_range_has_no_bars_and_labelled_decades():
    svg = render_values([0.04, 1.3, 32])
    assert "log scale" in svg and not BAR.findall(svg)
    labels = re.findall(r">([\d.]+ m?s)</text>", svg)
    assert [float(each.split()[0]) for each in labels] == [10, 100, 1, 10, 100]
