"""The suite registry, and the runner that reports the suites' measurements."""

import json
import os
import platform
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from statistics import median

from rich.console import Console
from rich.text import Text

from twinseal.io.output import write_file
from twinseal_loadtest.bench.harness.results import Measurement, SuiteOptions
from twinseal_loadtest.bench.peers import contenders
from twinseal_loadtest.bench.peers.contenders import Contender
from twinseal_loadtest.bench.suites import (
    accounts,
    addon,
    chain,
    console_pages,
    content,
    cpu_time,
    files,
    gateway,
    keyserver,
    links,
    maildir,
    paper,
    paths,
    policy,
    reader,
    reading,
    scaling,
    sender,
    smime,
    stalls,
    tracking,
)

SUITES: dict[str, Callable[[SuiteOptions, Sequence[Contender]], Iterator[Measurement]]] = {
    "command": files.measure_command_speed,
    "library": files.measure_library_speed,
    "copying": lambda options, _peers: files.compare_with_copying(options),
    "shapes": files.measure_message_shapes,
    "cpu": lambda options, _peers: cpu_time.measure_shape_cost(options),
    "paper": lambda options, _peers: paper.compare_with_paper_method(options),
    "size": lambda options, _peers: files.measure_sealed_size(options),
    "memory": lambda options, _peers: files.measure_command_memory(options),
    "maildir": lambda options, _peers: maildir.measure_maildir(options),
    "smime": lambda options, _peers: smime.measure_smime(options),
    "exim": lambda options, _peers: chain.measure_exim_chain(options),
    "gateway": lambda options, _peers: gateway.measure_gateway(options),
    "content": lambda options, _peers: content.measure_scanning(options),
    "policy": lambda options, _peers: policy.measure_policy_cost(options),
    "paths": lambda options, _peers: paths.measure_path_memory(options),
    "scaling": lambda options, _peers: scaling.measure_scaling(options),
    "stalls": lambda options, _peers: stalls.measure_stalls(options),
    "sender": lambda options, _peers: sender.measure_sender(options),
    "reader": lambda options, _peers: reader.measure_reader(options),
    "links": lambda options, _peers: links.measure_links(options),
    "addon": lambda options, _peers: addon.measure_addon(options),
    "reading": lambda options, _peers: reading.measure_reading(options),
    "keyserver": lambda options, _peers: keyserver.measure_lookups(options),
    "console": lambda options, _peers: console_pages.measure_pages(options),
    "tracking": lambda options, _peers: tracking.measure_tracking(options),
    "accounts": lambda options, _peers: accounts.measure_synchronization(options),
}
_TMPFS_DIRECTORY = Path("/dev/shm")
_MIN_FREE_BYTES = 6 * 10**9
_QUICK_DIVISOR = 100


def run_suites(
    names: Sequence[str],
    parent: Path | None,
    runs: int,
    quick: bool,
    json_file: Path | None,
    baseline: Path | None = None,
    size_divisor: int = 1,
) -> None:
    size_divisor *= _QUICK_DIVISOR if quick else 1
    is_scaled = size_divisor > 1  # targets apply only to the stated sizes
    console = Console(highlight=False, soft_wrap=True)
    if (
        parent is None
        and _TMPFS_DIRECTORY.is_dir()
        and shutil.disk_usage(_TMPFS_DIRECTORY).free > _MIN_FREE_BYTES
    ):
        parent = _TMPFS_DIRECTORY
    measurements, warnings = [], list[str]()
    with (
        tempfile.TemporaryDirectory(prefix="twinseal-bench-", dir=parent) as directory,
        contenders.start_peers(Path(directory), warnings.append) as peers,
    ):
        Path(directory).chmod(0o711)
        console.print(
            f"{_describe_machine()}; files in {Path(directory).parent}; {runs} runs."
            " Times are the fastest run's, then the median."
        )
        warnings += [f"Inputs are 1/{size_divisor} of their stated size."] if is_scaled else []
        for warning in warnings:
            console.print(warning, style="yellow")
        options = SuiteOptions(Path(directory), runs, quick, size_divisor, baseline)
        for name in names or SUITES:
            for measurement in SUITES[name](options, peers):
                measurements.append(replace(measurement, target=None) if is_scaled else measurement)
                label = Text(f"1/{size_divisor} of: " if is_scaled else "", "yellow")
                console.print(label + _format_measurement(measurements[-1]))
    if json_file:
        rows = list(map(_encode_measurement, measurements))
        report = {"machine": _describe_machine(), "warnings": warnings, "figures": rows}
        write_file(json_file, json.dumps(report, indent=1) + "\n", replace=True)


def _describe_machine() -> str:
    python = f"Python {platform.python_version()}, cryptography {version('cryptography')}"
    return f"{os.cpu_count()} cores, {platform.machine()}, {python}"


def _encode_measurement(measurement: Measurement) -> dict[str, object]:
    return vars(measurement) | {
        "target": measurement.target and str(measurement.target),
        "ratios": measurement.ratios and measurement.ratios._asdict(),
        "met": measurement.met,
    }


def _format_measurement(measurement: Measurement) -> Text:
    line = Text(f"{measurement.name:<44}")
    if measurement.value is None:
        line.append("not measured", "yellow")
    else:
        digits = ",.0f" if measurement.value >= 1000 else ".3g"
        line.append(f"{measurement.value:>8{digits}} {measurement.unit:<11}", "bold")
    if measurement.met is not None:
        verdict, colour = ("met", "green") if measurement.met else ("MISSED", "red")
        line.append(f"{verdict}: {measurement.target}", colour)
    if ratios := measurement.ratios:
        line.append(f"  fastest runs {ratios.fastest:.3g}, median of pairs {ratios.median:.3g}")
    times = ", ".join(
        f"{name} {min(runs):.3f} / {median(runs):.3f} s"
        for name, runs in measurement.seconds.items()
    )
    return line.append(f"  {times} {measurement.note}".rstrip(), "dim")
