"""RSA and ECC at every key length from 112 to 15,360 bits."""

import string
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from twinseal_lab import checks, claims, published, tables
from twinseal_lab.systems import curves, elgamal, textbook_rsa
from twinseal_lab.systems.primes import derive_prime_factors
from twinseal_lab.timing import StudyPlan, build_duration, sum_measurements, time_call
from twinseal_loadtest.report.model import Block, Cell, Chart, Finding, Measured, Table

TITLE = "RSA and ECC from 112 to 15,360 bits"
_CITATION = (
    "Mahardika and Triayudi, “Comparative Analysis of Performance of the Encryption and Decryption"
    " Times of Cryptography”. Measured there in Python 3.12, on a 2.3 GHz Core i7-12650H laptop."
)
_METHOD = (
    "The paper names no scheme or curve. Its message is longer than its shortest keys, so here each"
    " of the 64 characters is encrypted alone: by unpadded RSA with e = 65537 and no CRT, or by"
    " ElGamal with Koblitz encoding and a fresh k. Standard curves stand in up to 521 bits. Beyond"
    " that, each curve is made up, over a prime of the length."
)
_IMPLEMENTATION_NOTE = (
    "This sets native code against interpreted code: RSA is one call to GMP, and ECC adds points in"
    " Python (python-ecdsa) on GMP's integers. That counts against ECC, most at the short lengths."
)
_MESSAGE = (string.ascii_letters + "012345678910").encode()
_CURVES = {
    112: "secp112r1",
    128: "secp128r1",
    192: "P-192",
    224: "brainpoolP224r1",  # on P-224, the encoding's square roots would dominate the time
    256: "P-256",
    384: "P-384",
    521: "P-521",
}
# NIST SP 800-57. The paper has no 160-bit curve, so RSA-1024 is paired with 192 bits.
_EQUAL_SECURITY = {1024: 192, 2048: 224, 3072: 256, 7680: 384, 15360: 521}
_NATIVE = "ECC in native code"
_STEPS = ("Encryption", "Decryption", "Total")
_SAMPLE_SECONDS = 0.4
_MESSAGE_CHUNK_COUNT = 4  # used when the whole message exceeds _SAMPLE_SECONDS
_QUICK_MAX_BITS = 1024


class _Timing(NamedTuple):
    steps: dict[str, Measured]
    sample_description: str


_Times = dict[tuple[str, int], _Timing]  # by system and length


def run_study(plan: StudyPlan) -> list[Block]:
    check_results = [
        checks.check_textbook_rsa(),
        *map(checks.check_point_arithmetic, _CURVES.values()),
    ]
    times: _Times = {}
    lengths = [bits for bits in published.KEY_LENGTHS if bits <= _QUICK_MAX_BITS or not plan.quick]
    for bits in lengths:
        plan.report_progress(f"{bits} bits")
        key = textbook_rsa.RsaKey(derive_prime_factors(bits))
        times["RSA", bits] = _time_characters(plan, f"RSA-{bits}", key.encrypt, key.decrypt)
        if bits in _EQUAL_SECURITY.values():
            times[_NATIVE, bits] = _time_elgamal(plan, curves.get_native_curve(_CURVES[bits]))
        if bits in _CURVES:
            times["ECC", bits] = _time_elgamal(plan, curves.get_interpreted_curve(_CURVES[bits]))
        elif plan.full or bits < published.KEY_LENGTHS[-1]:
            times["ECC", bits] = _time_elgamal(plan, curves.build_synthetic_curve(bits))
    if not plan.full:
        plan.skipped_measurements.append(
            "Paper 4: ECC at 15,360 bits, and all 64 characters wherever fewer were timed."
        )
    pairs = {
        rsa_bits: ecc_bits for rsa_bits, ecc_bits in _EQUAL_SECURITY.items() if rsa_bits in lengths
    }
    return [
        _CITATION,
        _METHOD,
        *_evaluate_claims(times),
        _describe_equal_security(times, pairs),
        *(
            table
            for step in _STEPS
            for table in (
                _build_equal_length_table(step, times, lengths),
                _build_equal_security_table(step, times, pairs),
            )
        ),
        _build_sample_size_table(times, lengths),
        checks.build_check_table(*check_results),
    ]


