"""Study runner and report generation."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.text import Text

from twinseal.errors import LimitError
from twinseal_lab import claims
from twinseal_lab.studies import paper1, paper2, paper3, paper4, paper5
from twinseal_lab.timing import StudyPlan
from twinseal_loadtest.report.files import save_report
from twinseal_loadtest.report.machine import describe_machine
from twinseal_loadtest.report.model import Block, Finding, Report, Section, Table
from twinseal_loadtest.report.terminal import print_section

STUDIES = {"1": paper1, "2": paper2, "3": paper3, "4": paper4, "5": paper5}
MAX_FILE_BYTES = 500_000_000  # seven copies are in memory at once
_QUICK_RUN_NOTE = (
    "This was a quick run, on tiny inputs and short keys: it shows that the lab works, no more."
)


def run_lab(
    studies: Sequence[str], plan: StudyPlan, output_directory: Path, json_file: Path | None
) -> None:
    """Run `studies` and save a report of those that finish, even on error or interrupt."""
    for path in plan.files:
        if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
            raise LimitError(f"{path} is not a regular file of up to 500 MB; choose another")
    console, progress = Console(highlight=False), Console(highlight=False, stderr=True)
    sections: list[Section] = []
    start = time.monotonic()
    try:
        for study in studies:
            sections.append(_run_study(study, plan, progress))
            print_section(sections[-1], console)
    finally:
        if sections:
            summary = _build_summary(sections, studies[len(sections) :], plan)
            report = Report(
                title="Twinseal lab: RSA and ECC in five papers",
                machine=describe_machine("gmpy2", "fastecdsa", "ecdsa"),
                facts={"Runs": str(plan.runs), "Took": f"{time.monotonic() - start:.0f} s"},
                sections=[summary, *sections],
            )
            html_path = save_report(report, output_directory, json_file)
            print_section(summary, console)
            console.print(
                Text(f"\nThe report is {html_path}, with JSON and CSV beside it."), soft_wrap=True
            )


def _run_study(study: str, plan: StudyPlan, progress: Console) -> Section:
    with progress.status("", refresh_per_second=1) as status:

        def report_progress(step: str) -> None:
            line = Text(f"Paper {study}: {step}")
            status.update(line) if progress.is_terminal else progress.print(line)

        blocks = STUDIES[study].run_study(replace(plan, report_progress=report_progress))
    return Section(title=f"Paper {study}: {STUDIES[study].TITLE}", blocks=blocks)


def _build_summary(
    sections: Sequence[Section], unfinished: Sequence[str], plan: StudyPlan
) -> Section:
    rows = []
    for section in sections:
        counts = Counter(block.held for block in section.blocks if isinstance(block, Finding))
        rows.append([section.title, *(str(counts[held]) for held in (True, False, None))])
    columns = ["Study", "Held", "Did not hold", "Undecided"]
    blocks: list[Block] = [Table(title="The papers' conclusions", columns=columns, rows=rows)]
    blocks += [claims.EVALUATION_RULE, *([_QUICK_RUN_NOTE] if plan.quick else [])]
    if unfinished:
        blocks.append(f"The run stopped early. Papers not finished: {', '.join(unfinished)}.")
    if plan.skipped_measurements and not plan.quick:
        blocks.append("\n".join(["Left to --full:", *plan.skipped_measurements]))
    return Section(title="Summary", blocks=blocks)
