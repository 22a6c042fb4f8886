"""Tables that compare measured values with published values."""

from collections.abc import Callable, Mapping, Sequence

from twinseal_loadtest.report.model import Cell, Chart, Table, format_published_column

BAR_CHART = Chart(log_y=True)
LINE_CHART = Chart(kind="lines", log_y=True)


def build_comparison_table[Row](
    title: str,
    heading: str,
    rows: Mapping[Row, str],
    systems: Sequence[str],
    get_measured: Callable[[Row, str], Cell],
    get_published: Callable[[Row, str], Cell] = lambda _row, _system: "",
    chart: Chart = BAR_CHART,
    note: str = "",
) -> Table:
    """`rows` maps each row key to its label. Empty published columns are omitted."""
    columns: dict[str, list[Cell]] = {heading: list(rows.values())}
    for system in systems:
        columns[system] = [get_measured(row, system) for row in rows]
        if any(published := [get_published(row, system) for row in rows]):
            columns[format_published_column(system)] = published
    cells = list(zip(*columns.values(), strict=True))
    return Table(title=title, columns=list(columns), rows=cells, note=note, charts=[chart])
