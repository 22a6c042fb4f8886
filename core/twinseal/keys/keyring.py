"""The content of a secret key file or backup: JSON, inside a JWE if it has a passphrase."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

from twinseal.errors import BadKeyError
from twinseal.keys.jose import PARSE_ERRORS, DuplicateMemberError, Json, build_object
from twinseal.keys.secret import SecretKey

FORMAT = "twinseal-secret-keys-v1"
NEXT_KEY_MEMBER = "next"  # the fingerprint of a key that is generated but not yet published
_JWE_DOT_COUNT = 4
# What the add-on's trim() removes (ECMA-262 sections 12.2 and 12.3).
_WHITE_SPACE = "\t\n\v\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff"
_WHITE_SPACE += "".join(map(chr, range(0x2000, 0x200B)))
_NOT_A_KEY_FILE_MESSAGE = "not a Twinseal secret key file; make one with `twinseal keygen`"


@dataclass(frozen=True)
class Keyring:
    """`keys` has the current key first, then older keys for decrypting old mail."""

    keys: tuple[SecretKey, ...]
    # Top-level members from other programs, such as the add-on, preserved on rewrite.
    other_members: Json = field(default_factory=dict, repr=False)

    @property
    def current(self) -> SecretKey:
        return self.keys[0]

    @property
    def next_key(self) -> SecretKey | None:
        fingerprint = self.other_members.get(NEXT_KEY_MEMBER)
        return next((key for key in self.keys if key.public.fingerprint == fingerprint), None)

    def dump(self, passphrase: str | None) -> str:
        members = {"format": FORMAT, "keys": [key.to_json() for key in self.keys]}
        text = json.dumps(members | self.other_members, indent=1)
        if passphrase is None:
            return text + "\n"
        from twinseal.keys.locking import encrypt_key_file

        return encrypt_key_file(FORMAT, text, passphrase) + "\n"

    @classmethod
    def parse(cls, text: str, ask_passphrase: Callable[[], str]) -> Keyring:
        text = text.strip(_WHITE_SPACE)
        if is_encrypted_key_file(text):
            from twinseal.keys.locking import decrypt_key_file

            text = decrypt_key_file(FORMAT, "".join(text.split()), ask_passphrase())
        elif text.startswith("eyJ"):
            raise BadKeyError("this is a public key; give the secret key file, without .pub")
        try:
            members = json.loads(text, object_pairs_hook=build_object)
            if members.pop("format") != FORMAT or not members["keys"]:
                raise ValueError
            return cls(tuple(map(SecretKey.from_json, members.pop("keys"))), members)
        except DuplicateMemberError:
            raise BadKeyError("the key file has a duplicate JSON member") from None
        except PARSE_ERRORS:
            raise BadKeyError(_NOT_A_KEY_FILE_MESSAGE) from None


def is_encrypted_key_file(text: str) -> bool:
    text = text.lstrip(_WHITE_SPACE)
    return text.startswith("eyJ") and text.count(".") == _JWE_DOT_COUNT and "~" not in text
