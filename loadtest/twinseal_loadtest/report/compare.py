"""Comparison of two reports, as a new report."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from twinseal_loadtest.report.model import (
    Block,
    Cell,
    Finding,
    Measured,
    Published,
    Report,
    Section,
    Table,
)

_ABSENT = "absent"


def compare_reports(first: Report, second: Report) -> Report:
    """Match sections and tables by title, cells by row and column, and findings by claim."""
    unmatched: list[str] = []
    runs = [{"Command": r.command, "When": f"{r.when:%Y-%m-%d %H:%M %Z}"} for r in (first, second)]
    before, after = runs[0] | first.machine | first.facts, runs[1] | second.machine | second.facts
    rows = [[name, before.get(name, _ABSENT), after.get(name, _ABSENT)] for name in before | after]
    run_table = Table(title="How each was made", columns=["", "First", "Second"], rows=rows)
    sections = [Section(title="The two runs", blocks=[run_table])]
    old_sections, new_sections = (
        _index_by_name((s.title, s) for s in r.sections) for r in (first, second)
    )
    for title, old, new in _match_by_name(
        old_sections, new_sections, "among its sections,", unmatched
    ):
        if blocks := list(_compare_sections(old, new, unmatched)):
            sections.append(Section(title=title, blocks=blocks))
    if unmatched:
        sections.append(Section(title="In one run alone", blocks=unmatched))
    titles = " and ".join(dict.fromkeys([first.title, second.title]))
    return Report(title=f"Two runs compared: {titles}", machine={}, sections=sections)


def _compare_sections(first: Section, second: Section, unmatched: list[str]) -> Iterator[Block]:
    both, location = (first.blocks, second.blocks), f"in “{first.title}”, the"
    claims = [
        _index_by_name((b.claim, b) for b in blocks if isinstance(b, Finding)) for blocks in both
    ]
    findings = _match_by_name(claims[0], claims[1], f"{location} finding", unmatched)
    if rows := [[claim, old.verdict, new.verdict] for claim, old, new in findings]:
        yield Table(title="Findings", columns=["Claim", "First", "Second"], rows=rows)
    tables = [
        _index_by_name((b.title, b) for b in blocks if isinstance(b, Table)) for blocks in both
    ]
    for _, old, new in _match_by_name(tables[0], tables[1], f"{location} table", unmatched):
        if (table := _compare_tables(old, new, unmatched)).rows:
            yield table


def _compare_tables(first: Table, second: Table, unmatched: list[str]) -> Table:
    both, location = (first, second), f"in “{first.title}”, the"
    columns = [_index_by_name((name, n) for n, name in enumerate(t.columns) if n) for t in both]
    shared = _match_by_name(columns[0], columns[1], f"{location} column", unmatched)
    named = [_index_by_name((str(row[0]), row) for row in table.rows) for table in both]
    rows: list[list[Cell]] = []
    for row, old_row, new_row in _match_by_name(named[0], named[1], f"{location} row", unmatched):
        for column, old_index, new_index in shared:
            old, new = old_row[old_index], new_row[new_index]
            if old != new or not isinstance(old, str | Published):
                rows.append([f"{row}: {column}", old, new, _compute_ratio(old, new)])
    headings = [first.columns[0], "First", "Second", "Second / first"]
    return Table(title=first.title, columns=headings, rows=rows)


def _compute_ratio(old: Cell, new: Cell) -> Cell:
    if not (isinstance(old, Measured) and isinstance(new, Measured) and old.value):
        return ""
    return Measured(samples=[new.value / old.value]) if old.unit == new.unit else "units differ"


def _index_by_name[T](items: Iterable[tuple[str, T]]) -> dict[str, T]:
    """Index `items` by name, numbering duplicate names so that none is dropped."""
    seen, named = Counter[str](), {}
    for name, item in items:
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name} (no. {seen[name]})"] = item
    return named


def _match_by_name[T](
    first: Mapping[str, T], second: Mapping[str, T], description: str, unmatched: list[str]
) -> list[tuple[str, T, T]]:
    for run, own, other in (("first", first, second), ("second", second, first)):
        unmatched += [
            f"Only the {run} has, {description} “{name}”." for name in own if name not in other
        ]
    return [(name, item, second[name]) for name, item in first.items() if name in second]
