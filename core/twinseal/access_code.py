"""Access codes for recipients without a key: generation, parsing and stanza encryption."""

import os
import unicodedata
from dataclasses import dataclass, field
from typing import Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from twinseal.digest import compute_sha256
from twinseal.errors import TwinsealError

SCHEME = "code"
LENGTH = 24
# No two symbols are confusable, so `parse` can map each confusable character to one symbol.
ALPHABET = "0123456789ACFHKMRWXY"
_CONFUSABLES = str.maketrans("OQDILZSGBN", "000112568M")
_PHONETIC_WORDS = (
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"),
    *("Alfa", "Charlie", "Foxtrot", "Hotel", "Kilo", "Mike", "Romeo", "Whiskey", "X-ray", "Yankee"),
)
_SKIPPED_CATEGORIES = ("P", "Z", "Cc", "Cf")
_SALT_BYTES = 32
_NONCE = bytes(12)  # each salt derives a single-use key


class InvalidAccessCodeError(TwinsealError, ValueError):
    """The input is not a valid access code."""


@dataclass(frozen=True)
class AccessCode:
    """A random code. Construct it with `generate` or `parse`, never from user-chosen text."""

    _symbols: str = field(repr=False)

    @classmethod
    def generate(cls) -> Self:
        import secrets  # slow to import

        return cls("".join(secrets.choice(ALPHABET) for _ in range(LENGTH)))

    @classmethod
    def parse(cls, typed: str) -> Self:
        stripped = "".join(
            char
            for char in unicodedata.normalize("NFKC", typed)
            if not unicodedata.category(char).startswith(_SKIPPED_CATEGORIES)
        )
        symbols = stripped.upper().translate(_CONFUSABLES)
        if invalid := next((char for char in symbols if char not in ALPHABET), None):
            raise InvalidAccessCodeError(
                f"no access code has {invalid!r} in it; check it with the sender"
            )
        if len(symbols) != LENGTH:
            raise InvalidAccessCodeError(
                f"an access code has {LENGTH} letters and digits, and this has {len(symbols)}"
            )
        return cls(symbols)

    @property
    def text(self) -> str:
        return "-".join(self._symbols[offset : offset + 4] for offset in range(0, LENGTH, 4))

    @property
    def phonetic_groups(self) -> list[str]:
        """Each group of four symbols in the NATO phonetic alphabet."""
        groups = self.text.split("-")
        return [
            " ".join(_PHONETIC_WORDS[ALPHABET.index(char)] for char in group) for group in groups
        ]

    @property
    def token(self) -> str:
        """Proves possession of the code to the key server, to cancel it. It cannot decrypt."""
        return self._derive_key(b"", b"twinseal/v1 code token").hex()

    @property
    def handle(self) -> str:
        return compute_code_handle(self.token)

    def wrap_secret(self, secret: bytes) -> bytes:
        salt = os.urandom(_SALT_BYTES)
        return salt + self._create_cipher(salt).encrypt(_NONCE, secret, None)

    def unwrap_secret(self, wrapped: bytes) -> bytes | None:
        try:
            return self._create_cipher(wrapped[:_SALT_BYTES]).decrypt(
                _NONCE, wrapped[_SALT_BYTES:], None
            )
        except InvalidTag:
            return None

    def _create_cipher(self, salt: bytes) -> AESGCM:
        return AESGCM(self._derive_key(salt, b"twinseal/v1 code"))

    def _derive_key(self, salt: bytes, label: bytes) -> bytes:
        return HKDF(SHA256(), 32, salt, label).derive(self._symbols.encode())


def compute_code_handle(token: str) -> str:
    """Return the key server's identifier for the code with `token`: its SHA-256, in hex."""
    return compute_sha256(bytes.fromhex(token)).hex()
