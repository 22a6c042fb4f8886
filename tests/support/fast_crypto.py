"""Cheap key generation and key stretching in the test process. Subprocesses use the real ones."""

import math
import threading

from cryptography.hazmat.primitives.asymmetric import rsa
from joserfc._rfc7518 import rsa_key

from twinseal.keys import locking

_generate_real_key = rsa.generate_private_key
_prime_pairs, _lock = {}, threading.Lock()


def _generate_prime_pairs(public_exponent, key_size):
    """Yield distinct pairs. n real keys give about 2n² of them."""
    primes = []
    while True:
        numbers = _generate_real_key(public_exponent, key_size).private_numbers()
        for prime in (numbers.p, numbers.q):
            yield from [(prime, other) for other in primes]
            primes.append(prime)


def generate_rsa_key(public_exponent, key_size, backend=None):
    """Return a valid, distinct key that shares its primes with others, so is not secure."""
    parameters = public_exponent, key_size
    with _lock:
        p, q = next(_prime_pairs.setdefault(parameters, _generate_prime_pairs(*parameters)))
    d = pow(public_exponent, -1, math.lcm(p - 1, q - 1))
    public_numbers = rsa.RSAPublicNumbers(public_exponent, p * q)
    crt_parameters = d % (p - 1), d % (q - 1), pow(q, -1, p)
    numbers = rsa.RSAPrivateNumbers(p, q, d, *crt_parameters, public_numbers)
    return numbers.private_key(unsafe_skip_rsa_key_validation=True)


def install_fast_crypto():
    rsa.generate_private_key = rsa_key.generate_private_key = generate_rsa_key
    locking._ITERATIONS = 1000
