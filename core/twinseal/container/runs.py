"""Detecting base64 runs in a body, so that they are stored as binary.

A run is used only if re-encoding it gives the same bytes, so a missed run affects size, never
correctness. The search therefore covers only likely start offsets: after the empty line that ends a
part's headers, at the start of a block, and one line after the end of a long run.

A message can have a run in every kilobyte, so the code per run avoids objects and generators, and
regex character classes, which take 4 ns a byte where decoding takes 0.4 ns.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

import pybase64

from twinseal import limits
from twinseal.container.records import FRAME, LITERAL, RUN, RUN_SHAPE, RUN_WIDTHS, encode_record
from twinseal.io.base64_lines import ALPHABET, CRLF, LF, decode_groups, get_bytes_per_line
from twinseal.io.streams import BLOCK_BYTES, Piece, split_line_blocks

# A run and the literal after it are two records, and must stay within the limit on records.
_MIN_RUN_BYTES = 2 * limits.BYTES_PER_EXTRA_RECORD
_MIN_RUN_DIGITS = _MIN_RUN_BYTES * 4 // 3
_LONG_RUN_BYTES = 4 * limits.KIB
_PAST_HEADERS_BYTES = 16 * limits.KIB
_SAMPLE_STRIDE = 8
_MAX_UNJOINED_PIECES = 3  # a single record; joining it would only add a copy

_DIGIT = rb"[A-Za-z0-9+/]"
_FIRST_LINE = re.compile(rb"(%s{8}[^\n]{8,989}+\n)" % _DIGIT)
_LINE_AFTER_EMPTY_LINE = re.compile(rb"\n\r?+\n" + _FIRST_LINE.pattern)
_LAST_NEARBY_EMPTY_LINE = re.compile(rb"(?s).{0,%d}\n(?=\r?+\n)" % _MIN_RUN_DIGITS)
_RUN_BYTE_MASK = bytes(byte in ALPHABET + CRLF for byte in range(256))


# A run's stop offset, its decoded size, and its decoded bytes.
type _Run = tuple[int, int, Sequence[bytes]]


class _Shape:
    """A run's line width and line end."""

    def __init__(self, width: int, line_end: bytes) -> None:
        self.width, self.line_end = width, line_end
        self.stride = width + len(line_end)
        self.line_bytes = get_bytes_per_line(width)
        self.record_prefix = RUN_SHAPE.pack(width, len(line_end))
        self.long_run_lines = _LONG_RUN_BYTES // self.line_bytes
        # Full lines and an optional shorter one. Only their lengths are checked. A dot skips a line
        # in constant time, but could pass the run's end, so it is only for the required lines.
        min_lines = _MIN_RUN_BYTES // self.line_bytes
        any_byte = rb"[^%s]" % line_end[:1]
        required_lines = rb"(?s:.{%d}+%s){%d}+" % (width, line_end, min_lines)
        further_count = self.long_run_lines - min_lines
        further_lines = rb"(?:%s{%d}+%s){0,%d}+" % (any_byte, width, line_end, further_count)
        last_line = rb"(?:%s%s{3,%d}+%s)?+" % (_DIGIT, any_byte, width - 5, line_end)
        self.first_lines_pattern = re.compile(required_lines + further_lines + last_line)


def encode_body_records(body: Iterable[bytes], block_bytes: int = BLOCK_BYTES) -> Iterator[Piece]:
    """Yield framed records that expand to `body`, the bytes after the first empty line."""
    splitter = _RecordSplitter()
    for block in split_line_blocks(body, block_bytes):
        pieces = splitter.split_block(block)
        yield from pieces if len(pieces) <= _MAX_UNJOINED_PIECES else [b"".join(pieces)]


class _RecordSplitter:
    def __init__(self) -> None:
        self._at_line_start = True
        self._follows_run = False
        self._open_shape: _Shape | None = None  # of a run whose full lines reached the block's end

    def split_block(self, block: bytes) -> list[Piece]:
        pieces, consumed, shape, size = list[Piece](), 0, None, 0
        pack_frame, prefix_bytes = FRAME.pack, RUN_SHAPE.size
        for start, shape, (stop, size, data) in self._find_runs(block):
            if start > consumed:
                pieces += pack_frame(LITERAL, start - consumed), block[consumed:start]
            pieces += pack_frame(RUN, prefix_bytes + size), shape.record_prefix
            pieces += data
            consumed = stop
        self._follows_run = consumed == len(block)
        self._at_line_start = block.endswith(LF)
        is_open = self._follows_run and shape and size % shape.line_bytes == 0
        self._open_shape = shape if is_open else None
        if not self._follows_run:
            pieces += encode_record(LITERAL, memoryview(block)[consumed:])
        return pieces

    def _find_runs(self, block: bytes) -> Iterator[tuple[int, _Shape, _Run]]:
        offset = 0
        if shape := self._open_shape:
            offset, size, _ = run = _decode_run(block, 0, shape, window_lines=len(block))
            if size:
                yield 0, shape, run
            if offset == len(block):
                return
        if self._follows_run or not self._at_line_start:
            offset = _find_next_line(block, offset)  # two runs need a literal between them
        search, search_end = _LINE_AFTER_EMPTY_LINE.search, _find_search_end(block)
        match = _FIRST_LINE.match(block, offset) or search(block, max(offset - 1, 0), search_end)
        while match:
            start, offset = match.span(1)
            shape = _get_shape(offset - start)
            if shape and (lines := shape.first_lines_pattern.match(block, start)):
                stop, size, _ = run = _decode_short_run(lines, shape) or _decode_run(
                    block, start, shape, 2 * shape.long_run_lines
                )
                if size >= _MIN_RUN_BYTES:
                    yield start, shape, run
                    match = (
                        size >= _LONG_RUN_BYTES
                        and _FIRST_LINE.match(block, _find_next_line(block, stop))
                    ) or search(block, stop - 1, search_end)
                    continue
            # A run that ends before a nearby empty line is too short.
            skipped = _LAST_NEARBY_EMPTY_LINE.match(block, start)
            match = search(block, (skipped.end() if skipped else offset) - 1, search_end)


