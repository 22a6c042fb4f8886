"""Benchmark measurements, their targets, and the timing of contenders."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import NamedTuple

_ELIMINATION_RATIO = 4


class Target(NamedTuple):
    bound: float
    is_upper_bound: bool

    def __str__(self) -> str:
        return f"{'at most' if self.is_upper_bound else 'at least'} {self.bound:,.10g}"

    def is_met_by(self, value: float) -> bool:
        return value <= self.bound if self.is_upper_bound else value >= self.bound


def create_upper_bound(bound: float) -> Target:
    return Target(bound, True)


def create_lower_bound(bound: float) -> Target:
    return Target(bound, False)


class Ratios(NamedTuple):
    """Two estimates of one ratio of times. Load distorts them in different ways."""

    fastest: float  # of each side's fastest run
    median: float  # of the ratios within each round


@dataclass(frozen=True)
class Measurement:
    name: str
    value: float | None  # None if not measured; `note` then gives the reason
    unit: str
    target: Target | None = None
    seconds: Mapping[str, list[float]] = field(default_factory=dict)
    note: str = ""
    ratios: Ratios | None = None  # if set, `value` is one of them

    @property
    def met(self) -> bool | None:
        return self.target.is_met_by(self.value) if self.target and self.value is not None else None


@dataclass(frozen=True)
class SuiteOptions:
    """Options for all suites. `quick` leaves out repetitions and variants."""

    directory: Path
    runs: int
    quick: bool
    size_divisor: int
    baseline: Path | None = None  # the `twinseal` executable of another release, to compare with

    def scale_size(self, size: int) -> int:
        return max(size // self.size_divisor, 1)


def time_call(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def time_implementations(
    contenders: Mapping[str, Callable[[], float]], runs: int
) -> dict[str, list[float]]:
    """Time `contenders` round-robin, `runs` times. All but the first are peers.

    After two rounds, a peer slower than `_ELIMINATION_RATIO` times the best peer is skipped.
    """
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    peers = list(contenders)[1:]
    for round_number in range(runs):
        for name, timed_run in contenders.items():
            if round_number >= 2 and name in peers:
                best_peer = min(min(seconds[peer]) for peer in peers)
                if min(seconds[name]) > _ELIMINATION_RATIO * best_peer:
                    continue
            seconds[name].append(timed_run())
    return seconds


def compute_ratios(numerators: Sequence[float], denominators: Sequence[float]) -> Ratios:
    """Compare two series of times. Runs with equal indexes form a pair."""
    paired = [top / bottom for top, bottom in zip(numerators, denominators, strict=False)]
    return Ratios(min(numerators) / min(denominators), median(paired))


def compute_time_ratio(
    name: str, seconds: Mapping[str, list[float]], target: Target | None, *, by_median: bool = False
) -> Measurement:
    """The first contender's time over the second's. `by_median` selects `value`."""
    ratios = compute_ratios(*seconds.values())
    value = ratios.median if by_median else ratios.fastest
    return Measurement(name, value, "x the time", target, seconds, ratios=ratios)


def compute_speedup(
    name: str, seconds: Mapping[str, list[float]], target: Target | None, *, by_median: bool = False
) -> Measurement:
    """The first contender's speedup over the best other. `by_median` selects `value`."""
    twinseal_seconds, *peers = seconds.values()
    if not peers:
        return Measurement(name, None, "x as fast", target, seconds, "no peer is installed")
    by_peer = [compute_ratios(peer_seconds, twinseal_seconds) for peer_seconds in peers]
    ratios = Ratios(min(each.fastest for each in by_peer), min(each.median for each in by_peer))
    value = ratios.median if by_median else ratios.fastest
    return Measurement(name, value, "x as fast", target, seconds, ratios=ratios)
