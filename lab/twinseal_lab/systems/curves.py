"""Curves with raw point arithmetic, which cryptography does not offer.

fastecdsa is native code, with a routine for each standard curve that it knows. python-ecdsa adds
points in Python on GMP's integers: slower on those curves, and the faster of the two on any other.
"""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, Self

import ecdsa
import gmpy2
from cryptography.hazmat.primitives.asymmetric import ec
from ecdsa.ellipticcurve import CurveFp, PointJacobi
from fastecdsa import curve as native_curves
from fastecdsa import rust

from twinseal_lab.systems.primes import derive_prime

Coordinates = tuple[int, int]

OPENSSL_CURVES: dict[str, ec.EllipticCurve] = {
    "P-192": ec.SECP192R1(),
    "P-224": ec.SECP224R1(),
    "P-256": ec.SECP256R1(),
    "P-384": ec.SECP384R1(),
    "P-521": ec.SECP521R1(),
}


class Point(Protocol):
    def __add__(self, other: Self, /) -> Self: ...
    def __mul__(self, scalar: int, /) -> Self: ...
    def __neg__(self) -> Self: ...


@dataclass(frozen=True)
class Curve:
    """y² = x³ + ax + b, modulo p."""

    name: str
    p: int
    a: int
    b: int
    order: int
    generator: Point
    create_point: Callable[[int, int], Point]
    get_coordinates: Callable[[Any], Coordinates]

    def compute_y_squared(self, x: int) -> int:
        return (x**3 + self.a * x + self.b) % self.p

    def generate_scalar(self) -> int:
        return 1 + secrets.randbelow(self.order - 1)

    def generate_key_pair(self) -> tuple[int, Point]:
        private = self.generate_scalar()
        return private, self.generator * private


def get_native_curve(name: str) -> Curve:
    return wrap_native_curve(name, getattr(native_curves, name.replace("-", "")))


def wrap_native_curve(name: str, curve: rust.Curve) -> Curve:
    return Curve(
        name,
        curve.p,
        curve.a,
        curve.b,
        curve.q,
        curve.G,
        lambda x, y: rust.Point(x, y, curve),
        lambda point: (point.x, point.y),
    )


def get_interpreted_curve(name: str) -> Curve:
    standard_curve = ecdsa.curves.curve_by_name(
        f"NIST{name[2:]}p" if name in OPENSSL_CURVES else name
    )
    curve, generator = (
        standard_curve.curve,
        (standard_curve.generator.x(), standard_curve.generator.y()),
    )
    return build_interpreted_curve(
        name, curve.p(), curve.a(), curve.b(), generator, standard_curve.order
    )


def build_interpreted_curve(
    name: str, p: int, a: int, b: int, generator: Coordinates, order: int | None = None
) -> Curve:
    """`order` defaults to `p`: ElGamal uses it only as the upper bound of scalars."""
    curve = CurveFp(p, a, b)

    def create_point(x: int, y: int) -> Any:
        return PointJacobi(curve, x, y, 1)

    def get_coordinates(point: Any) -> Coordinates:
        return int(point.scale().x()), int(point.y() % p)

    parameters = int(p), int(a), int(b), int(order or p)
    return Curve(name, *parameters, create_point(*generator), create_point, get_coordinates)


def build_synthetic_curve(bits: int) -> Curve:
    """Build a curve of unknown order through a fixed point, for a nonstandard length `bits`."""
    p = derive_prime(bits, "field")
    x, y = (int(gmpy2.powmod(seed, bits, p)) for seed in (5, 7))
    return build_interpreted_curve("made up", p, -3, (y * y - x**3 + 3 * x) % p, (x, y))
