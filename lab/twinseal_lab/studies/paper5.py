"""ECIES against RSA, and ECDSA, ECNR and RSA signatures, at five levels of security."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa

from twinseal_lab import checks, claims, published, tables
from twinseal_lab.systems import curves, ecies, signatures
from twinseal_lab.systems.primes import PUBLIC_EXPONENT, derive_prime_factors
from twinseal_lab.timing import StudyPlan, build_duration, time_call
from twinseal_loadtest.paper1.whole_buffer import ECDSA
from twinseal_loadtest.report.model import Block, Finding, Measured
from twinseal_sandbox.samples import generate_text_message

TITLE = "ECIES, ECDSA and ECNR against RSA"
_CITATION = (
    "Saho and Ezin, “Comparative Study on the Performance of Elliptic Curve Cryptography Algorithms"
    " with Cryptography through RSA Algorithm”, CARI 2020. Measured there in Java, on a two-core"
    " 2.4 GHz machine."
)
_METHOD = (
    "The paper gives its curves' lengths alone: 163, 233, 283, 409 and 571 bits, those of NIST's"
    " binary curves, which cryptography does not have. NIST's prime curves stand in, level for"
    " level; P-192 is somewhat stronger than the first. The text is 4 KiB, too long for RSA alone,"
    " so RSA-OAEP carries a secret for the cipher that ECIES uses: X9.63 key derivation,"
    " AES-256-CTR and HMAC-SHA256. RSA signs by PKCS #1 v1.5, and every hash is SHA-256. OpenSSL"
    " has tuned code for some curves and not for others, so a longer key can be the faster."
)
_IMPLEMENTATION_NOTE = (
    "RSA and ECDSA are OpenSSL's tuned native code, which has no ECNR. ECNR and textbook ECDSA are"
    " a few lines of Python each over fastecdsa's native points: compare those two with each other."
)
_CURVES = dict(
    zip(published.SECURITY_LEVELS, curves.OPENSSL_CURVES, strict=True)
)  # by RSA key length
_TEXTBOOK = "Textbook ECDSA"
_SIGNERS = ["RSA", "ECDSA", "ECNR", _TEXTBOOK]
_KEY_GENERATION, _KEY_SIZE = "Key generation", "Size of a private key"
_SYSTEMS_BY_TABLE = {
    _KEY_GENERATION: ["RSA", "ECIES", *_SIGNERS[1:]],
    "Encryption": ["RSA", "ECIES"],
    "Decryption": ["RSA", "ECIES"],
    "Signing": _SIGNERS,
    "Verifying": _SIGNERS,
    _KEY_SIZE: ["RSA", "ECDSA"],
}
_SLOW_BITS, _SLOW_RUNS = 7680, 3
_PKCS8 = serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()

_Measurements = dict[tuple[str, str, int], Measured]  # by table, system and RSA key length
_Actions = dict[tuple[str, str], Callable[[], object]]


def run_study(plan: StudyPlan) -> list[Block]:
    check_results = [
        checks.check_rsa_oaep(),
        checks.check_rsa_pkcs1(),
        *checks.check_ecies_primitives(),
        checks.check_ecnr(),
    ]
    check_results += [
        check(name)
        for check in (checks.check_ecdh, checks.check_ecdsa)
        for name in _CURVES.values()
    ]
    levels = published.SECURITY_LEVELS[: 2 if plan.quick else None]
    measurements: _Measurements = {}
    for bits in levels:
        measurements |= {
            (*key, bits): measurement for key, measurement in _measure_level(plan, bits).items()
        }
    if not plan.full:
        plan.skipped_measurements.append("Paper 5: making RSA keys of 15,360 bits.")

    def build_table(title: str) -> Block:
        return tables.build_comparison_table(
            title,
            "RSA's bits / curve",
            {bits: f"{bits:,} / {_CURVES[bits]}" for bits in levels},
            _SYSTEMS_BY_TABLE[title],
            lambda bits, system: measurements.get((title, system, bits), "left to --full"),
            lambda bits, system: published.get_time_at_security_level(title, system, bits),
            tables.LINE_CHART,
            _IMPLEMENTATION_NOTE if _TEXTBOOK in _SYSTEMS_BY_TABLE[title] else "",
        )

    blocks = [
        *_evaluate_claims(measurements, levels),
        *map(build_table, _SYSTEMS_BY_TABLE),
        checks.build_check_table(*check_results),
    ]
    return [_CITATION, _METHOD, *blocks]


def _measure_level(plan: StudyPlan, bits: int) -> dict[tuple[str, str], Measured]:
    plan.report_progress(f"{bits} bits and {_CURVES[bits]}")
    text = b"".join(generate_text_message("alice@a.test", "bob@a.test", 4096))[:4096]
    curve, native_curve = (
        curves.OPENSSL_CURVES[_CURVES[bits]],
        curves.get_native_curve(_CURVES[bits]),
    )
    rsa_key, ecc_key = (
        ecies.build_rsa_key(derive_prime_factors(bits)),
        ec.generate_private_key(curve),
    )
    generate_rsa_key = partial(rsa.generate_private_key, PUBLIC_EXPONENT, bits)
    actions = _build_encryption_actions("RSA", rsa_key, text) | _build_encryption_actions(
        "ECIES", ecc_key, text
    )
    actions |= _build_openssl_signing_actions(
        "RSA", rsa_key, text, padding.PKCS1v15(), hashes.SHA256()
    )
    actions |= _build_openssl_signing_actions("ECDSA", ecc_key, text, ECDSA)
    actions |= _build_textbook_signing_actions(
        "ECNR", native_curve, text
    ) | _build_textbook_signing_actions(_TEXTBOOK, native_curve, text)
    for name in ("ECIES", "ECDSA"):
        actions[_KEY_GENERATION, name] = partial(ec.generate_private_key, curve)
    if bits < _SLOW_BITS:
        actions[_KEY_GENERATION, "RSA"] = generate_rsa_key
    measurements = plan.time_interleaved(actions)
    if bits == _SLOW_BITS or (bits > _SLOW_BITS and plan.full):
        plan.report_progress(f"making {_SLOW_RUNS} RSA keys of {bits} bits")
        measurements[_KEY_GENERATION, "RSA"] = build_duration(
            time_call(generate_rsa_key)[1] for _ in range(_SLOW_RUNS)
        )
    for name, serialize_key in (("RSA", rsa_key.private_bytes), ("ECDSA", ecc_key.private_bytes)):
        measurements[_KEY_SIZE, name] = Measured(samples=[len(serialize_key(*_PKCS8))], unit="B")
    return measurements


def _build_encryption_actions(
    name: str, key: rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey, text: bytes
) -> _Actions:
    encrypt = partial(ecies.encrypt_message, key.public_key(), text)
    decrypt = partial(ecies.decrypt_message, key, encrypt())
    checks.assert_correct(decrypt() == text, name)
    return {("Encryption", name): encrypt, ("Decryption", name): decrypt}


def _build_openssl_signing_actions(name: str, key: Any, text: bytes, *options: object) -> _Actions:
    public = key.public_key()
    return _build_signing_actions(
        name,
        text,
        lambda message: key.sign(message, *options),
        lambda signature, message: public.verify(signature, message, *options),
    )


def _build_textbook_signing_actions(name: str, curve: curves.Curve, text: bytes) -> _Actions:
    private, public = curve.generate_key_pair()
    compute_digest, sign, verify = {
        "ECNR": (signatures.compute_ecnr_digest, signatures.sign_ecnr, signatures.verify_ecnr),
        _TEXTBOOK: (
            signatures.compute_ecdsa_digest,
            signatures.sign_ecdsa,
            signatures.verify_ecdsa,
        ),
    }[name]
    return {(_KEY_GENERATION, name): curve.generate_key_pair} | _build_signing_actions(
        name,
        text,
        lambda message: sign(curve, private, compute_digest(curve, message)),
        lambda signature, message: verify(curve, public, compute_digest(curve, message), signature),
    )


def _build_signing_actions(
    name: str, text: bytes, sign: Callable[[bytes], Any], verify: Callable[[Any, bytes], object]
) -> _Actions:
    signature = sign(text)
    verdicts = [
        checks.is_signature_valid(verify, signature, message) for message in (text, text + b".")
    ]
    checks.assert_correct(verdicts == [True, False], name)
    return {
        ("Signing", name): partial(sign, text),
        ("Verifying", name): partial(verify, signature, text),
    }


def _evaluate_claims(measurements: _Measurements, levels: Sequence[int]) -> Iterator[Finding]:
    def evaluate_tables(
        claim: str, pair: str, *titles: str, at_levels: Sequence[int] = levels
    ) -> Finding:
        numerator, denominator = pair.split(" / ")
        cases = {
            f"{title.lower() + ' at ' if titles[1:] else ''}{bits:,} / {_CURVES[bits]}": (
                measurements[title, numerator, bits],
                measurements[title, denominator, bits],
            )
            for title in titles
            for bits in at_levels
            if (title, numerator, bits) in measurements
            and (title, denominator, bits) in measurements
        }
        return claims.evaluate_claim(claim, pair, cases)

    def build_lowest_level_cases(system: str) -> claims.Cases:
        generation_times = {
            bits: measurements[key]
            for bits in levels
            if (key := (_KEY_GENERATION, system, bits)) in measurements
        }
        return {
            f"{bits:,} / {_CURVES[bits]}": (generation_times[levels[0]], generation_times[bits])
            for bits in list(generation_times)[1:]
        }

    growth_label = "the lowest level / a higher one"
    yield evaluate_tables("ECC makes keys faster than RSA.", "ECIES / RSA", _KEY_GENERATION)
    yield claims.evaluate_claim(
        "Making an RSA key takes far longer as the level rises.",
        growth_label,
        build_lowest_level_cases("RSA"),
        claims.Bound(0, 0.5),
    )
    yield claims.evaluate_claim(
        "Making an ECC key takes little longer as the level rises.",
        "a higher level / the lowest",
        {
            case: (higher, lowest)
            for case, (lowest, higher) in build_lowest_level_cases("ECIES").items()
        },
        claims.Bound(0, 2),
    )
    yield evaluate_tables("RSA encrypts faster than ECIES.", "RSA / ECIES", "Encryption")
    yield evaluate_tables("ECIES decrypts faster than RSA.", "ECIES / RSA", "Decryption")
    yield evaluate_tables("ECDSA signs faster than RSA.", "ECDSA / RSA", "Signing")
    yield evaluate_tables(
        "ECNR signs faster than RSA at the top two levels.",
        "ECNR / RSA",
        "Signing",
        at_levels=levels[3:],
    )
    yield evaluate_tables("RSA verifies faster than ECDSA.", "RSA / ECDSA", "Verifying")
    yield evaluate_tables("RSA verifies faster than ECNR.", "RSA / ECNR", "Verifying")
    yield evaluate_tables(
        "ECDSA is faster than ECNR.", f"{_TEXTBOOK} / ECNR", "Signing", "Verifying"
    )
    yield evaluate_tables("ECC's keys take less memory.", "ECDSA / RSA", _KEY_SIZE)
