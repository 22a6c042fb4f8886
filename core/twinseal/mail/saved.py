"""Validating that a file is a saved mail message, with a specific error if it is not."""

import re

from twinseal.errors import NotMailError
from twinseal.io.streams import BlockReader
from twinseal.mail.headers import Headers

_MAIL_FIELDS = (
    *("from", "to", "cc", "bcc", "subject", "message-id", "received", "return-path"),
    *("mime-version", "content-type", "content-transfer-encoding"),
)
_NOT_MAIL = "the input is not a mail message; to send it as a file, use `seal --attach FILE`"


def read_saved_headers(reader: BlockReader) -> Headers:
    start = reader.peek(1024)
    if start.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise NotMailError("the input is UTF-16, which mail never is; save it as UTF-8")
    if re.match(rb"(\xef\xbb\xbf)?\s+[!-9;-~]+:", start):
        raise NotMailError("white space comes before the headers, and hides them; remove it")
    if not any(field.name for field in Headers(start).fields[:1]):
        raise NotMailError(_NOT_MAIL)
    headers = Headers.read(reader)
    if headers.has_bare_cr:
        raise NotMailError("a header line ends in a bare CR; save it with LF or CRLF line ends")
    if not headers.get_values(*_MAIL_FIELDS):
        raise NotMailError(_NOT_MAIL)
    return headers
