"""Latency of unrelated mail through a real MTA while 200 messages wait on an unresponsive host."""

import statistics
import time
from collections.abc import Iterator

from twinseal_loadtest.bench.harness.results import Measurement, SuiteOptions, create_upper_bound
from twinseal_loadtest.bench.harness.stalled_hosts import (
    LARGE_BYTES,
    SMALL_BYTES,
    Cause,
    stall_messages,
    start_sandbox,
    time_unrelated_delivery,
)
from twinseal_sandbox.errors import SandboxError
from twinseal_sandbox.layout import HOME
from twinseal_sandbox.programs import find_program
from twinseal_sandbox.sandbox import Sandbox
from twinseal_sandbox.servers.exim import find_exim
from twinseal_sandbox.servers.postfix import find_postfix

_MESSAGE_COUNT = 200
_SAMPLES_PER_RUN = 3
_SETTLE_SECONDS = 1  # for the MTA to receive the last of the messages
_SAMPLE_INTERVAL_SECONDS = 0.8  # five runs span one of Exim's retry intervals
_SIZES = {"small": SMALL_BYTES, "large": LARGE_BYTES}
_TARGET = create_upper_bound(2)


def measure_stalls(options: SuiteOptions) -> Iterator[Measurement]:
    for mta in ["Exim"] if options.quick else ["Exim", "Postfix"]:
        try:
            _check_programs(mta)
        except SandboxError as error:
            yield Measurement(f"{mta}, silent hosts", None, "x the time", _TARGET, note=str(error))
            continue
        for cause in [Cause.KEY_SERVER] if options.quick else Cause:
            yield from _measure_stall_cause(options, mta, cause)


def _check_programs(mta: str) -> None:
    find_exim()
    if mta == "Postfix":
        find_postfix()
    if not (find_program("gpg") and find_program("dovecot")):
        raise SandboxError("this needs GnuPG and Dovecot: run `make tools` in the checkout")


def _measure_stall_cause(options: SuiteOptions, mta: str, cause: Cause) -> Iterator[Measurement]:
    directory = options.directory / f"{mta}-{cause.name}".lower()
    with start_sandbox(directory, use_postfix=mta == "Postfix") as sandbox:
        _sample_latencies(sandbox, 1)
        baseline = _sample_latencies(sandbox, options.runs * _SAMPLES_PER_RUN)
        with stall_messages(sandbox, cause, options.scale_size(_MESSAGE_COUNT)):
            time.sleep(_SETTLE_SECONDS)
            stalled = _sample_latencies(sandbox, options.runs * _SAMPLES_PER_RUN)
            peak_megabytes = sandbox.gateways[HOME].get_peak_memory_bytes() / 1e6
    for size in _SIZES:
        before, during = statistics.median(baseline[size]), statistics.median(stalled[size])
        note = (
            f"medians {before:.3f} s and {during:.3f} s, slowest {max(stalled[size]):.3f} s,"
            f" gateway {peak_megabytes:.0f} MB"
        )
        name = f"{mta}, silent {cause}, {size} mail"
        yield Measurement(name, during / before, "x the time", _TARGET, note=note)


def _sample_latencies(sandbox: Sandbox, count: int) -> dict[str, list[float]]:
    seconds: dict[str, list[float]] = {name: [] for name in _SIZES}
    for _ in range(count):
        for name, size in _SIZES.items():
            seconds[name].append(time_unrelated_delivery(sandbox, size))
        time.sleep(_SAMPLE_INTERVAL_SECONDS if count > _SAMPLES_PER_RUN else 0)
    return seconds
