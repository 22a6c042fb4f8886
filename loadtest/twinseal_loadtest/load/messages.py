"""Test messages: generated attachments or replayed files, readdressed to test recipients."""

import codecs
import hashlib
import mailbox
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from email.utils import formatdate
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple, cast

from twinseal.errors import LimitError, NotMailError
from twinseal.io.line_endings import normalize_line_endings
from twinseal.io.streams import BLOCK_BYTES, BlockReader, Piece, read_blocks
from twinseal.mail.compose import Attachment, compose_message
from twinseal.mail.headers import Headers, find_header_end
from twinseal.mail.maildir import list_message_files
from twinseal.mail.saved import read_saved_headers
from twinseal_gateway.methods.base import is_encrypted
from twinseal_gateway.model import Message
from twinseal_loadtest.load.tracking_id import TrackingId
from twinseal_sandbox import samples

# Other fields may contain real addresses, which would receive a copy, a receipt or a reply.
_PRESERVED_FIELDS = ("subject", "mime-version", "content-type", "content-transfer-encoding")
_CAUSES_BY_PREFIX = {
    b"": "it is empty",
    b"\x1f\x8b": "it is compressed with gzip, as by Dovecot's zlib plugin; decompress it",
}
_MAX_LISTED_ERRORS = 20
_BASE64_GROWTH = 78 / 57
_READ_LOCK = threading.Lock()  # the messages of an mbox share one file offset


class SyntheticMessage(NamedTuple):
    name: str
    size: int
    is_message: bool  # otherwise a file to attach
    blocks: Callable[[], Iterator[bytes]]

    @property
    def wire_bytes(self) -> int:
        """Estimated encoded size, for the disk space check."""
        return int(self.size * _BASE64_GROWTH)

    def build_message_for_recipients(
        self, author: str, to: Sequence[str], tracking_id: TrackingId
    ) -> tuple[Headers, BlockReader]:
        if self.is_message:
            body = BlockReader(normalize_line_endings(self.blocks()))
        else:
            file = Attachment(self.name, self.blocks())
            body = BlockReader(compose_message(author, to, samples.SUBJECT, samples.TEXT, [file]))
        preserved_fields = [
            field.raw for field in Headers.read(body).fields if field.name in _PRESERVED_FIELDS
        ]
        new_fields = [
            f"From: {author}",
            "To: " + ",\r\n ".join(to),
            f"Date: {formatdate(usegmt=True)}",
        ]
        header_prefix = "\r\n".join([*new_fields, f"Message-ID: <load@{tracking_id}>", ""]).encode()
        return Headers(b"".join([header_prefix, *preserved_fields, b"\r\n"])), body


def generate_message(size: int, seed: int) -> SyntheticMessage:
    return SyntheticMessage(
        "figures.bin", size, False, partial(samples.generate_random_blocks, size, seed)
    )


def load_replay_messages(path: Path) -> list[SyntheticMessage]:
    """Load `path`: a Maildir, an mbox, an .eml file, any other file, or a directory of these."""
    results = list(_load_path(path))
    if errors := [str(each) for each in results if isinstance(each, NotMailError)]:
        omitted_count = len(errors[_MAX_LISTED_ERRORS:])
        omitted = [f"and {omitted_count:,} more"] if omitted_count else []
        raise NotMailError("\n".join([*errors[:_MAX_LISTED_ERRORS], *omitted]))
    return [each for each in results if isinstance(each, SyntheticMessage)]


def _load_path(path: Path) -> Iterator[SyntheticMessage | NotMailError]:
    if (path / "cur").is_dir() or (path / "new").is_dir():
        for each in list_message_files(path):
            yield _load_message(str(each), _create_opener(each))
    elif path.is_dir():
        for each in sorted(each for each in path.glob("[!.]*") if not _is_symlink_cycle(each)):
            yield from _load_path(each)
    elif path.is_file():
        yield from _load_file(path)


def _load_file(path: Path) -> Iterator[SyntheticMessage | NotMailError]:
    start, suffix = b"", path.suffix.lower()
    with path.open("rb") as file, suppress(NotMailError, LimitError):
        start = read_saved_headers(BlockReader(read_blocks(file))).raw
    if suffix == ".eml":
        yield _load_message(str(path), _create_opener(path))
    elif start.startswith(b"From "):
        yield from _load_mbox_messages(path)
    elif start.startswith(codecs.BOM_UTF8 + b"From "):
        yield NotMailError(f"{path}: a byte order mark precedes the mbox's From line; remove it")
    elif suffix == ".mbox":
        yield NotMailError(f"{path}: an mbox starts with a From line, with no blank line before it")
    else:
        read_file = partial(_read_file_blocks, _create_opener(path))
        yield SyntheticMessage(path.name, path.stat().st_size, False, read_file)


def _create_opener(path: Path) -> Callable[[], IO[bytes]]:
    return lambda: path.open("rb")


def _is_symlink_cycle(path: Path) -> bool:
    return any(parent.resolve().is_relative_to(path.resolve()) for parent in path.parents)


def _load_mbox_messages(path: Path) -> Iterator[SyntheticMessage | NotMailError]:
    mbox = mailbox.mbox(path, create=False)
    for number, key in enumerate(mbox.iterkeys(), 1):
        result = _load_message(f"{path}, message {number}", partial(_open_mbox_message, mbox, key))
        if isinstance(result, NotMailError) and number > 1:
            hint = 'if it is part of the message before it, write its "From " line as ">From "'
            result = NotMailError(f"{result}; {hint}")
        yield result


def _open_mbox_message(mbox: mailbox.mbox, key: str) -> IO[bytes]:
    return cast(IO[bytes], mbox.get_file(key))


def _read_file_blocks(open_file: Callable[[], IO[bytes]]) -> Iterator[bytes]:
    with _READ_LOCK:
        file = open_file()
    with file:
        while True:
            with _READ_LOCK:
                block = file.read(BLOCK_BYTES)
            if not block:
                return
            yield block


def _load_message(name: str, open_file: Callable[[], IO[bytes]]) -> SyntheticMessage | NotMailError:
    """An already encrypted message becomes an attachment, as the gateway would not seal it."""
    with open_file() as file:
        try:
            read_saved_headers(BlockReader(read_blocks(file)))
        except (NotMailError, LimitError) as error:
            file.seek(0)
            cause = _CAUSES_BY_PREFIX.get(file.read(2)) or str(error).partition("; to send")[0]
            return NotMailError(f"{name}: {cause}")
        is_plaintext = not is_encrypted(Message(file), any_subject=True)
        file.seek(0, os.SEEK_END)
        return SyntheticMessage(
            "message.eml", file.tell(), is_plaintext, partial(_read_file_blocks, open_file)
        )


class BodyDigest:
    """A file-like sink that hashes only the body, because mail servers add header fields."""

    def __init__(self) -> None:
        self._header: bytearray | None = bytearray()
        self._hash = hashlib.sha256()

    def writelines(self, pieces: Iterable[Piece]) -> None:
        for piece in pieces:
            if self._header is None:
                self._hash.update(piece)
                continue
            self._header += piece
            if end := find_header_end(self._header):
                self._hash.update(self._header[end:])
                self._header = None

    def flush(self) -> None:
        """No-op: nothing is buffered."""

    def hexdigest(self) -> str:
        return self._hash.hexdigest()
