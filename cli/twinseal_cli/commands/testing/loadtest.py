from pathlib import Path

import click
from pydantic import ValidationError

from twinseal.config import format_validation_errors
from twinseal.keys.public import Scheme
from twinseal_cli.load_options import DEFAULT_SCHEMES, create_list_parser, schemes_option
from twinseal_cli.options import EXISTING_FILE
from twinseal_cli.reports import (
    json_option,
    output_option,
    publish_report,
    resolve_report_directory,
)
from twinseal_cli.signals import install_interrupt_handlers
from twinseal_loadtest.load.messages import load_replay_messages
from twinseal_loadtest.load.run import run_load
from twinseal_loadtest.load.scenario import Load, Scenario, Thresholds
from twinseal_loadtest.paper1.published import SIZES_MB
from twinseal_loadtest.report import files
from twinseal_loadtest.report.compare import compare_reports
from twinseal_sandbox.samples import MB

_EXISTING_PATH = click.Path(exists=True, path_type=Path)
_MAX_SIZE_MB = 10_000


def _parse_megabytes(text: str) -> int:
    if not 0 < (megabytes := float(text.removesuffix("mb"))) <= _MAX_SIZE_MB:
        raise ValueError
    return round(megabytes * MB)


@click.command("loadtest")
@click.argument("scenario_file", metavar="[SCENARIO.toml]", required=False, type=EXISTING_FILE)
@click.option("--target", type=EXISTING_FILE, help="A running testbed, or your own deployment.")
@click.option(
    "--sizes",
    metavar="A,B",
    type=create_list_parser(_parse_megabytes, f"megabytes, up to {_MAX_SIZE_MB:,}"),
    help="In MB.  [default: 10,50,100,200,500]",
)
@schemes_option
@click.option("--runs", type=click.IntRange(1, 1000), help="[default: 5, or 1 with --replay]")
@click.option("--seal-at", type=click.Choice(["gateway", "client"]), help="[default: gateway]")
@click.option(
    "--client",
    type=click.Choice(["headless", "thunderbird"]),
    default="headless",
    show_default=True,
)
@click.option(
    "--one-at-a-time", is_flag=True, help="Send each message only when the one before is read."
)
@click.option(
    "--replay", type=_EXISTING_PATH, help="Your attachments, .eml files, mbox or Maildir."
)
@click.option(
    "--threshold", "limits", metavar="NAME=MOST", multiple=True, help="Such as p99_seconds=2."
)
@click.option(
    "--patience",
    "timeout",
    metavar="SECONDS",
    type=click.FloatRange(0, 86400),
    default=60,
    show_default=True,
    help="How long to wait without progress, plus a second for each 2 MB.",
)
@click.option(
    "--compare",
    "report_paths",
    nargs=2,
    type=_EXISTING_PATH,
    help="Send nothing; compare two reports.",
)
@output_option
@json_option
def command(
    scenario_file: Path | None,
    target: Path | None,
    sizes: list[int] | None,
    schemes: list[Scheme] | None,
    runs: int | None,
    seal_at: str | None,
    client: str,
    one_at_a_time: bool,
    replay: Path | None,
    limits: tuple[str, ...],
    timeout: float,
    report_paths: tuple[Path, Path] | None,
    output: Path | None,
    json_file: Path | None,
) -> int:
    """Send a load and account for every message. By default, the paper's experiment on a testbed.

    Exits with 3 if a threshold is missed: by default, if any mail does not arrive once and intact.
    """
    install_interrupt_handlers()
    output_directory = resolve_report_directory("loadtest", output, json_file)
    if report_paths:
        report, passed = compare_reports(*map(files.load_report, report_paths)), True
    else:
        scenario = Scenario.load(scenario_file) if scenario_file else None
        if (sizes and (scenario or replay)) or (runs and scenario):
            raise click.UsageError(
                "a scenario sets its own sizes and length, and --replay its sizes"
            )
        if client == "thunderbird" and seal_at == "gateway":
            raise click.UsageError("Thunderbird seals at the client; leave out --seal-at")
        if replay and not (replay_messages := load_replay_messages(replay)):
            raise click.UsageError(f"there is nothing to send in {replay}")
        defaults = scenario or Scenario(rate=1, duration=1)
        load = Load(
            schemes
            or (list(dict.fromkeys(defaults.schemes)) if scenario or replay else DEFAULT_SCHEMES),
            sorted(sizes or [each * MB for each in SIZES_MB]),
            runs or (1 if replay else 5),
            "client" if client == "thunderbird" else seal_at or defaults.seal_at,
            client,
            _override_thresholds(defaults.thresholds, limits),
            timeout,
            scenario,
            replay_messages if replay else (),
            overlaps=client == "headless" and not (one_at_a_time or scenario or replay or target),
        )
        report, passed = run_load(load, target)
    return publish_report(report, output_directory, json_file, passed=passed)


def _override_thresholds(thresholds: Thresholds, limits: tuple[str, ...]) -> Thresholds:
    overrides = {
        name.strip().lower(): maximum
        for name, _, maximum in (limit.partition("=") for limit in limits)
    }
    try:
        return Thresholds.model_validate(thresholds.model_dump() | overrides)
    except ValidationError as error:
        errors, names = format_validation_errors(error.errors()), ", ".join(Thresholds.model_fields)
        raise click.UsageError(f"--threshold {'; '.join(errors)} (there are {names})") from None
