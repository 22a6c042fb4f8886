"""ECNR (IEEE 1363) and ECDSA on the same point arithmetic, so their timings are comparable."""

import hashlib

import gmpy2

from twinseal_lab.systems.curves import Curve, Point

Signature = tuple[int, int]


def compute_ecnr_digest(curve: Curve, message: bytes) -> int:
    """Truncate to less than `curve.order`: verification recovers the digest modulo the order."""
    return _compute_truncated_digest(message, curve.order.bit_length() - 1)


def sign_ecnr(curve: Curve, private: int, digest: int, k: int | None = None) -> Signature:
    k = k or curve.generate_scalar()
    r = (curve.get_coordinates(curve.generator * k)[0] + digest) % curve.order
    return r, (k - r * private) % curve.order


def verify_ecnr(curve: Curve, public: Point, digest: int, signature: Signature) -> bool:
    r, s = signature
    if not (0 < r < curve.order and 0 <= s < curve.order):
        return False
    return (r - curve.get_coordinates(curve.generator * s + public * r)[0]) % curve.order == digest


def compute_ecdsa_digest(curve: Curve, message: bytes) -> int:
    return _compute_truncated_digest(message, curve.order.bit_length())


def sign_ecdsa(curve: Curve, private: int, digest: int, k: int | None = None) -> Signature:
    k = k or curve.generate_scalar()
    r = curve.get_coordinates(curve.generator * k)[0] % curve.order
    return r, int(gmpy2.divm(digest + r * private, k, curve.order))


def verify_ecdsa(curve: Curve, public: Point, digest: int, signature: Signature) -> bool:
    r, s = signature
    if not (0 < r < curve.order and 0 < s < curve.order):
        return False
    inverse = int(gmpy2.invert(s, curve.order))
    u, v = digest * inverse % curve.order, r * inverse % curve.order
    return curve.get_coordinates(curve.generator * u + public * v)[0] % curve.order == r


def _compute_truncated_digest(message: bytes, bits: int) -> int:
    return int.from_bytes(hashlib.sha256(message).digest()) >> max(0, 256 - bits)
