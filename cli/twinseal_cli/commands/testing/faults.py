from pathlib import Path

import click

from twinseal_cli.reports import (
    json_option,
    output_option,
    publish_report,
    resolve_report_directory,
)
from twinseal_cli.signals import install_interrupt_handlers
from twinseal_loadtest.faults.campaign import SOAK_RATE, run_campaign
from twinseal_loadtest.faults.injector import FaultPlan


@click.command("faults")
@click.option(
    "--mta",
    type=click.Choice(["exim", "postfix"], case_sensitive=False),
    default="exim",
    show_default=True,
    help="The sender's mail server. Postfix needs root.",
)
@click.option("--messages", type=click.IntRange(1, 200_000), default=10_000, show_default=True)
@click.option(
    "--every",
    type=click.IntRange(2),
    default=100,
    show_default=True,
    help="A fault begins after each so many messages.",
)
@click.option(
    "--fault",
    "name_parts",
    metavar="TEXT",
    multiple=True,
    help="Only the faults with this in their name. Repeatable.",
)
@click.option(
    "--max-fault-seconds",
    type=click.FloatRange(0.3, 120),
    default=2.5,
    show_default=True,
    help="The longest that a fault lasts.",
)
@click.option("--seed", type=int, default=0, show_default=True)
@click.option(
    "--soak",
    metavar="MINUTES",
    type=click.FloatRange(0.2, 300),
    help="No faults: ten messages a second, and watch memory and descriptors.",
)
@output_option
@json_option
def command(
    mta: str,
    messages: int,
    every: int,
    name_parts: tuple[str, ...],
    max_fault_seconds: float,
    seed: int,
    soak: float | None,
    output: Path | None,
    json_file: Path | None,
) -> int:
    """Send mixed mail through real Exim or Postfix while things break, then audit every message.

    Exits with 3 if any mail was lost, damaged or leaked.
    """
    install_interrupt_handlers()
    output_directory = resolve_report_directory("faults", output, json_file)
    message_count = round(soak * 60 * SOAK_RATE) if soak else messages
    plan = None if soak else FaultPlan(every, max_fault_seconds, name_parts)
    report, passed = run_campaign(mta, message_count, seed, plan, output_directory)
    return publish_report(report, output_directory, json_file, passed=passed)
