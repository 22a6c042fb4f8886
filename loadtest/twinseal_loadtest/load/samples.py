"""A test's metrics, read through Prometheus's query API."""

from dataclasses import dataclass
from typing import NamedTuple

from twinseal.stopwatch import Step
from twinseal_loadtest.load.ledger import Entry
from twinseal_loadtest.load.runner import LoadTestResult, Span, get_size_class
from twinseal_loadtest.testbed.prometheus import (
    Prometheus,
    build_delta_query,
    build_last_value_query,
)

QUANTILES = (0.5, 0.99)
_Labels = tuple[str, str]  # scheme and size class


class StepTotals(NamedTuple):
    step: Step
    scheme: str
    size: str
    seconds: float
    sample_count: float
    quantiles: list[float]


@dataclass(frozen=True)
class MetricsSnapshot:
    runs: list[tuple[Entry, dict[Step, float]]]  # for the paper's experiment
    steps: list[StepTotals]
    lookups: dict[str, float]
    memory: dict[str, float]

    @classmethod
    def from_prometheus(cls, prometheus: Prometheus, result: LoadTestResult) -> MetricsSnapshot:
        total_span = Span(result.spans[0].start, result.spans[-1].end)
        spans = result.spans if result.load.is_paper_experiment else []
        lookups = build_delta_query("twinseal_lookups_total", total_span.start, total_span.end)
        peaks = build_last_value_query(
            "twinseal_peak_memory_bytes", total_span.start, total_span.end
        )
        memory = f"max by (job) ({peaks})"
        return cls(
            [run for span in spans for run in _query_runs(prometheus, span)],
            [
                totals
                for step in Step
                for totals in _query_step_totals(prometheus, step, total_span)
            ],
            {series["result"]: n for series, n in prometheus.query(f"sum by (result) {lookups}")},
            {series["job"].removeprefix("twinseal-"): n for series, n in prometheus.query(memory)},
        )


def _query_delta(
    prometheus: Prometheus, step: Step, suffix: str, span: Span
) -> dict[_Labels, float]:
    delta = build_delta_query(f"twinseal_{step}_seconds_{suffix}", span.start, span.end)
    return _query_by_labels(prometheus, f"sum by (scheme, size) {delta}")


def _query_by_labels(prometheus: Prometheus, query: str) -> dict[_Labels, float]:
    return {(series["scheme"], series["size"]): value for series, value in prometheus.query(query)}


def _query_runs(prometheus: Prometheus, span: Span) -> list[tuple[Entry, dict[Step, float]]]:
    sums, counts = (
        {step: _query_delta(prometheus, step, suffix, span) for step in Step}
        for suffix in ("sum", "count")
    )
    # Key exchange is observed at both ends; divide by the message count to get their sum.
    counts[Step.KEY_EXCHANGE] = counts[Step.LOOKUP] = counts[Step.ENCRYPT]
    runs = []
    for entry in span.entries:
        labels = entry.scheduled.scheme, get_size_class(entry.scheduled)
        observed_steps = [
            step for step in Step if counts[step].get(labels) and labels in sums[step]
        ]
        runs.append(
            (entry, {step: sums[step][labels] / counts[step][labels] for step in observed_steps})
        )
    return runs


def _query_step_totals(prometheus: Prometheus, step: Step, span: Span) -> list[StepTotals]:
    sums, counts = (_query_delta(prometheus, step, suffix, span) for suffix in ("sum", "count"))
    buckets = build_delta_query(f"twinseal_{step}_seconds_bucket", span.start, span.end)
    quantiles = [
        _query_by_labels(
            prometheus, f"histogram_quantile({each}, sum by (le, scheme, size) {buckets})"
        )
        for each in QUANTILES
    ]
    return [
        StepTotals(step, *labels, sums[labels], count, [each[labels] for each in quantiles])
        for labels, count in counts.items()
        if count and labels in sums
    ]
