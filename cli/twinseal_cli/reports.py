"""Options and output shared by the subcommands that write a report."""

import os
import time
from pathlib import Path

import click

from twinseal_cli.options import NEW_FILE
from twinseal_loadtest.report import files
from twinseal_loadtest.report.model import Report
from twinseal_loadtest.report.terminal import print_report

_TEST_FAILED_STATUS = 3

output_option = click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="The directory for report.html, .json and .csv. By default a new one, named by the time.",
)
json_option = click.option(
    "--json", "json_file", type=NEW_FILE, help="Also write the report's JSON here."
)


def resolve_report_directory(name: str, output: Path | None, json_file: Path | None) -> Path:
    """Return the report directory, checked for write access before the run starts."""
    output = output or Path(time.strftime(f"{name}-%Y%m%d-%H%M%S"))
    existing_ancestor = next(each for each in (output, *output.absolute().parents) if each.exists())
    is_json_elsewhere = json_file and json_file.parent.resolve() != output.resolve()
    for directory in (
        existing_ancestor,
        *([json_file.parent] if json_file and is_json_elsewhere else []),
    ):
        if not (directory.is_dir() and os.access(directory, os.W_OK)):
            raise click.UsageError(f"cannot write in {directory}")
    return output


def publish_report(report: Report, directory: Path, json_file: Path | None, *, passed: bool) -> int:
    """Save and print `report`, and return the exit status."""
    html_path = files.save_report(report, directory, json_file)
    print_report(report)
    click.echo(f"\nThe report is {html_path}" + ("" if passed else "; the test did not pass"))
    return 0 if passed else _TEST_FAILED_STATUS
