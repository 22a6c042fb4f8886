"""Sealed messages that another message carries as attachments."""

import binascii
from collections.abc import Iterable, Iterator
from contextlib import suppress

from twinseal.errors import LimitError
from twinseal.io.base64_lines import decode_stream
from twinseal.io.streams import BlockReader, split_line_blocks
from twinseal.mail.headers import Headers
from twinseal.mail.multipart import Multipart, get_boundary
from twinseal.mail.outer import is_base64, is_named_container

_MAX_DEPTH = 16
# Some clients label a saved message as a generic file, or as text.
_MESSAGE_TYPES = ("message/rfc822", "message/global", "application/octet-stream")

type AttachedContainer = tuple[Headers, Iterator[bytes]]


def find_attached_containers(source: Iterable[bytes]) -> Iterator[AttachedContainer]:
    """Yield each container at any depth, with the headers of the message that holds it.

    A container can be read only until the next one is requested.
    """
    return _search_message(source, 0)


def _search_message(source: Iterable[bytes], depth: int) -> Iterator[AttachedContainer]:
    reader = BlockReader(source)
    with suppress(LimitError):  # such as a binary attachment, which has no end of headers
        headers = Headers.read(reader)
        yield from _search_entity(headers, reader, headers, depth)


def _search_entity(
    headers: Headers, body: Iterable[bytes], message_headers: Headers, depth: int
) -> Iterator[AttachedContainer]:
    if depth > _MAX_DEPTH:
        return
    if boundary := get_boundary(headers):
        for part_headers, content in Multipart(body, boundary).read_parts():
            yield from _search_entity(part_headers, content, message_headers, depth + 1)
    elif is_named_container(headers) and is_base64(headers):
        if depth > 1:  # a direct child is the message's own container
            yield message_headers, decode_stream(body)
    elif is_possible_message(headers):
        yield from _search_message(decode_body(headers, body), depth + 1)


def is_possible_message(headers: Headers) -> bool:
    content_type, parameters = headers.parse_mime_field("content-type")
    disposition = headers.parse_mime_field("content-disposition").parameters
    filename = disposition.get("filename", parameters.get("name", ""))
    return content_type in _MESSAGE_TYPES or filename.lower().endswith(".eml")


def decode_body(headers: Headers, body: Iterable[bytes]) -> Iterable[bytes]:
    match headers.parse_mime_field("content-transfer-encoding").value:
        case "base64":
            return decode_stream(body)
        case "quoted-printable":
            return map(binascii.a2b_qp, split_line_blocks(body))
    return body
