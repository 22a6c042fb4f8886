"""Elliptic-curve ElGamal, with each character encoded as a point by Koblitz's method."""

from typing import NamedTuple

import gmpy2
from fastecdsa.util import mod_sqrt

from twinseal_lab.systems.curves import Coordinates, Curve, Point

_MAX_ENCODING_ATTEMPTS = 20  # as in Mahto and Yadav's example


class EncryptedMessage(NamedTuple):
    ephemeral: Coordinates
    points: list[Coordinates]


def encode_character(curve: Curve, character: int) -> Coordinates:
    for x in range(
        character * _MAX_ENCODING_ATTEMPTS + 1, (character + 1) * _MAX_ENCODING_ATTEMPTS + 1
    ):
        square = gmpy2.mpz(curve.compute_y_squared(x))
        if gmpy2.legendre(square, curve.p) == 1:
            return x, int(mod_sqrt(square, curve.p)[0])
    raise ValueError(f"no point on {curve.name} encodes the byte {character}")


def encrypt_message(
    curve: Curve, public: Point, message: bytes, k: int | None = None
) -> EncryptedMessage:
    """The same `k` masks all of `message`, so equal characters encrypt to equal points."""
    k = k or curve.generate_scalar()
    mask = public * k
    points = [
        curve.create_point(*encode_character(curve, character)) + mask for character in message
    ]
    return EncryptedMessage(
        curve.get_coordinates(curve.generator * k), list(map(curve.get_coordinates, points))
    )


def decrypt_message(curve: Curve, private: int, encrypted: EncryptedMessage) -> bytes:
    negated_mask = -(curve.create_point(*encrypted.ephemeral) * private)
    points = (
        curve.get_coordinates(curve.create_point(*point) + negated_mask)
        for point in encrypted.points
    )
    return bytes((x - 1) // _MAX_ENCODING_ATTEMPTS for x, _ in points)
