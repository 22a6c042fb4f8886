"""MIME entities as byte ranges of a spooled message, so that each can be read more than once."""

import email.policy
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from email.parser import BytesHeaderParser
from itertools import chain

from twinseal.io.base64_lines import ALPHABET
from twinseal.io.streams import BlockReader
from twinseal.mail.forwarded import decode_body
from twinseal.mail.headers import Headers
from twinseal.mail.multipart import Multipart
from twinseal_gateway.model import Message

_WHITESPACE = b" \t\r\n"
_FILENAME_FIELDS = ("content-type", "content-disposition")
_FILENAME_FIELD_BYTES = 4096


def slice_blocks(blocks: Iterable[bytes], start: int, stop: int = sys.maxsize) -> Iterator[bytes]:
    """The bytes of a stream from offset `start` to `stop`."""
    offset = 0
    for block in blocks if start < stop else ():
        if offset + len(block) > start:
            yield block[max(start - offset, 0) : stop - offset]
        offset += len(block)
        if offset >= stop:
            return


def read_range(message: Message, start: int, stop: int = sys.maxsize) -> Iterator[bytes]:
    return slice_blocks(message.read_blocks(start), 0, stop - start)


def is_blank(blocks: Iterable[bytes]) -> bool:
    return not any(block.strip() for block in blocks)


def get_filename(headers: Headers) -> str:
    """With RFC 2231 parameters and RFC 2047 encoded words decoded. Empty if there is none."""
    fields = b"".join(each.raw for each in headers.select_fields(*_FILENAME_FIELDS))
    if b"name" in fields.lower():  # the parser is slow
        parser = BytesHeaderParser(policy=email.policy.default)
        with suppress(Exception):  # it has several errors for malformed parameters
            return parser.parsebytes(fields[:_FILENAME_FIELD_BYTES]).get_filename("")
    return ""


class Entity:
    """The bytes from `start` to `stop` of `message`: by default, all of it."""

    def __init__(self, message: Message, start: int = 0, stop: int = sys.maxsize) -> None:
        self.message, self.start, self.stop = message, start, stop
        self.ends_at_delimiter = stop != sys.maxsize
        self.headers = (
            Headers.read(BlockReader(read_range(message, start, stop)))
            if start
            else message.headers
        )
        self.body_start = start + len(self.headers.raw)
        self.encoding = self.headers.parse_mime_field("content-transfer-encoding").value

    def read_content(self, max_encoded_bytes: int = sys.maxsize) -> Iterator[bytes]:
        """The body, with its transfer encoding removed."""
        stop = min(self.stop, self.body_start + max_encoded_bytes)
        return iter(decode_body(self.headers, read_range(self.message, self.body_start, stop)))

    def has_undecoded_text(self, *, is_strict: bool) -> bool:
        """Whether `read_content` skips text, such as a footer that was appended to base64.

        Unless `is_strict`, it looks only after the padding: earlier text alters the content.
        """
        if self.encoding != "base64":
            return False
        blocks = read_range(self.message, self.body_start, self.stop)
        for block in blocks:
            encoded, padding, rest = block.partition(b"=")
            if is_strict and encoded.translate(None, ALPHABET + _WHITESPACE):
                return True
            if padding:
                return any(each.strip(b"=" + _WHITESPACE) for each in chain([rest], blocks))
        return False

    def locate_sections(self, boundary: bytes) -> Iterator[tuple[int, int | None]]:
        """`Multipart.locate_sections`, as offsets in the message."""
        body = read_range(self.message, self.body_start, self.stop)
        for start, stop in Multipart(body, boundary).locate_sections():
            yield self.body_start + start, None if stop is None else self.body_start + stop