def _time_elgamal(plan: StudyPlan, curve: curves.Curve) -> _Timing:
    private, public = curve.generate_key_pair()
    return _time_characters(
        plan,
        f"ElGamal at {curve.p.bit_length()} bits",
        lambda character: elgamal.encrypt_message(curve, public, bytes([character])),
        lambda encrypted: elgamal.decrypt_message(curve, private, encrypted)[0],
    )


def _time_characters(
    plan: StudyPlan, name: str, encrypt: Callable[[int], Any], decrypt: Callable[[Any], int]
) -> _Timing:
    """Time `_MESSAGE`. Cost per character is constant, so slow keys extrapolate from a subset."""
    first_character, seconds_per_character = time_call(lambda: decrypt(encrypt(_MESSAGE[0])))
    checks.assert_correct(first_character == _MESSAGE[0], name)
    message_length, budget_characters = (
        len(_MESSAGE),
        int(_SAMPLE_SECONDS / (40 if plan.quick else 1) / seconds_per_character),
    )
    if budget_characters >= message_length:
        run_count, chunk_length = plan.runs, message_length
    else:
        run_count, chunk_length = (
            _MESSAGE_CHUNK_COUNT,
            max(
                1,
                min(
                    message_length if plan.full else budget_characters,
                    message_length // _MESSAGE_CHUNK_COUNT,
                ),
            ),
        )
    encrypt_times, decrypt_times = [], []
    for run_index in range(run_count):
        text = _MESSAGE[run_index * chunk_length % message_length :][:chunk_length]
        encrypted, elapsed = time_call(list[Any], map(encrypt, text))
        encrypt_times.append(elapsed * message_length / chunk_length)
        decrypted, elapsed = time_call(bytes, map(decrypt, encrypted))
        decrypt_times.append(elapsed * message_length / chunk_length)
        checks.assert_correct(decrypted == text, name)
    durations = [build_duration(encrypt_times), build_duration(decrypt_times)]
    sample_description = f"{run_count} runs of {chunk_length}" + (
        ", scaled up" if run_count * chunk_length < message_length else ""
    )
    return _Timing(
        dict(zip(_STEPS, [*durations, sum_measurements(durations)], strict=True)),
        sample_description,
    )


def _get_cell(times: _Times, step: str, system: str, bits: int) -> Cell:
    return times[system, bits].steps[step] if (system, bits) in times else "left to --full"


def _format_extrapolation_note(times: _Times, keys: list[tuple[str, int]]) -> str:
    extrapolated = [
        key for key in keys if key in times and times[key].sample_description.endswith("scaled up")
    ]
    shortest_bits = dict(reversed(extrapolated))
    description = " and ".join(
        f"{system} from {bits:,} bits" for system, bits in shortest_bits.items()
    )
    return f" Estimated from fewer than 64 characters: {description}." if shortest_bits else ""


def _build_equal_length_table(step: str, times: _Times, lengths: list[int]) -> Block:
    systems = ["RSA", "ECC"]
    return tables.build_comparison_table(
        f"{step} at equal length",
        "Bits",
        {bits: f"{bits:,}" for bits in lengths},
        systems,
        lambda bits, system: _get_cell(times, step, system, bits),
        lambda bits, system: published.get_time_at_key_length(step, system, bits),
        Chart(kind="lines", x=lengths, log_x=True, log_y=True),
        _IMPLEMENTATION_NOTE
        + _format_extrapolation_note(
            times, [(system, bits) for system in systems for bits in lengths]
        ),
    )


