"""CPU time of the most expensive messages and methods, relative to one sealed attachment."""

import base64
import random
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import psutil

from twinseal.io.base64_lines import CRLF
from twinseal_loadtest.bench.harness.direct import DirectGateways
from twinseal_loadtest.bench.harness.results import (
    Measurement,
    SuiteOptions,
    compute_time_ratio,
    create_upper_bound,
    time_implementations,
)
from twinseal_loadtest.bench.peers.contenders import AUTHOR, create_library_implementation
from twinseal_sandbox import samples
from twinseal_sandbox.errors import SandboxError
from twinseal_sandbox.layout import HOME
from twinseal_sandbox.samples import MB

_SHAPE_TARGET, _OPENPGP_TARGET = create_upper_bound(4), create_upper_bound(2.5)
_SHAPE_BYTES = 40 * MB
_SEALED_RECIPIENT, _OPENPGP_RECIPIENT = "carol@b.test", "dave@c.test"
_TEXT_HEADERS = f"From: {AUTHOR}\r\nTo: {AUTHOR}\r\nSubject: {samples.SUBJECT}\r\n\r\n".encode()
_SAMPLE_PARAGRAPH_COUNT = 500
_SAMPLE_CPU_SECONDS, _QUICK_SAMPLE_CPU_SECONDS = 0.5, 0.02


