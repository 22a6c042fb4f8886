"""RSA without padding, on GMP."""

import math
from collections.abc import Sequence

import gmpy2

from twinseal_lab.systems.primes import PUBLIC_EXPONENT


class RsaKey:
    def __init__(self, primes: Sequence[int]) -> None:
        self.modulus = gmpy2.mpz(math.prod(primes))
        self._private_exponent = gmpy2.invert(
            PUBLIC_EXPONENT, math.prod(prime - 1 for prime in primes)
        )
        # (prime, CRT exponent, coefficient that is 1 modulo this prime and 0 modulo the others)
        self._crt_parameters = [
            (
                gmpy2.mpz(prime),
                self._private_exponent % (prime - 1),
                cofactor * gmpy2.invert(cofactor, prime),
            )
            for prime in primes
            for cofactor in [self.modulus // prime]
        ]

    def encrypt(self, number: int) -> int:
        return int(gmpy2.powmod(number, PUBLIC_EXPONENT, self.modulus))

    def decrypt(self, number: int) -> int:
        return int(gmpy2.powmod(number, self._private_exponent, self.modulus))

    def decrypt_with_crt(self, number: int) -> int:
        """Decrypt `number` by the Chinese remainder theorem, for any number of primes."""
        terms = (
            gmpy2.powmod(number, exponent, prime) * coefficient
            for prime, exponent, coefficient in self._crt_parameters
        )
        return int(sum(terms) % self.modulus)
