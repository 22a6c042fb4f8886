"""The load test report: delivery statuses, latencies and threshold checks."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from twinseal.service.metrics import SizeClass
from twinseal.stopwatch import Step
from twinseal_loadtest.load.environment import LoadEnvironment
from twinseal_loadtest.load.ledger import DeliveryStatus, Entry, count_statuses
from twinseal_loadtest.load.paper_tables import STEP_NAMES, PaperTables, format_size
from twinseal_loadtest.load.runner import LoadTestResult, get_size_class
from twinseal_loadtest.load.samples import MetricsSnapshot
from twinseal_loadtest.load.target import Target
from twinseal_loadtest.report.model import (
    Block,
    Cell,
    Chart,
    Finding,
    Report,
    Section,
    Table,
    build_measured_cell,
)
from twinseal_sandbox.samples import MB

_PERCENTILES = {"p50": 0.5, "p90": 0.9, "p99": 0.99, "Slowest": 1}
_PERIODS = 10
_MAX_REASON_ROWS = 20


def build_report(
    result: LoadTestResult, snapshot: MetricsSnapshot, environment: LoadEnvironment
) -> tuple[Report, list[Finding]]:
    """Return the report and the threshold findings, which determine the exit status."""
    thresholds = list(_check_thresholds(result, snapshot))
    sections = [
        Section(title="Every message", blocks=[*_build_outcome_tables(result), *thresholds]),
        *(
            [PaperTables(result, snapshot).build_section()]
            if result.load.is_paper_experiment
            else []
        ),
        Section(title="End to end", blocks=list(_build_end_to_end_blocks(result))),
        Section(
            title="Inside the system",
            blocks=[
                *_build_internal_blocks(result, snapshot),
                *_check_measurement(result, snapshot, environment.target),
            ],
        ),
    ]
    entries = result.entries
    raw = [_serialize_entry(entry, entries[0].due) for entry in entries]
    report = Report(
        title="Load test",
        facts=_build_summary_fields(result, environment.description),
        sections=sections,
        raw=raw,
    )
    return report, thresholds


def _build_summary_fields(result: LoadTestResult, target_description: str) -> dict[str, str]:
    load, entries = result.load, result.entries
    facts = {
        "Target": target_description,
        "Clients": load.client,
        "Sealed at": f"the {load.seal_at}",
    }
    facts["Messages"] = f"{len(entries):,} in {_compute_elapsed_seconds(result):,.1f} s"
    facts["Load"] = "each message when the one before has " + (
        "left the gateway" if load.overlaps else "been read"
    )
    if scenario := load.scenario:
        facts["Load"] = (
            f"{scenario.rate:g} a second for {scenario.duration:g} s, open-loop, over at most"
            f" {scenario.concurrency} connections, to {scenario.recipients} each;"
            f" seed {scenario.seed}"
        )
    return facts | {f"Skipped {scheme}": reason for scheme, reason in result.skipped.items()}


def _build_outcome_tables(result: LoadTestResult) -> Iterator[Table]:
    by_scheme = _group_entries(result.entries, lambda entry: entry.scheduled.scheme)
    rows = [
        [scheme, *(build_measured_cell([counts[status]], "") for status in DeliveryStatus)]
        for scheme, counts in zip(by_scheme, map(count_statuses, by_scheme.values()), strict=True)
    ]
    note = "Each recipient's copy counts once."
    yield Table(
        title="Outcomes", columns=["Scheme", *map(str.title, DeliveryStatus)], rows=rows, note=note
    )
    statuses = (status for entry in result.entries for status in entry.get_statuses().values())
    if failure_counts := Counter(
        f"{status}: {reason}" for status, reason in statuses if status is not DeliveryStatus.INTACT
    ):
        rows = [
            [reason, build_measured_cell([n], "")]
            for reason, n in failure_counts.most_common(_MAX_REASON_ROWS)
        ]
        yield Table(title="The commonest reasons", columns=["Reason", "Copies"], rows=rows)


def _check_thresholds(result: LoadTestResult, snapshot: MetricsSnapshot) -> Iterator[Finding]:
    limits, counts = result.load.thresholds, count_statuses(result.entries)
    allowed = {
        status: getattr(limits, status)
        for status in DeliveryStatus
        if status is not DeliveryStatus.INTACT
    }
    violations = [
        f"{counts[f]:,} {f}, with {n:,} allowed" for f, n in allowed.items() if counts[f] > n
    ]
    yield Finding(
        claim="All mail arrived intact, or within the thresholds for what did not",
        held=not violations,
        evidence="; ".join(
            [f"{counts[DeliveryStatus.INTACT]:,} of {counts.total():,} intact", *violations]
        ),
    )
    latencies = _collect_latencies(result.entries)
    bounded = {
        "The median latency": (limits.p50_seconds, _compute_percentile(latencies, 0.5), "s"),
        "The 99th percentile of latency": (
            limits.p99_seconds,
            _compute_percentile(latencies, 0.99),
            "s",
        ),
        "The gateway's memory": (
            limits.memory_mb,
            snapshot.memory.get("gateway", math.nan) / MB,
            "MB",
        ),
    }
    for name, (limit, value, unit) in bounded.items():
        if limit is not None:
            actual = "not measured" if math.isnan(value) else f"{value:.3g} {unit}"
            claim, evidence = (
                f"{name} is within its threshold",
                f"{actual}; at most {limit:g} {unit}",
            )
            yield Finding(claim=claim, held=value <= limit, evidence=evidence)


def _build_end_to_end_blocks(result: LoadTestResult) -> Iterator[Block]:
    entries = sorted(result.entries, key=lambda entry: entry.scheduled.message.size)
    by_size = _group_entries(
        entries,
        lambda e: (
            get_size_class(e.scheduled)
            if result.load.replay
            else format_size(e.scheduled.message.size)
        ),
    )
    yield (
        "Latency runs from the moment when a message was due to be sent until its reader had"
        " fetched, opened and hashed it, by the sender's clock. Only mail that came whole counts."
    )
    yield _build_percentile_table("Latency by size", "Size", by_size, Chart(log_y=True))
    rows: list[list[Cell]] = []
    for name, group in by_size.items():
        uploads = (
            e.sent.wire_bytes / (e.replied_at - e.started_at)
            for e in group
            if e.sent and e.sent.wire_bytes and e.get_latencies()
        )
        throughputs = (
            e.scheduled.message.size / seconds for e in group for seconds in e.get_latencies()
        )
        waits = (entry.started_at - entry.due for entry in group)
        rows.append(
            [
                name,
                build_measured_cell(uploads, "B/s"),
                build_measured_cell(throughputs, "B/s"),
                build_measured_cell(waits, "s"),
            ]
        )
    yield Table(
        title="Throughput of one message",
        columns=["Size", "Upload", "End to end", "Waiting for a connection"],
        rows=rows,
        note="Upload counts bytes on the wire; end to end counts the attachment's own.",
    )
    delivered = [entry for entry in entries if entry.get_latencies()]
    delivered_bytes = sum(entry.scheduled.message.size for entry in delivered)
    elapsed_seconds = _compute_elapsed_seconds(result)
    totals = [
        ["Messages", build_measured_cell([len(delivered) / elapsed_seconds], "a second")],
        ["Bytes", build_measured_cell([delivered_bytes / elapsed_seconds], "B/s")],
    ]
    yield Table(title="Throughput of the whole test", columns=["", "Read"], rows=totals)
    if scenario := result.load.scenario:
        period = scenario.duration / _PERIODS
        by_time = _group_entries(
            result.entries, lambda e: f"{e.scheduled.due // period * period:.4g} s"
        )
        yield _build_percentile_table(
            "Latency as the test went on", "Due from", by_time, Chart(kind="lines")
        )


def _build_internal_blocks(result: LoadTestResult, snapshot: MetricsSnapshot) -> Iterator[Block]:
    order = list(SizeClass)
    rows = [
        [
            f"{STEP_NAMES[each.step]}, {each.scheme}, {each.size}",
            build_measured_cell([each.sample_count], ""),
            *(
                build_measured_cell([seconds], "s")
                for seconds in (each.seconds / each.sample_count, *each.quantiles)
            ),
        ]
        for each in sorted(snapshot.steps, key=lambda e: (e.scheme, order.index(SizeClass(e.size))))
    ]
    if not result.load.is_paper_experiment:
        note = "Percentiles are Prometheus's estimates from buckets. Both ends exchange keys."
        yield Table(
            title="Steps", columns=["Step", "Count", "Mean", "p50", "p99"], rows=rows, note=note
        )
    rows = [
        [name, build_measured_cell([size], "B")] for name, size in sorted(snapshot.memory.items())
    ]
    note = "The largest process of each, since it started. Thunderbird's own is not included."
    yield Table(title="Peak memory", columns=["Part", "Memory"], rows=rows, note=note)


def _check_measurement(
    result: LoadTestResult, snapshot: MetricsSnapshot, target: Target
) -> Iterator[Finding]:
    """Whether the step timings are of this test alone. These do not affect the exit status."""
    is_sealer_scraped = bool(
        target.testbed or target.gateway_metrics or result.load.seal_at == "client"
    )
    counted = sum(each.sample_count for each in snapshot.steps if each.step is Step.ENCRYPT)
    sent = sum(bool(entry.get_latencies()) for entry in result.entries)
    yield Finding(
        claim="Prometheus counted this test's messages, and no others",
        held=counted == sent and not result.down_targets if is_sealer_scraped else None,
        evidence="; ".join(
            [
                f"{counted:,.0f} sealed, {sent:,} read"
                if is_sealer_scraped
                else "the target has no gateway_metrics",
                *(f"{each} was down" for each in result.down_targets),
            ]
        ),
    )
    # Without subaddresses, and in Thunderbird's reader, the caches are warm by design.
    if result.load.is_paper_experiment and target.subaddresses and result.load.client == "headless":
        cached, fetched = (snapshot.lookups.get(name, 0) for name in ("cached", "fetched"))
        yield Finding(
            claim="Every run started with a cold key cache",
            held=not cached if cached or fetched >= 2 * sent else None,
            evidence=f"{fetched:,.0f} keys fetched and {cached:,.0f} taken from a cache, as counted"
            " by the gateway and the headless clients",
        )


def _build_percentile_table(
    title: str, heading: str, groups: dict[str, list[Entry]], chart: Chart
) -> Table:
    rows = []
    for name, group in groups.items():
        latencies = _collect_latencies(group)
        cells = (
            build_measured_cell([_compute_percentile(latencies, quantile)], "s")
            for quantile in _PERCENTILES.values()
        )
        rows.append([name, build_measured_cell([len(latencies)], ""), *cells])
    charts = [chart.model_copy(update={"columns": list(_PERCENTILES)})]
    note = "Percentiles are observed values: p90 is the slowest below 10 copies, p99 below 100."
    columns = [heading, "Copies", *_PERCENTILES]
    return Table(title=title, columns=columns, rows=rows, charts=charts, note=note)


def _group_entries(
    entries: Sequence[Entry], get_key: Callable[[Entry], str]
) -> dict[str, list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[get_key(entry)].append(entry)
    return groups


def _collect_latencies(entries: Sequence[Entry]) -> list[float]:
    return sorted(seconds for entry in entries for seconds in entry.get_latencies())


def _compute_percentile(ordered: Sequence[float], quantile: float) -> float:
    """Nearest-rank method, so the result is an observed value. NaN if `ordered` is empty."""
    return ordered[math.ceil(quantile * len(ordered)) - 1] if ordered else math.nan


def _compute_elapsed_seconds(result: LoadTestResult) -> float:
    """A scenario lasts its whole duration, however its random send times fall."""
    entries, scenario = result.entries, result.load.scenario
    start = min(entry.due - entry.scheduled.due for entry in entries)
    end = max(max([entry.replied_at, *(at for _, at in entry.arrivals)]) for entry in entries)
    return max(end - start, scenario.duration if scenario else 0)


def _serialize_entry(entry: Entry, start: float) -> dict[str, object]:
    return {
        "scheme": entry.scheduled.scheme,
        "bytes": entry.scheduled.message.size,
        "due": entry.due - start,
        "latencies": entry.get_latencies(),
        "fates": [status for status, _ in entry.get_statuses().values()],
    }
