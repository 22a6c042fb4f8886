from pathlib import Path

import click

from twinseal_cli.options import EXISTING_FILE, NEW_FILE
from twinseal_loadtest.bench.suites.registry import SUITES, run_suites


@click.command("bench")
@click.argument("suites", nargs=-1, type=click.Choice(list(SUITES)))
@click.option("--json", "json_file", type=NEW_FILE, help="Also write every run's figures here.")
@click.option(
    "--dir",
    "parent",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="Where the files go. By default in memory, if there is room.",
)
@click.option("--runs", type=click.IntRange(1), default=5, show_default=True)
@click.option("--quick", is_flag=True, help="Tiny inputs, to check that it all runs.")
@click.option(
    "--divide",
    "size_divisor",
    type=click.IntRange(1),
    default=1,
    metavar="N",
    help="Divide the inputs' sizes by N, to see how the figures scale.",
)
@click.option(
    "--baseline",
    type=EXISTING_FILE,
    help="The twinseal executable of another release, which the maildir suite times in turn.",
)
def command(
    suites: tuple[str, ...],
    json_file: Path | None,
    parent: Path | None,
    runs: int,
    quick: bool,
    size_divisor: int,
    baseline: Path | None,
) -> None:
    """Measure Twinseal and its peers in turn, on the same files. By default, every suite."""
    run_suites(
        suites, parent, runs, quick, json_file, baseline and baseline.absolute(), size_divisor
    )
