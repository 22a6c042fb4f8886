"""DATA's terminator and dot-stuffing (RFC 5321 section 4.5.2), over blocks of any size."""

_TERMINATOR = b"\r\n.\r\n"


class DataDecoder:
    """Only CRLF.CRLF ends a message. Accepting a bare CR or LF there enables SMTP smuggling."""

    def __init__(self) -> None:
        # The DATA command's own CRLF, so that the first line needs no special case.
        self._pending = b"\r\n"
        self._skip_count = len(self._pending)
        self.rest: bytes | None = None  # the bytes after the terminator, once it is found

    def feed(self, block: bytes) -> bytes:
        data = self._pending + block
        has_dot = b"." in data  # base64 has no dot, and a one-byte search is fastest
        if has_dot and (end := data.find(_TERMINATOR)) >= 0:
            data, self.rest = data[: end + 2], data[end + len(_TERMINATOR) :]
        else:
            pending_length = next((n for n in (4, 3, 2, 1) if data.endswith(_TERMINATOR[:n])), 0)
            data, self._pending = data[: len(data) - pending_length], _TERMINATOR[:pending_length]
        if has_dot:
            data = data.replace(b"\r\n.", b"\r\n")
        if data:
            data, self._skip_count = data[self._skip_count :], 0
        return data


class DataEncoder:
    """With `normalize_line_endings`, a bare CR or LF becomes CRLF; Exim makes a bare LF a space.

    Without it, a dot after either is stuffed too, so that no lenient server finds a terminator.
    """

    def __init__(self, *, normalize_line_endings: bool) -> None:
        self._normalize_line_endings = normalize_line_endings
        self._tail = b"\r\n"
        self._is_after_cr = False

    def feed(self, block: bytes) -> bytes:
        if self._normalize_line_endings and block:
            rest = block.removeprefix(b"\n") if self._is_after_cr else block
            self._is_after_cr = block.endswith(b"\r")
            block = rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n").replace(b"\n", b"\r\n")
        previous_byte, self._tail = self._tail[-1:], (self._tail + block[-2:])[-2:]
        if b"." not in block:
            return block
        return (previous_byte + block).replace(b"\n.", b"\n..").replace(b"\r.", b"\r..")[1:]

    def finish(self) -> bytes:
        return _TERMINATOR.removeprefix(b"\r\n") if self._tail == b"\r\n" else _TERMINATOR
