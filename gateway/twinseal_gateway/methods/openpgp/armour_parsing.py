"""Parsing of ASCII armour (RFC 9580 section 6.2), tolerant of changes by clients and relays."""

import html
import re
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto

from twinseal import limits
from twinseal.io.base64_lines import ALPHABET, decode_stream
from twinseal.io.streams import BlockReader, split_line_blocks
from twinseal_gateway.entities import slice_blocks

ARMOUR_START = b"-----BEGIN PGP MESSAGE-----"
ARMOUR_END = b"-----END PGP MESSAGE-----"
# Editors add a byte order mark, and HTML composers a no-break space, in UTF-8 or Latin-1.
BLANK_BYTES = b" \t\r\n\xc2\xa0\xef\xbb\xbf"
_START_LINE = re.compile(
    rb"(?m)^[ \t\xc2\xa0\xef\xbb\xbf]{0,64}+" + ARMOUR_START + rb"[ \t\r\xc2\xa0]{0,64}+\n"
)
_HEADER_LINE = re.compile(rb"([A-Za-z-]+):(.*)")
_DATA_LINE = re.compile(rb"[A-Za-z0-9+/]{16,}+=*")
_SPACE_INSIDE_LINE = re.compile(rb"[A-Za-z0-9+/=][ \t\xc2\xa0\xef\xbb\xbf]++[A-Za-z0-9+/=]")
_BASE64_TEXT = ALPHABET + b"=\r\n"
_MAX_HEADER_BYTES = 8 * limits.KIB
_BOILERPLATE_HEADER_BYTES = limits.KIB
_HTML_MARKUP = re.compile(
    r"(?is)<(style|script|head)\b.*?(?:</\1\s*>|\Z)|<!--.*?(?:-->|\Z)"
    r"|<(/?(?:br|div|p|pre|tr)\b)?[^>]*+>?"
    r"|&#[0-9]{8,}"  # html.unescape raises ValueError for a very long number
)


class OtherContent(Enum):
    """Content that is not ciphertext."""

    VISIBLE = auto()
    HIDDEN = auto()  # not displayed by mail clients, but readable in transit


@dataclass(frozen=True)
class ArmourBlock:
    start: int  # the offsets of its base64 in the text
    stop: int
    charset: str


def find_armour(text: Iterable[bytes], *, is_strict: bool) -> Iterator[ArmourBlock | OtherContent]:
    """Yield the armour blocks and other content of `text`. A block quoted with `>` is content.

    Unless `is_strict`, text before the base64 padding is not detected; decryption then fails.
    """
    scanner = _Scanner(text)
    while (yield from scanner.skip_to_armour()):
        charset = yield from scanner.read_headers()
        start = scanner.offset
        stop, is_clean = scanner.skip_data(is_strict=is_strict)
        yield ArmourBlock(start, stop, charset)
        if not is_clean:
            yield OtherContent.VISIBLE


class _Scanner:
    def __init__(self, text: Iterable[bytes]) -> None:
        self._reader = BlockReader(split_line_blocks(text))
        self.offset = 0

    def skip_to_armour(self) -> Generator[OtherContent, None, bool]:
        for block in self._reader:
            match = None
            if b"-" in block and ARMOUR_START in block:  # the cheapest test first
                match = _START_LINE.search(block)
            if block[: match.start() if match else None].lstrip(BLANK_BYTES):
                yield OtherContent.VISIBLE
            self._consume_block(block, match.end() if match else len(block))
            if match:
                return True
        return False

    def read_headers(self) -> Generator[OtherContent, None, str]:
        """Return the Charset header. The empty line after the headers may be missing."""
        head, length, charset, is_flowed = self._reader.peek(_MAX_HEADER_BYTES), 0, "", False
        for raw_line in head.splitlines(keepends=True):
            line = raw_line.strip(BLANK_BYTES)
            if _DATA_LINE.fullmatch(line) or line.startswith(b"-----"):
                break
            if header := _HEADER_LINE.fullmatch(line):
                if header[1].lower() == b"charset":
                    charset = header[2].strip().decode("latin-1")
            elif line and not is_flowed:
                yield OtherContent.VISIBLE
            is_flowed = raw_line.rstrip(b"\r\n").endswith(b" ")  # RFC 3676 section 4.1
            length += len(raw_line)
        if length > _BOILERPLATE_HEADER_BYTES:
            yield OtherContent.HIDDEN
        self.offset += len(self._reader.read(length))
        return charset

    def skip_data(self, *, is_strict: bool) -> tuple[int, bool]:
        """Return the base64's end offset, and whether only base64 preceded `ARMOUR_END`."""
        is_clean = True
        for block in self._reader:
            data, dash, _ = block.partition(b"-")
            is_strict = is_strict or b"=" in data
            if is_strict and is_clean and (others := data.translate(None, _BASE64_TEXT)):
                is_clean = not (others.strip(BLANK_BYTES) or _SPACE_INSIDE_LINE.search(data))
            stop, has_end = self.offset + len(data), block.startswith(ARMOUR_END, len(data))
            self._consume_block(block, len(data) + has_end * len(ARMOUR_END))
            if dash:
                return stop, is_clean and has_end
        return self.offset, False

    def _consume_block(self, block: bytes, length: int) -> None:
        self._reader.unread(block[length:])
        self.offset += length


def decode_armour(text: Iterable[bytes], block: ArmourBlock) -> Iterator[bytes]:
    """The packets of a `block` that `find_armour` found in `text`. The checksum is ignored."""
    return decode_stream(split_line_blocks(slice_blocks(text, block.start, block.stop)))


def convert_html_to_text(markup: bytes) -> bytes:
    """Convert just enough to find armour; the result is never displayed."""
    source = markup.decode(errors="surrogateescape")
    text = _HTML_MARKUP.sub(lambda match: "\n" if match[2] else "", source)
    return html.unescape(text).encode(errors="surrogateescape") + b"\n"
