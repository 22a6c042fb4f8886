"""Block I/O. BLOCK_BYTES amortises interpreter overhead and still fits in the CPU cache."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO

from twinseal import limits

BLOCK_BYTES = 768 * limits.KIB

Piece = bytes | memoryview


def read_blocks(file: IO[bytes]) -> Iterator[bytes]:
    while block := file.read(BLOCK_BYTES + _get_distance_to_line_end(file)):
        yield block


def _get_distance_to_line_end(file: IO[bytes]) -> int:
    """Extend a block to a line end, so that `split_line_blocks` need not copy it."""
    with suppress(AttributeError, OSError):  # such as a pipe
        if isinstance(file, io.BufferedReader):
            lookahead = os.pread(file.fileno(), limits.LINE_BYTES, file.tell() + BLOCK_BYTES)
            return lookahead.find(b"\n") + 1
    return 0


class BlockReader:
    """Exact reads and push-back over blocks of any size."""

    def __init__(self, blocks: Iterable[bytes]) -> None:
        self._blocks = iter(blocks)
        self._block = b""
        self._offset = 0

    def __iter__(self) -> BlockReader:
        return self

    def __next__(self) -> bytes:
        block, self._block, self._offset = self._block[self._offset :], b"", 0
        while not block:
            block = next(self._blocks)
        return block

    def read(self, count: int) -> Piece:
        """Return exactly `count` bytes, or fewer at the end of the input."""
        pieces = []
        while True:
            piece = memoryview(self._block)[self._offset : self._offset + count]
            self._offset += len(piece)
            count -= len(piece)
            pieces.append(piece)
            if not count or not (block := next(self, b"")):
                return piece if len(pieces) == 1 else b"".join(pieces)
            self._block = block

    def peek(self, count: int) -> bytes:
        start = bytes(self.read(count))
        self.unread(start)
        return start

    def peek_buffered(self) -> memoryview:
        """Return the rest of the current block, which may be empty."""
        return memoryview(self._block)[self._offset :]

    def unread(self, data: bytes) -> None:
        self._block, self._offset = data + self._block[self._offset :], 0


def split_line_blocks(blocks: Iterable[bytes], size: int = BLOCK_BYTES) -> Iterator[bytes]:
    """Regroup `blocks` to about `size` bytes each, splitting only overlong lines."""
    buffered: list[Piece] = []
    buffered_bytes = 0
    for block in blocks:
        if (
            block.endswith(b"\n")
            and size // 2 < buffered_bytes + len(block) < size + limits.LINE_BYTES
        ):
            yield b"".join([*buffered, block]) if buffered_bytes else block
            buffered, buffered_bytes = [], 0
            continue
        view, start = memoryview(block), 0
        while len(block) - start >= size - buffered_bytes:
            # Look back over the longest legal line, and forward to the block's end if it is near.
            stop = min(len(block), start + max(size - buffered_bytes, 0) + 2 * limits.LINE_BYTES)
            line_end = block.rfind(b"\n", max(start, stop - limits.LINE_BYTES - 2), stop) + 1
            if (
                not line_end
                and max(buffered_bytes - size, 0) + stop - start < limits.LINE_BYTES + 2
            ):
                break
            stop = line_end or stop
            yield b"".join([*buffered, view[start:stop]])
            buffered, buffered_bytes, start = [], 0, stop
        buffered.append(view[start:])
        buffered_bytes += len(block) - start
    if buffered_bytes:
        yield b"".join(buffered)
