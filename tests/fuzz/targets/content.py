"""The readers behind content rules. Unreadable input must be reported, never raise or be missed.

The first byte selects the file's name and packaging. PDF is left out, as PDFium parses it.
"""

import base64
import io
import struct
import zipfile
from pathlib import Path

from fuzz.inputs import encode_repeat, expand_repeats, require_invariant
from twinseal.errors import LimitError
from twinseal_gateway.content.containers import read_ole_streams
from twinseal_gateway.content.scanner import Scanner
from twinseal_gateway.content.settings import ContentRule
from twinseal_gateway.content.xls import extract_cell_numbers
from twinseal_gateway.model import Message

DICTIONARY = [
    *(b"\n", b"\r\n ", b"\0", b"\xff\xfe", b"\xfe\xff", b"\xff\xff\xff\xff", b"PK\3\4", b"PK\5\6"),
    *(b"<", b">", b"&#", b"&#x", b";", b"<!--", b"<![CDATA[", b"<!DOCTYPE x [", b"<style>", b"</"),
    *(b"{", b"}", b"\\", b"\\'", b"\\u", b"\\u-", b"\\uc", b"\\bin", b"\\ansicpg", b"99999", b"="),
    *(b"; charset=utf-7", b"; charset=utf-32", b"; charset=idna", b'<meta charset="hex">'),
    *(b"\x03\x02", b"\x7e\x02", b"\xbd\0", b"\\ud800", encode_repeat(b"<a>", 2000)),
]
_NAMES = ("a.txt", "a.html", "a.rtf", "a.json", "a.ics", "a.eml", "a.docx", "a.xls")
_MESSAGE, _OFFICE_PART, _WORKBOOK = range(len(_NAMES), len(_NAMES) + 3)
_DOCUMENTS = Path(__file__).parents[2] / "unit" / "gateway" / "documents"
_CARD = b"4111 1111 1111 1111"
_SCANNER = Scanner([ContentRule(name="card", action="encrypt", detect="credit-card")])
_ATTACHMENT = b"""Content-Type: application/octet-stream; name="%s"
Content-Transfer-Encoding: base64

%s"""


def generate_seeds():
    texts = {
        "a.txt": ("\ufeff" + _CARD.decode()).encode("utf-16-le"),
        "a.html": b"<html><meta charset=cp1251><b>4111</b>&nbsp;1111&#32;1111 1111<!-- x -->",
        "a.rtf": rb"{\rtf1\ansi\ansicpg1252\uc1 \u52?111 \'31111 {\b 1111} 1111\bin2 xx}",
        "a.json": rb'{"card": "\u0034111 1111\n"}',
        "a.ics": b"BEGIN:VCALENDAR\r\nSUMMARY:4111 11\r\n 11 1111 1111\\n\r\n",
        "a.eml": b"Subject: =?utf-8?q?x?=\nContent-Type: text/html; charset=utf-8\n\n<p>x",
        "a.docx": _build_office_package(b"<w:t>" + _CARD + b"</w:t>"),
        "a.xls": (_DOCUMENTS / "card.xls").read_bytes(),
    }
    yield from (bytes([_NAMES.index(name)]) + text for name, text in texts.items())
    for name in ("card.docx", "card.xlsx", "password.xls"):
        yield bytes([_NAMES.index("a.docx")]) + (_DOCUMENTS / name).read_bytes()
    yield bytes([_MESSAGE]) + (
        b"Content-Type: multipart/mixed; boundary=b\n\n--b\nContent-Type: text/plain; charset=cp850"
        b"\nContent-Transfer-Encoding: quoted-printable\n\n=34111 =\n1111 1111 1111\n--b--\n"
    )
    yield bytes([_OFFICE_PART]) + b'<?xml version="1.0"?><w:p><w:t>4111 &#49;</w:t><w:tab/></w:p>'
    streams = dict(read_ole_streams(io.BytesIO(texts["a.xls"])))
    yield bytes([_WORKBOOK]) + max(streams.values(), key=len)


def _build_office_package(document):
    """Mutating the archive itself rarely gets past its checksums."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("[Content_Types].xml"), "<Types/>")
        archive.writestr(zipfile.ZipInfo("word/document.xml"), document)
    return buffer.getvalue()


def _scan_message(raw):
    match = _SCANNER.find_matches(Message(io.BytesIO(raw)), ["card"]).get("card")
    return "no match" if not match else "unreadable" if match.unreadable_cause else "match"


def check_input(data, _typescript):
    kind, content = sum(data[:1]) % (_WORKBOOK + 1), expand_repeats(data[1:])
    if kind == _WORKBOOK:
        try:
            return "numbers" if "".join(extract_cell_numbers(content)) else "no numbers"
        except struct.error:  # the extractor reports the file as damaged
            return "unreadable"
    if kind == _MESSAGE:
        try:
            return _scan_message(content)
        except LimitError:
            return "past a limit"
    if kind == _OFFICE_PART:
        kind, content = _NAMES.index("a.docx"), _build_office_package(content)
    part = _ATTACHMENT % (_NAMES[kind].encode(), base64.encodebytes(content))
    outcome = _scan_message(part)
    if outcome == "no match":
        pair = b"Content-Type: multipart/mixed; boundary=b\n\n--b\n%s\n--b\n\n%s\n--b--\n"
        is_found = _scan_message(pair % (part, _CARD)) != "no match"
        require_invariant(is_found, "an attachment hides the next part")
    return outcome
