"""Sealing and opening files: speed, size and memory."""

import io
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import repeat
from pathlib import Path

from twinseal.container.stanzas import Recipient
from twinseal.keys.secret import SecretKey
from twinseal.sealing import seal_message
from twinseal_loadtest.bench.harness.results import (
    Measurement,
    SuiteOptions,
    compute_speedup,
    compute_time_ratio,
    create_lower_bound,
    create_upper_bound,
    time_call,
    time_implementations,
)
from twinseal_loadtest.bench.peers import contenders
from twinseal_loadtest.bench.peers.contenders import AUTHOR, Command, Contender, run_pipeline
from twinseal_sandbox import samples
from twinseal_sandbox.errors import SandboxError
from twinseal_sandbox.programs import TWINSEAL
from twinseal_sandbox.samples import MB

MEMORY_TARGET = create_upper_bound(128)
_COMMAND_SPEEDUPS = {10: (0.6, 1), 100: (1.8, 1.8), 500: (2.5, 2.5)}  # by MB: seal, open
# A child inherits its parent's ru_maxrss, so a minimal parent process spawns the command.
_REPORT_PEAK = (
    "import os, sys; _, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:],"
    " os.environ), 0); print(usage.ru_maxrss * 1024); sys.exit(bool(status))"
)


def measure_command_speed(
    options: SuiteOptions, peers: Sequence[Contender]
) -> Iterator[Measurement]:
    candidates = [contenders.create_command_implementation(options.directory), *peers]
    for megabytes, bounds in _COMMAND_SPEEDUPS.items():
        message = build_message(options, megabytes)
        timings = _time_sealing_and_opening(message, candidates, options)
        for (step, seconds), bound in zip(timings, bounds, strict=True):
            name = f"{step}, command, {megabytes} MB"
            yield compute_speedup(name, seconds, create_lower_bound(bound), by_median=True)
    seconds = time_implementations(
        {"Twinseal": lambda: time_call(lambda: run_pipeline([*TWINSEAL, "--help"]))}, 10
    )
    yield Measurement(
        "twinseal --help", min(seconds["Twinseal"]), "s", create_upper_bound(0.15), seconds
    )


def measure_library_speed(
    options: SuiteOptions, peers: Sequence[Contender]
) -> Iterator[Measurement]:
    candidates = [contenders.create_library_implementation(), *peers]
    for megabytes in (10, 50, 100, 200):
        message = build_message(options, megabytes)
        for step, seconds in _time_sealing_and_opening(message, candidates, options):
            name = f"{step}, library, {megabytes} MB"
            yield compute_speedup(name, seconds, create_lower_bound(2))


def compare_with_copying(options: SuiteOptions) -> Iterator[Measurement]:
    """Compare with a file copy, the lower bound for sealing or opening."""
    plain = samples.save_blocks(build_message(options, 500), options.directory / "plain.eml")
    sealed, output = options.directory / "sealed.eml", options.directory / "output"
    library, command = (
        contenders.create_library_implementation(),
        contenders.create_command_implementation(options.directory),
    )
    for name, each in (("library", library), ("command", command)):
        steps = (("seal", each.seal, plain, sealed), ("open", each.open, sealed, output))
        for step, action, source, target in steps:
            candidates = {
                "Twinseal": partial(time_file_action, action, source, target),
                "copying": partial(
                    time_file_action, shutil.copyfile, source, options.directory / "copy"
                ),
            }
            seconds = time_implementations(candidates, options.runs)
            yield compute_time_ratio(f"{step}, {name}, 500 MB, to copying", seconds, None)
    for path in (plain, sealed, output, options.directory / "copy"):
        path.unlink()


def measure_message_shapes(
    options: SuiteOptions, peers: Sequence[Contender]
) -> Iterator[Measurement]:
    candidates = [contenders.create_library_implementation(), *peers]
    small_files = [1000 + 37 * number for number in range(options.scale_size(1000))]
    messages = {
        "1,000 small attachments": samples.generate_attachment_message(
            AUTHOR, [AUTHOR], small_files
        ),
        "50 MB of text": samples.generate_text_message(AUTHOR, AUTHOR, options.scale_size(50 * MB)),
        "50 MB of uneven base64": samples.generate_uneven_base64_message(
            AUTHOR, AUTHOR, options.scale_size(50 * MB)
        ),
    }
    for name, message in messages.items():
        for step, seconds in _time_sealing_and_opening(message, candidates, options):
            yield compute_speedup(f"{step}, library, {name}", seconds, None)


