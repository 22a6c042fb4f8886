"""Turning bytes and markup into the text that a reader sees."""

import codecs
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from lxml import etree

from twinseal import limits
from twinseal.io.streams import BlockReader, split_line_blocks

# A pattern's match is found across a block boundary if it is no longer than this.
MAX_MATCH_BYTES = 4 * limits.KIB
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
# Mail clients read these as their supersets (WHATWG Encoding, section 4.2).
_SUPERSETS = {
    "ascii": "utf-8",
    "iso8859-1": "cp1252",
    "gb2312": "gb18030",
    "euc_kr": "cp949",
    "shift_jis": "cp932",
    "utf-16": "utf-16-be",  # with no byte order mark (RFC 2781 section 4.3)
}
_META_CHARSET = re.compile(rb"""(?i)<meta[^>]{1,200}charset=["']?([\w-]+)""")
# Invisible characters are dropped, and the hyphens that word processors insert become ASCII.
_REPLACEMENTS = dict.fromkeys("\xad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff", "")
_REPLACEMENTS |= {"\xa0": " ", "\u202f": " "} | dict.fromkeys("\u2010\u2011\u2013", "-")
_INLINE_HTML = frozenset(
    {"a", "abbr", "b", "big", "cite", "code", "del", "em", "font", "i", "ins", "mark", "nobr"}
    | {"s", "small", "span", "strike", "strong", "sub", "sup", "tt", "u", "wbr"}
)
# Paragraphs, cells, breaks and properties, in Office Open XML and OpenDocument.
_OFFICE_SEPARATORS = dict.fromkeys(
    ("p", "h", "c", "v", "f", "si", "br", "cr", "line-break", "instrText", "posOffset"), "\n"
) | dict.fromkeys(("tab", "s", "title", "subject", "creator", "keywords", "description"), " ")
# A Unicode escape with its one-character fallback, a byte, a control word, a symbol, or a group.
_RTF_TOKEN = re.compile(
    r"\\u(-?\d{1,5}) ?(?:\\'..|[^\\{}])?|\\'([0-9a-fA-F]{2})|\\([a-zA-Z]+)-?\d* ?|\\(.)|[{}\r\n]"
)
_RTF_SEPARATORS = dict.fromkeys(("par", "line", "cell", "row", "tab"), "\n") | {"~": " ", "_": "-"}
# An escape of JSON (RFC 8259 section 7) or iCalendar (RFC 5545 section 3.3.11).
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|([^u\r\n]))")
_ESCAPE_OR_FOLD = re.compile(rf"{_ESCAPE.pattern}|\r?\n[ \t]")  # RFC 5545 section 3.1
_PARTIAL_ESCAPE = re.compile(r"(?:\\(?:u[0-9a-fA-F]{0,3})?|\r\n?|\n)\Z")
_ESCAPED_CHARACTERS = {"n": "\n", "N": "\n", "r": "\r", "t": "\t", "b": " ", "f": " "}
_MARKUP_FEED_BYTES = 64 * limits.KIB


