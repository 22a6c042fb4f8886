"""A pin: a key server's URL and the fingerprint of its trusted directory key."""

import re
from dataclasses import asdict, dataclass, field, replace

from twinseal.errors import BadKeyError
from twinseal.keys.jose import PARSE_ERRORS, Json
from twinseal.keys.keyring import Keyring

_MEMBER = "directory"


class FingerprintError(BadKeyError, ValueError):
    """Invalid fingerprint."""


def parse_fingerprint(text: str) -> str:
    """Normalise `text` to 64 lower-case hex digits, ignoring white space and colons."""
    fingerprint = re.sub(r"[\s:]", "", text).lower()
    if not re.fullmatch("[0-9a-f]{64}", fingerprint):
        raise FingerprintError("a fingerprint has 64 hexadecimal digits; copy all of it")
    return fingerprint


@dataclass(frozen=True)
class Pin:
    url: str
    fingerprint: str
    ca: str | None = field(default=None, repr=False)  # PEM; None selects the system CA store
    document: Json | None = field(default=None, repr=False)  # cached for offline use

    @classmethod
    def from_keyring(cls, keyring: Keyring) -> Pin | None:
        if (stored := keyring.other_members.get(_MEMBER)) is None:
            return None
        try:
            fingerprint = parse_fingerprint(stored["fingerprint"])
            return cls(stored["url"].strip(), fingerprint, stored.get("ca"), stored.get("document"))
        except PARSE_ERRORS:
            raise BadKeyError("the key server's pin in the key file is damaged") from None

    def add_to_keyring(self, keyring: Keyring) -> Keyring:
        return replace(keyring, other_members=keyring.other_members | {_MEMBER: asdict(self)})
