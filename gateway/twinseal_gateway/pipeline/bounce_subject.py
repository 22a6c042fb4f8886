"""Naming the message that failed in its sender's bounce, though the copy's Subject is hidden.

An encrypted copy has a header field with its Subject, which only the sender's domain can decrypt.
A bounce quotes the copy's header, and the gateway adds that Subject to the bounce's own.
"""

import base64
import json
import os
import re
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from cachetools import LRUCache, cached
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from twinseal import limits
from twinseal.io.background_writer import WriteFunction
from twinseal.io.streams import BlockReader, Piece
from twinseal.keys.keyring import Keyring
from twinseal.keys.secret import SecretKey
from twinseal.mail.headers import Headers
from twinseal_gateway.model import Message, OutgoingMessage

_FIELD_NAME = b"Twinseal-Bounce-Subject"  # the MTA's configuration routes bounces by it
_LABEL = b"twinseal/v1 bounce subject"
_NONCE_BYTES, _SUBJECT_BYTES, _TAG_BYTES = 12, 212, 16  # a fixed size hides the Subject's length
_ENCODED_BYTES = (_NONCE_BYTES + _SUBJECT_BYTES + _TAG_BYTES) * 4 // 3
_QUOTED_FIELD = re.compile(rb"(?im)^%s:((?:\s*[\w-]){%d})" % (_FIELD_NAME, _ENCODED_BYTES))
_MAX_SEARCHED_BYTES = 256 * limits.KIB
_MAX_CANDIDATES = 4


def add_subject_field(
    copy: OutgoingMessage, original: Headers, key: SecretKey, return_path: str
) -> OutgoingMessage:
    """Prepend the field to `copy`. It decrypts only in a bounce to `return_path`."""
    if not (subject := _truncate_subject("".join(original.get_values("subject")[:1]))):
        return copy
    nonce, plaintext = os.urandom(_NONCE_BYTES), subject.ljust(_SUBJECT_BYTES)
    ciphertext = nonce + _derive_cipher(key).encrypt(nonce, plaintext, return_path.encode())
    field = b"%s: %s\r\n" % (_FIELD_NAME, base64.urlsafe_b64encode(ciphertext))

    def write_to(write: WriteFunction) -> None:
        prefix: list[Piece] = [field]

        def write_batch(batch: list[Piece]) -> None:
            write([prefix.pop(), *batch] if prefix else batch)

        copy.write_to(write_batch)

    return replace(copy, write_to=write_to)


def annotate_bounce(header: bytes, bounce: Message, keyring: Keyring, recipient: str) -> bytes:
    """`header`, with the Subject of the message that `bounce` quotes if `recipient` sent that."""
    if not (subject := next(_decrypt_subjects(bounce, keyring, recipient), None)):
        return header
    headers = Headers(header)
    own_subject = _truncate_subject("".join(headers.get_values("subject")[:1])) or b"Undelivered"
    # White space must separate an encoded word from the colon (RFC 2047 section 5).
    separator = b" -" if own_subject.endswith(b"?=") else b":"
    field = b"Subject: %s%s\r\n %s\r\n" % (own_subject, separator, subject)
    return field + headers.remove_fields("subject")


def _decrypt_subjects(bounce: Message, keyring: Keyring, recipient: str) -> Iterator[bytes]:
    body_start = bytes(BlockReader(bounce.read_body()).read(_MAX_SEARCHED_BYTES))
    for encoded in _QUOTED_FIELD.findall(body_start)[:_MAX_CANDIDATES]:
        data = base64.urlsafe_b64decode(b"".join(encoded.split()))
        for key in keyring.keys:
            with suppress(InvalidTag):
                nonce, ciphertext = data[:_NONCE_BYTES], data[_NONCE_BYTES:]
                yield _derive_cipher(key).decrypt(nonce, ciphertext, recipient.encode()).rstrip()


def _truncate_subject(value: str) -> bytes:
    """On one line, and cut between words, so that each encoded word stays whole."""
    subject = b" ".join(value.encode(errors="surrogateescape").replace(b"\0", b" ").split())
    if len(subject) <= _SUBJECT_BYTES:
        return subject
    start = subject[: _SUBJECT_BYTES - 4]
    return (start.rpartition(b" ")[0] or start.decode(errors="ignore").encode()) + b" ..."


@cached(LRUCache(256), key=lambda key: key.public.fingerprint, lock=threading.Lock())
def _derive_cipher(key: SecretKey) -> AESGCM:
    """From all of the private keys, so that breaking one algorithm does not reveal it."""
    material = json.dumps(key.jwks, sort_keys=True).encode()
    return AESGCM(HKDF(SHA256(), 32, salt=None, info=_LABEL).derive(material))