def _decode_as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    """Excel's CSV files, and much unlabelled text, are in this charset."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("twinseal-windows-1252", _decode_as_windows_1252)


def has_byte_order_mark(prefix: bytes) -> bool:
    return prefix.startswith(tuple(_BYTE_ORDER_MARKS))


def decode_text(blocks: Iterable[bytes], charset: str = "") -> Iterator[str]:
    """A byte order mark overrides `charset`. An unknown `charset` is read as UTF-8."""
    reader, encoding = BlockReader(blocks), "utf-8"
    prefix = reader.peek(4)
    with suppress(LookupError, ValueError):
        "a".encode(charset)  # fails for codecs that are not charsets, such as zlib
        encoding = _SUPERSETS.get(name := codecs.lookup(charset).name, name)
    encoding = next((v for k, v in _BYTE_ORDER_MARKS.items() if prefix.startswith(k)), encoding)
    errors = "twinseal-windows-1252" if encoding == "utf-8" else "replace"
    return codecs.iterdecode(reader, encoding, errors)


def extract_html_text(blocks: Iterable[bytes], charset: str) -> Iterator[str]:
    reader = BlockReader(blocks)
    if not charset and (match := _META_CHARSET.search(reader.peek(limits.KIB))):
        charset = match[1].decode()
    target = _HtmlTarget()
    parser = etree.HTMLParser(target=target, encoding="utf-8", huge_tree=True)
    utf8_blocks = (text.encode(errors="replace") for text in decode_text(reader, charset))
    return _parse_markup(parser, target, utf8_blocks)


def extract_office_text(blocks: Iterable[bytes]) -> Iterator[str]:
    """The text of one XML part of an Office Open XML or OpenDocument file."""
    target = _OfficeTarget()
    parser = etree.XMLParser(target=target, resolve_entities=False, huge_tree=True)
    return _parse_markup(parser, target, blocks)


def decode_escapes(pieces: Iterable[str], *, has_folded_lines: bool) -> Iterator[str]:
    """The text of JSON, iCalendar or vCard. An escape may span two `pieces`."""

    def convert_escape(match: re.Match[str]) -> str:
        code_point, character = match.groups()
        if code_point:
            return chr(int(code_point, 16))
        return _ESCAPED_CHARACTERS.get(character, character) if character else ""

    pattern, remainder = _ESCAPE_OR_FOLD if has_folded_lines else _ESCAPE, ""
    for piece in pieces:
        text = remainder + piece
        partial = _PARTIAL_ESCAPE.search(text, max(len(text) - 5, 0))
        end = partial.start() if partial else len(text)
        remainder = text[end:]
        yield pattern.sub(convert_escape, text[:end])
    yield remainder


def extract_rtf_text(blocks: Iterable[bytes]) -> Iterator[str]:
    for block in split_line_blocks(blocks):
        yield _RTF_TOKEN.sub(_convert_rtf_token, block.decode("cp1252", "replace"))


def _convert_rtf_token(match: re.Match[str]) -> str:
    code_point, byte, word, symbol = match.groups()
    if code_point:
        return chr(int(code_point) % 0x10000)
    if byte:
        return bytes.fromhex(byte).decode("cp1252", "replace")
    return _RTF_SEPARATORS.get(word or symbol, "")


class _OfficeTarget:
    """An lxml parser target, so that no tree is built."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self.data = self.pieces.append

    def end(self, tag: str) -> None:
        if separator := _OFFICE_SEPARATORS.get(tag.rpartition("}")[2]):
            self.pieces.append(separator)

    def close(self) -> None:
        pass


class _HtmlTarget:
    def __init__(self) -> None:
        self.pieces: list[str] = []
        self._is_hidden = False

    def start(self, tag: str, _attributes: Mapping[str, str]) -> None:
        self.end(tag)
        self._is_hidden = tag in ("script", "style")

    def end(self, tag: str) -> None:
        self._is_hidden = False
        if tag not in _INLINE_HTML:
            self.pieces.append("\n")

    def data(self, text: str) -> None:
        if not self._is_hidden:  # a line end in the source is shown as a space
            self.pieces.append(text.replace("\r", "").replace("\n", " "))

    def close(self) -> None:
        pass


def _parse_markup(
    parser: etree.XMLParser | etree.HTMLParser,
    target: _OfficeTarget | _HtmlTarget,
    blocks: Iterable[bytes],
) -> Iterator[str]:
    reader = BlockReader(blocks)
    while data := bytes(reader.read(_MARKUP_FEED_BYTES)):
        parser.feed(data)
        if not reader.peek(1):
            parser.close()
        text = "".join(target.pieces)
        target.pieces.clear()
        yield re.sub("  +", " ", text) if "  " in text else text


def normalize_text(text: str) -> str:
    """Give full-width digits, ligatures and other compatibility forms their plain spelling."""
    text = text.replace("\0", "")  # padding, or UTF-16 with no byte order mark
    if text.isascii():
        return text
    for old, new in _REPLACEMENTS.items():
        if old in text:  # uses memchr, where replace() compares each character
            text = text.replace(old, new)
    return unicodedata.normalize("NFKC", text)


def split_windows(pieces: Iterable[str]) -> Iterator[bytes]:
    """Overlapping UTF-8 windows, cut between words so that a cut creates no word boundary."""
    window = b""
    for piece in pieces:
        if len(window) > 4 * MAX_MATCH_BYTES:
            end = _find_word_start(window, len(window))
            yield window[:end]
            window = window[_find_word_start(window, end - MAX_MATCH_BYTES) :]
        window += normalize_text(piece).encode(errors="replace")
    yield window


def _find_word_start(window: bytes, offset: int) -> int:
    """The start of the line, or else of the word, at `offset`; `offset` if both are far."""
    start = offset - MAX_MATCH_BYTES
    return window.rfind(b"\n", start, offset) + 1 or window.rfind(b" ", start, offset) + 1 or offset
