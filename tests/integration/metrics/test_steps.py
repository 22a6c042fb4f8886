import io
import subprocess
import sys
import threading
from collections import Counter
from itertools import count

import pytest
from prometheus_client import generate_latest

from support.keys import make_key
from support.metrics import sum_samples
from twinseal import stopwatch
from twinseal.container import signature
from twinseal.container.stanzas import Recipient
from twinseal.digest import compute_sha256
from twinseal.io.streams import BlockReader
from twinseal.keys.public import Scheme
from twinseal.mail.headers import Headers
from twinseal.opening import open_to_spool
from twinseal.sealing import write_sealed
from twinseal.service import metrics
from twinseal.service.metrics import SizeClass
from twinseal.stopwatch import Step, Stopwatch
from twinseal.trust import TrustStatus
from twinseal_sandbox import samples


@pytest.fixture
def advance_clock(monkeypatch):
    """Replace `perf_counter` with per-thread fake clocks; return a function that advances one."""
    clocks = Counter()
    monkeypatch.setattr(stopwatch, "perf_counter", lambda: clocks[threading.get_ident()])
    return lambda seconds: clocks.update({threading.get_ident(): seconds})


def seal_with_stopwatch(signer, *keys, size=100, on_write=lambda: None):
    body = BlockReader(samples.generate_attachment_message("alice@a.test", [], [size]))
    chunks, seal_stopwatch = [], Stopwatch()
    recipients = [Recipient.of(key.public) for key in keys]

    def collect_chunks(batch):
        on_write()
        chunks.extend(map(bytes, batch))

    write_sealed(
        Headers.read(body),
        body,
        collect_chunks,
        signer,
        recipients,
        allow_baseline=True,
        stopwatch=seal_stopwatch,
    )
    return chunks, seal_stopwatch


def test_stopwatch_attributes_time_to_correct_step(alice, advance_clock, monkeypatch):
    def hash_slowly(*pieces):
        advance_clock(1)
        return compute_sha256(*pieces)

    def look_up_slowly(_signer):
        advance_clock(10)
        return TrustStatus.TRUSTED

    monkeypatch.setattr(signature, "compute_sha256", hash_slowly)
    chunks, seal_stopwatch = seal_with_stopwatch(
        alice, alice, size=10 * samples.MB, on_write=lambda: advance_clock(100)
    )
    assert seal_stopwatch.get_durations() == {Step.KEY_EXCHANGE: 0, Step.ENCRYPT: 0, Step.SIGN: 10}
    open_stopwatch = Stopwatch()
    open_to_spool(chunks, io.BytesIO(), [alice], look_up_slowly, stopwatch=open_stopwatch)
    expected = {Step.LOOKUP: 10, Step.KEY_EXCHANGE: 10, Step.DECRYPT: 0, Step.VERIFY: 10}
    assert open_stopwatch.get_durations() == expected
    assert {SizeClass.from_size(seal_stopwatch.size), SizeClass.from_size(open_stopwatch.size)} == {
        "10MB"
    }


def test_stopwatch_records_weakest_recipient_scheme(alice):
    ecc_only_key = make_key("bob@a.test", scheme=Scheme.ECC)
    assert seal_with_stopwatch(alice, alice)[1].scheme == "hybrid"
    assert seal_with_stopwatch(alice, alice, ecc_only_key)[1].scheme == "ecc"


@pytest.mark.parametrize(
    ("megabytes", "expected"),
    [(0, "small"), (4.9, "small"), (5, "10MB"), (31, "50MB"), (149, "100MB"), (9000, "500MB")],
)
def test_size_class_maps_byte_count_to_label(megabytes, expected):
    assert SizeClass.from_size(int(megabytes * samples.MB)) == expected


WORKER_SCRIPT = """
from twinseal.service import metrics
from twinseal.stopwatch import Step
from twinseal_gateway.metrics import Origin, get_traffic_metrics
metrics.get_latency_histogram(Step.SIGN, "hybrid", "gateway", "small").observe({seconds})
get_traffic_metrics(Origin.INBOUND).in_flight.inc()
"""


def test_registry_sums_workers_and_drops_gauge_of_dead_worker():
    with metrics.enable_multiprocess_metrics():
        seconds = count(1)
        workers = [
            subprocess.Popen([sys.executable, "-c", WORKER_SCRIPT.format(seconds=next(seconds))])
            for _ in range(3)
        ]
        assert [worker.wait() for worker in workers] == [0, 0, 0]
        metrics.mark_worker_dead(workers[0].pid)
        text = generate_latest(metrics.create_registry()).decode()
    assert sum_samples(text, "twinseal_sign_seconds_sum") == 1 + 2 + 3
    assert sum_samples(text, "twinseal_sign_seconds_bucket", le="2.5") == 2
    assert sum_samples(text, "twinseal_messages_in_flight", direction="inbound") == 2
