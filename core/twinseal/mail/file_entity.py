"""A MIME entity as a byte range of a seekable file."""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, chain, islice
from operator import attrgetter
from typing import IO

from twinseal import limits
from twinseal.io.streams import BLOCK_BYTES, BlockReader
from twinseal.mail.headers import Headers
from twinseal.mail.multipart import Multipart, get_boundary

_HEADER_BLOCK_BYTES = 8 * limits.KIB


def read_file_range(
    file: IO[bytes], start: int, stop: int, block_bytes: int = BLOCK_BYTES
) -> Iterator[bytes]:
    """Each read seeks first, so iterators may share `file`. Blocks end at line ends."""
    while start < stop:
        size = stop - start
        if size > block_bytes + limits.LINE_BYTES:
            file.seek(start + block_bytes)
            size = block_bytes + len(file.readline(limits.LINE_BYTES))
        file.seek(start)
        if not (block := file.read(size)):
            return
        start += len(block)
        yield block


class FileEntity:
    """The bytes from `start` to `stop` of `file`: by default, all of it.

    `run_ranges` are sorted offsets in `file` that hold only base64 lines, and so no delimiter.
    """

    def __init__(
        self,
        file: IO[bytes],
        start: int = 0,
        stop: int | None = None,
        run_ranges: Sequence[range] = (),
    ) -> None:
        self.file, self.start, self._run_ranges = file, start, run_ranges
        self.stop = file.seek(0, os.SEEK_END) if stop is None else stop

    @cached_property
    def headers(self) -> Headers:
        """Raises `LimitError` if they are too long."""
        blocks = read_file_range(self.file, self.start, self.stop, _HEADER_BLOCK_BYTES)
        return Headers.read(BlockReader(blocks))

    @property
    def body(self) -> FileEntity:
        return FileEntity(
            self.file, self.start + len(self.headers.raw), self.stop, self._run_ranges
        )

    def read_blocks(self) -> Iterator[bytes]:
        return read_file_range(self.file, self.start, self.stop)

    def iterate_parts(self) -> Iterator[FileEntity]:
        """The direct children of a multipart, each with the line end before the next delimiter."""
        if not (boundary := get_boundary(self.headers)):
            return
        spans = self.body._list_spans_between_runs()
        blocks = chain.from_iterable(read_file_range(self.file, *span) for span in spans)
        # Where each span starts in `blocks`. A run between two spans belongs to the enclosing part.
        offsets = list(accumulate((stop - start for start, stop in spans[:-1]), initial=0))

        def get_file_offset(offset: int, span_count: int) -> int:
            index = max(span_count - 1, 0)
            return spans[index][0] + offset - offsets[index]

        for start, stop in islice(Multipart(blocks, boundary).locate_sections(), 1, None):
            if stop is not None:
                file_start = get_file_offset(start, bisect_left(offsets, start))
                file_stop = get_file_offset(stop, bisect_right(offsets, stop))
                yield FileEntity(self.file, file_start, file_stop, self._run_ranges)

    def _list_spans_between_runs(self) -> list[tuple[int, int]]:
        first = bisect_left(self._run_ranges, self.start, key=attrgetter("start"))
        last = bisect_right(self._run_ranges, self.stop, key=attrgetter("stop"))
        runs = self._run_ranges[first:last]
        starts = [self.start, *(run.stop for run in runs)]
        return list(zip(starts, [*(run.start for run in runs), self.stop], strict=True))
