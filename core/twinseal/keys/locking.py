"""Passphrase encryption of a secret key file, as a compact JWE."""

import unicodedata

from joserfc import jwe
from joserfc.jwk import OctKey
from joserfc.util import urlsafe_b64decode

from twinseal import limits
from twinseal.errors import BadKeyError
from twinseal.keys.jose import PARSE_ERRORS, DuplicateMemberError, parse_json

_KEY_WRAP, _CIPHER = "PBES2-HS512+A256KW", "A256GCM"
_ITERATIONS = 300_000  # joserfc's maximum; OWASP recommends 210,000 with SHA-512


class _Registry(jwe.JWERegistry):
    max_ciphertext_length = limits.KEY_FILE_BYTES


_REGISTRY = _Registry(algorithms=[_KEY_WRAP, _CIPHER])


def encrypt_key_file(typ: str, text: str, passphrase: str) -> str:
    header = {"alg": _KEY_WRAP, "enc": _CIPHER, "typ": typ, "p2c": _ITERATIONS}
    return jwe.encrypt_compact(header, text, _create_wrapping_key(passphrase), registry=_REGISTRY)


def decrypt_key_file(typ: str, token: str, passphrase: str) -> str:
    """Decrypt `token`. Return "" if its `typ` header differs from `typ`."""
    try:
        parse_json(urlsafe_b64decode(token.partition(".")[0].encode()))
        decrypted = jwe.decrypt_compact(token, _create_wrapping_key(passphrase), registry=_REGISTRY)
    except DuplicateMemberError:
        raise BadKeyError("the key file's JWE header has a duplicate JSON member") from None
    except PARSE_ERRORS:
        raise BadKeyError("wrong passphrase, or the key file is damaged; try again") from None
    content = decrypted.plaintext if decrypted.protected.get("typ") == typ else None
    return (content or b"").decode(errors="replace")


def _create_wrapping_key(passphrase: str) -> OctKey:
    # NFC, because input methods encode accented letters differently (RFC 8265 section 4.2).
    secret = unicodedata.normalize("NFC", passphrase).encode(errors="surrogateescape")
    return OctKey(secret, secret)
