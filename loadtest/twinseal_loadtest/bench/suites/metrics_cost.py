"""Metrics overhead in the worst case: small messages, with multiprocess metrics enabled.

The noise between two running gateways exceeds the overhead. So one process alternately handles the
same message with and without metrics, and the difference is divided by a real gateway's CPU time.
"""

import io
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

from prometheus_client import Counter

from twinseal.service import metrics
from twinseal.stopwatch import Stopwatch
from twinseal_gateway.gateway import Gateway
from twinseal_gateway.metrics import get_traffic_metrics
from twinseal_gateway.model import Envelope, Origin, OutgoingMessage, Reply
from twinseal_loadtest.bench.harness.results import Measurement, SuiteOptions, create_upper_bound
from twinseal_loadtest.bench.peers.contenders import AUTHOR, run_pipeline
from twinseal_milter.settings import ServiceSettings
from twinseal_sandbox.programs import Daemon

_BATCH_SIZE = 20


def measure_overhead(
    options: SuiteOptions,
    directory: Path,
    message: Path,
    gateway: Daemon,
    send: Callable[[Path], None],
) -> Measurement:
    count, before = max(options.scale_size(1000), 50), gateway.get_cpu_seconds()
    for _ in range(count):
        send(message)
    total = (gateway.get_cpu_seconds() - before) / count
    with metrics.enable_multiprocess_metrics():
        arguments = (directory / "gateway.toml", message, str(options.scale_size(200)))
        cost = float(run_pipeline([sys.executable, "-m", __name__, *arguments]))
    note = f"{cost * 1e6:.0f} of {total * 1e6:,.0f} µs of CPU time a message"
    return Measurement("metrics, 4 KB", 100 * cost / total, "%", create_upper_bound(2), note=note)


def _measure_metrics_seconds(config: Path, message: bytes, rounds: int) -> float:
    gateway = Gateway(ServiceSettings.load(config))
    envelope = Envelope(Origin.SUBMITTED, AUTHOR, AUTHOR, ["fay@c.test"])

    def discard_message(outgoing: OutgoingMessage) -> dict[str, Reply]:
        outgoing.write_to(len)
        return dict.fromkeys(outgoing.recipients, Reply(250, "OK"))

    def time_batch() -> float:
        start = time.perf_counter()
        for _ in range(_BATCH_SIZE):
            counts = get_traffic_metrics(envelope.origin)
            (result,) = gateway.process_message(envelope, io.BytesIO(message), discard_message)
            counts.received_bytes.inc(len(message))
            counts.messages[result.reply.outcome].inc()
        return (time.perf_counter() - start) / _BATCH_SIZE

    def do_nothing(*_arguments: object) -> None:
        pass

    differences = []
    for _ in range(rounds):
        with_metrics = time_batch()
        with (
            patch.object(Stopwatch, "measure_call", lambda _self, _step, work, *each: work(*each)),
            patch.object(metrics, "record_latencies", do_nothing),
            patch.object(Counter, "inc", do_nothing),
        ):
            differences.append(with_metrics - time_batch())
    return statistics.median(differences)


if __name__ == "__main__":
    print(
        _measure_metrics_seconds(
            Path(sys.argv[1]), Path(sys.argv[2]).read_bytes(), int(sys.argv[3])
        )
    )
