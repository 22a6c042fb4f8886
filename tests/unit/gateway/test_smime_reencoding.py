"""Base64 for the 8-bit parts of a message that is signed with S/MIME."""

import email
import io

import pytest

from twinseal_gateway.methods.smime.reencoding import read_relay_safe_message
from twinseal_gateway.model import Message

CONTENT = b"caf\xc3\xa9\r\n"
TEXT = b"Content-Type: text/plain; charset=utf-8\r\n\r\n" + CONTENT
ATTACHED = b"Content-Type: message/rfc822\r\n\r\n"
MULTIPART = b"Content-Type: multipart/mixed; boundary=b\r\n\r\n--b\r\n%s\r\n--b--\r\n"


@pytest.mark.parametrize(
    "original",
    [TEXT, ATTACHED + TEXT, ATTACHED * 2 + TEXT, MULTIPART % TEXT, MULTIPART % (ATTACHED + TEXT)],
)
def test_nested_8bit_text_becomes_ascii_and_keeps_its_content(original):
    headers, body = read_relay_safe_message(Message(io.BytesIO(original)))
    encoded = headers.raw + b"".join(body)
    assert encoded.isascii()
    *_, text = email.message_from_bytes(encoded).walk()
    assert text.get_payload(decode=True) == CONTENT