@cache
def _get_shape(stride: int) -> _Shape | None:
    """Widths are multiples of 4, so a line's length implies its line end."""
    for line_end in (LF, CRLF):
        if stride - len(line_end) in RUN_WIDTHS:
            return _Shape(stride - len(line_end), line_end)
    return None


def _find_search_end(block: bytes) -> int:
    """Return the offset at which to stop searching. Both tests are much faster than the regex."""
    last_dash = block.rfind(b"-")  # occurs in part headers, never in base64
    sample = block[: last_dash + _PAST_HEADERS_BYTES : _SAMPLE_STRIDE].translate(_RUN_BYTE_MASK)
    may_contain_run = b"\1" * (_MIN_RUN_DIGITS // _SAMPLE_STRIDE) in sample
    return last_dash + _PAST_HEADERS_BYTES if may_contain_run else 0


def _find_next_line(block: bytes, offset: int) -> int:
    return block.find(LF, offset) + 1 or len(block)


def _decode_short_run(lines: re.Match[bytes], shape: _Shape) -> _Run | None:
    """Decode all of `lines` in one call. Return None if they are not one whole short run."""
    text = lines[0]
    line_count = -(-len(text) // shape.stride)
    if line_count >= shape.long_run_lines or not (binary := decode_groups(text)):
        return None
    # With the last group verified, full-length output proves that all other bytes are base64.
    size = len(binary)
    last_group = pybase64.b64encode(binary[-(size % 3 or 3) :]) + shape.line_end
    expected_length = (size + 2) // 3 * 4 + line_count * len(shape.line_end)
    is_exact = len(text) == expected_length and text.endswith(last_group)
    return (lines.end(), size, (binary,)) if is_exact else None


def _decode_run(block: bytes, offset: int, shape: _Shape, window_lines: int) -> _Run:
    """Decode the longest run at `offset`. The window grows, to limit decoding past its end."""
    data = []
    while True:
        line_count, binary = _decode_full_lines(block, offset, shape, window_lines)
        if line_count:
            data.append(binary)
            offset += line_count * shape.stride
        if line_count < window_lines:
            break
        window_lines *= 8
    last_line = block[offset : block.find(LF, offset, offset + shape.stride) + 1]
    tail = decode_groups(last_line)
    if tail and pybase64.b64encode(tail) + shape.line_end == last_line:
        data.append(tail)
        offset += len(last_line)
    return offset, sum(map(len, data)), data


def _decode_full_lines(
    block: bytes, offset: int, shape: _Shape, max_lines: int
) -> tuple[int, bytes]:
    """Return the count of full, unpadded lines at `offset`, and their decoded bytes."""
    stride = shape.stride
    line_count = min(max_lines, (len(block) - offset) // stride)
    for column, byte in enumerate(shape.line_end, shape.width):
        actual, expected = (
            block[offset + column : offset + line_count * stride : stride],
            bytes([byte]),
        )
        if actual != expected * line_count:
            line_count -= len(actual.lstrip(expected))
    view = memoryview(block)[offset : offset + line_count * stride]
    # The last line may be padded, or be other text whose end is aligned by chance.
    for count in (line_count, max(line_count - 1, 0)):
        binary = decode_groups(view[: count * stride])
        # The line ends are verified, so full-length output proves that all other bytes are base64.
        if binary is not None and len(binary) == count * shape.line_bytes:
            return count, binary
    match = _compile_lines_pattern(shape).match(view)
    line_count = match.end() // stride if match else 0
    return line_count, pybase64.b64decode(view[: line_count * stride])


@cache
def _compile_lines_pattern(shape: _Shape) -> re.Pattern[bytes]:
    return re.compile(rb"(?:%s{%d}%s)++" % (_DIGIT, shape.width, shape.line_end))
