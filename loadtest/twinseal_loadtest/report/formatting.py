"""Value formatting shared by the HTML page, the charts and the terminal."""

import math

from twinseal_loadtest.report.model import Cell, Measured, Published, Table

_PREFIXES = {
    "s": {1.0: "", 1e-3: "m", 1e-6: "µ"},
    "B": {1e9: "G", 1e6: "M", 1e3: "k", 1.0: ""},
    "B/s": {1e9: "G", 1e6: "M", 1e3: "k", 1.0: ""},
}
PUBLISHED_MARK = "†"
SPREAD = (
    "A figure is the mean of its samples, and ± gives their standard deviation."
    " An error bar runs from the smallest sample to the largest."
)


def format_quantity(value: float, unit: str, spread: float | None = None) -> str:
    """Format `value` with three significant digits, or all digits if it is an integer."""
    prefixes = _PREFIXES.get(unit, {1.0: ""})
    size = float(f"{abs(value):.3g}") or 1
    scale = next((scale for scale in prefixes if size >= scale), min(prefixes))
    exact = not spread and float(f"{value / scale:.12g}").is_integer()
    decimals = 0 if exact else max(0, 2 - math.floor(math.log10(size / scale) + 1e-9))
    text = f"{value / scale:,.{decimals}f}"
    if spread:
        text += f" ± {spread / scale:,.{decimals}f}"
    return f"{text} {prefixes[scale]}{unit}".rstrip()


def format_cell(cell: Cell) -> str:
    if isinstance(cell, Measured):
        return format_quantity(cell.value, cell.unit, cell.spread)
    if isinstance(cell, Published):
        return f"{format_quantity(cell.value, cell.unit)} {PUBLISHED_MARK}"
    return cell


def build_footnotes(table: Table) -> list[str]:
    works: dict[str, list[str]] = {}
    for source in sorted(table.sources):
        work, *location = source.split(", ", 1)
        works.setdefault(work, []).extend(location)
    sources = "; ".join(", ".join([work, *locations]) for work, locations in works.items())
    cited = f"{PUBLISHED_MARK} Published, from other hardware: {sources}."
    notes = (table.note, _describe_sample_counts(table), cited if table.sources else "")
    return [note for note in notes if note]


def _describe_sample_counts(table: Table) -> str:
    cells = (cell for _, _, cell in table.iter_cells() if isinstance(cell, Measured))
    if not (counts := {len(cell.samples) for cell in cells if cell.spread}):
        return ""
    count_range = " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))
    return f"Each ± is of {count_range} samples."


def get_numeric_columns(table: Table) -> list[str]:
    numeric_columns = (
        column for _, column, cell in table.iter_cells() if not isinstance(cell, str)
    )
    return sorted(set(numeric_columns), key=table.columns.index)
