"""The outer message: Python and TypeScript must extract the same container, or both reject it."""

import hashlib
import io
import os
import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from fuzz.inputs import encode_repeat, expand_repeats, require_invariant, split_into_blocks
from fuzz.typescript import VECTORS
from twinseal.errors import LimitError, NotMailError, OpenFailedError
from twinseal.io.streams import BlockReader
from twinseal.mail.headers import Headers
from twinseal.mail.outer import NotSealedError, build_outer_fields, find_container, is_only_sealed
from twinseal.mail.saved import read_saved_headers
from twinseal_cli.search.export import _encode_mbox_entry

_CONTAINER = b"dHdpbnNlYWwvdjEKAAFjAAF4cGF5bG9hZA=="  # a header that parses, and a little more
_PART = (
    b"Content-Type: a/b; name=message.twinseal\nContent-Transfer-Encoding: base64\n\n" + _CONTAINER
)
DICTIONARY = [
    *(b"From ", b"\nFrom ", b"\n>From "),
    *(b"\r", b"\n", b"\r\n", b"\n\n", b"\n ", b"\t", b" ", b"\0", b"\x0b", b"\x0c", b"\x1c"),
    *(bytes([each]) for each in b"\"\\()<>;:=/*'%-"),
    *(b"\xef\xbb\xbf", b"\xff", b"\xc3\xa9", b"\xc2\xa0", b"\xc2\x85", b"\xe2\x80\xa8", b"From "),
    *(b">From ", b"--", b"\n--b\n", b"\n--b--\n", b"; boundary=b", b"; name=", b"; filename="),
    *(b"*=utf-8''", b"*0=", b"*1*=", b"message.twinseal", b'"message.twinseal"', b"base64"),
    *(b"Content-Type: multipart/mixed", b"Content-Disposition: x", b"twinseal/v"),
    *(b"Content-Transfer-Encoding: base64\n", b"\n--b\n" + _PART, encode_repeat(b"\n--b\n", 99)),
]


def generate_seeds():
    small = b"Content-Type: multipart/mixed; boundary=b\n\n--b\n" + _PART + b"\n--b--\n"
    messages = [small, small.replace(b"\n", b"\r\n").replace(b"=b", b'="b"')]
    for path in sorted((VECTORS / "cases").glob("mail-*")):
        short = re.sub(rb"(?:[\w+/=]{60,} ?\r?\n)+.*", _CONTAINER + b"\r\n", path.read_bytes())
        messages.append(re.sub(rb"=_twinseal_\w+", b"b", short))
    corpus = os.environ.get("TWINSEAL_CORPUS")
    for path in sorted(Path(corpus).rglob("*.eml")) if corpus else []:
        message = path.read_bytes()[:3000]
        messages.append(message)
        # Other programs' structure, with a container in its first part.
        messages.append(re.sub(rb"(\n--.+\n)", rb"\1" + _PART + rb"\1", message, count=1))
    return (
        bytes([split_pattern % 256]) + message for split_pattern, message in enumerate(messages)
    )


def _extract_in_python(blocks):
    try:
        container = b"".join(find_container(blocks)[1])
    except OpenFailedError as error:
        is_plain = isinstance(error, NotSealedError) or "bare CR" in str(error)  # only a hint
        return {"outcome": "not sealed" if is_plain else str(error.stage)}
    return {"outcome": "found", "sha256": hashlib.sha256(container).hexdigest()}


def _is_sealed_for_gateway(blocks):
    with suppress(NotMailError, LimitError):
        read_saved_headers(BlockReader(blocks))
    reader = BlockReader(blocks)
    try:
        headers = Headers.read(reader)
    except LimitError:
        return False
    headers.get_addresses("to", "cc", "reply-to")
    copied = build_outer_fields(headers, None)
    require_invariant(
        b"\n\n" not in copied and b"\r" not in copied, "a copied field ends the headers"
    )
    return is_only_sealed(headers, reader, is_link_allowed=bool)


def _check_mbox_entry(message):
    entry = b"".join(_encode_mbox_entry(io.BytesIO(message), datetime.min))
    require_invariant(b"\nFrom " not in entry, "a line of a message starts another in an mbox")
    require_invariant(entry.endswith(b"\n\n"), "an mbox entry does not end in an empty line")


def check_input(data, typescript):
    message = expand_repeats(data[1:])
    _check_mbox_entry(message)
    blocks = split_into_blocks(message, sum(data[:1]))
    python_result, typescript_result = (
        _extract_in_python(blocks),
        typescript.call_function("containerIn", message),
    )
    require_invariant(
        python_result == typescript_result,
        f"Python says {python_result['outcome']}, TypeScript {typescript_result['outcome']}",
    )
    if _is_sealed_for_gateway(blocks):
        require_invariant(
            python_result["outcome"] == "found", "the gateway sees a container that no reader does"
        )
        return "sealed and nothing else"
    return python_result["outcome"]
