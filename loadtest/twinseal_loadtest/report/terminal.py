"""A report's tables and findings on the terminal."""

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table as Grid
from rich.text import Text

from twinseal_loadtest.report.formatting import build_footnotes, format_cell, get_numeric_columns
from twinseal_loadtest.report.model import Finding, Published, Report, Section, Table

_VERDICT_COLORS = {True: "green", False: "red", None: "yellow"}
_GAP = 3


def print_report(report: Report, console: Console | None = None) -> None:
    console = console or Console()
    console.print(Text(report.title, "bold"))
    for name, value in [*report.machine.items(), *report.facts.items()]:
        console.print(Text.assemble((f"{name}: ", "dim"), value))
    for section in report.sections:
        print_section(section, console)


def print_section(section: Section, console: Console) -> None:
    console.print()
    console.print(Text(section.title, "bold underline"))
    for block in section.blocks:
        console.print()
        if isinstance(block, Table):
            _print_table(block, console)
        elif isinstance(block, Finding):
            verdict = (f"{block.verdict.capitalize()}. ", f"bold {_VERDICT_COLORS[block.held]}")
            console.print(Text.assemble(verdict, block.claim))
            console.print(Padding(Text(block.evidence, "dim"), (0, 0, 0, 2), expand=False))
        else:
            console.print(Text(block))


def _print_table(table: Table, console: Console) -> None:
    console.print(Text(table.title, "bold"))
    figures = get_numeric_columns(table)
    for columns in _split_columns(table, console.width):
        grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for name in (table.columns[column] for column in columns):
            if name in figures:
                width = _get_column_width(table, table.columns.index(name))
                grid.add_column(Text(name), justify="right", overflow="fold", width=width)
            else:
                grid.add_column(Text(name), overflow="fold")
        for row in table.rows:
            cells = (row[column] for column in columns)
            grid.add_row(*(Text(format_cell(c), "dim" * isinstance(c, Published)) for c in cells))
        console.print(grid)
    for note in build_footnotes(table):
        console.print(Text(note, "dim"))


def _split_columns(table: Table, width: int) -> list[list[int]]:
    """Split the columns into groups that fit in `width`, so that no value wraps."""
    grids = [[0]]
    for column in range(1, len(table.columns)):
        needed = (
            sum(_get_column_width(table, other) + _GAP for other in [*grids[-1], column]) - _GAP
        )
        if needed > width and len(grids[-1]) > 1:
            grids.append([0])
        grids[-1].append(column)
    return grids


def _get_column_width(table: Table, column: int) -> int:
    cells = (min(len(format_cell(row[column])), 22) for row in table.rows)
    return max([1, *cells, *map(len, table.columns[column].split())])