def _build_equal_security_table(step: str, times: _Times, pairs: Mapping[int, int]) -> Block:
    def get_key_length(rsa_bits: int, system: str) -> int:
        return rsa_bits if system == "RSA" else pairs[rsa_bits]

    systems = ["RSA", "ECC", _NATIVE]
    return tables.build_comparison_table(
        f"{step} at equal security",
        "Bits, RSA / ECC",
        {rsa_bits: f"{rsa_bits:,} / {ecc_bits}" for rsa_bits, ecc_bits in pairs.items()},
        systems,
        lambda rsa_bits, system: _get_cell(times, step, system, get_key_length(rsa_bits, system)),
        lambda rsa_bits, system: published.get_time_at_key_length(
            step, system, get_key_length(rsa_bits, system)
        ),
        tables.LINE_CHART,
        "The column ECC adds points in Python. RSA (GMP) and the last column (fastecdsa) are both"
        " native code, so compare those. A 192-bit curve is somewhat stronger than RSA-1024."
        + _format_extrapolation_note(
            times,
            [
                (system, get_key_length(rsa_bits, system))
                for system in systems
                for rsa_bits in pairs
            ],
        ),
    )


def _build_sample_size_table(times: _Times, lengths: list[int]) -> Table:
    systems = ["RSA", "ECC", _NATIVE]
    rows = [
        [f"{bits:,}", _CURVES.get(bits, "made up")]
        + [
            times[system, bits].sample_description if (system, bits) in times else ""
            for system in systems
        ]
        for bits in lengths
    ]
    return Table(title="Characters timed", columns=["Bits", "Curve", *systems], rows=rows)


def _get_totals(times: _Times, *keys: tuple[str, int]) -> tuple[Measured, Measured]:
    return times[keys[0]].steps["Total"], times[keys[1]].steps["Total"]


def _evaluate_claims(times: _Times) -> Iterator[Finding]:
    def build_step_cases(system: str, numerator: str, denominator: str) -> claims.Cases:
        times_by_bits = {
            bits: timing.steps for (name, bits), timing in times.items() if name == system
        }
        return {
            f"{bits:,} bits": (step_times[numerator], step_times[denominator])
            for bits, step_times in times_by_bits.items()
        }

    yield claims.evaluate_claim(
        "RSA encrypts faster than it decrypts.",
        "encryption / decryption",
        build_step_cases("RSA", "Encryption", "Decryption"),
    )
    yield claims.evaluate_claim(
        "ECC decrypts faster than it encrypts.",
        "decryption / encryption",
        build_step_cases("ECC", "Decryption", "Encryption"),
    )
    doubled_keys = {
        (system, bits): next(
            (key for key in times if key[0] == system and key[1] >= 2 * bits), None
        )
        for system, bits in times
        if system != _NATIVE
    }
    yield claims.evaluate_claim(
        "A longer key takes longer.",
        "a key / the first that is twice as long",
        {
            f"{key[0]} at {key[1]:,} bits": _get_totals(times, key, other)
            for key, other in doubled_keys.items()
            if other
        },
    )
    yield claims.evaluate_claim(
        "At equal length, RSA takes less time in all than ECC.",
        "RSA / ECC in Python",
        {
            f"{bits:,} bits": _get_totals(times, ("RSA", bits), ("ECC", bits))
            for system, bits in times
            if system == "ECC"
        },
    )


def _describe_equal_security(times: _Times, pairs: Mapping[int, int]) -> str:
    """Return text, not a `Finding`: the paper makes no claim about equal security."""
    cases = {
        f"{rsa_bits:,} / {ecc_bits} bits": _get_totals(
            times, ("RSA", rsa_bits), (_NATIVE, ecc_bits)
        )
        for rsa_bits, ecc_bits in pairs.items()
    }
    finding = claims.evaluate_claim("", f"RSA / {_NATIVE}", cases)
    return (
        "The paper compares keys of equal length only. Carried over to keys of equal security,"
        f" its last conclusion comes out as “{finding.verdict}”. {finding.evidence}"
    )
