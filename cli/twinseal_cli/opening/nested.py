"""Opening the encrypted messages that another message has attached, in place."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple

from twinseal import limits
from twinseal.errors import LimitError, OpenFailedError
from twinseal.io.base64_lines import LF, decode_stream
from twinseal.io.output import create_spool
from twinseal.io.streams import BlockReader
from twinseal.mail.file_entity import FileEntity, read_file_range
from twinseal.mail.forwarded import decode_body, is_possible_message
from twinseal.mail.headers import Headers
from twinseal.mail.outer import is_base64, is_named_container, is_only_sealed
from twinseal.opening import open_to_spool
from twinseal.smime.detection import LayerKind, detect_layer, read_outer_headers
from twinseal.smime.errors import DecryptionError, NoDecryptionKeyError
from twinseal.trust import Verdict
from twinseal_cli.opening.credentials import Credentials

OPENPGP_CAUSE = "it uses OpenPGP, which `twinseal decrypt` or GnuPG opens"
_MAX_DEPTH = 32
_SPOOL_MEMORY_BYTES = limits.MIB
_OPENED_PART_FIELDS = b"""\
Content-Type: message/rfc822
Content-Transfer-Encoding: 8bit
Content-Disposition: attachment; filename="message.eml"

"""
_OPENPGP_ARMOR = b"-----BEGIN PGP MESSAGE-----"
# In lower case. Each part that `_walk_entity` acts on has one; the last is the armor in base64.
_MARKERS = (
    *(b"message/", b".eml", b"application/octet-stream", b"message.twinseal", b"pkcs7-mime"),
    *(b"multipart/encrypted", _OPENPGP_ARMOR.lower(), b"ls0tls1crudjtibqr1ag"),
)
_MAX_PREFILTERED_BYTES = 64 * limits.KIB
# Whoever captured a ciphertext can attach it beside HTML that leaks its plaintext (Efail).
_ATTACHED_SMIME_CAUSE = "it is an S/MIME attachment; save it as a file, and open that"


class AttachmentResult(NamedTuple):
    verdict: Verdict | None
    cause: str = ""  # why it stays encrypted, if there is no `verdict`

    def __str__(self) -> str:
        return str(self.verdict or f"Still encrypted: {self.cause}")


class _Replacement(NamedTuple):
    """`blocks` can be read only until the next replacement is requested."""

    entity: FileEntity
    blocks: Iterable[bytes]


def create_message_spool(directory: Path | None) -> IO[bytes]:
    """An anonymous file in `directory`, or memory for a small message."""
    return create_spool(directory, _SPOOL_MEMORY_BYTES)


def detect_smime(entity: FileEntity) -> LayerKind | None:
    with suppress(LimitError):
        reader = BlockReader(entity.read_blocks())
        return detect_layer(read_outer_headers(reader), reader)
    return None


def is_openpgp(entity: FileEntity) -> bool:
    """Whether the whole `entity` is PGP/MIME (RFC 3156 section 4), or text that starts armored."""
    with suppress(LimitError):
        if entity.headers.content_type != "text/plain":
            return entity.headers.content_type == "multipart/encrypted"
        start = entity.body.start
        prefix = read_file_range(entity.file, start, min(start + limits.KIB, entity.stop))
        return b"".join(decode_body(entity.headers, prefix)).lstrip().startswith(_OPENPGP_ARMOR)
    return False


def open_stored_smime(
    credentials: Credentials, entity: FileEntity, spool: IO[bytes], *, unwraps_opaque: bool
) -> Verdict | None:
    """None for mail that stays as it is: not S/MIME, or only signed.

    With `unwraps_opaque`, an opaque signature is removed, since it hides the text.
    """
    if not (kind := detect_smime(entity)):
        return None
    is_required = kind is LayerKind.ENVELOPED or (
        unwraps_opaque and kind is LayerKind.OPAQUE_SIGNED
    )
    try:
        unwrapped = credentials.smime.unwrap_message(entity.read_blocks, spool)
    except OpenFailedError as error:
        if is_required or isinstance(error, NoDecryptionKeyError | DecryptionError):
            raise
        return None
    is_opened = is_required or unwrapped.is_encrypted
    return credentials.smime.compute_verdict(unwrapped) if is_opened else None


class NestedOpener:
    """Opens the attachments of one message. `results` has an item for each, in order."""

    def __init__(
        self,
        credentials: Credentials,
        spool_directory: Path | None,
        *,
        unwraps_opaque: bool = False,
    ) -> None:
        self._credentials, self._spool_directory = credentials, spool_directory
        self._unwraps_opaque = unwraps_opaque
        self._journalled: FileEntity | None = None
        self.results: list[AttachmentResult] = []

    def open_attachments(
        self,
        spool: IO[bytes],
        journalled: FileEntity | None = None,
        depth: int = 0,
        run_ranges: Sequence[range] = (),
    ) -> bool:
        """Rewrite the message in `spool`, and return whether it changed.

        `journalled` is the message of a journal copy, which is opened even if it is S/MIME.
        `run_ranges` are as for `FileEntity`.
        """
        self._journalled = journalled or self._journalled
        message = FileEntity(spool, run_ranges=run_ranges)
        if not _may_hold_ciphertext(message):
            return False
        replacements = self._walk_entity(message, message, depth)
        if first := next(replacements, None):
            with create_message_spool(self._spool_directory) as rewritten:
                offset = first.entity.start
                for entity, blocks in chain([first], replacements):
                    rewritten.writelines(read_file_range(spool, offset, entity.start))
                    rewritten.writelines(blocks)
                    offset = entity.stop
                rewritten.writelines(read_file_range(spool, offset, message.stop))
                spool.seek(first.entity.start)
                spool.writelines(FileEntity(rewritten).read_blocks())
                spool.truncate()
        spool.seek(0, os.SEEK_END)
        return first is not None

    def _walk_entity(
        self, entity: FileEntity, message: FileEntity, depth: int
    ) -> Iterator[_Replacement]:
        try:
            headers = entity.headers
        except LimitError:
            return
        if depth > _MAX_DEPTH:
            self._add_failure(f"it is past the limit of {_MAX_DEPTH} levels of nesting")
        elif is_openpgp(entity):
            self._add_failure(OPENPGP_CAUSE)
        elif headers.content_type.startswith("multipart/"):
            for part in entity.iterate_parts():
                yield from self._walk_entity(part, message, depth + 1)
        elif is_named_container(headers) and is_base64(headers):
            container = decode_stream(entity.body.read_blocks())
            yield from self._open_part(entity, self._bind_sealed(container, message), depth)
        elif headers.raw and detect_smime(entity) is LayerKind.ENVELOPED:
            self._add_failure(_ATTACHED_SMIME_CAUSE)
        elif is_possible_message(headers):
            yield from self._walk_attachment(entity, depth)

    def _walk_attachment(self, part: FileEntity, depth: int) -> Iterator[_Replacement]:
        body = part.body.read_blocks()
        if (decoded := decode_body(part.headers, body)) is body:
            yield from self._walk_message(part, part.body, depth)
            return
        reader = BlockReader(decoded)
        with suppress(LimitError):  # such as a binary file, which has no end of headers
            headers = Headers.read(reader)
            if not any(each.name for each in headers.fields[:1]) or headers.content_type in (
                "text/plain",
                "text/html",
            ):
                return
            with create_message_spool(self._spool_directory) as spool:
                spool.writelines(chain([headers.raw], reader))
                if _is_only_sealed(message := FileEntity(spool)):
                    yield from self._walk_message(part, message, depth)
                elif self.open_attachments(spool, depth=depth + 1):
                    yield _build_replacement(part, spool)

    def _walk_message(
        self, part: FileEntity, message: FileEntity, depth: int
    ) -> Iterator[_Replacement]:
        """A message with text beside its container keeps it: only the container is replaced."""
        if _is_only_sealed(message):
            open_sealed = self._bind_sealed(message.read_blocks(), message)
            yield from self._open_part(part, open_sealed, depth)
            return
        result_count, journalled = len(self.results), self._journalled
        if journalled and (journalled.file, journalled.start) == (message.file, message.start):
            yield from self._open_part(
                part,
                lambda spool: open_stored_smime(
                    self._credentials, journalled, spool, unwraps_opaque=self._unwraps_opaque
                ),
                depth,
            )
        if len(self.results) == result_count:
            yield from self._walk_entity(message, message, depth + 1)

    def _bind_sealed(
        self, blocks: Iterable[bytes], message: FileEntity
    ) -> Callable[[IO[bytes]], Verdict]:
        keys, trust = self._credentials.sealed
        addresses = message.headers.get_addresses("to", "cc")
        return lambda spool: open_to_spool(blocks, spool, keys, trust, addresses=addresses).verdict

    def _open_part(
        self, part: FileEntity, open_message: Callable[[IO[bytes]], Verdict | None], depth: int
    ) -> Iterator[_Replacement]:
        with create_message_spool(self._spool_directory) as spool:
            try:
                verdict = open_message(spool)
            except OpenFailedError as error:
                self._add_failure(str(error))
                return
            if verdict:
                self.results.append(AttachmentResult(verdict))
                self.open_attachments(spool, depth=depth + 1)
                yield _build_replacement(part, spool)

    def _add_failure(self, cause: str) -> None:
        self.results.append(AttachmentResult(None, cause))


def _may_hold_ciphertext(message: FileEntity) -> bool:
    """Searching a small message for `_MARKERS` is ten times as fast as parsing its parts."""
    if message.stop > _MAX_PREFILTERED_BYTES:
        return True
    text = b"".join(message.read_blocks()).lower()
    return any(marker in text for marker in _MARKERS)


def _is_only_sealed(message: FileEntity) -> bool:
    with suppress(LimitError):
        body = message.body.read_blocks()
        return is_only_sealed(message.headers, body, any_subject=True, is_link_allowed=bool)
    return False


def _build_replacement(part: FileEntity, message: IO[bytes]) -> _Replacement:
    """`part` may be a whole message, so its fields other than Content-* stay."""
    line_end = part.headers.line_end
    fields = b"".join(
        each.raw
        for each in part.headers.fields
        if each.name and not each.name.startswith("content-")
    )
    header = fields + _OPENED_PART_FIELDS.replace(LF, line_end)
    return _Replacement(part, chain([header], FileEntity(message).read_blocks(), [line_end]))
