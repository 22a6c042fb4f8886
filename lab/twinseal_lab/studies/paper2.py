"""RSA and ECC, each with AES and with ChaCha20, on files."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from twinseal_lab import checks, claims, published, tables
from twinseal_lab.memory import measure_peak_memory
from twinseal_lab.systems.hybrids import CIPHERS, SYSTEM_NAMES, HybridCryptosystem
from twinseal_lab.timing import StudyPlan, sum_measurements
from twinseal_loadtest.report.formatting import format_quantity
from twinseal_loadtest.report.model import Block, Cell, Finding, Measured
from twinseal_sandbox.samples import generate_random_blocks, save_blocks

TITLE = "RSA and ECC, each with AES and with ChaCha20"
_CITATION = (
    "Saydahd, Muhammed, Hassan and Aladdin, “A Comparative Performance Evaluation of Hybrid"
    " Encryption Techniques Using ECC, RSA, AES, and ChaCha20 for Secure Data Transmission”, 2025."
    " Measured there in Java, on a 2.8 GHz Intel laptop with Windows 11."
)
_METHOD = (
    "The paper lists several key lengths without saying which it timed, and no curve or mode."
    " RSA-2048 with OAEP, ECDH on P-256, AES-256-GCM and ChaCha20-Poly1305 stand in, all of them"
    " OpenSSL's native code. A file is encrypted whole, in memory. Unless you give your own, random"
    " bytes stand in for the paper's files: a cipher's speed does not depend on what it encrypts."
)
_MEMORY_NOTE = (
    "Growth of a new process's peak resident memory while it reads its input and does the step,"
    " to within a few hundred kB. Conclusions need files of 5 MB or more. The paper's figures are"
    " a Java program's."
)
_TIME_MEASURES, _MEMORY_MEASURES = published.FILE_MEASURES[:2], published.FILE_MEASURES[2:]
_MIN_MEMORY_BYTES = 10e6  # below this, the kernel's RSS granularity exceeds 5%
_CLAIMED_BEST = "ECC + ChaCha20"
_MEAN_ROW = -1  # key of the row that follows the file rows

_Measurements = dict[tuple[str, str, int], Measured]  # by measure, system and file index


def run_study(plan: StudyPlan) -> list[Block]:
    check_results = [
        *map(checks.check_cipher, CIPHERS),
        checks.check_rsa_oaep(),
        checks.check_ecdh("P-256"),
        checks.check_hkdf(),
    ]
    with tempfile.TemporaryDirectory(prefix="twinseal-lab-") as directory:
        files = plan.files or [
            save_blocks(
                generate_random_blocks(plan.scale_size(size * 1024)), Path(directory, file_type)
            )
            for file_type, size in published.FILE_SIZES_KB.items()
        ]
        sizes = {file_index: path.stat().st_size for file_index, path in enumerate(files)}
        measurements = _measure_files(plan, files)
    plan.report_progress("key generation")
    key_generation_times = plan.time_interleaved(
        {name: partial(HybridCryptosystem, name) for name in SYSTEM_NAMES}
    )
    rows = {n: f"{files[n].name}, {format_quantity(size, 'B')}" for n, size in sizes.items()}

    def get_published_cell(measure: str, file_index: int, name: str) -> Cell:
        file_type = None if file_index == _MEAN_ROW else files[file_index].name
        return (
            ""
            if plan.files or plan.quick
            else published.get_file_measurement(measure, name, file_type)
        )

    def build_measure_table(measure: str) -> Block:
        return tables.build_comparison_table(
            measure,
            "File",
            rows | {_MEAN_ROW: "Mean"},
            SYSTEM_NAMES,
            lambda file_index, name: measurements[measure, name, file_index],
            partial(get_published_cell, measure),
            note=_MEMORY_NOTE if measure in _MEMORY_MEASURES else "",
        )

    return [
        _CITATION,
        _METHOD,
        *_evaluate_claims(key_generation_times, measurements, sizes),
        tables.build_comparison_table(
            "Key generation",
            "System",
            {name: name for name in SYSTEM_NAMES},
            ["Time"],
            lambda name, _: key_generation_times[name],
            lambda name, _: published.get_key_generation_time(name),
        ),
        *map(build_measure_table, published.FILE_MEASURES),
        checks.build_check_table(*check_results),
    ]


def _measure_files(plan: StudyPlan, files: Sequence[Path]) -> _Measurements:
    systems = {name: HybridCryptosystem(name) for name in SYSTEM_NAMES}
    measurements: _Measurements = {}
    for file_index, path in enumerate(files):
        plan.report_progress(f"file {file_index + 1} of {len(files)}")
        data = path.read_bytes()
        actions: dict[tuple[str, str, int], Callable[[], object]] = {}
        for name, system in systems.items():
            encrypted = system.encrypt(data)
            checks.assert_correct(system.decrypt(encrypted) == data, name)
            actions[_TIME_MEASURES[0], name, file_index] = partial(system.encrypt, data)
            actions[_TIME_MEASURES[1], name, file_index] = partial(system.decrypt, encrypted)
        measurements |= plan.time_interleaved(actions)
        for name in SYSTEM_NAMES:
            for measure, peaks in zip(
                _MEMORY_MEASURES, measure_peak_memory(name, path, plan.runs), strict=True
            ):
                measurements[measure, name, file_index] = Measured(samples=peaks, unit="B")
    for measure in published.FILE_MEASURES:
        for name in SYSTEM_NAMES:
            per_file = (measurements[measure, name, file_index] for file_index in range(len(files)))
            measurements[measure, name, _MEAN_ROW] = sum_measurements(per_file, len(files))
    return measurements


def _evaluate_claims(
    key_generation_times: dict[str, Measured], measurements: _Measurements, sizes: dict[int, int]
) -> Iterator[Finding]:
    def is_measurable(measure: str, name: str, file_index: int) -> bool:
        return (
            measure in _TIME_MEASURES
            or measurements[measure, name, file_index].value >= _MIN_MEMORY_BYTES
        )

    def build_mean_cases(measures: Sequence[str], pairs: Sequence[tuple[str, str]]) -> claims.Cases:
        return {
            f"{measure.lower()}, against {other}": (
                measurements[measure, name, _MEAN_ROW],
                measurements[measure, other, _MEAN_ROW],
            )
            for measure in measures
            for name, other in pairs
            if is_measurable(measure, other, _MEAN_ROW)
        }

    def build_key_generation_cases(pairs: Sequence[tuple[str, str]]) -> claims.Cases:
        return {
            f"against {other}": (key_generation_times[name], key_generation_times[other])
            for name, other in pairs
        }

    def build_system_pairs(name: str) -> list[tuple[str, str]]:
        return [(name, other) for other in SYSTEM_NAMES if other != name]

    ecc_pairs = [(f"ECC + {cipher}", f"RSA + {cipher}") for cipher in CIPHERS]
    same_cipher_label, best_label, best_pairs = (
        "ECC / RSA with the same cipher",
        f"{_CLAIMED_BEST} / another",
        build_system_pairs(_CLAIMED_BEST),
    )
    yield claims.evaluate_claim(
        "ECC makes keys faster than RSA.", same_cipher_label, build_key_generation_cases(ecc_pairs)
    )
    yield claims.evaluate_claim(
        "The ECC systems encrypt and decrypt faster.",
        same_cipher_label,
        build_mean_cases(_TIME_MEASURES, ecc_pairs),
    )
    yield claims.evaluate_claim(
        "The ECC systems need less memory.",
        same_cipher_label,
        build_mean_cases(_MEMORY_MEASURES, ecc_pairs),
    )
    yield claims.evaluate_claim(
        "ECC with ChaCha20 is the fastest of the four.",
        best_label,
        build_mean_cases(_TIME_MEASURES, best_pairs),
    )
    yield claims.evaluate_claim(
        "ECC with ChaCha20 needs the least memory.",
        best_label,
        build_mean_cases(_MEMORY_MEASURES, best_pairs),
    )
    yield claims.evaluate_claim(
        "ECC with AES makes keys fastest.",
        "ECC + AES / another",
        build_key_generation_cases(build_system_pairs("ECC + AES")),
    )
    yield claims.evaluate_claim(
        "ECC needs about as much memory with AES as with ChaCha20.",
        f"ECC + AES / {_CLAIMED_BEST}",
        build_mean_cases(_MEMORY_MEASURES, [("ECC + AES", _CLAIMED_BEST)]),
        claims.APPROXIMATELY_EQUAL,
    )
    smallest_index, largest_index = (
        min(sizes, key=sizes.__getitem__),
        max(sizes, key=sizes.__getitem__),
    )
    yield claims.evaluate_claim(
        "A larger file takes more time and memory.",
        "the smallest file / the largest",
        {
            f"{name}, {measure.lower()}": (
                measurements[measure, name, smallest_index],
                measurements[measure, name, largest_index],
            )
            for measure in published.FILE_MEASURES
            for name in SYSTEM_NAMES
            if sizes[largest_index] > 2 * sizes[smallest_index]
            and is_measurable(measure, name, largest_index)
        },
    )
