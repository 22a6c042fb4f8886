"""Writing a container."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from cryptography.cobblestone import Cobblestone256Encryptor

from twinseal import limits
from twinseal.container import signature
from twinseal.container.header import Header
from twinseal.container.records import LITERAL, SIGNATURE, encode_record
from twinseal.container.runs import encode_body_records
from twinseal.container.stanzas import FILE_KEY_BYTES, Recipient, compute_binding, wrap_secret
from twinseal.errors import LimitError
from twinseal.io.background_writer import BackgroundWriter
from twinseal.keys.public import PublicKey
from twinseal.keys.secret import SecretKey
from twinseal.stopwatch import Step, Stopwatch


def build_header(file_key: bytes, signer: PublicKey, recipients: Sequence[Recipient]) -> Header:
    if not 1 <= len(recipients) <= limits.STANZAS:
        raise LimitError("a message is sealed to 1 to 1,024 keys; send it in several parts")
    stanzas = [
        wrap_secret(file_key + compute_binding(signer, each.name), each.key) for each in recipients
    ]
    stanzas.sort(key=lambda _: os.urandom(16))  # shuffle: order must not identify recipients
    return Header(tuple(stanzas))


def encode_signer_field(signer: PublicKey) -> bytes:
    text = signer.text.encode()
    return len(text).to_bytes(4) + text


def write_container(
    head: bytes,
    body: Iterable[bytes],
    signer: SecretKey,
    recipients: Sequence[Recipient],
    writer: BackgroundWriter,
    stopwatch: Stopwatch | None = None,
) -> Iterator[bytes]:
    """Yield the container for a message: `head`, through its first empty line, then `body`."""
    timer, file_key = stopwatch or Stopwatch(), os.urandom(FILE_KEY_BYTES)
    header = timer.measure_call(
        Step.KEY_EXCHANGE, build_header, file_key, signer.public, recipients
    )
    header_digest = header.compute_digest()
    cipher = timer.measure_call(Step.ENCRYPT, Cobblestone256Encryptor, file_key, header_digest)
    first_block = b"".join(
        [encode_signer_field(signer.public), *(encode_record(LITERAL, head) if head else [])]
    )

    yield header.encode()
    transcript = signature.Transcript(header_digest, writer, timer, Step.SIGN)
    for block in chain([first_block], encode_body_records(body)):
        transcript.update(block)
        if ciphertext := timer.measure_call(Step.ENCRYPT, cipher.update, block):
            yield ciphertext
    signature_record = encode_record(
        SIGNATURE,
        timer.measure_call(
            Step.SIGN, signature.sign_transcript, transcript.finish_transcript(), signer
        ),
    )
    timer.scheme, timer.size = header.weakest_scheme, transcript.length
    yield timer.measure_call(
        Step.ENCRYPT, lambda: cipher.update(b"".join(signature_record)) + cipher.finalize()
    )
