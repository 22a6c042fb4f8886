"""Three kinds of RSA against elliptic-curve ElGamal, on two short messages."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from twinseal_lab import checks, claims, tables, worked_example
from twinseal_lab.systems import curves, elgamal, textbook_rsa
from twinseal_lab.systems.primes import derive_prime_factors
from twinseal_lab.timing import StudyPlan, sum_measurements
from twinseal_loadtest.report.model import Block, Finding, Measured

TITLE = "Three kinds of RSA against elliptic-curve ElGamal"
_CITATION = (
    "Mahto and Yadav, “Performance Analysis of RSA and Elliptic Curve Cryptography”. Measured there"
    " in C with GMP, on a 1.6 GHz Pentium laptop. It plots its times and tabulates none, so no"
    " published figure stands beside these."
)
_METHOD = (
    "RSA is unpadded, with e = 65537, on GMP; multi-prime RSA has three primes. As in the paper's"
    " algorithms, RSA takes the message as one number, and ElGamal makes each character a point by"
    " Koblitz's method and masks all with one k. The paper names no curve for its timings, and its"
    " example's is unsound, so Brainpool's curves of 160, 224 and 256 bits stand in. Both sides'"
    " arithmetic is native code (GMP, and fastecdsa for points); the loop over characters is"
    " Python's, which adds a few microseconds to each."
)
_MESSAGES = {
    "short": worked_example.MESSAGE,
    "long": b'OTP to transfer money to beneficiary A/C is "34741608". Do not share it with anyone',
}
_ECC_BITS_BY_RSA_BITS = {1024: 160, 2048: 224, 3072: 256}
_RSA_VARIANTS = ("RSA", "RSA with CRT", "Multi-prime RSA")
_ECC = "ECC"
_STEPS = ("Encryption", "Decryption", "Total")
_BY_CHARACTER = "Total with RSA by character"

_Times = dict[tuple[str, str, int, str], Measured]  # by step, system, RSA key length and message
_Actions = tuple[Callable[[], object], Callable[[], object]]  # encrypt, decrypt


def run_study(plan: StudyPlan) -> list[Block]:
    example = worked_example.reproduce_example()
    check_results = [checks.check_textbook_rsa(), checks.check_multi_prime_rsa()]
    check_results += [
        checks.check_point_arithmetic(f"brainpoolP{bits}r1")
        for bits in _ECC_BITS_BY_RSA_BITS.values()
    ]
    check_results += [("ElGamal and Koblitz encoding", "the paper's worked example")]
    times: _Times = {}
    for bits in _get_security_levels(plan):
        for message in _MESSAGES:
            plan.report_progress(f"{bits} bits, the {message} message")
            times |= _measure_level(plan, bits, message)

    def build_step_table(step: str, message: str) -> Block:
        return tables.build_comparison_table(
            f"{step}, the {message} message ({len(_MESSAGES[message])} characters)",
            "Bits, RSA / ECC",
            {
                bits: f"{bits} / {_ECC_BITS_BY_RSA_BITS[bits]}"
                for bits in _get_security_levels(plan)
            },
            [*_RSA_VARIANTS, _ECC],
            lambda bits, system: times[step, system, bits, message],
            note="The other reading of the paper: RSA too takes one character at a time."
            if step == _BY_CHARACTER
            else "",
        )

    return [
        _CITATION,
        _METHOD,
        *example,
        *_evaluate_claims(times, _get_security_levels(plan)),
        *(
            build_step_table(step, message)
            for message in _MESSAGES
            for step in [*_STEPS, _BY_CHARACTER]
        ),
        checks.build_check_table(*check_results),
    ]


def _get_security_levels(plan: StudyPlan) -> list[int]:
    return list(_ECC_BITS_BY_RSA_BITS)[: 1 if plan.quick else None]


def _measure_level(plan: StudyPlan, bits: int, message: str) -> _Times:
    text, curve = (
        _MESSAGES[message],
        curves.get_native_curve(f"brainpoolP{_ECC_BITS_BY_RSA_BITS[bits]}r1"),
    )
    # The paper counts its one-time password as 27 bits, so it is the decimal number.
    number = int(text) if text.isdigit() else int.from_bytes(text)
    systems = {(name, False): _build_rsa_actions(name, bits, [number]) for name in _RSA_VARIANTS}
    systems |= {(name, True): _build_rsa_actions(name, bits, text) for name in _RSA_VARIANTS}
    systems[_ECC, False] = _build_elgamal_actions(curve, text)
    durations = plan.time_interleaved(
        {(*key, step): pair[step] for key, pair in systems.items() for step in (0, 1)}
    )
    times: _Times = {}
    for name in [*_RSA_VARIANTS, _ECC]:
        whole_message, per_character = (
            [durations[name, by_character, step] for step in (0, 1)]
            for by_character in (False, name in _RSA_VARIANTS)
        )
        for step, measurement in zip(
            [*_STEPS, _BY_CHARACTER],
            [*whole_message, sum_measurements(whole_message), sum_measurements(per_character)],
            strict=True,
        ):
            times[step, name, bits, message] = measurement
    return times


def _build_rsa_actions(name: str, bits: int, numbers: Sequence[int]) -> _Actions:
    key = textbook_rsa.RsaKey(derive_prime_factors(bits, 3 if name == "Multi-prime RSA" else 2))
    decrypt = key.decrypt if name == "RSA" else key.decrypt_with_crt
    encrypted = list(map(key.encrypt, numbers))
    checks.assert_correct(list(map(decrypt, encrypted)) == list(numbers), name)
    return lambda: list(map(key.encrypt, numbers)), lambda: list(map(decrypt, encrypted))


def _build_elgamal_actions(curve: curves.Curve, text: bytes) -> _Actions:
    private, public = curve.generate_key_pair()
    encrypt = partial(elgamal.encrypt_message, curve, public, text)
    decrypt = partial(elgamal.decrypt_message, curve, private, encrypt())
    checks.assert_correct(decrypt() == text, f"ElGamal on {curve.name}")
    return encrypt, decrypt


def _evaluate_claims(times: _Times, levels: Sequence[int]) -> Iterator[Finding]:
    def evaluate_step(
        claim: str, step: str, numerators: Sequence[str], denominators: Sequence[str]
    ) -> Finding:
        cases = {
            f"{numerator} / {denominator} at {bits} bits, {message}": (
                times[step, numerator, bits, message],
                times[step, denominator, bits, message],
            )
            for numerator in numerators
            for denominator in denominators
            for bits in levels
            for message in _MESSAGES
        }
        return claims.evaluate_claim(claim, "each ratio", cases)

    basic, crt, multi = [_RSA_VARIANTS[0]], [_RSA_VARIANTS[1]], [_RSA_VARIANTS[2]]
    yield evaluate_step(
        "Both variants take less time in all than basic RSA.", "Total", _RSA_VARIANTS[1:], basic
    )
    yield evaluate_step(
        "Multi-prime RSA decrypts faster than RSA with CRT.", "Decryption", multi, crt
    )
    yield evaluate_step("ECC takes less time in all than basic RSA.", "Total", [_ECC], basic)
    yield evaluate_step(
        "ECC takes less time in all than both variants.", "Total", [_ECC], _RSA_VARIANTS[1:]
    )
    yield evaluate_step(
        "ECC takes less time in all than every RSA, if RSA too goes character by character.",
        _BY_CHARACTER,
        [_ECC],
        _RSA_VARIANTS,
    )
