"""Checks that the services' memory and file descriptor usage does not grow during a soak."""

import statistics
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

import psutil

from twinseal_loadtest.faults.environment import FaultEnvironment
from twinseal_loadtest.report.model import Block, Chart, Finding, Table, build_measured_cell
from twinseal_sandbox.layout import HOME, PARTNER

_PERIODS = 10
_MEMORY_TOLERANCE, _DESCRIPTOR_TOLERANCE = 1.05, 8
_MEMORY_TOLERANCE_BYTES = 2_000_000  # for the relay, of which 5% is a few threads' stacks

ResourceUsage = dict[str, tuple[int, int]]


def get_resource_usage(environment: FaultEnvironment) -> ResourceUsage | None:
    """None if a process exits meanwhile, or Exim has not started its precheck relay yet."""
    sandbox = environment.sandbox
    daemons = {f"{domain} gateway": each for domain, each in sandbox.gateways.items()}
    daemons |= {f"{domain} key server": each for domain, each in sandbox.keyservers.items()}
    daemons[f"{HOME} tracker"] = sandbox.tracker
    relay_domain = PARTNER if sandbox.is_postfix else HOME
    with suppress(OSError, psutil.Error):
        usage = {name: daemon.get_resource_usage() for name, daemon in daemons.items()}
        for relay in environment.find_relays(relay_domain):
            relay_usage = relay.memory_info().rss, relay.num_fds()
            return usage | {f"{relay_domain} precheck relay": relay_usage}
    return None


def check_resource_growth(samples: Sequence[ResourceUsage]) -> Iterator[Block]:
    """Compare the last of `samples` with the middle, because caches fill at the start."""
    if not samples:
        evidence = "No sample has every service, so one of them was not running."
        yield Finding(claim="Resource use was measured", held=False, evidence=evidence)
        return
    boundaries = [n * len(samples) // _PERIODS for n in range(_PERIODS + 1)]
    periods = [samples[start : max(end, start + 1)] for start, end in pairwise(boundaries)]
    for index, (resource, unit) in enumerate([("Memory", "B"), ("Descriptors", "")]):
        medians = {
            name: [statistics.median(each[name][index] for each in period) for period in periods]
            for name in samples[0]
        }
        rows = [
            [
                f"{10 * (n + 1)}%",
                *(build_measured_cell([each[n]], unit) for each in medians.values()),
            ]
            for n in range(_PERIODS)
        ]
        note = "Medians over each tenth of the soak, of all a service's processes together."
        charts = [Chart(kind="lines")]
        yield Table(
            title=resource, columns=["Until", *medians], rows=rows, note=note, charts=charts
        )
        yield _judge_memory(medians) if unit else _judge_descriptors(periods)


def _judge_memory(medians: dict[str, list[float]]) -> Finding:
    ends = {name: (max(each[4:6]), each[-1]) for name, each in medians.items()}
    return Finding(
        claim="Memory stayed flat",
        held=all(
            last <= max(middle * _MEMORY_TOLERANCE, middle + _MEMORY_TOLERANCE_BYTES)
            for middle, last in ends.values()
        ),
        evidence="; ".join(
            f"{name} {(last - middle) / middle:+.1%} since the middle"
            for name, (middle, last) in ends.items()
        ),
    )


def _judge_descriptors(periods: Sequence[Sequence[ResourceUsage]]) -> Finding:
    """Connections vary with the machine's load, but a leak raises the minimum."""
    ends = {
        name: (
            max(each[name][1] for each in (*periods[4], *periods[5])),
            min(each[name][1] for each in periods[-1]),
        )
        for name in periods[0][0]
    }
    return Finding(
        claim="Descriptors stayed flat",
        held=all(last <= middle + _DESCRIPTOR_TOLERANCE for middle, last in ends.values()),
        evidence="; ".join(
            f"{name} at most {middle} in the middle, at least {last} at the end"
            for name, (middle, last) in ends.items()
        ),
    )
