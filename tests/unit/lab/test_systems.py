import copy
from functools import partial

import pytest
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric import ec
from hypothesis import given, settings
from hypothesis import strategies as st

from twinseal_lab import checks, worked_example
from twinseal_lab.systems import curves, ecies, elgamal, signatures, textbook_rsa
from twinseal_lab.systems.primes import derive_prime_factors

KNOWN_ANSWER_CASES = [
    ("AES", "ciphertext", partial(checks.check_cipher, "AES")),
    ("ChaCha20", "ciphertext", partial(checks.check_cipher, "ChaCha20")),
    ("CTR", "ciphertext", checks.check_ecies_primitives),
    ("HMAC", "tag", checks.check_ecies_primitives),
    ("X963", "keys", checks.check_ecies_primitives),
    ("HKDF", "key", checks.check_hkdf),
    ("OAEP", "message", checks.check_rsa_oaep),
    ("PSS", "signature", checks.check_rsa_pss),
    ("PKCS1", "signature", checks.check_rsa_pkcs1),
    ("PKCS1", "signature", checks.check_textbook_rsa),
    ("three-primes", "d", checks.check_multi_prime_rsa),
    ("ECNR", "s", checks.check_ecnr),
    ("ECDH-brainpoolP256r1", "shared", partial(checks.check_point_arithmetic, "brainpoolP256r1")),
    *(
        (f"ECDH-{name}", "shared", partial(checks.check_ecdh, name))
        for name in curves.OPENSSL_CURVES
    ),
    *(
        (f"ECDH-{name}", "shared", partial(checks.check_point_arithmetic, name))
        for name in curves.OPENSSL_CURVES
    ),
    *((f"ECDSA-{name}", "s", partial(checks.check_ecdsa, name)) for name in curves.OPENSSL_CURVES),
]


@pytest.mark.parametrize(("name", "field", "check"), KNOWN_ANSWER_CASES)
def test_known_answer_check_accepts_only_published_value(name, field, check, monkeypatch):
    assert check()
    vectors = copy.deepcopy(checks.load_vectors())
    answer = vectors[name][field]
    vectors[name][field] = f"{answer[:-1]}{int(answer[-1], 16) ^ 1:x}"
    monkeypatch.setattr(checks, "load_vectors", lambda: vectors)
    with pytest.raises(checks.CheckFailedError):
        check()


def test_reproduce_example_reports_points_off_curve():
    _, finding = worked_example.reproduce_example()
    assert finding.held is False
    assert "166 bits" in finding.evidence
    assert "8 of its 8" in finding.evidence


@pytest.mark.parametrize(
    ("module", "name"), [(worked_example, "_K"), (elgamal, "_MAX_ENCODING_ATTEMPTS")]
)
def test_reproduce_example_fails_with_changed_parameter(module, name, monkeypatch):
    monkeypatch.setattr(module, name, 30)
    with pytest.raises(checks.CheckFailedError, match="worked example"):
        worked_example.reproduce_example()


@pytest.mark.parametrize(
    "curve",
    [
        curves.get_native_curve("brainpoolP160r1"),
        curves.get_native_curve("P-521"),
        curves.get_interpreted_curve("secp112r1"),
        curves.build_synthetic_curve(600),
    ],
    ids=lambda curve: curve.name,
)
def test_elgamal_round_trips_all_bytes_only_with_matching_key(curve):
    private, public = curve.generate_key_pair()
    encrypted = elgamal.encrypt_message(curve, public, bytes(range(256)))
    assert elgamal.decrypt_message(curve, private, encrypted) == bytes(range(256))
    assert all(y * y % curve.p == curve.compute_y_squared(x) for x, y in encrypted.points)
    with pytest.raises(ValueError, match="range"):
        elgamal.decrypt_message(curve, private + 1, encrypted)


@settings(max_examples=40)
@given(st.integers(112, 600), st.integers(2, 3), st.integers(0, 2**111))
def test_textbook_rsa_has_exact_length_and_decrypts_with_and_without_crt(bits, prime_count, number):
    key = textbook_rsa.RsaKey(derive_prime_factors(bits, prime_count))
    assert key.modulus.bit_length() == bits
    assert key.decrypt(key.encrypt(number)) == key.decrypt_with_crt(key.encrypt(number)) == number


@pytest.mark.parametrize("verify", [signatures.verify_ecnr, signatures.verify_ecdsa])
def test_verify_rejects_out_of_range_signature(verify):
    curve = curves.get_native_curve("P-256")
    for signature in [(0, 1), (curve.order, 1), (1, curve.order)]:
        assert verify(curve, curve.generator, 1, signature) is False


def test_ecies_rejects_truncated_ciphertext():
    key = ec.generate_private_key(ec.SECP256R1())
    encrypted = ecies.encrypt_message(key.public_key(), b"message")
    with pytest.raises(InvalidTag):
        ecies.decrypt_message(key, encrypted._replace(ciphertext=encrypted.ciphertext[:-1]))
