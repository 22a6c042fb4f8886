"""A header block, split into fields that keep their exact bytes."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple, overload

from twinseal import limits
from twinseal.address import parse_mailboxes, parse_single_mailbox
from twinseal.errors import LimitError
from twinseal.io.base64_lines import CRLF, LF
from twinseal.io.streams import BlockReader

HEADERS_TOO_LONG_MESSAGE = "its headers are past the limit of 1 MiB"
BARE_CR_MESSAGE = "its lines end in a bare CR, where mail has LF or CRLF"
_EMPTY_LINE = re.compile(rb"\n\r?\n")
# A saved file may start with a byte order mark or an mbox separator (RFC 4155).
_PREFIX = re.compile(rb"(?:\xef\xbb\xbf)?(?:>?From (?![ \t]*:)[^\n]*\n)?")
# RFC 5322 section 4.5 allows space before the colon. A non-field line gets an empty name.
_FIELD = re.compile(rb"(?:([!-9;-~]++)[ \t]*+(?:\r?\n[ \t]++)*+:)?[^\n]*+(?:\n[ \t][^\n]*+)*+\n?")
_MAX_PARSED_FIELDS = 1000  # a parsed field takes over 100 bytes, however short it is
_BARE_CR = re.compile(rb"\r(?!\n)")
# RFC 2045 section 5.1, as restricted by docs/reference/format.md. No library parses it exactly as
# the add-on does.
_PARAMETER = re.compile(
    r'(?s);[ \t]*+([^ \t=;]++)[ \t]*+=[ \t]*+(?:"((?:[^"\\]++|\\.)*)"|([^ \t;]*))'
)


def find_header_end(data: bytes | bytearray, searched: int = 0) -> int:
    """Return the offset after the first empty line, or 0. `searched` bytes are already scanned."""
    if data.startswith((LF, CRLF)):
        return data.index(LF) + 1
    match = _EMPTY_LINE.search(data, max(searched - 2, 0))
    return match.end() if match else 0


class Field(NamedTuple):
    name: str  # in lower case
    raw: bytes

    @property
    def value(self) -> str:
        unfolded = self.raw.partition(b":")[2].replace(CRLF, b"").replace(LF, b"")
        return unfolded.decode(errors="surrogateescape").strip(" \t")


def _create_field(match: re.Match[bytes]) -> Field:
    return Field((match[1] or b"").decode().lower(), match[0])


class _LazyFields:
    """Parses on each iteration, so that memory does not grow with the number of fields."""

    def __init__(self, raw: bytes, start: int) -> None:
        self._raw = raw
        self._start = start

    def __iter__(self) -> Iterator[Field]:
        return (_create_field(each) for each in _FIELD.finditer(self._raw, self._start) if each[0])

    @overload
    def __getitem__(self, index: int) -> Field: ...
    @overload
    def __getitem__(self, index: slice) -> list[Field]: ...
    def __getitem__(self, index: int | slice) -> Field | list[Field]:
        if isinstance(index, slice):
            return list(islice(self, index.start, index.stop))
        return self[index : index + 1][0]


class MimeField(NamedTuple):
    value: str  # in lower case, as are the parameters' names
    parameters: Mapping[str, str]


_ABSENT_MIME_FIELD = MimeField("", {})


def _unescape_quoted(text: str) -> str:
    return re.sub(r"(?s)\\(.)", r"\1", text) if "\\" in text else text


class Headers:
    """Everything up to and including the first empty line."""

    def __init__(self, raw: bytes) -> None:
        self.raw = raw
        prefix = _PREFIX.match(raw)
        self._prefix = prefix[0] if prefix else b""
        self._mime_fields: dict[str, MimeField] = {}

    @cached_property
    def field_count(self) -> int:
        """The number of unfolded lines, including non-field lines and the final empty line."""
        start, raw = len(self._prefix), self.raw
        folds = raw.count(b"\n ", start) + raw.count(b"\n\t", start)
        return raw.count(LF, start) - folds + (len(raw) > start and not raw.endswith(LF))

    @cached_property
    def fields(self) -> list[Field] | _LazyFields:
        start = len(self._prefix)
        if len(self.raw) > _MAX_PARSED_FIELDS and self.field_count > _MAX_PARSED_FIELDS:
            return _LazyFields(self.raw, start)
        return [_create_field(each) for each in _FIELD.finditer(self.raw, start) if each[0]]

    def check_field_count(self) -> None:
        if self.field_count > limits.HEADER_FIELDS + 1:
            raise LimitError(
                f"the message is past the limit of {limits.HEADER_FIELDS:,} header fields"
            )

    @classmethod
    def read(cls, reader: BlockReader) -> Headers:
        """Consume the headers from `reader`, leaving it at the start of the body."""
        data, end = bytearray(), 0
        while not end and len(data) <= limits.HEADER_BYTES:
            searched = len(data)
            if not (block := next(reader, b"")):
                break
            data += block
            end = find_header_end(data, searched)
            if end:
                reader.unread(block[end - searched :])
        end = end or len(data)
        if end > limits.HEADER_BYTES:
            raise LimitError(f"the message is refused: {HEADERS_TOO_LONG_MESSAGE}")
        return cls(bytes(data[:end]))

    def get_values(self, *names: str) -> list[str]:
        if isinstance(fields := self.fields, list):
            return [field.value for field in fields if field.name in names]
        return [field.value for field in self.select_fields(*names)]

    def select_fields(self, *names: str) -> Iterator[Field]:
        if isinstance(self.fields, list):
            return (field for field in self.fields if field.name in names)
        return map(_create_field, self._find_fields("|".join(map(re.escape, names))))

    def remove_fields(self, name_pattern: str) -> bytes:
        """The block without the fields whose lower-case names match, and without a saved prefix."""
        output, offset = bytearray(), len(self._prefix)
        for match in self._find_fields(name_pattern):
            output += self.raw[offset : match.start()]
            offset = match.end()
        return bytes(output + self.raw[offset:])

    def _find_fields(self, name_pattern: str) -> Iterator[re.Match[bytes]]:
        """The regular expression engine skips the other fields, far faster than a loop."""
        name, start = re.compile(name_pattern.encode(), re.IGNORECASE), len(self._prefix)
        candidates = re.compile(rb"\n(?=(?i:%s))" % name.pattern).finditer(self.raw, start)
        for offset in chain([start], map(re.Match.end, candidates)):
            if (match := _FIELD.match(self.raw, offset)) and name.fullmatch(match[1] or b""):
                yield match

    def filter_fields(self, predicate: Callable[[Field], bool]) -> bytes:
        output = bytearray(self._prefix)
        for field in filter(predicate, self.fields):
            output += field.raw
        return bytes(output)

    def get_addresses(self, *names: str) -> list[str]:
        return [address for value in self.get_values(*names) for address in parse_mailboxes(value)]

    @property
    def line_end(self) -> bytes:
        first_field = next((field.raw for field in self.fields), CRLF)
        return CRLF if first_field.endswith(CRLF) or not first_field.endswith(LF) else LF

    @property
    def has_bare_cr(self) -> bool:
        """Some parsers treat a bare CR as a line end, and would see additional fields."""
        return bool(_BARE_CR.search(self.raw))

    @cached_property
    def author(self) -> str | None:
        """The address in From, if there is exactly one From and it holds exactly one mailbox."""
        values = self.get_values("from")
        if len(values) != 1 or self.has_bare_cr:
            return None
        # Decode as the add-on does: invalid UTF-8 becomes U+FFFD.
        address = parse_single_mailbox(
            values[0].encode(errors="surrogateescape").decode(errors="replace")
        )
        return None if "\ufffd" in (address or "") else address

    def parse_mime_field(self, name: str) -> MimeField:
        """Parse the field `name`. Of duplicate fields or parameters, the first is used."""
        if name in self._mime_fields:
            return self._mime_fields[name]
        if not (values := self.get_values(name)):
            return _ABSENT_MIME_FIELD
        field = values[0]
        parameters: dict[str, str] = {}
        for key, quoted, bare in map(re.Match.groups, _PARAMETER.finditer(field)):
            parameters.setdefault(key.lower(), bare or _unescape_quoted(quoted or ""))
        value = field.partition(";")[0].strip(" \t").lower()
        return self._mime_fields.setdefault(name, MimeField(value, parameters))

    @cached_property
    def content_type(self) -> str:
        """The media type; text/plain if it is missing or malformed (RFC 2045 section 5.2)."""
        value = self.parse_mime_field("content-type").value
        return value if value.count("/") == 1 else "text/plain"
