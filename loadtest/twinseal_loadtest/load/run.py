"""The entry point of a load test: start the environment, run the test, build the report."""

from contextlib import closing
from pathlib import Path

from twinseal_loadtest.load.environment import start_environment
from twinseal_loadtest.load.progress import Progress
from twinseal_loadtest.load.runner import LoadTestRunner
from twinseal_loadtest.load.samples import MetricsSnapshot
from twinseal_loadtest.load.scenario import Load
from twinseal_loadtest.load.sender import HeadlessSender, Sender
from twinseal_loadtest.load.summary import build_report
from twinseal_loadtest.load.thunderbird import ThunderbirdPool, check_installed
from twinseal_loadtest.report.model import Report


def run_load(load: Load, target_file: Path | None) -> tuple[Report, bool]:
    """Return the report and whether all thresholds were met."""
    progress = Progress()
    if load.client == "thunderbird":
        check_installed()
    with start_environment(load, target_file, progress.print_message) as environment:
        sender: Sender = (
            ThunderbirdPool(environment.target)
            if load.client == "thunderbird"
            else HeadlessSender(environment.target, seal_at_client=load.seal_at == "client")
        )
        with closing(sender):
            result = LoadTestRunner(load, environment, sender, progress).run_test()
        snapshot = MetricsSnapshot.from_prometheus(environment.prometheus, result)
    report, thresholds = build_report(result, snapshot, environment)
    return report, all(each.held for each in thresholds)
