"""Walking a message's parts, archives and documents, in one pass and in flat memory."""

import errno
import mimetypes
import re
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple, Protocol

from twinseal import limits
from twinseal.errors import LimitError
from twinseal.io.streams import BLOCK_BYTES, BlockReader
from twinseal.mail.forwarded import decode_body
from twinseal.mail.headers import Headers
from twinseal.mail.multipart import Multipart, get_boundary
from twinseal_gateway.content import containers
from twinseal_gateway.content.errors import UnreadableError
from twinseal_gateway.content.pdf import extract_pdf_text
from twinseal_gateway.content.text import (
    decode_escapes,
    decode_text,
    extract_html_text,
    extract_office_text,
    extract_rtf_text,
    has_byte_order_mark,
)
from twinseal_gateway.content.xls import WORKBOOK_STREAMS, extract_cell_numbers
from twinseal_gateway.entities import get_filename
from twinseal_gateway.policy.content import decode_field

MAX_PARTS = 10_000
MAX_DEPTH = 32
MAX_EXPANDED_BYTES = 2 * 1024 * limits.MIB
MAX_SECONDS = 120
_SAMPLE_BYTES = 2 * limits.KIB
_ZIP, _OLE, _PDF = b"PK\3\4", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", b"%PDF-"
# 7-Zip, RAR, gzip, bzip2, xz, Zstandard and Outlook's winmail.dat.
_UNSUPPORTED_ARCHIVES = (
    *(b"7z\xbc\xaf", b"Rar!\x1a", b"\x1f\x8b\x08", b"BZh91AY", b"\xfd7zXZ"),
    *(b"\x28\xb5\x2f\xfd", b"\x78\x9f\x3e\x22"),
)
_TAR_MAGIC_OFFSET = 257
_CONTAINER_SUFFIXES = (".pdf", ".zip", ".docx", ".xlsx", ".pptx", ".odt", ".ods", ".odp")
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".log", ".json", ".xml", ".sql")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson", ".har")
_FOLDED_FORMAT = re.compile(rb"(?i)(?:\xef\xbb\xbf)?\s*BEGIN:(?:VCALENDAR|VCARD)")
_KNOWN_ENCODINGS = ("", "7bit", "8bit", "binary", "base64", "quoted-printable")
_MESSAGE_TYPES = ("message/rfc822", "message/global")
_TYPES = mimetypes.MimeTypes()  # Python's own table, so that every host decides alike


class Sink(Protocol):
    @property
    def needs_text(self) -> bool: ...
    @property
    def is_complete(self) -> bool: ...
    def add_file(self, name: str, content_type: str) -> None: ...
    def add_text(self, pieces: Iterable[str]) -> None: ...
    def add_unreadable_part(self, error: UnreadableError) -> None: ...


class _Part(NamedTuple):
    name: str = ""
    content_type: str = ""
    charset: str = ""


