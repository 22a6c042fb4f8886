"""Base64 in lines, as MIME writes it (RFC 2045 section 6.8)."""

import binascii
from collections.abc import Iterable, Iterator
from importlib import import_module

import pybase64

from twinseal import limits
from twinseal.io.streams import Piece

LF = b"\n"
CRLF = b"\r\n"
MIME_WIDTH = 76
ALPHABET = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_NOT_ALPHABET = bytes(range(256)).translate(None, ALPHABET)

# Importing NumPy takes as long as it saves on 150 MB, so ordinary mail never loads it.
_NUMPY_BREAK_EVEN_BYTES = 150 * limits.MIB
_BULK_BYTES = 32 * limits.KIB
_BULK_BYTES_BEFORE_NUMPY = 32 * limits.MIB
_bulk_bytes = 0


def get_bytes_per_line(width: int) -> int:
    return width // 4 * 3


def set_expected_size(size: int) -> None:
    """Declare the process's total input `size`, so that NumPy is imported now or never."""
    global _bulk_bytes
    if size > _NUMPY_BREAK_EVEN_BYTES:
        import_module("numpy")
        _bulk_bytes = size
    elif size:
        _bulk_bytes = -size


def encode_lines(data: Piece, width: int, line_end: bytes) -> tuple[Piece, ...]:
    """Encode non-empty `data` as lines of `width`. Returns pieces, to avoid a joining copy."""
    global _bulk_bytes
    if len(data) >= _BULK_BYTES and line_end == CRLF and len(data) % get_bytes_per_line(width) == 0:
        _bulk_bytes += len(data)
        if _bulk_bytes > _BULK_BYTES_BEFORE_NUMPY:
            return (_insert_crlf(pybase64.b64encode(data), width),)
    text = pybase64.b64encode(data, wrapcol=width)
    return text if line_end == LF else text.replace(LF, line_end), line_end


def _insert_crlf(text: bytes, width: int) -> memoryview:
    """Three times as fast as `bytes.replace`, and releases the GIL."""
    import numpy

    # With a whole line as the element, each is one memcpy.
    lines = numpy.empty(len(text) // width, [("digits", f"V{width}"), ("line_end", ">u2")])
    lines["digits"] = numpy.frombuffer(text, f"V{width}")
    lines["line_end"] = int.from_bytes(CRLF)
    return lines.view(numpy.uint8).data


class LineEncoder:
    def __init__(self, line_end: bytes) -> None:
        self._line_end = line_end
        self._partial_line = b""

    def feed(self, block: Piece) -> Iterator[Piece]:
        line_bytes = get_bytes_per_line(MIME_WIDTH)
        start = line_bytes - len(self._partial_line)
        self._partial_line += block[:start]
        if len(self._partial_line) == line_bytes:
            stop = len(block) - (len(block) - start) % line_bytes
            yield from self.finish()
            if stop > start:
                yield from encode_lines(memoryview(block)[start:stop], MIME_WIDTH, self._line_end)
            self._partial_line = bytes(block[stop:])

    def finish(self) -> tuple[Piece, ...]:
        line = self._partial_line
        return encode_lines(line, MIME_WIDTH, self._line_end) if line else ()


def encode_stream(blocks: Iterable[Piece], line_end: bytes) -> Iterator[Piece]:
    encoder = LineEncoder(line_end)
    for block in blocks:
        yield from encoder.feed(block)
    yield from encoder.finish()


def decode_groups(text: Piece) -> bytes | None:
    """Decode `text`, skipping non-alphabet bytes. Return None if the last group is incomplete."""
    try:
        return pybase64.b64decode(text)
    except binascii.Error:
        return None


def decode_stream(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Decode `blocks` up to the first `=`, skipping non-alphabet bytes."""
    remainder = b""
    for block in blocks:
        text, padding, _ = block.partition(b"=") if b"=" in block else (block, b"", b"")
        if remainder or (data := decode_groups(text)) is None:
            text = remainder + text.translate(None, _NOT_ALPHABET)
            complete_length = len(text) - len(text) % 4
            data, remainder = pybase64.b64decode(text[:complete_length]), text[complete_length:]
        yield data
        if padding:
            break
    if len(remainder) > 1:
        yield pybase64.b64decode(remainder.ljust(4, b"="))
