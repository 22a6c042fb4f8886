"""Incoming OpenPGP and S/MIME messages in the structures that other programs send, with checks."""

import base64
import email
import hashlib
import quopri
import subprocess
from enum import Enum, auto

from twinseal.io.base64_lines import CRLF, LF
from twinseal.smime.algorithms import Algorithms
from twinseal_loadtest.faults.accounts import OPENPGP, SMIME
from twinseal_loadtest.faults.environment import FaultEnvironment
from twinseal_loadtest.faults.silent_hosts import SILENT_DOMAIN

FOOTER = b"C Ltd, Test Road"
_TEXT = b"Content-Type: text/plain\r\n"
# The signature need not be valid: the gateway queries DNS for the key before verifying it.
SILENT_DKIM_FIELD = (
    f"DKIM-Signature: v=1; a=rsa-sha256; d={SILENT_DOMAIN}; s=s; h=from; bh=AAAA; b=AAAA\r\n"
).encode()


class Shape(Enum):
    PGP_MIME = auto()
    TO_ALIAS = auto()
    PLACEHOLDER_PART = auto()
    FOOTER_FIRST = auto()
    TRAILING_PART = auto()
    INLINE = auto()
    QUOTED_PRINTABLE = auto()
    ARMORED_ATTACHMENT = auto()
    BINARY_ATTACHMENT = auto()
    SMIME = auto()
    SMIME_TRIPLE_WRAPPED = auto()

    @property
    def sender(self) -> str:
        return SMIME if self in _SMIME_ALGORITHMS else OPENPGP


_SMIME_ALGORITHMS = {
    Shape.SMIME: Algorithms(),
    Shape.SMIME_TRIPLE_WRAPPED: Algorithms(
        "aes-256-gcm", signature_format="opaque", triple_wrap=True
    ),
}
_WITH_FOOTER = (
    Shape.FOOTER_FIRST,
    Shape.TRAILING_PART,
    Shape.ARMORED_ATTACHMENT,
    Shape.BINARY_ATTACHMENT,
)
_ALWAYS_VERIFIED = (
    Shape.PGP_MIME,
    Shape.TO_ALIAS,
    Shape.INLINE,
    Shape.QUOTED_PRINTABLE,
    *_SMIME_ALGORITHMS,
)


def build_message(
    shape: Shape, fields: bytes, plaintext: bytes, environment: FaultEnvironment
) -> bytes:
    if algorithms := _SMIME_ALGORITHMS.get(shape):
        return environment.smime.protect_incoming(fields + _TEXT + CRLF, plaintext, algorithms)
    return fields + _build_openpgp_entity(shape, plaintext, environment)


def _build_openpgp_entity(shape: Shape, plaintext: bytes, environment: FaultEnvironment) -> bytes:
    """Return the MIME header fields and body of a signed, encrypted message with `plaintext`."""
    footer = _build_part(_TEXT, FOOTER)
    match shape:
        case Shape.INLINE:
            return _build_part(_TEXT, _sign_and_encrypt(plaintext, environment))
        case Shape.QUOTED_PRINTABLE:
            fields = _TEXT + b"Content-Transfer-Encoding: quoted-printable\r\n"
            return _build_part(
                fields, quopri.encodestring(_sign_and_encrypt(plaintext, environment))
            )
        case Shape.ARMORED_ATTACHMENT:
            return _build_multipart(
                footer, _build_file(b"bid.asc", _sign_and_encrypt(plaintext, environment))
            )
        case Shape.BINARY_ATTACHMENT:
            ciphertext = _sign_and_encrypt(plaintext, environment, is_armored=False)
            return _build_multipart(footer, _build_file(b"bid.pgp", ciphertext))
    armored = _sign_and_encrypt(_build_part(_TEXT, plaintext), environment)
    parts = [
        _build_part(b"Content-Type: application/pgp-encrypted\r\n", b"Version: 1"),
        _build_part(b"Content-Type: application/octet-stream\r\n", armored),
    ]
    pgp_mime = _build_multipart(*parts, is_encrypted=True)
    match shape:
        case Shape.PLACEHOLDER_PART:
            return _build_multipart(_build_part(_TEXT, b"Empty Message"), *parts)
        case Shape.FOOTER_FIRST:
            return _build_multipart(footer, pgp_mime)
        case Shape.TRAILING_PART:
            return _build_multipart(_build_part(_TEXT, b""), *parts, footer)
    return pgp_mime


def is_delivered_correctly(shape: Shape, digest: str, content: bytes) -> bool:
    """Check that the plaintext is a separate part, and no unsigned part is lost or verified."""
    message = email.message_from_bytes(content)
    payloads = (part.get_payload(decode=True) for part in message.walk())
    texts = [each for each in payloads if isinstance(each, bytes)]
    is_verified = "twinseal=pass" in "".join(message.get_all("Authentication-Results", []))
    if shape in _WITH_FOOTER and (is_verified or not any(FOOTER in each for each in texts)):
        return False
    return digest in map(hash_text, texts) and (is_verified or shape not in _ALWAYS_VERIFIED)


def hash_text(text: bytes) -> str:
    """Hash `text` with normalized line endings, because Maildir delivery changes them."""
    return hashlib.sha256(text.replace(CRLF, LF).rstrip(LF)).hexdigest()


def _sign_and_encrypt(
    plaintext: bytes, environment: FaultEnvironment, *, is_armored: bool = True
) -> bytes:
    command = [
        "gpg",
        "--homedir",
        str(environment.sandbox.gnupg_home),
        "--batch",
        "--disable-dirmngr",
    ]
    command += ["--sign", "--encrypt", "--recipient-file", str(environment.incoming_key_path)]
    command += ["--armor"] if is_armored else []
    output = subprocess.run(command, input=plaintext, capture_output=True, check=True).stdout
    return output.replace(LF, CRLF) if is_armored else output


def _build_part(fields: bytes, body: bytes) -> bytes:
    return fields + CRLF + body


def _build_file(name: bytes, content: bytes) -> bytes:
    fields = (
        b"Content-Type: application/octet-stream\r\nContent-Transfer-Encoding: base64\r\n"
        b"Content-Disposition: attachment; filename=%s\r\n" % name
    )
    return _build_part(fields, base64.encodebytes(content).replace(LF, CRLF))


def _build_multipart(*parts: bytes, is_encrypted: bool = False) -> bytes:
    boundary = b"encrypted" if is_encrypted else b"mixed"
    subtype = b'encrypted; protocol="application/pgp-encrypted"' if is_encrypted else b"mixed"
    body = b"".join(b"--%s\r\n%s\r\n" % (boundary, each) for each in parts)
    fields = b"Content-Type: multipart/%s; boundary=%s\r\n" % (subtype, boundary)
    return _build_part(fields, body + b"--%s--\r\n" % boundary)
