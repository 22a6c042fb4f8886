"""A bounce that leaves is rebuilt from its status fields, so it quotes no body and no Subject."""

import re
from contextlib import suppress
from email.utils import formatdate

from twinseal import limits
from twinseal.directory.replies import REPLY_MESSAGE_ID
from twinseal.errors import LimitError
from twinseal.io.base64_lines import CRLF, LF
from twinseal.io.streams import BlockReader
from twinseal.mail.headers import Headers
from twinseal.mail.multipart import Multipart, get_boundary
from twinseal.mail.outer import generate_boundary, generate_message_id, normalize_fields
from twinseal_gateway.model import Message, ReportedFailure

# RFC 3464 sections 2.2 and 2.3, without the extension fields, which could hold anything.
_STATUS_FIELDS = frozenset(
    {"reporting-mta", "arrival-date", "original-recipient", "final-recipient", "action"}
    | {"status", "remote-mta", "diagnostic-code", "last-attempt-date", "will-retry-until"}
)
_STATUS_TYPES = ("message/delivery-status", "message/global-delivery-status")
_RETURNED_TYPES = (
    "text/rfc822-headers",
    "message/rfc822",
    "message/global-headers",
    "message/global",
)
_RETURNED_FIELDS = ("date", "message-id")

_HEADER = b"""\
From: Mail Delivery System <MAILER-DAEMON@%(domain)s>
To: undisclosed-recipients:;
Date: %(date)s
Message-ID: %(message_id)s
Auto-Submitted: auto-replied
MIME-Version: 1.0
"""
_WITHHELD = b"""\
Subject: Automatic message withheld

An automatic message to you was withheld, because it could not be encrypted.
"""
_REPORT = b"""\
%(references)sSubject: Mail delivery report
Content-Type: multipart/report; report-type=delivery-status;
 boundary="%(boundary)s"

--%(boundary)s
Content-Type: text/plain; charset=utf-8
Content-Transfer-Encoding: 8bit

This is a report on a message that you sent. Its subject and content are
left out, because this report is not encrypted.

%(returned)s
%(status)s
--%(boundary)s
Content-Type: message/delivery-status

%(status)s
--%(boundary)s
Content-Type: text/rfc822-headers

%(returned)s
--%(boundary)s--
"""


def is_report(headers: Headers) -> bool:
    return headers.content_type == "multipart/report"


def build_redacted_report(message: Message, domain: str) -> bytes:
    status, returned = _extract_report_fields(message)
    if REPLY_MESSAGE_ID.search(returned.decode(errors="replace")):
        status = LF.join(map(_hide_alias_member, re.split(rb"(?<=\n)\n", status)))
    values = {
        b"domain": domain.encode(),
        b"date": formatdate(usegmt=True).encode(),
        b"message_id": generate_message_id(domain).encode(),
        b"boundary": generate_boundary(),
        b"status": status,
        b"returned": returned,
        b"references": _format_references(returned),
    }
    return ((_HEADER + (_REPORT if status else _WITHHELD)) % values).replace(LF, CRLF)


def _hide_alias_member(fields: bytes) -> bytes:
    """The writer of a reply from the reader learns only of the address that they wrote to."""
    group = Headers(fields)
    original = group.get_values("original-recipient")[:1]
    if not original or original == group.get_values("final-recipient"):
        return fields
    kept = normalize_fields(group, ("action", "status"))
    return f"Final-Recipient: {original[0]}\n".encode(errors="replace") + kept


def list_failures(message: Message) -> list[ReportedFailure]:
    """The recipients whose Action is `failed` in the report `message` (RFC 3464 section 2.3)."""

    def get_value(fields: Headers, name: str) -> str:
        value = "".join(fields.get_values(name)[:1])
        return value.partition(";")[2].strip()  # it follows its type, such as rfc822

    status, returned = _extract_report_fields(message)
    if not (message_ids := Headers(returned).get_values("message-id")):
        return []
    groups = list(map(Headers, status.split(LF + LF, limits.RECIPIENTS + 1)))
    return [
        ReportedFailure(
            message_ids[0],
            recipient.strip("<>"),
            get_value(groups[0], "reporting-mta"),
            get_value(group, "diagnostic-code") or "".join(group.get_values("status")),
        )
        for group in groups
        if "".join(group.get_values("action")).lower().startswith("failed")
        # The first is the address that was sent to, unless the other server has forwarded it.
        for recipient in {get_value(group, f"{each}-recipient") for each in ("final", "original")}
        if recipient
    ]


def _format_references(returned: bytes) -> bytes:
    """So that the sender's mail client shows the report with the message that failed."""
    match = re.search(rb"(?im)^message-id:\s*(<[!-;=?-~]{1,900}>)", returned)
    return b"In-Reply-To: %s\nReferences: %s\n" % (match[1], match[1]) if match else b""


def _extract_report_fields(message: Message) -> tuple[bytes, bytes]:
    status = returned = b""
    boundary = get_boundary(message.headers)
    with suppress(LimitError):
        for part, content in (
            Multipart(message.read_body(), boundary).read_parts() if boundary else ()
        ):
            content_type = part.content_type
            if content_type in _STATUS_TYPES:
                groups = bytes(content.read(limits.HEADER_BYTES)).replace(CRLF, LF).split(LF + LF)
                allowed = (normalize_fields(Headers(group), _STATUS_FIELDS) for group in groups)
                status = LF.join(filter(None, allowed))
            elif content_type in _RETURNED_TYPES:
                returned = normalize_fields(Headers.read(BlockReader(content)), _RETURNED_FIELDS)
    return status, returned
