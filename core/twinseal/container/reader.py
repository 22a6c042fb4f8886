"""Decrypting and verifying a container, with every check of docs/reference/format.md."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import batched
from typing import IO, NamedTuple

from cryptography.cobblestone import Cobblestone256Decryptor
from cryptography.exceptions import InvalidTag

from twinseal import access_code, limits
from twinseal.access_code import AccessCode
from twinseal.container import signature
from twinseal.container.header import Header, read_exactly
from twinseal.container.records import FRAME, SIGNATURE, RecordExpander, create_malformed_error
from twinseal.container.stanzas import (
    FILE_KEY_BYTES,
    SCHEME_IDS,
    Stanza,
    compute_binding,
    unwrap_secret,
)
from twinseal.errors import BadKeyError, OpenFailedError, Stage
from twinseal.io.background_writer import BackgroundWriter
from twinseal.io.streams import BlockReader, Piece
from twinseal.keys.public import Kind, PublicKey
from twinseal.keys.secret import SecretKey
from twinseal.stopwatch import Step, Stopwatch

_SALT_AND_COMMITMENT_BYTES = 56
_STANZAS_PER_TASK = 16
_DAMAGED_MESSAGE = "the sealed message was damaged or altered"

# One entry per unwrapped stanza: the key (None for an access code) and the secret or its binding.
_UnwrappedSecrets = list[tuple[PublicKey | None, bytes]]


class NoStanzaError(OpenFailedError):
    def __init__(self, header: Header, keys_tried: Sequence[SecretKey | AccessCode]) -> None:
        code_id = SCHEME_IDS[access_code.SCHEME]
        self.has_code_stanza = any(stanza.scheme_id == code_id for stanza in header.stanzas)
        reason = "the message is not sealed to this key"
        if any(isinstance(each, AccessCode) for each in keys_tried):
            reason = (
                "that code does not open it" if self.has_code_stanza else "it has no access code"
            )
        super().__init__(Stage.UNWRAP, reason)


class ContainerContents(NamedTuple):
    """A verified container. The signature is valid; trust in `signer` is not evaluated yet."""

    header: Header
    signer: PublicKey
    recipients: frozenset[str]  # the requested names that have a valid binding
    head: bytes
    schemes: frozenset[str]  # of the keys and codes that opened it
    run_ranges: Sequence[range] = ()  # message offsets of long base64 runs, for searches to skip


def read_container(
    container: Iterable[bytes],
    keys: Sequence[SecretKey | AccessCode],
    spool: IO[bytes],
    *,
    addresses: Sequence[str] = (),
    max_bytes: int | None = None,
    stopwatch: Stopwatch | None = None,
) -> ContainerContents:
    """Decrypt `container` to `spool`, which must stay private unless this returns.

    A gateway key opens the message only for those of `addresses` that the signer bound.
    """
    reader, timer = BlockReader(container), stopwatch or Stopwatch()
    header = Header.read(reader)
    cipher, unwrapped = _find_file_key(header, keys, reader, timer)
    payload = BlockReader(_decrypt_payload(cipher, reader, timer))
    with BackgroundWriter() as writer:
        transcript = signature.Transcript(header.compute_digest(), writer, timer, Step.VERIFY)
        signer = _read_signer(payload, transcript)
        recipients = _verify_bindings(signer, unwrapped, addresses)
        expander = RecordExpander(transcript.length)
        message = _expand_records(payload, transcript, signer, expander, timer)
        writer.write_all(_enforce_size_limit(message, max_bytes), spool.writelines)
    timer.scheme, timer.size = header.weakest_scheme, transcript.length
    schemes = frozenset(str(key.scheme) if key else access_code.SCHEME for key, _ in unwrapped)
    head, run_ranges = bytes(expander.head), tuple(expander.run_ranges)
    return ContainerContents(header, signer, recipients, head, schemes, run_ranges)


def _find_file_key(
    header: Header, keys: Sequence[SecretKey | AccessCode], reader: BlockReader, timer: Stopwatch
) -> tuple[Cobblestone256Decryptor, _UnwrappedSecrets]:
    candidates: defaultdict[bytes, _UnwrappedSecrets] = defaultdict(list)
    for public, secret in _unwrap_stanzas(header.stanzas, keys, timer):
        candidates[secret[:FILE_KEY_BYTES]].append((public, secret[FILE_KEY_BYTES:]))
    if not candidates:
        raise NoStanzaError(header, keys)

    # The payload commits to one file key. Stanzas with a different file key are ignored.
    commitment = read_exactly(reader, _SALT_AND_COMMITMENT_BYTES, Stage.PAYLOAD)
    header_digest = header.compute_digest()
    for file_key, unwrapped in candidates.items():
        with suppress(InvalidTag):
            cipher = Cobblestone256Decryptor(file_key, header_digest)
            cipher.update(commitment)
            return cipher, unwrapped
    raise OpenFailedError(Stage.PAYLOAD, _DAMAGED_MESSAGE)


def _unwrap_stanzas(
    stanzas: Sequence[Stanza], keys: Sequence[SecretKey | AccessCode], timer: Stopwatch
) -> _UnwrappedSecrets:
    """A gateway key needs one RSA operation per recipient: the binding is inside that layer."""
    secrets: _UnwrappedSecrets = []

    def unwrap_batch(batch: Sequence[Stanza]) -> None:
        for stanza in batch:
            for key in keys:
                if secret := timer.measure_call(Step.KEY_EXCHANGE, unwrap_secret, stanza, key):
                    secrets.append((key.public if isinstance(key, SecretKey) else None, secret))
                    break

    *background_batches, last_batch = batched(stanzas, _STANZAS_PER_TASK, strict=False)
    with BackgroundWriter() as writer:
        for batch in background_batches:
            writer.submit_task(partial(unwrap_batch, batch))
        unwrap_batch(last_batch)
        writer.wait_for_tasks()
    return secrets


def _decrypt_payload(
    cipher: Cobblestone256Decryptor, blocks: Iterable[bytes], timer: Stopwatch
) -> Iterator[bytes]:
    try:
        for block in blocks:
            yield timer.measure_call(Step.DECRYPT, cipher.update, block)
        yield timer.measure_call(Step.DECRYPT, cipher.finalize)
    except InvalidTag:
        raise OpenFailedError(Stage.PAYLOAD, _DAMAGED_MESSAGE) from None


def _read_signer(payload: BlockReader, transcript: signature.Transcript) -> PublicKey:
    length = read_exactly(payload, 4, Stage.SIGNER)
    if int.from_bytes(length) > limits.KEY_BYTES:
        raise OpenFailedError(Stage.SIGNER, "the signer's key is past the limit of 64 KiB")
    text = read_exactly(payload, int.from_bytes(length), Stage.SIGNER)
    transcript.update(length)
    transcript.update(text)
    try:
        signer = PublicKey.parse(str(text, "latin-1"))
    except BadKeyError:
        raise OpenFailedError(Stage.SIGNER, "the signer's key is malformed") from None
    if not signer.kind.signs_mail:
        raise OpenFailedError(Stage.SIGNER, f"a {signer.kind} key cannot sign mail")
    return signer


def _verify_bindings(
    signer: PublicKey, unwrapped: _UnwrappedSecrets, addresses: Sequence[str]
) -> frozenset[str]:
    bindings: defaultdict[PublicKey | None, set[bytes]] = defaultdict(set)
    for key, digest in unwrapped:
        bindings[key].add(digest)
    names = frozenset(
        name
        for key, digests in bindings.items()
        for name in ([""] if key is None else addresses if key.kind is Kind.GATEWAY else [key.name])
        if compute_binding(signer, name) in digests
    )
    if not names:
        raise OpenFailedError(Stage.BINDING, "the signer did not seal it for this recipient")
    return names


def _expand_records(
    payload: BlockReader,
    transcript: signature.Transcript,
    signer: PublicKey,
    expander: RecordExpander,
    timer: Stopwatch,
) -> Iterator[Piece]:
    while True:
        # Small records are hashed and written a block at a time. The next one may span blocks.
        consumed_bytes, expanded = expander.expand_whole_records(payload.peek_buffered())
        if consumed_bytes:
            transcript.update(payload.read(consumed_bytes))
            yield from expanded
        frame = read_exactly(payload, FRAME.size, Stage.RECORDS)
        record_type, length = FRAME.unpack(frame)
        if not 1 <= length <= limits.RECORD_BYTES:
            raise create_malformed_error("a record must hold 1 byte to 1 MiB")
        data = read_exactly(payload, length, Stage.RECORDS)
        if record_type == SIGNATURE:
            break
        transcript.update(frame)
        transcript.update(data)
        yield from expander.expand_record(record_type, memoryview(data))

    if payload.read(1):  # this also makes the cipher check its last chunk
        raise create_malformed_error("data follows the signature")
    if not timer.measure_call(
        Step.VERIFY,
        signature.is_signature_valid,
        bytes(data),
        transcript.finish_transcript(),
        signer,
    ):
        raise OpenFailedError(Stage.SIGNATURE, "the signature is wrong: it was altered or forged")


def _enforce_size_limit(pieces: Iterable[Piece], max_bytes: int | None) -> Iterator[Piece]:
    size = 0
    for piece in pieces:
        size += len(piece)
        if max_bytes is not None and size > max_bytes:
            raise OpenFailedError(Stage.RECORDS, f"it is past the limit of {max_bytes:,} bytes")
        yield piece
