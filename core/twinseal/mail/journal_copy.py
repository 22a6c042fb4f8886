"""Reading an opened journal copy: an envelope as text, and one attached message."""

import re
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from twinseal import limits
from twinseal.errors import LimitError
from twinseal.mail.file_entity import FileEntity

_ENVELOPE_LINE = re.compile(r"(Origin|Sender|Login|Recipient): <?(.*?)>?")


class JournalCopy(NamedTuple):
    origin: str
    sender: str
    login: str
    recipients: list[str]  # blind ones too
    message: FileEntity


def parse_journal_copy(entity: FileEntity) -> JournalCopy | None:
    """None if `entity` has any other content. The caller checks that a gateway signed it."""
    if entity.headers.get_values("subject") != ["Journal"]:
        return None
    with suppress(LimitError):
        parts = list(islice(entity.iterate_parts(), 3))
        if [each.headers.content_type for each in parts] != ["text/plain", "message/rfc822"]:
            return None
        envelope, attached = parts[0].body, parts[1].body
        if envelope.stop - envelope.start > limits.HEADER_BYTES:
            return None
        text = b"".join(envelope.read_blocks()).decode(errors="replace")
        lines = [_ENVELOPE_LINE.fullmatch(each) for each in text.strip().split("\r\n")]
        if all(lines):
            fields = [(each[1], each[2]) for each in lines if each]
            origin, sender, login = (dict(fields).get(n, "") for n in ("Origin", "Sender", "Login"))
            recipients = [value for name, value in fields if name == "Recipient"]
            # The last line end belongs to the delimiter (RFC 2046 section 5.1.1).
            message = FileEntity(entity.file, attached.start, attached.stop - len(b"\r\n"))
            return JournalCopy(origin, sender, login, recipients, message)
    return None
