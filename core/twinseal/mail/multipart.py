"""Streaming iteration over the direct children of a multipart body (RFC 2046 section 5.1.1)."""

import re
from collections import deque
from collections.abc import Iterable, Iterator

from twinseal import limits
from twinseal.errors import LimitError
from twinseal.io.base64_lines import LF
from twinseal.io.streams import BlockReader, split_line_blocks
from twinseal.mail.headers import Headers

# With these bounds a delimiter's line is of legal length, so no block ends inside it.
_BOUNDARY = re.compile(r"[ -~]{1,900}")
_DELIMITER_END = re.compile(rb"(--)?[ \t]{0,64}\r?(?:\n|\Z)")


def get_boundary(headers: Headers) -> bytes | None:
    content_type, parameters = headers.parse_mime_field("content-type")
    boundary = parameters.get("boundary", "").rstrip(" ")
    is_multipart = content_type.startswith("multipart/") and _BOUNDARY.fullmatch(boundary)
    return boundary.encode() if is_multipart else None


class Multipart:
    """Call `read_preamble`, `read_parts` and `read_epilogue` in that order; each is optional."""

    def __init__(self, body: Iterable[bytes], boundary: bytes) -> None:
        self._blocks = BlockReader(split_line_blocks(body))
        self._dash_boundary = b"--" + boundary
        self._has_more_parts = False
        self._offset = 0  # of the first byte that no section or delimiter has consumed
        self._section = self._read_until_delimiter()

    def read_preamble(self) -> BlockReader:
        return BlockReader(self._section)

    def read_parts(self, limit: int = limits.OUTER_PARTS) -> Iterator[tuple[Headers, BlockReader]]:
        """Each body includes the line end that comes before the next delimiter."""
        for count in range(limit + 1):
            deque(self._section, maxlen=0)
            if not self._has_more_parts:
                return
            if count < limit:
                self._section = self._read_until_delimiter()
                part = BlockReader(self._section)
                yield Headers.read(part), part
        raise LimitError(f"the message is past the limit of {limit} outer parts")

    def read_epilogue(self) -> BlockReader:
        return self._blocks

    def locate_sections(self) -> Iterator[tuple[int, int | None]]:
        """Yield the (start, stop) offsets of the preamble, each part and the epilogue.

        Use it instead of the `read_*` methods. The epilogue's stop is None. The caller must limit
        the number of parts.
        """
        while True:
            start = self._offset
            yield start, start + sum(map(len, self._section))
            if not self._has_more_parts:
                yield self._offset, None
                return
            self._section = self._read_until_delimiter()

    def _read_until_delimiter(self) -> Iterator[bytes]:
        self._has_more_parts = False
        at_line_start = True
        for block in self._blocks:
            # A hyphen is never in base64, and is far quicker to rule out than the delimiter.
            if b"-" in block and (match := self._find_delimiter_end(block, at_line_start)):
                self._has_more_parts = not match[1]
                self._offset += match.end()
                self._blocks.unread(block[match.end() :])
                yield block[: match.start() - len(self._dash_boundary)]
                return
            at_line_start = block.endswith(LF)
            self._offset += len(block)
            yield block

    def _find_delimiter_end(self, block: bytes, at_line_start: bool) -> re.Match[bytes] | None:
        """Match what follows the boundary in the first delimiter line.

        Compiling a pattern takes longer than reading most messages, so that waits for a near miss.
        """
        prefix = LF + self._dash_boundary
        is_first_line = at_line_start and block.startswith(self._dash_boundary)
        offset = -1 if is_first_line else block.find(prefix)
        if offset < 0 and not is_first_line:
            return None
        if match := _DELIMITER_END.match(block, offset + len(prefix)):
            return match
        line = re.search(b"%s(?=%s)" % (re.escape(prefix), _DELIMITER_END.pattern), block)
        return line and _DELIMITER_END.match(block, line.end())
