"""The paper's method, as a baseline to time: the message in memory, AES, then a signature over it.

The paper names no mode, padding or hash. AES-256-GCM, OAEP, PSS and SHA-256 stand in, as in
Twinseal. Its hybrid derives a secret from an ECC key and an RSA key, which is not defined; here
ECDH with the recipient's ECC key gives that secret, and it protects the RSA-wrapped AES key.
"""

import os
from typing import NamedTuple

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from cryptography.hazmat.primitives.ciphers.aead import AESGCM, ChaCha20Poly1305
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

RSA_BITS = 2048
CURVE = ec.SECP224R1()
OAEP = padding.OAEP(padding.MGF1(hashes.SHA256()), hashes.SHA256(), None)
PSS = padding.PSS(padding.MGF1(hashes.SHA256()), padding.PSS.DIGEST_LENGTH)
ECDSA = ec.ECDSA(hashes.SHA256())
NONCE = bytes(12)  # each key encrypts once
POINT_FORMAT = serialization.Encoding.X962, serialization.PublicFormat.UncompressedPoint

Cipher = type[AESGCM] | type[ChaCha20Poly1305]


class PublicKeys(NamedTuple):
    rsa: rsa.RSAPublicKey | None
    ecc: ec.EllipticCurvePublicKey | None


class Keys(NamedTuple):
    """One user's private keys. The scheme "hybrid" has both."""

    rsa: rsa.RSAPrivateKey | None
    ecc: ec.EllipticCurvePrivateKey | None

    def get_public_keys(self) -> PublicKeys:
        return PublicKeys(
            self.rsa.public_key() if self.rsa else None, self.ecc.public_key() if self.ecc else None
        )


class Encrypted(NamedTuple):
    ephemeral: bytes
    wrapped_key: bytes
    ciphertext: bytes


def generate_keys(scheme: str, rsa_bits: int = RSA_BITS, curve: ec.EllipticCurve = CURVE) -> Keys:
    has_rsa, has_ecc = {"rsa": (True, False), "ecc": (False, True), "hybrid": (True, True)}[scheme]
    return Keys(
        rsa.generate_private_key(65537, rsa_bits) if has_rsa else None,
        ec.generate_private_key(curve) if has_ecc else None,
    )


def wrap_key(recipient: PublicKeys, key: bytes) -> tuple[bytes, bytes]:
    """Return the ephemeral point (empty without ECDH) and the wrapped `key`."""
    wrapped = recipient.rsa.encrypt(key, OAEP) if recipient.rsa else key
    if not recipient.ecc:
        return b"", wrapped
    ephemeral = ec.generate_private_key(recipient.ecc.curve)
    point = ephemeral.public_key().public_bytes(*POINT_FORMAT)
    return point, _derive_wrapping_cipher(ephemeral, recipient.ecc, point).encrypt(
        NONCE, wrapped, None
    )


def unwrap_key(recipient: Keys, point: bytes, wrapped: bytes) -> bytes:
    if recipient.ecc:
        ephemeral = ec.EllipticCurvePublicKey.from_encoded_point(recipient.ecc.curve, point)
        wrapped = _derive_wrapping_cipher(recipient.ecc, ephemeral, point).decrypt(
            NONCE, wrapped, None
        )
    return recipient.rsa.decrypt(wrapped, OAEP) if recipient.rsa else wrapped


def encrypt_message(recipient: PublicKeys, message: bytes, cipher: Cipher = AESGCM) -> Encrypted:
    key = os.urandom(32)
    return Encrypted(*wrap_key(recipient, key), cipher(key).encrypt(NONCE, message, None))


def decrypt_message(recipient: Keys, encrypted: Encrypted, cipher: Cipher = AESGCM) -> bytes:
    key = unwrap_key(recipient, encrypted.ephemeral, encrypted.wrapped_key)
    return cipher(key).decrypt(NONCE, encrypted.ciphertext, None)


def sign_message(sender: Keys, message: bytes) -> bytes:
    """The hybrid signs with its ECC key, as in the paper's Algorithm 1."""
    if sender.ecc:
        return sender.ecc.sign(message, ECDSA)
    assert sender.rsa
    return sender.rsa.sign(message, PSS, hashes.SHA256())


def verify_signature(sender: PublicKeys, signature: bytes, message: bytes) -> None:
    if sender.ecc:
        sender.ecc.verify(signature, message, ECDSA)
    else:
        assert sender.rsa
        sender.rsa.verify(signature, message, PSS, hashes.SHA256())


def derive_key(secret: bytes, context: bytes) -> bytes:
    return HKDF(hashes.SHA256(), 32, None, context).derive(secret)


def _derive_wrapping_cipher(
    private_key: ec.EllipticCurvePrivateKey, peer_key: ec.EllipticCurvePublicKey, point: bytes
) -> AESGCM:
    return AESGCM(derive_key(private_key.exchange(ec.ECDH(), peer_key), point))
