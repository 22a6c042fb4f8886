"""Sealing a mail message."""

import time
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import IO

from twinseal import limits
from twinseal.access_code import AccessCode
from twinseal.container.stanzas import Recipient
from twinseal.container.writer import write_container
from twinseal.errors import BadKeyError, LimitError
from twinseal.io.background_writer import BackgroundWriter, WriteFunction
from twinseal.io.base64_lines import LineEncoder
from twinseal.io.streams import BlockReader, Piece, read_blocks
from twinseal.keys.public import Kind, PublicKey
from twinseal.keys.secret import SecretKey
from twinseal.mail.headers import Headers
from twinseal.mail.notices import Language
from twinseal.mail.outer import build_container_wrapper, build_visible_fields
from twinseal.stopwatch import Stopwatch

BLIND_FIELDS = ("bcc", "resent-bcc")


def seal_message(
    source: IO[bytes],
    target: IO[bytes],
    signer: SecretKey,
    recipients: Iterable[Recipient],
    *,
    allow_baseline: bool = False,
    reader: str | None = None,
) -> None:
    """Read a message from `source` and write it, sealed, to `target`, in constant memory.

    `reader` is the browser reader's URL. It is required if a recipient is an access code.
    """
    body = BlockReader(read_blocks(source))
    headers = Headers.read(body)
    write_sealed(
        headers,
        body,
        target.writelines,
        signer,
        recipients,
        allow_baseline=allow_baseline,
        reader=reader,
    )


def write_sealed(
    headers: Headers,
    body: Iterable[bytes],
    write: WriteFunction,
    signer: SecretKey,
    recipients: Iterable[Recipient],
    *,
    allow_baseline: bool = False,
    line_end: bytes | None = None,
    show_subject: bool = False,
    reader: str | None = None,
    language: Language = "en",
    stopwatch: Stopwatch | None = None,
) -> None:
    """Pass the sealed message to `write`. `line_end` defaults to that of `headers`."""
    unique_recipients = list(dict.fromkeys(recipients))
    _validate_keys(signer, unique_recipients, allow_baseline)
    if not reader and any(isinstance(each.key, AccessCode) for each in unique_recipients):
        raise BadKeyError("mail for an access code needs the address of the page that opens it")
    head = _remove_blind_fields(headers)
    line_end = line_end or headers.line_end
    fields = build_visible_fields(headers, show_subject=show_subject)
    prefix, suffix = build_container_wrapper(fields, line_end, reader, language)
    encoder, unwritten = LineEncoder(line_end), list[Piece]([prefix])

    def write_encoded_blocks(batch: list[Piece], *, is_last: bool = False) -> None:
        pieces = [*unwritten, *chain.from_iterable(map(encoder.feed, batch))]
        unwritten.clear()
        write([*pieces, *encoder.finish(), suffix] if is_last else pieces)

    # Base64 encoding runs on the writer thread, which balances the load of the two threads.
    with BackgroundWriter() as writer:
        container = write_container(head, body, signer, unique_recipients, writer, stopwatch)
        write_encoded_blocks(
            writer.write_full_batches(container, write_encoded_blocks), is_last=True
        )


def write_bare_container(
    headers: Headers,
    body: Iterable[bytes],
    write: WriteFunction,
    signer: SecretKey,
    recipients: Sequence[Recipient],
    stopwatch: Stopwatch | None = None,
) -> None:
    """Like `write_sealed`, but with no outer message and no base64."""
    _validate_keys(signer, recipients, allow_baseline=False)
    head = _remove_blind_fields(headers)
    with BackgroundWriter() as writer:
        writer.write_all(write_container(head, body, signer, recipients, writer, stopwatch), write)


def _remove_blind_fields(headers: Headers) -> bytes:
    return headers.filter_fields(lambda field: field.name not in BLIND_FIELDS)


def check_can_receive(key: PublicKey, *, allow_baseline: bool) -> None:
    if key.scheme is None:
        raise BadKeyError(f"a {key.kind} key cannot receive mail; use a person's key")
    if key.scheme.is_baseline and not allow_baseline:
        raise BadKeyError(
            f"the key of {key.name} has the one-layer scheme {key.scheme}, which is for"
            " comparison only (--allow-baseline); they need a hybrid key"
        )
    if key.has_expired(time.time()):
        raise BadKeyError(f"the key of {key.name} has expired; they need a new one")


def _validate_keys(
    signer: SecretKey, recipients: Sequence[Recipient], allow_baseline: bool
) -> None:
    if not signer.public.kind.signs_mail:
        raise BadKeyError(f"a {signer.public.kind} key cannot sign mail; use a person's key")
    keys = [(each.key, each.name) for each in recipients if isinstance(each.key, PublicKey)]
    names = {name for key, name in keys if key.kind is not Kind.RECOVERY}
    if not recipients or len(names) + len(recipients) - len(keys) > limits.RECIPIENTS:
        raise LimitError("a message must have 1 to 1,000 recipients; send it in several parts")
    if "" in names:
        raise BadKeyError("a gateway's key needs the address that the message is for")
    for key, _ in keys:
        check_can_receive(key, allow_baseline=allow_baseline)
