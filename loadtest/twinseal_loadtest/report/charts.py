"""Charts of a table's values as inline SVG."""

import io
import math
import re
import textwrap
import warnings
from typing import Any, NamedTuple

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from twinseal_loadtest.report.formatting import PUBLISHED_MARK, format_quantity, get_numeric_columns
from twinseal_loadtest.report.model import Chart, Measured, Published, Table, strip_published_suffix

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_MARKERS = "osD^vPX"
_STYLE = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
}
_MAX_TICKS = 12
_AXIS_WIDTH_CHARS = 52
_MAX_LINEAR_RATIO = 40  # of the largest value to the smallest, which must stay visible


class _Series(NamedTuple):
    name: str
    rows: list[int]
    cells: list[Measured | Published]

    @property
    def is_published(self) -> bool:
        return isinstance(self.cells[0], Published)

    @property
    def values(self) -> list[float]:
        return [cell.value for cell in self.cells]

    @property
    def errors(self) -> list[list[float]] | None:
        """Error bars span the samples, since a standard deviation could reach below zero."""
        cells = [cell for cell in self.cells if isinstance(cell, Measured)]
        up = [max(0, max(cell.samples) - cell.value) for cell in cells]
        down = [max(0, cell.value - min(cell.samples)) for cell in cells]
        return [down, up] if len(cells) == len(self.cells) and any(up) else None


def render_chart(table: Table, chart: Chart, index: int) -> str:
    """Return SVG, or "" if there is no data. `index` makes the ids unique within a page."""
    all_series = [
        _build_series(table, name, chart) for name in chart.columns or get_numeric_columns(table)
    ]
    all_series = [series for series in all_series if series.cells]
    if not all_series:
        return ""
    values = [value for series in all_series for value in series.values]
    if chart.log_y and max(values) <= _MAX_LINEAR_RATIO * min(values):
        chart = chart.model_copy(update={"log_y": False})
    settings = _STYLE | {"svg.hashsalt": str(index)}
    with style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser's fonts draw the text
        figure = Figure(
            figsize=(5.4, 3.1 + 0.2 * ((len(all_series) + 1) // 2)), layout="constrained"
        )
        axes = figure.subplots()
        handles = [_plot_series(axes, chart, all_series, series) for series in all_series]
        _label_rows(axes, table, chart)
        _label_values(axes, chart, all_series[0].cells[0].unit)
        names = [
            f"{_truncate_text(s.name, 34)} {PUBLISHED_MARK * s.is_published}".rstrip()
            for s in all_series
        ]
        figure.legend(handles, names, loc="outside lower center", ncols=2, frameon=False)
        svg = io.StringIO()
        no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(svg, format="svg", metadata=no_metadata)
    return re.sub(r'<g id="[^"]*"', "<g", svg.getvalue()[svg.getvalue().index("<svg") :])


def _build_series(table: Table, name: str, chart: Chart) -> _Series:
    series = _Series(name, [], [])
    for index, row in enumerate(table.rows):
        cell = row[table.columns.index(name, 1)]
        if not isinstance(cell, str) and (cell.value > 0 or not chart.log_y):
            series.rows.append(index)
            series.cells.append(cell)
    return series


def _plot_series(axes: Axes, chart: Chart, all_series: list[_Series], series: _Series) -> Any:
    subjects = list(dict.fromkeys(strip_published_suffix(other.name) for other in all_series))
    style_index = subjects.index(strip_published_suffix(series.name)) % len(_COLOURS)
    colour = _COLOURS[style_index]
    fill = "white" if series.is_published else colour
    if chart.kind == "lines":
        return axes.errorbar(
            [chart.x[row] if chart.x else row for row in series.rows],
            series.values,
            series.errors,
            color=colour,
            linestyle="--" if series.is_published else "-",
            linewidth=1.3,
            marker=_MARKERS[style_index],
            markersize=5 if len(series.rows) <= 30 else 0,
            markerfacecolor=fill,
            capsize=2,
        )
    width = 0.8 / len(all_series)
    positions = [row - 0.4 + width * (all_series.index(series) + 0.5) for row in series.rows]
    if chart.log_y:  # a log axis has no zero, so a bar's length would be arbitrary
        return axes.errorbar(
            positions,
            series.values,
            series.errors,
            color=colour,
            linestyle="none",
            elinewidth=0.9,
            marker=_MARKERS[style_index],
            markerfacecolor=fill,
            capsize=1.5,
        )
    return axes.bar(
        positions,
        series.values,
        width * 0.88,
        yerr=series.errors,
        color=fill,
        edgecolor=colour,
        hatch="////" if series.is_published else None,
        error_kw={"linewidth": 0.9, "capsize": 1.5},
    )


def _label_rows(axes: Axes, table: Table, chart: Chart) -> None:
    has_x_values = chart.kind == "lines" and bool(chart.x)
    positions = chart.x if has_x_values else range(len(table.rows))
    if has_x_values and chart.log_x:
        axes.set_xscale("log")
        axes.tick_params(axis="x", which="minor", bottom=False, labelbottom=False)
    step = -(-len(positions) // _MAX_TICKS)
    names = [_truncate_text(str(row[0]), 28) for row in table.rows[::step]]
    label_width = max(_AXIS_WIDTH_CHARS // len(names), 1)
    if has_x_values or any(len(word) > label_width for name in names for word in name.split()):
        axes.set_xticks(positions[::step], names, rotation=45, ha="right", rotation_mode="anchor")
    else:
        axes.set_xticks(positions[::step], [textwrap.fill(name, label_width) for name in names])
    if chart.kind == "bars" and chart.log_y:  # separate the rows' groups of points
        axes.set_xlim(-0.5, len(positions) - 0.5)
        for row in range(1, len(positions), 2):
            axes.axvspan(row - 0.5, row + 0.5, color="#f4f4f4", linewidth=0, zorder=0)
    axes.set_xlabel(table.columns[0])


def _label_values(axes: Axes, chart: Chart, unit: str) -> None:
    if chart.log_y:
        axes.set_yscale("log")
        low, high = axes.get_ylim()
        first_decade, last_decade = math.floor(math.log10(low)), math.ceil(math.log10(high))
        axes.set_ylim(10**first_decade, 10**last_decade)
        if last_decade - first_decade <= 3:
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.set_ylabel("log scale")
    else:
        axes.set_ylim(bottom=min(0, axes.dataLim.ymin))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: format_quantity(value, unit)))
    axes.grid(axis="y", color="#e2e2e2")


def _truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - 1] + "…"