class Extractor:
    def __init__(self, sink: Sink, spool_directory: Path | None) -> None:
        self._sink = sink
        self._spool_directory = spool_directory
        self._deadline = time.monotonic() + MAX_SECONDS
        self._part_count = self._expanded_bytes = 0

    def scan_message(self, blocks: Iterable[bytes]) -> None:
        try:
            reader = BlockReader(blocks)
            self._scan_entity(Headers.read(reader), reader, 0)
        except LimitError as error:
            self._sink.add_unreadable_part(UnreadableError(str(error), hides_files=True))

    def _scan_entity(
        self, headers: Headers, body: Iterable[bytes], depth: int, default_type: str = ""
    ) -> None:
        self._count_part(depth)
        headers.check_field_count()
        # A line with no field name is text with no empty line before it.
        for field in headers.select_fields("subject", "") if self._sink.needs_text else ():
            text = field.value if field.name else field.raw.decode(errors="replace").strip()
            if text:
                self._sink.add_text([decode_field(text) or text])
        if boundary := get_boundary(headers):
            self._scan_multipart(headers, Multipart(body, boundary), depth)
            return
        content_type, parameters = headers.parse_mime_field("content-type")
        part = _Part(
            get_filename(headers),
            default_type if default_type and not content_type else headers.content_type,
            parameters.get("charset", ""),
        )
        is_attached = headers.parse_mime_field("content-disposition").value == "attachment"
        if part.name or is_attached or not part.content_type.startswith("text/"):
            self._sink.add_file(part.name, part.content_type)
        encoding = headers.parse_mime_field("content-transfer-encoding").value
        if encoding.replace("-bit", "bit").replace("bits", "bit") in _KNOWN_ENCODINGS:
            self._scan_file(part, decode_body(headers, body), depth)
        else:
            self._sink.add_unreadable_part(
                UnreadableError("a part has an unknown transfer encoding")
            )

    def _scan_multipart(self, headers: Headers, multipart: Multipart, depth: int) -> None:
        is_digest = headers.content_type == "multipart/digest"  # RFC 2046 section 5.1.5
        # Clients show the preamble if the boundary never occurs, and some show the epilogue.
        self._add_text(decode_text(multipart.read_preamble()))
        for part_headers, body in multipart.read_parts(MAX_PARTS):
            self._scan_entity(part_headers, body, depth + 1, "message/rfc822" * is_digest)
            if self._sink.is_complete:
                return
        self._add_text(decode_text(multipart.read_epilogue()))

    def _scan_file(self, part: _Part, blocks: Iterable[bytes], depth: int) -> None:
        """A format's library raises many kinds of error, whose text could quote the content."""
        try:
            self._scan_by_format(part, BlockReader(blocks), depth)
        except UnreadableError as error:
            self._sink.add_unreadable_part(error)
        except Exception as error:
            # The gateway's own I/O errors have a number, and defer the message.
            if isinstance(error, LimitError) or getattr(error, "errno", None) not in (
                None,
                errno.EINVAL,
            ):
                raise
            self._sink.add_unreadable_part(UnreadableError("a file is damaged", hides_files=True))

    def _scan_by_format(self, part: _Part, reader: BlockReader, depth: int) -> None:
        """The first bytes decide, as senders label files with any type."""
        sample = reader.peek(_SAMPLE_BYTES)
        suffix = PurePosixPath(part.name).suffix.lower()
        is_binary = b"\0" in sample and not has_byte_order_mark(sample)
        is_ole = sample.startswith(_OLE)
        is_pdf = sample.startswith(_PDF) or (suffix == ".pdf" and _PDF in sample)
        if sample.startswith(_ZIP):
            self._scan_zip(reader, depth)
        elif sample.startswith(_UNSUPPORTED_ARCHIVES) or (
            is_binary and sample.startswith(b"ustar", _TAR_MAGIC_OFFSET)
        ):
            raise UnreadableError("an archive is not in the zip format", hides_files=True)
        elif part.content_type in _MESSAGE_TYPES or suffix in (".eml", ".mht", ".mhtml"):
            self._scan_entity(Headers.read(reader), reader, depth + 1)
        elif is_binary and suffix in _CONTAINER_SUFFIXES and not (is_pdf or is_ole):
            raise UnreadableError("a file is damaged", hides_files=True)
        elif not self._sink.needs_text:
            return
        elif is_ole:
            self._scan_ole(reader, depth)
        elif is_pdf:
            with self._spool_file(reader) as file:
                self._add_text(decode_text(self._count_expansion(extract_pdf_text(file))))
        elif part.content_type == "text/html" or suffix in (".html", ".htm"):
            self._add_text(extract_html_text(reader, part.charset))
        elif sample.startswith(rb"{\rtf"):
            self._add_text(extract_rtf_text(reader))
        elif not is_binary and (
            (is_folded := bool(_FOLDED_FORMAT.match(sample)))
            or part.content_type.endswith("json")
            or suffix in _JSON_SUFFIXES
        ):
            text = decode_text(reader, part.charset)
            self._add_text(decode_escapes(text, has_folded_lines=is_folded))
        elif part.content_type.startswith("text/") or suffix in _TEXT_SUFFIXES or not is_binary:
            self._add_text(decode_text(reader, part.charset))

    def _scan_zip(self, blocks: Iterable[bytes], depth: int) -> None:
        with self._spool_file(blocks) as file, containers.open_zip(file) as archive:
            is_office = containers.is_office_package(archive)
            for member in archive.infolist():
                self._count_part(depth + 1)
                if member.is_dir() or self._sink.is_complete:
                    continue
                name = member.filename.replace("\\", "/").rpartition("/")[2]
                part = _Part(name, _TYPES.guess_file_type(name)[0] or "application/octet-stream")
                content = self._count_expansion(containers.read_zip_member(archive, member))
                if not is_office:
                    self._sink.add_file(part.name, part.content_type)
                if is_office and name.endswith(".xml"):
                    self._scan_office_part(content)
                elif not (is_office and name.endswith((".rels", ".vml", ".rdf"))):
                    self._scan_file(part, content, depth + 1)

    def _scan_office_part(self, blocks: Iterable[bytes]) -> None:
        try:
            self._add_text(extract_office_text(blocks))
        except SyntaxError:  # OpenDocument encrypts each part separately
            self._sink.add_unreadable_part(
                UnreadableError("an Office file is damaged or has a password")
            )

    def _scan_ole(self, blocks: Iterable[bytes], depth: int) -> None:
        """Its streams hold text in Windows-1252 or in UTF-16, at any alignment."""
        with self._spool_file(blocks) as file:
            for name, content in containers.read_ole_streams(file):
                (data,) = self._count_expansion([content])
                self._count_part(depth + 1)
                if name in WORKBOOK_STREAMS:
                    self._add_text(extract_cell_numbers(data))
                if data.startswith((_ZIP, _OLE, _PDF)):
                    self._scan_file(_Part(), [data], depth + 1)
                    continue
                for start, charset in ((0, "cp1252"), (0, "utf-16-le"), (1, "utf-16-le")):
                    offsets = range(start, len(data), BLOCK_BYTES)
                    pieces = (data[offset : offset + BLOCK_BYTES] for offset in offsets)
                    self._add_text(piece.decode(charset, "replace") for piece in pieces)

    def _add_text(self, pieces: Iterable[str]) -> None:
        if self._sink.needs_text:
            self._sink.add_text(map(self._check_deadline, pieces))

    def _check_deadline(self, piece: str) -> str:
        if time.monotonic() > self._deadline:
            raise LimitError(f"the scan is past the limit of {MAX_SECONDS} seconds")
        return piece

    def _count_part(self, depth: int) -> None:
        self._part_count += 1
        if self._part_count > MAX_PARTS:
            raise LimitError(f"the message is past the limit of {MAX_PARTS:,} parts and files")
        if depth > MAX_DEPTH:
            raise LimitError(f"the message is past the limit of {MAX_DEPTH} levels of nesting")

    def _count_expansion(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        for block in blocks:
            self._expanded_bytes += len(block)
            if self._expanded_bytes > MAX_EXPANDED_BYTES:
                raise LimitError("the message's files expand past the limit of 2 GiB")
            yield block

    @contextmanager
    def _spool_file(self, blocks: Iterable[bytes]) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile(dir=self._spool_directory) as file:
            file.writelines(blocks)
            file.flush()
            file.seek(0)
            yield file
