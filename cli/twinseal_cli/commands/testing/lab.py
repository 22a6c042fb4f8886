from pathlib import Path

import click

from twinseal.errors import TwinsealError
from twinseal_cli.options import EXISTING_FILE
from twinseal_cli.reports import json_option, output_option, resolve_report_directory

_STUDIES = ("1", "2", "3", "4", "5")
_OPTIONAL_PACKAGES = ("ecdsa", "fastecdsa", "gmpy2")


@click.command("lab")
@click.argument("studies", metavar="[STUDY]...", nargs=-1, type=click.Choice(_STUDIES))
@output_option
@json_option
@click.option(
    "--file",
    "files",
    multiple=True,
    type=EXISTING_FILE,
    help="A file of your own for study 2, in place of the paper's five. Repeat it for more.",
)
@click.option("--runs", type=click.IntRange(2), default=10, show_default=True)
@click.option("--full", is_flag=True, help="Leave nothing out. Ten times as long.")
@click.option("--quick", is_flag=True, help="Tiny inputs, to check that it all runs.")
def command(
    studies: tuple[str, ...],
    output: Path | None,
    json_file: Path | None,
    files: tuple[Path, ...],
    runs: int,
    full: bool,
    quick: bool,
) -> None:
    """Rerun five papers' comparisons of RSA and ECC, and see which conclusions hold.

    \b
    STUDY is a paper's number. By default all run, or 2 alone if you give --file.
      1  RSA, ECC and their hybrid, on mail of 10 to 500 MB
      2  RSA and ECC, each with AES and with ChaCha20
      3  RSA basic, with CRT and multi-prime, against elliptic-curve ElGamal
      4  RSA and ECC from 112 to 15,360 bits
      5  ECIES, ECDSA and ECNR against RSA
    """
    if full and quick:
        raise click.UsageError("--full and --quick exclude each other")
    if files and studies and "2" not in studies:
        raise click.UsageError("only study 2 uses --file")
    try:
        from twinseal_lab.run import run_lab
        from twinseal_lab.timing import StudyPlan
    except ModuleNotFoundError as error:
        if error.name not in _OPTIONAL_PACKAGES:
            raise
        advice = f"run: pip install {' '.join(_OPTIONAL_PACKAGES)}"
        raise TwinsealError(f"the lab needs {error.name}; {advice}") from None
    selected_studies = sorted(set(studies or (["2"] if files else _STUDIES)))
    output_directory = resolve_report_directory("lab", output, json_file)
    run_lab(selected_studies, StudyPlan(runs, full, quick, files), output_directory, json_file)
