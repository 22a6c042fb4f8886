"""Keeping an opened message in the same thread as its sealed copies."""

import re
from collections.abc import Callable, Iterable, Iterator

from twinseal.io.base64_lines import CRLF
from twinseal.io.streams import BlockReader
from twinseal.mail.headers import Headers

MESSAGE_ID = re.compile(r"<[!-;=?-~]{1,900}>")


def _find_message_ids(headers: Headers, name: str) -> list[str]:
    return MESSAGE_ID.findall(" ".join(headers.get_values(name)))


def read_referencing_message(
    outer: Headers, read_message: Callable[[], Iterable[bytes]]
) -> Iterator[bytes]:
    """Yield the opened message, with the outer Message-ID in References if the inner one differs.

    Thunderbird assigns the outer ID after the add-on has sealed, and the sender's Sent copy is
    indexed by it. A reply copies References (RFC 5322 section 3.6.4), so it then names both IDs.
    """
    reader = BlockReader(read_message())
    inner = Headers.read(reader)
    outer_ids = _find_message_ids(outer, "message-id")[:1]
    inner_ids = _find_message_ids(inner, "message-id")[:1]
    if outer_ids and inner_ids and outer_ids != inner_ids:
        parents = _find_message_ids(inner, "references") or _find_message_ids(inner, "in-reply-to")
        yield b"References: " + "\r\n ".join([*parents, *outer_ids]).encode() + CRLF
        yield inner.remove_fields("references")
    else:
        yield inner.raw
    yield from reader
