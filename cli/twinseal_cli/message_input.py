"""The input of `open`: a message that can be read again, even from a pipe, and its kind."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import IO

from twinseal import limits
from twinseal.errors import LimitError
from twinseal.io.output import create_spool
from twinseal.io.streams import BlockReader, read_blocks
from twinseal.mail.forwarded import find_attached_containers
from twinseal.smime.detection import LayerKind, detect_layer, read_outer_headers
from twinseal_cli import files

_INPUT_MEMORY_BYTES = 4 * limits.MIB
_HEADER_BLOCK_COUNT = 2  # enough for limits.HEADER_BYTES
# DER, DER in base64, or PEM after any explanatory text.
_X509_FILE = re.compile(rb"\A\x30[\x80-\x84]|\A[\xef\xbb\xbf\xfe\xff\s]*MI|-----BEGIN [A-Z]")
_TWINSEAL_KEY_FILE = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:\{|eyJ)")  # JSON, a JWS or a JWE


class MessageInput:
    def __init__(self, source: Path | None, stack: ExitStack) -> None:
        blocks = files.read_input_blocks(source, "Opening")
        self._first_blocks = list(islice(blocks, _HEADER_BLOCK_COUNT))
        self._unread_blocks = chain(self._first_blocks, blocks)
        self._path = source if source and source.is_file() and source != Path("-") else None
        self._stack = stack
        self._is_first_pass = True

    @cached_property
    def _copy(self) -> IO[bytes]:
        return self._stack.enter_context(create_spool(memory_bytes=_INPUT_MEMORY_BYTES))

    def read_blocks(self, may_reread: Callable[[], bool] = lambda: True) -> Iterator[bytes]:
        """Read from the start. A pipe is copied to a temporary file while `may_reread()`."""
        is_first_pass, self._is_first_pass = self._is_first_pass, False
        if self._path:
            return self._unread_blocks if is_first_pass else files.read_file_blocks(self._path)
        if is_first_pass:
            return self._copy_blocks(may_reread)
        self._copy.seek(0, os.SEEK_END)
        self._copy.writelines(self._unread_blocks)
        self._copy.seek(0)
        return read_blocks(self._copy)

    def is_smime(self) -> bool:
        """Sealed mail that a relay has wrapped in an S/MIME signature does not count."""
        reader, kind = BlockReader(self._first_blocks), None
        with suppress(LimitError):
            kind = detect_layer(read_outer_headers(reader), reader)
        if kind is LayerKind.DETACHED_SIGNED:
            return not any(find_attached_containers(self.read_blocks()))
        return kind is not None

    def _copy_blocks(self, may_reread: Callable[[], bool]) -> Iterator[bytes]:
        for block in self._unread_blocks:
            if may_reread():
                self._copy.write(block)
            yield block


def is_x509_file(path: Path) -> bool:
    """An enrolled Twinseal key has its key server's CA inside it, as PEM."""
    start = _read_file_start(path)
    return not _TWINSEAL_KEY_FILE.match(start) and bool(
        _X509_FILE.search(start.replace(b"\0", b""))
    )


def is_twinseal_key_file(path: Path) -> bool:
    return bool(_TWINSEAL_KEY_FILE.match(_read_file_start(path)))


def _read_file_start(path: Path) -> bytes:
    """Nothing for a pipe, which can be read only once."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(64 * limits.KIB)
