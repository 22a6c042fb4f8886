"""Deterministic primes, for keys whose generation is not timed."""

import hashlib
from functools import cache

import gmpy2

PUBLIC_EXPONENT = 65537
# Precomputed offsets by (bits, label), for primes that `derive_prime` would take minutes to find.
_SEARCH_OFFSETS = {
    (2560, "0"): 460,
    (2560, "1"): 7584,
    (3072, "0"): 1484,
    (3072, "1"): 3784,
    (3840, "0"): 2920,
    (3840, "1"): 1872,
    (7680, "0"): 2024,
    (7680, "1"): 7588,
    (3072, "field"): 10152,
    (4096, "field"): 6428,
    (5120, "field"): 9216,
    (6144, "field"): 9452,
    (7680, "field"): 34572,
    (15360, "field"): 8460,
}


@cache
def derive_prime(bits: int, label: str) -> int:
    """Return a prime that is 3 mod 4 (fast square roots) and valid for `PUBLIC_EXPONENT`."""
    digest = hashlib.shake_256(f"{bits} {label}".encode()).digest(bits // 8 + 1)
    # Set the top three bits, so a product of up to three primes has their summed bit length.
    candidate = int.from_bytes(digest) % (1 << bits) | 7 << (bits - 3) | 3
    candidate += _SEARCH_OFFSETS.get((bits, label), 0)
    while candidate % PUBLIC_EXPONENT == 1 or not gmpy2.is_prime(candidate):
        candidate += 4
    return candidate


def derive_prime_factors(bits: int, prime_count: int = 2) -> list[int]:
    """Return `prime_count` primes whose product has exactly `bits` bits."""
    return [derive_prime((bits + index) // prime_count, str(index)) for index in range(prime_count)]
