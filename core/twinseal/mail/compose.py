"""Streaming construction of a MIME message with attachments."""

import binascii
import mimetypes
import re
from collections.abc import Iterable, Iterator, Sequence
from email.header import Header
from email.utils import encode_rfc2231, formatdate
from typing import NamedTuple

from twinseal.address import get_domain
from twinseal.io.base64_lines import CRLF, LF, encode_stream
from twinseal.mail.outer import generate_boundary, generate_message_id

# Text that needs no encoding. A reader would decode "=?", and could find a line end inside it.
_PLAIN = re.compile(r'(?!.*(=\?|["\\]))[ -~]{0,200}')


class Attachment(NamedTuple):
    filename: str
    content: Iterable[bytes]


def compose_message(
    author: str,
    recipients: Sequence[str],
    subject: str,
    text: str,
    attachments: Iterable[Attachment] = (),
) -> Iterator[bytes]:
    """Yield a message with CRLF line ends. `author` and `recipients` must be canonical."""
    boundary = generate_boundary().decode()
    subject = _join_lines(subject)
    yield _encode_header_block(
        f"From: {author}",
        "To: " + (",\n ".join(recipients) or "undisclosed-recipients:;"),
        f"Subject: {subject if _PLAIN.fullmatch(subject) else Header(subject, 'utf-8').encode()}",
        f"Date: {formatdate(localtime=True)}",
        f"Message-ID: {generate_message_id(get_domain(author))}",
        "MIME-Version: 1.0",
        f'Content-Type: multipart/mixed; boundary="{boundary}"',
    )
    yield _encode_header_block(
        f"--{boundary}",
        "Content-Type: text/plain; charset=utf-8",
        "Content-Transfer-Encoding: quoted-printable",
    )
    lines = LF.join(text.encode(errors="replace").splitlines()) + LF
    yield binascii.b2a_qp(lines).replace(LF, CRLF) + CRLF
    for attachment in attachments:
        yield _encode_header_block(
            f"--{boundary}",
            f"Content-Type: {_guess_content_type(attachment.filename)}",
            f"Content-Disposition: attachment;\n {_format_filename_parameter(attachment.filename)}",
            "Content-Transfer-Encoding: base64",
        )
        yield from map(bytes, encode_stream(attachment.content, CRLF))
        yield CRLF
    yield f"--{boundary}--\r\n".encode()


def _join_lines(text: str) -> str:
    return " ".join(text.encode(errors="replace").decode().splitlines())


def _encode_header_block(*lines: str) -> bytes:
    return "\n".join([*lines, "\n"]).encode().replace(LF, CRLF)


def _format_filename_parameter(filename: str) -> str:
    name = _join_lines(filename)
    if _PLAIN.fullmatch(name):
        return f'filename="{name}"'
    return f"filename*={encode_rfc2231(name, 'utf-8')}"


def _guess_content_type(filename: str) -> str:
    content_type, compression = mimetypes.guess_type(filename)
    # RFC 2045 section 6.4 forbids base64 for the composite types.
    if not content_type or compression or content_type.startswith(("message/", "multipart/")):
        return "application/octet-stream"
    return content_type