def measure_sealed_size(options: SuiteOptions) -> Iterator[Measurement]:
    keys = [SecretKey.generate(f"user{number}@a.test") for number in range(4)]
    names = [key.public.name for key in keys]
    for name, sizes in (("10 MB", [10 * MB]), ("100 of 100 KB", [MB // 10] * 100)):
        plain = b"".join(samples.generate_attachment_message(names[0], names, sizes))
        sealed = io.BytesIO()
        seal_message(io.BytesIO(plain), sealed, keys[0], [Recipient.of(k.public) for k in keys])
        not_base64 = len(plain) - sum(size * 78 // 57 for size in sizes)
        allowed = int(0.005 * len(plain) + 12_000 + 0.37 * not_base64)
        growth = sealed.tell() - len(plain)
        yield Measurement(
            f"growth, {name}, four recipients", growth, "bytes", create_upper_bound(allowed)
        )


def measure_command_memory(options: SuiteOptions) -> Iterator[Measurement]:
    seal, open_command = contenders.build_twinseal_commands(options.directory)
    plain, sealed = options.directory / "plain.eml", options.directory / "sealed.eml"
    for megabytes in (500, 5000):
        if shutil.disk_usage(options.directory).free < 3 * options.scale_size(megabytes * MB):
            note = f"needs {3 * megabytes / 1000:g} GB free; give another --dir"
            yield Measurement(f"memory, {megabytes:,} MB", None, "MB", MEMORY_TARGET, note=note)
            continue
        samples.save_blocks(build_message(options, megabytes), plain)
        steps = (("seal", seal, plain, sealed), ("open", open_command, sealed, plain))
        for name, command, source, target in steps:
            peak = measure_peak_megabytes([*command, "-o", target, source])
            source.unlink()
            yield Measurement(f"memory, {name}, {megabytes:,} MB", peak, "MB", MEMORY_TARGET)
        plain.unlink()


def measure_peak_megabytes(command: Command) -> float:
    return int(run_pipeline([sys.executable, "-S", "-c", _REPORT_PEAK, *command])) / MB


def build_message(options: SuiteOptions, megabytes: int) -> Iterator[bytes]:
    return samples.generate_attachment_message(
        AUTHOR, [AUTHOR], [options.scale_size(megabytes * MB)]
    )


def time_file_action(action: Callable[[Path, Path], object], source: Path, output: Path) -> float:
    output.unlink(missing_ok=True)
    # Pre-fault the page cache: a VM's host reclaims idle pages, which slows the next writer.
    samples.save_blocks(repeat(bytes(MB), source.stat().st_size * 3 // 2 // MB), output).unlink()
    return time_call(lambda: action(source, output))


def _time_sealing_and_opening(
    message: Iterable[bytes], candidates: Sequence[Contender], options: SuiteOptions
) -> Iterator[tuple[str, dict[str, list[float]]]]:
    plain = samples.save_blocks(message, options.directory / "plain.eml")
    expected, opened = samples.compute_digest(plain), options.directory / "opened"
    sealed = {
        each.name: options.directory / f"sealed-{index}" for index, each in enumerate(candidates)
    }

    def time_opening(contender: Contender) -> float:
        seconds = time_file_action(contender.open, sealed[contender.name], opened)
        if samples.compute_digest(opened) != expected:
            raise SandboxError(f"the output of {contender.name} differs from the original")
        return seconds

    sealing = {
        each.name: partial(time_file_action, each.seal, plain, sealed[each.name])
        for each in candidates
    }
    yield "seal", time_implementations(sealing, options.runs)
    opening = {each.name: partial(time_opening, each) for each in candidates}
    yield "open", time_implementations(opening, options.runs)
    for path in (plain, opened, *sealed.values()):
        path.unlink()
