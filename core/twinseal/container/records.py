"""Records: their framing, and their expansion back into the message."""

import struct
from collections.abc import Sequence
from functools import cache

from twinseal import limits
from twinseal.errors import OpenFailedError, Stage
from twinseal.io.base64_lines import CRLF, LF, encode_lines, get_bytes_per_line
from twinseal.io.streams import Piece
from twinseal.mail.headers import HEADERS_TOO_LONG_MESSAGE, find_header_end

SIGNATURE, LITERAL, RUN = 0, 1, 2
FRAME = struct.Struct(">BI")
RUN_SHAPE = struct.Struct(">HB")
_RUN_SHAPE_BYTES = RUN_SHAPE.size
RUN_WIDTHS = range(16, 997, 4)
_LINE_ENDS = {len(LF): LF, len(CRLF): CRLF}
_LF_BYTE = ord(LF)
_MIN_LISTED_RUN_BYTES = 64 * limits.KIB
_RECORD_COST_BYTES = limits.BYTES_PER_EXTRA_RECORD - FRAME.size
_MIN_UNJOINED_PIECE_BYTES = 8 * limits.KIB  # on average; below it, a copy is cheaper than a write

# The line width, the line end, and the decoded bytes per line.
type _RunShape = tuple[int, bytes, int]


def encode_record(record_type: int, *data: Piece) -> list[Piece]:
    return [FRAME.pack(record_type, sum(map(len, data))), *data]


def create_malformed_error(reason: str) -> OpenFailedError:
    return OpenFailedError(Stage.RECORDS, f"the sealed message is malformed: {reason}")


@cache
def _parse_run_shape(fields: tuple[int, int]) -> _RunShape:
    width, line_end_bytes = fields
    if width not in RUN_WIDTHS or line_end_bytes not in _LINE_ENDS:
        raise create_malformed_error("a run with an illegal width or line end")
    return width, _LINE_ENDS[line_end_bytes], get_bytes_per_line(width)


class RecordExpander:
    """Expands records to message bytes, and validates their count and the position of runs.

    `preceding_bytes` is the length of the plaintext before the first record.
    """

    def __init__(self, preceding_bytes: int = 0) -> None:
        self.head = bytearray()  # the message, up to and including its first empty line
        self.run_ranges: list[range] = []  # message offsets of long run records, merged
        self._message_bytes = 0
        self._in_body = False
        self._at_line_start = True
        self._run_shape: _RunShape | None = None
        self._run_has_ended = False
        # Each record adds its framed length, and subtracts BYTES_PER_EXTRA_RECORD.
        self._budget_bytes = preceding_bytes + limits.FREE_RECORDS * limits.BYTES_PER_EXTRA_RECORD

    def expand_whole_records(self, framed: memoryview) -> tuple[int, list[Piece]]:
        """Expand the complete records at the start of `framed`. Return their length, and the text.

        Stops before the signature and before a frame with an illegal length.
        """
        offset, pieces = 0, list[Piece]()
        frame_bytes, unpack_frame, end = FRAME.size, FRAME.unpack_from, len(framed)
        while (start := offset + frame_bytes) < end:
            record_type, length = unpack_frame(framed, offset)
            stop = start + length
            if stop > end or record_type == SIGNATURE or not 1 <= length <= limits.RECORD_BYTES:
                break
            pieces += self.expand_record(record_type, framed[start:stop])
            offset = stop
        is_fragmented = offset < len(pieces) * _MIN_UNJOINED_PIECE_BYTES
        return offset, [b"".join(pieces)] if is_fragmented else pieces

    def expand_record(self, record_type: int, data: Piece) -> Sequence[Piece]:
        self._budget_bytes += len(data) - _RECORD_COST_BYTES
        if self._budget_bytes < 0:
            raise create_malformed_error(
                "it is past the limit of 1,024 records plus one per 256 bytes"
            )
        if record_type == RUN:
            return self._expand_run(data)
        if record_type != LITERAL:
            raise create_malformed_error(f"unknown record type {record_type}")
        self._run_shape = None
        self._message_bytes += len(data)
        self._at_line_start = data[-1] == _LF_BYTE
        if not self._in_body:
            self._extend_head(data)
        return (data,)

    def _extend_head(self, data: Piece) -> None:
        searched = len(self.head)
        self.head += data
        if end := find_header_end(self.head, searched):
            del self.head[end:]
            self._in_body = True
        if len(self.head) > limits.HEADER_BYTES:
            raise create_malformed_error(HEADERS_TOO_LONG_MESSAGE)

    def _expand_run(self, data: Piece) -> Sequence[Piece]:
        if not (binary := data[_RUN_SHAPE_BYTES:]):
            raise create_malformed_error("an empty run")
        width, line_end, line_bytes = shape = _parse_run_shape(RUN_SHAPE.unpack_from(data))
        if not (self._in_body and self._at_line_start):
            raise create_malformed_error("a run in the headers or inside a line")
        if self._run_shape and (self._run_shape != shape or self._run_has_ended):
            raise create_malformed_error("a run that changes shape or goes on after a short line")
        size, start = len(binary), self._message_bytes
        self._run_shape, self._run_has_ended = shape, size % line_bytes != 0
        pieces = encode_lines(binary, width, line_end)
        for piece in pieces:
            self._message_bytes += len(piece)
        if size >= _MIN_LISTED_RUN_BYTES:
            if self.run_ranges and self.run_ranges[-1].stop == start:
                start = self.run_ranges.pop().start
            self.run_ranges.append(range(start, self._message_bytes))
        return pieces
