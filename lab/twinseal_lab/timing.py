"""Run parameters and timing helpers."""

import math
import time
import timeit
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from twinseal_loadtest.report.model import Measured

_SAMPLE_SECONDS = 0.01


@dataclass(frozen=True)
class StudyPlan:
    runs: int
    full: bool = False
    quick: bool = False
    files: Sequence[Path] = ()
    report_progress: Callable[[str], object] = lambda _step: None
    skipped_measurements: list[str] = field(default_factory=list)

    def scale_size(self, size: int) -> int:
        return size // 100 if self.quick else size

    def time_interleaved[Key](
        self, actions: Mapping[Key, Callable[[], object]]
    ) -> dict[Key, Measured]:
        """Sample each of `actions` once per run. A fast action's sample is a mean of many calls."""
        min_seconds = _SAMPLE_SECONDS / (20 if self.quick else 1)
        call_counts = {
            key: _calibrate_call_count(min_seconds, action) for key, action in actions.items()
        }
        samples: dict[Key, list[float]] = {key: [] for key in actions}
        for run_index in range(self.runs):
            for key in rotate_keys(actions, run_index):
                samples[key].append(
                    timeit.timeit(actions[key], number=call_counts[key]) / call_counts[key]
                )
        return {key: build_duration(durations) for key, durations in samples.items()}


def _calibrate_call_count(min_seconds: float, action: Callable[[], object]) -> int:
    """Return the number of calls that take `min_seconds`. The first call is a warm-up."""
    if time_call(action)[1] >= min_seconds:
        return 1
    return math.ceil(min_seconds / max(time_call(action)[1], 1e-7))


def rotate_keys[Key](keys: Iterable[Key], run_index: int) -> list[Key]:
    """Rotate `keys` left by `run_index`, to cancel ordering bias."""
    order = list(keys)
    return order[run_index % len(order) :] + order[: run_index % len(order)]


def time_call[Result](action: Callable[..., Result], *arguments: object) -> tuple[Result, float]:
    start = time.perf_counter()
    result = action(*arguments)
    return result, time.perf_counter() - start


def build_duration(samples: Iterable[float]) -> Measured:
    return Measured(samples=list(samples), unit="s")


def sum_measurements(parts: Iterable[Measured], divisor: int = 1) -> Measured:
    """Sum `parts` per run and divide by `divisor`, so that the result has its own variance."""
    parts = list(parts)
    runs = zip(*(part.samples for part in parts), strict=True)
    return Measured(samples=[sum(run) / divisor for run in runs], unit=parts[0].unit)
