"""The outer message: a fixed notice, and the container as an attachment."""

import binascii
import os
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress

from twinseal import limits
from twinseal.address import get_domain
from twinseal.container.header import ANY_VERSION, Header
from twinseal.errors import LimitError, OpenFailedError, Stage
from twinseal.io.base64_lines import ALPHABET, CRLF, LF, decode_stream
from twinseal.io.streams import BlockReader
from twinseal.mail.headers import BARE_CR_MESSAGE, Field, Headers
from twinseal.mail.multipart import Multipart, get_boundary
from twinseal.mail.notices import Language, encode_text_part, find_reader_url, format_notice

FILENAME = "message.twinseal"
SUBJECT = "Sealed message"
# Thunderbird previews a collapsed thread with the first 300 characters, and the padding keeps the
# command out of them. Only the notice's words are compared.
NOTICE = b"""\
This message is sealed with Twinseal: only its recipients can read it.

It opens by itself in Thunderbird with the Twinseal add-on.%s
Otherwise, save the message or its attachment, and run:

twinseal open --key YOUR.key message.twinseal
""" % (b" " * 170)
_MAX_NOTICE_BYTES = 4 * limits.KIB
_LINK = re.compile(rb"/read\?m=(?:3D)?[0-9a-f]")  # 3D if it is in quoted-printable
# Needed for delivery, replies and threading. Auto-Submitted stops loops (RFC 3834 section 2).
COPIED_FIELDS = frozenset(
    {"from", "sender", "reply-to", "to", "cc", "date", "auto-submitted"}
    | {"message-id", "in-reply-to", "references"}
)
_PREAMBLES: tuple[list[bytes], ...] = (
    [],
    b"This is a multi-part message in MIME format.".split(),
)  # Thunderbird's
_FOLD = re.compile(rb"([^\n]{1,900}[^ \t\n])(?=[ \t]+[^ \t\n])|([^\n]{1,900},)(?=[^\n])")
_BEFORE_CONTAINER = b"""\
MIME-Version: 1.0
Content-Type: multipart/mixed; boundary="%(boundary)s"

--%(boundary)s
%(notice)s
--%(boundary)s
Content-Type: application/octet-stream; name="%(filename)s"
Content-Disposition: attachment; filename="%(filename)s"
Content-Transfer-Encoding: base64

"""


class NotSealedError(OpenFailedError):
    def __init__(self) -> None:
        super().__init__(Stage.MAIL, f"this is not sealed mail: it has no {FILENAME} attachment")


class LinkNoticeError(NotSealedError):
    def __init__(self) -> None:
        OpenFailedError.__init__(self, Stage.MAIL, f"this mail has a link in place of {FILENAME}")


def generate_boundary() -> bytes:
    return b"=_twinseal_" + os.urandom(12).hex().encode()


def generate_message_id(domain: str) -> str:
    return f"<{os.urandom(16).hex()}@{domain}>"


def normalize_fields(headers: Headers, names: Collection[str]) -> bytes:
    """Return the fields in `names`, refolded and with LF line ends, to copy to another message."""
    return b"".join(map(_normalize_field, headers.select_fields(*names)))


def build_outer_fields(inner: Headers, subject: str | None) -> bytes:
    """Build the unencrypted header fields. If `subject` is None, the inner Subject is copied."""
    header_block = normalize_fields(
        inner, COPIED_FIELDS if subject else COPIED_FIELDS | {"subject"}
    )
    if not inner.get_values("date"):
        from email.utils import formatdate  # slow to import, and nearly all mail has a Date

        header_block += f"Date: {formatdate(usegmt=True)}\n".encode()
    if not inner.get_values("message-id"):
        domain = get_domain(inner.author or "twinseal.invalid")
        header_block += f"Message-ID: {generate_message_id(domain)}\n".encode()
    return header_block + (f"Subject: {subject}\n".encode() if subject else b"")


def build_visible_fields(inner: Headers, *, show_subject: bool) -> bytes:
    """The outer fields of sealed mail, with LF line ends."""
    fields = build_outer_fields(inner, None if show_subject else SUBJECT)
    if len(fields.replace(LF, CRLF)) > limits.OUTER_FIELD_BYTES:
        raise LimitError(
            "the fields that stay visible, such as To and References, are past the limit of 960 KiB"
        )
    return fields


