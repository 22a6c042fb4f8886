"""The four hybrid cryptosystems of Saydahd et al."""

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.ciphers.aead import AESGCM, ChaCha20Poly1305

from twinseal_loadtest.paper1 import whole_buffer

CIPHERS: dict[str, whole_buffer.Cipher] = {"AES": AESGCM, "ChaCha20": ChaCha20Poly1305}
SYSTEM_NAMES = [f"{scheme} + {cipher}" for scheme in ("RSA", "ECC") for cipher in CIPHERS]


class HybridCryptosystem:
    def __init__(self, name: str) -> None:
        scheme, cipher = name.split(" + ")
        self._cipher = CIPHERS[cipher]
        self._keys = whole_buffer.generate_keys(scheme.lower(), 2048, ec.SECP256R1())
        self._public = self._keys.get_public_keys()

    def encrypt(self, data: bytes) -> whole_buffer.Encrypted:
        return whole_buffer.encrypt_message(self._public, data, self._cipher)

    def decrypt(self, encrypted: whole_buffer.Encrypted) -> bytes:
        return whole_buffer.decrypt_message(self._keys, encrypted, self._cipher)
