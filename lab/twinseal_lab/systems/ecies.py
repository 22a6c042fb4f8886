"""ECIES as Saho and Ezin specify it, and RSA key transport with the same symmetric cipher."""

import hmac
import os
from collections.abc import Sequence
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.x963kdf import X963KDF

from twinseal_lab.systems.primes import PUBLIC_EXPONENT
from twinseal_loadtest.paper1.whole_buffer import OAEP, POINT_FORMAT


class EncryptedMessage(NamedTuple):
    encapsulated_key: bytes  # the ephemeral point, or the RSA-encrypted secret
    ciphertext: bytes
    tag: bytes


def build_rsa_key(primes: Sequence[int]) -> rsa.RSAPrivateKey:
    p, q = primes
    d = rsa.rsa_recover_private_exponent(PUBLIC_EXPONENT, p, q)
    crt_parameters = rsa.rsa_crt_dmp1(d, p), rsa.rsa_crt_dmq1(d, q), rsa.rsa_crt_iqmp(p, q)
    numbers = rsa.RSAPrivateNumbers(
        p, q, d, *crt_parameters, rsa.RSAPublicNumbers(PUBLIC_EXPONENT, p * q)
    )
    # Validation takes a minute at 15,360 bits.
    return numbers.private_key(unsafe_skip_rsa_key_validation=True)


def encrypt_message(
    public: ec.EllipticCurvePublicKey | rsa.RSAPublicKey, message: bytes
) -> EncryptedMessage:
    if isinstance(public, rsa.RSAPublicKey):
        secret = os.urandom(32)
        encapsulated_key = public.encrypt(secret, OAEP)
    else:
        ephemeral = ec.generate_private_key(public.curve)
        secret = ephemeral.exchange(ec.ECDH(), public)
        encapsulated_key = ephemeral.public_key().public_bytes(*POINT_FORMAT)
    cipher_key, mac_key = derive_keys(secret, encapsulated_key)
    ciphertext = apply_aes_ctr(cipher_key, message)
    return EncryptedMessage(encapsulated_key, ciphertext, compute_mac(mac_key, ciphertext))


def decrypt_message(
    private: ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey, encrypted: EncryptedMessage
) -> bytes:
    if isinstance(private, rsa.RSAPrivateKey):
        secret = private.decrypt(encrypted.encapsulated_key, OAEP)
    else:
        ephemeral = ec.EllipticCurvePublicKey.from_encoded_point(
            private.curve, encrypted.encapsulated_key
        )
        secret = private.exchange(ec.ECDH(), ephemeral)
    cipher_key, mac_key = derive_keys(secret, encrypted.encapsulated_key)
    if not hmac.compare_digest(compute_mac(mac_key, encrypted.ciphertext), encrypted.tag):
        raise InvalidTag
    return apply_aes_ctr(cipher_key, encrypted.ciphertext)


def derive_keys(secret: bytes, encapsulated_key: bytes) -> tuple[bytes, bytes]:
    keys = X963KDF(hashes.SHA256(), 64, encapsulated_key).derive(secret)
    return keys[:32], keys[32:]


def apply_aes_ctr(key: bytes, data: bytes, counter: bytes = bytes(16)) -> bytes:
    return Cipher(algorithms.AES(key), modes.CTR(counter)).encryptor().update(data)


def compute_mac(key: bytes, data: bytes) -> bytes:
    return hmac.digest(key, data, "sha256")
