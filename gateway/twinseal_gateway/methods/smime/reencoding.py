"""Base64 for the parts that a relay would fold or convert, which breaks a detached signature.

See RFC 8551 section 3.1.3. All other bytes stay as they are.
"""

from collections.abc import Iterable, Iterator
from itertools import islice

from twinseal import limits
from twinseal.io.base64_lines import CRLF, LF, encode_stream
from twinseal.io.streams import BlockReader, split_line_blocks
from twinseal.mail.headers import Headers
from twinseal.mail.multipart import get_boundary
from twinseal_gateway.entities import Entity, read_range
from twinseal_gateway.model import Message

_MAX_DEPTH, _MAX_PARTS = 16, 1000
_IDENTITY_ENCODINGS = ("", "7bit", "8bit", "binary")


def read_relay_safe_message(message: Message) -> tuple[Headers, Iterator[bytes]]:
    reader = BlockReader(_encode_entity(Entity(message), 0))
    return Headers.read(reader), reader


def _encode_entity(entity: Entity, depth: int) -> Iterator[bytes]:
    message, headers, offset = entity.message, entity.headers, entity.start

    def read_body(stop: int = entity.stop) -> Iterator[bytes]:
        return read_range(message, entity.body_start, stop)

    is_fixed = headers.content_type == "multipart/signed" or depth > _MAX_DEPTH
    if is_fixed or entity.encoding not in _IDENTITY_ENCODINGS or _is_relay_safe(read_body()):
        pass
    elif boundary := get_boundary(headers):
        for start, stop in islice(entity.locate_sections(boundary), 1, _MAX_PARTS):
            if stop is not None and start < stop:
                yield from read_range(message, offset, start)
                yield from _encode_entity(Entity(message, start, stop), depth + 1)
                offset = stop
    elif headers.content_type == "message/rfc822":
        yield headers.raw
        yield from _encode_entity(Entity(message, entity.body_start, entity.stop), depth + 1)
        return
    elif not headers.content_type.startswith(("multipart/", "message/")):
        yield b"Content-Transfer-Encoding: base64\r\n"
        yield b"" if depth or headers.get_values("mime-version") else b"MIME-Version: 1.0\r\n"
        yield headers.remove_fields("content-transfer-encoding")
        # A part's last line end belongs to the delimiter.
        ending = b""
        if entity.ends_at_delimiter:
            ending = b"".join(read_range(message, entity.stop - 2, entity.stop))
        content = read_body(entity.stop - (ending == CRLF) - ending.endswith(LF))
        yield from map(bytes, encode_stream(content, CRLF))
        return
    yield from read_range(message, offset, entity.stop)


def _is_relay_safe(blocks: Iterable[bytes]) -> bool:
    """Whether it is ASCII in lines of legal length (RFC 5321 section 4.5.3.1.6)."""
    max_bytes = limits.LINE_BYTES + len(CRLF)
    for block in split_line_blocks(blocks):
        offset = 0
        while len(block) - offset > limits.LINE_BYTES:
            if not (offset := block.rfind(LF, offset, offset + max_bytes) + 1):
                return False
        if not block.isascii():
            return False
    return True
