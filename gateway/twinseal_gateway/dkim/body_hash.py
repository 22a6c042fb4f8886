"""The body hash of RFC 6376 sections 3.4.3 and 3.4.4, over blocks of any size."""

import hashlib
import re

from twinseal.io.base64_lines import CRLF

_WHITESPACE = re.compile(rb"\t[ \t]*| [ \t]+")
_MAX_LINE_ENDS_PER_UPDATE = 1 << 16


class BodyHash:
    def __init__(self, *, relaxed: bool) -> None:
        self._is_relaxed = relaxed
        self._hash = hashlib.sha256()
        self._pending_bytes = b""  # a trailing CR, or whitespace that may precede CRLF
        self._pending_line_ends = 0  # deferred, as trailing empty lines are not hashed
        self._is_empty = True

    def update(self, block: bytes) -> None:
        data = self._pending_bytes + block
        if self._is_relaxed and (b" " in data or b"\t" in data):
            if b"\t" in data or b"  " in data:
                data = _WHITESPACE.sub(b" ", data)
            data = data.replace(b" \r\n", CRLF)
        end = len(data) - data.endswith(b"\r")
        end -= self._is_relaxed and data.endswith(b" ", 0, end)
        self._pending_bytes, stop = data[end:], end
        while data.endswith(CRLF * 64, 0, end):
            end -= 128
        while data.endswith(CRLF, 0, end):
            end -= 2
        if end:
            self._hash_text(memoryview(data)[:end])
        self._pending_line_ends += (stop - end) // 2

    def digest(self) -> bytes:
        if self._pending_bytes.strip(b" "):
            self._hash_text(self._pending_bytes)
        if not (self._is_relaxed and self._is_empty):
            self._hash.update(CRLF)
        return self._hash.digest()

    def _hash_text(self, text: bytes | memoryview) -> None:
        while count := min(self._pending_line_ends, _MAX_LINE_ENDS_PER_UPDATE):
            self._hash.update(CRLF * count)
            self._pending_line_ends -= count
        self._hash.update(text)
        self._is_empty = False