def build_container_wrapper(
    fields: bytes, line_end: bytes, reader: str | None, language: Language
) -> tuple[bytes, bytes]:
    """Return the outer message's bytes before and after the base64 container.

    Only the notice for a `reader` has a `language`: released gateways know no other for keys.
    """
    boundary = generate_boundary()
    notice = format_notice("attachment", language, url=reader) if reader else NOTICE.decode()
    prefix = fields + _BEFORE_CONTAINER % {
        b"boundary": boundary,
        b"notice": encode_text_part(notice),
        b"filename": FILENAME.encode(),
    }
    return prefix.replace(LF, line_end), b"--" + boundary + b"--" + line_end


def find_container(source: Iterable[bytes]) -> tuple[Headers | None, Iterator[bytes]]:
    """Return the outer headers (None for a bare container) and the container's blocks.

    The caller must exhaust the iterator, which raises at the end if there is a second container.
    """
    reader = BlockReader(source)
    if reader.peek(len(ANY_VERSION)) == ANY_VERSION:
        return None, reader
    try:
        headers = Headers.read(reader)
    except LimitError:
        raise NotSealedError from None
    if headers.has_bare_cr and LF not in headers.raw:
        raise OpenFailedError(Stage.MAIL, BARE_CR_MESSAGE)
    return headers, _extract_container(headers, reader)


def _extract_container(headers: Headers, body: Iterable[bytes]) -> Iterator[bytes]:
    is_found = False
    if boundary := get_boundary(headers):
        try:
            for part, content in Multipart(body, boundary).read_parts():
                if not is_named_container(part):
                    continue
                if is_found or not is_base64(part):
                    reason = "twice" if is_found else "in an encoding other than base64"
                    raise OpenFailedError(Stage.MAIL, f"the message holds {FILENAME} {reason}")
                is_found = True
                yield from decode_stream(content)
        except LimitError as error:
            if is_found:
                raise OpenFailedError(Stage.MAIL, str(error)) from None
    elif _LINK.search(BlockReader(body).peek(_MAX_NOTICE_BYTES)):
        raise LinkNoticeError
    if not is_found:
        raise NotSealedError


def is_only_sealed(
    headers: Headers,
    body: Iterable[bytes],
    *,
    any_subject: bool = False,
    is_link_allowed: Callable[[str], bool] = lambda _url: False,
) -> bool:
    """Whether the message has only the fixed subject, a notice and a container.

    A notice's URL could carry arbitrary text or be malicious, so `is_link_allowed` must accept it.
    """
    boundary = get_boundary(headers)
    if not boundary or not (any_subject or headers.get_values("subject") == [SUBJECT]):
        return False
    multipart = Multipart(body, boundary)
    parts = multipart.read_parts()
    with suppress(OpenFailedError, LimitError, StopIteration):
        if _read_words(multipart.read_preamble()) in _PREAMBLES and _is_notice(
            *next(parts), is_link_allowed
        ):
            part, content = next(parts)
            container = BlockReader(decode_stream(map(_require_base64, content)))
            Header.read(container)
            deque(map(_require_base64, content), maxlen=0)
            return (
                is_named_container(part)
                and is_base64(part)
                and next(parts, None) is None
                and _read_words(multipart.read_epilogue()) == []
            )
    return False


def _is_notice(part: Headers, body: BlockReader, may_link: Callable[[str], bool]) -> bool:
    text = bytes(body.read(_MAX_NOTICE_BYTES))
    if body.read(1):
        return False
    if part.parse_mime_field("content-transfer-encoding").value == "quoted-printable":
        text = binascii.a2b_qp(text)
    if (words := text.split()) == NOTICE.split():
        return True
    return (url := find_reader_url(words)) is not None and may_link(url)


def _require_base64(block: bytes) -> bytes:
    if block.translate(None, ALPHABET + b"=\r\n"):
        raise NotSealedError
    return block


def _read_words(reader: BlockReader) -> list[bytes] | None:
    text = bytes(reader.read(4 * len(NOTICE)))
    return None if reader.read(1) else text.split()


def is_named_container(part: Headers) -> bool:
    name = part.parse_mime_field("content-type").parameters.get("name")
    return part.parse_mime_field("content-disposition").parameters.get("filename", name) == FILENAME


def is_base64(part: Headers) -> bool:
    return part.parse_mime_field("content-transfer-encoding").value == "base64"


def _normalize_field(field: Field) -> bytes:
    """Return `field` with LF line ends, and with overlong lines folded where possible."""
    lines = []
    for line in field.raw.replace(CRLF, LF).replace(b"\r", b" ").rstrip(LF).split(LF):
        offset, indent = 0, b""
        while len(line) - offset > limits.LINE_BYTES - 1 and (match := _FOLD.match(line, offset)):
            lines.append(indent + match[0])
            offset, indent = match.end(), b" " if match[2] else b""
        lines.append(indent + line[offset:])
    return LF.join(lines) + LF