def measure_shape_cost(options: SuiteOptions) -> Iterator[Measurement]:
    """The figures are CPU seconds per gigabyte of the plain message, on both threads."""
    size, library = options.scale_size(_SHAPE_BYTES), create_library_implementation()

    def prepare_steps(message: Iterable[bytes], name: str) -> dict[str, Callable[[], float]]:
        plain = samples.save_blocks(message, options.directory / f"{name}.eml")
        sealed, opened = plain.with_suffix(".sealed"), plain.with_suffix(".opened")
        expected_digest, gigabytes = samples.compute_digest(plain), plain.stat().st_size / 1e9

        def time_sealing() -> float:
            return _measure_cpu_seconds(library.seal, plain, sealed) / gigabytes

        def time_opening() -> float:
            seconds = _measure_cpu_seconds(library.open, sealed, opened)
            if samples.compute_digest(opened) != expected_digest:
                raise SandboxError(f"{opened} differs from the original")
            return seconds / gigabytes

        time_sealing(), time_opening()  # the first large message imports NumPy
        return {"seal": time_sealing, "open": time_opening}

    attachment = samples.generate_attachment_message(AUTHOR, [AUTHOR], [size * 57 // 78])
    baseline = prepare_steps(attachment, "cpu-baseline")
    for name, message in _generate_shapes(size):
        for step, timed_run in prepare_steps(message, "cpu-shape").items():
            contenders = {"1 GB of it": timed_run, "of one attachment": baseline[step]}
            seconds = time_implementations(contenders, options.runs)
            yield compute_time_ratio(f"CPU, {step}, {name}", seconds, _SHAPE_TARGET, by_median=True)
    for path in options.directory.glob("cpu-*"):
        path.unlink()


def _measure_cpu_seconds(
    action: Callable[[Path, Path], object], source: Path, output: Path
) -> float:
    output.unlink(missing_ok=True)
    start = time.process_time()
    action(source, output)
    return time.process_time() - start


def _generate_shapes(size: int) -> Iterator[tuple[str, Iterable[bytes]]]:
    rng = random.Random(size)

    def build_attachment_part() -> bytes:
        return (
            b"--b\r\nContent-Type: application/octet-stream\r\n"
            b'Content-Disposition: attachment; filename="%d.bin"\r\n'
            % rng.randrange(10**5)
            + b"Content-Transfer-Encoding: base64\r\n\r\n"
            + _wrap_lines(base64.b64encode(rng.randbytes(520)), 76)
        )

    def build_hex_list() -> bytes:
        digest_bytes = rng.choice((16, 20, 32))  # MD5, SHA-1 and SHA-256
        digits = rng.randbytes(digest_bytes * rng.randint(8, 24)).hex().encode()
        return b"SHA-sums:\r\n\r\n" + _wrap_lines(digits, 2 * digest_bytes)

    def build_base64_run(min_bytes: int, max_bytes: int) -> bytes:
        text = base64.b64encode(rng.randbytes(rng.randint(min_bytes, max_bytes)))
        return b"--\r\n\r\n" + _wrap_lines(text, rng.choice((16, 20, 24)))

    builders: dict[str, Callable[[], bytes]] = {
        "520-byte attachments": build_attachment_part,
        "lists of hex digits": build_hex_list,
        "base64 runs of 100 to 300 B": partial(build_base64_run, 100, 300),
        "base64 runs of 512 to 600 B": partial(build_base64_run, 512, 600),
    }
    for name, build_paragraph in builders.items():
        paragraphs = [build_paragraph() + CRLF for _ in range(_SAMPLE_PARAGRAPH_COUNT)]
        count = size * len(paragraphs) // sum(map(len, paragraphs))
        yield name, [_TEXT_HEADERS, *rng.choices(paragraphs, k=count)]


def _wrap_lines(text: bytes, width: int) -> bytes:
    return b"".join(text[start : start + width] + CRLF for start in range(0, len(text), width))


def measure_openpgp_cost(options: SuiteOptions, direct: DirectGateways) -> Iterator[Measurement]:
    """The gateway's CPU time, with that of GnuPG and its agent, for one message by LMTP."""
    min_seconds = _QUICK_SAMPLE_CPU_SECONDS if options.quick else _SAMPLE_CPU_SECONDS
    for name, size in {"4 KB": 2500, "100 MB": options.scale_size(100 * MB)}.items():
        message = samples.generate_attachment_message(AUTHOR, [_OPENPGP_RECIPIENT], [size])
        plain = samples.save_blocks(message, options.directory / "plain.eml")
        contenders = {}
        for method, to in (("OpenPGP", _OPENPGP_RECIPIENT), ("sealed", _SEALED_RECIPIENT)):
            send = partial(direct.send_by_lmtp, plain, AUTHOR, [to], inbound=False)
            send()  # looks up the recipient's key, and generates the signing key
            contenders[method] = partial(_measure_gateway_seconds, direct, send, min_seconds)
        seconds = time_implementations(contenders, options.runs)
        yield compute_time_ratio(
            f"CPU, OpenPGP to sealed, {name}", seconds, _OPENPGP_TARGET, by_median=True
        )
        plain.unlink()


def _measure_gateway_seconds(
    direct: DirectGateways, send: Callable[[], None], min_seconds: float
) -> float:
    """Return CPU seconds per call. `min_seconds` must span several 10 ms clock ticks."""
    gateway = psutil.Process(direct.sandbox.gateways[HOME].pid)
    processes = [gateway, *gateway.children(recursive=True), *_find_agents(direct)]
    start, count, elapsed = _sum_cpu_seconds(processes), 0, 0.0
    while elapsed < min_seconds:
        send()
        count, elapsed = count + 1, _sum_cpu_seconds(processes) - start
    return elapsed / count


def _find_agents(direct: DirectGateways) -> list[psutil.Process]:
    """gpg-agent detaches from the gateway, so it is identified by its --homedir."""
    site_directory = str(direct.sandbox.home.directory)
    return [
        process
        for process in psutil.process_iter(["name", "cmdline"])
        if process.info["name"] == "gpg-agent"
        and any(argument.startswith(site_directory) for argument in process.info["cmdline"] or ())
    ]


def _sum_cpu_seconds(processes: Iterable[psutil.Process]) -> float:
    """Include children that have exited, such as gpg."""
    times = (process.cpu_times() for process in processes)
    return sum(
        each.user + each.system + each.children_user + each.children_system for each in times
    )
