"""Generating key material, and loading it from JWKs."""

import os
from enum import StrEnum

from cryptography.hazmat.primitives import hashes, hpke
from cryptography.hazmat.primitives.asymmetric import ec, mlkem, rsa, x25519
from joserfc.util import urlsafe_b64decode, urlsafe_b64encode

from twinseal.errors import BadKeyError
from twinseal.keys.jose import PARSE_ERRORS, Json


class Algorithm(StrEnum):
    P256 = "P-256"
    RSA = "RSA"
    MLKEM768_X25519 = "MLKEM768-X25519"


PublicMaterial = ec.EllipticCurvePublicKey | rsa.RSAPublicKey | hpke.MLKEM768X25519PublicKey
PrivateMaterial = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey | hpke.MLKEM768X25519PrivateKey

RSA_BITS = range(2048, 4097)
_RSA_EXPONENT = 65537
_DAMAGED = "the secret {role} key is damaged; restore it from a backup"
_MLKEM_PUBLIC_BYTES = 1184
_PUBLIC_MEMBERS = {
    Algorithm.P256: ("kty", "crv", "x", "y"),
    Algorithm.RSA: ("kty", "n", "e"),
    Algorithm.MLKEM768_X25519: ("kty", "alg", "pub"),
}
_PRIVATE_MEMBERS = {
    Algorithm.P256: ("d",),
    Algorithm.RSA: ("p", "q", "d", "dp", "dq", "qi"),
    Algorithm.MLKEM768_X25519: ("priv",),
}


def generate_jwk(algorithm: Algorithm) -> Json:
    from joserfc.jwk import ECKey, RSAKey  # slow to import

    if algorithm is Algorithm.P256:
        return dict(ECKey.generate_key("P-256").as_dict(private=True))
    if algorithm is Algorithm.RSA:
        return dict(RSAKey.generate_key(3072).as_dict(private=True))
    seed = os.urandom(32)
    return {
        "kty": "AKP",
        "alg": algorithm.value,
        "pub": _encode_public_key(*_expand_seed(seed)),
        "priv": urlsafe_b64encode(seed).decode(),
    }


def get_algorithm(jwk: Json) -> Algorithm | None:
    match jwk:
        case {"kty": "EC", "crv": "P-256"}:
            return Algorithm.P256
        case {"kty": "RSA"}:
            return Algorithm.RSA
        case {"kty": "AKP", "alg": "MLKEM768-X25519"}:
            return Algorithm.MLKEM768_X25519
    return None


def extract_public_jwk(jwk: Json) -> Json:
    algorithm = get_algorithm(jwk)
    return {name: jwk.get(name) for name in _PUBLIC_MEMBERS[algorithm]} if algorithm else {}


def require_private_members(role: str, jwk: Json) -> None:
    algorithm = get_algorithm(jwk)
    names = _PRIVATE_MEMBERS[algorithm] if algorithm else ()
    if not all(isinstance(jwk.get(name), str) for name in names):
        raise BadKeyError(_DAMAGED.format(role=role))


def load_public_material(role: str, jwk: Json, allowed: tuple[Algorithm, ...]) -> PublicMaterial:
    algorithm = get_algorithm(jwk)
    if algorithm not in allowed:
        raise BadKeyError(f"the {role} key has the wrong algorithm: use {' or '.join(allowed)}")
    if any(name in jwk for names in _PRIVATE_MEMBERS.values() for name in names):
        raise BadKeyError(f"the {role} key includes its private half; make a new key")
    try:
        if algorithm is Algorithm.P256:
            if not len(jwk["x"]) == len(jwk["y"]) == 43:  # RFC 7518 section 6.2.1.2
                raise ValueError
            return _decode_point(jwk).public_key()
        if algorithm is Algorithm.RSA:
            return _validate_rsa_numbers(
                role, _decode_integer(jwk["n"]), _decode_integer(jwk["e"])
            ).public_key()
        raw = urlsafe_b64decode(jwk["pub"].encode())
        x25519_key = x25519.X25519PublicKey.from_public_bytes(raw[_MLKEM_PUBLIC_BYTES:])
        x25519.X25519PrivateKey.generate().exchange(x25519_key)  # raises on a point of low order
        mlkem_key = mlkem.MLKEM768PublicKey.from_public_bytes(raw[:_MLKEM_PUBLIC_BYTES])
        return hpke.MLKEM768X25519PublicKey(mlkem_key, x25519_key)
    except PARSE_ERRORS:
        requirement = "a point on the curve P-256" if algorithm is Algorithm.P256 else "well formed"
        raise BadKeyError(f"the {role} key is not {requirement}") from None


def load_private_material(role: str, jwk: Json) -> PrivateMaterial:
    try:
        algorithm = get_algorithm(jwk)
        if algorithm is Algorithm.P256:
            scalar = _decode_integer(jwk["d"])
            return ec.EllipticCurvePrivateNumbers(scalar, _decode_point(jwk)).private_key()
        if algorithm is Algorithm.RSA:
            n, e, p, q, d, dp, dq, qi = (
                _decode_integer(jwk[name]) for name in ("n", "e", *_PRIVATE_MEMBERS[algorithm])
            )
            # Full validation tests both primes, which takes longer than opening most messages. The
            # key is the caller's own, and p * q == n is still checked.
            numbers = rsa.RSAPrivateNumbers(p, q, d, dp, dq, qi, rsa.RSAPublicNumbers(e, n))
            return numbers.private_key(unsafe_skip_rsa_key_validation=True)
        component_keys = _expand_seed(urlsafe_b64decode(jwk["priv"].encode()))
        if _encode_public_key(*component_keys) != jwk["pub"]:
            raise ValueError
        return hpke.MLKEM768X25519PrivateKey(*component_keys)
    except PARSE_ERRORS:
        raise BadKeyError(_DAMAGED.format(role=role)) from None


def _decode_integer(text: str) -> int:
    return int.from_bytes(urlsafe_b64decode(text.encode()))


def _decode_point(jwk: Json) -> ec.EllipticCurvePublicNumbers:
    """Loading a key from the result checks that the point is on the curve."""
    x, y = _decode_integer(jwk["x"]), _decode_integer(jwk["y"])
    return ec.EllipticCurvePublicNumbers(x, y, ec.SECP256R1())


def _validate_rsa_numbers(role: str, modulus: int, exponent: int) -> rsa.RSAPublicNumbers:
    bits = modulus.bit_length()
    if bits not in RSA_BITS:
        raise BadKeyError(f"the {role} key is RSA of {bits} bits; it must have 2048 to 4096")
    if exponent != _RSA_EXPONENT or modulus % 2 == 0:
        raise BadKeyError(f"the {role} key is weak RSA; it needs an odd modulus and e = 65537")
    return rsa.RSAPublicNumbers(exponent, modulus)


def _expand_seed(seed: bytes) -> tuple[mlkem.MLKEM768PrivateKey, x25519.X25519PrivateKey]:
    """Derive both MLKEM768-X25519 keys from `seed` (draft-irtf-cfrg-concrete-hybrid-kems)."""
    expanded = hashes.Hash.hash(hashes.SHAKE256(96), seed)
    return (
        mlkem.MLKEM768PrivateKey.from_seed_bytes(expanded[:64]),
        x25519.X25519PrivateKey.from_private_bytes(expanded[64:]),
    )


def _encode_public_key(
    mlkem_key: mlkem.MLKEM768PrivateKey, x25519_key: x25519.X25519PrivateKey
) -> str:
    raw = mlkem_key.public_key().public_bytes_raw() + x25519_key.public_key().public_bytes_raw()
    return urlsafe_b64encode(raw).decode()
