"""Building outgoing messages from streams, and the gateway's own notices."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from email.utils import formatdate
from itertools import chain

from twinseal.io.background_writer import BackgroundWriter, WriteFunction
from twinseal.io.base64_lines import CRLF, LF
from twinseal.io.line_endings import normalize_line_endings
from twinseal.io.streams import Piece
from twinseal.mail.outer import generate_boundary, generate_message_id
from twinseal_gateway.model import Message, OutgoingMessage, RelayPermission

_NOTICE = """\
From: Twinseal gateway <postmaster@{domain}>
To: undisclosed-recipients:;
Subject: {subject}
Date: {date}
Message-ID: {message_id}
Auto-Submitted: auto-generated
MIME-Version: 1.0
Content-Type: multipart/mixed; boundary="{boundary}"

--{boundary}
Content-Type: text/plain; charset=utf-8
Content-Transfer-Encoding: 8bit

{text}
"""
_ATTACHMENT = """
--{boundary}
Content-Type: message/rfc822
Content-Disposition: attachment; filename="{filename}"
Content-Transfer-Encoding: 8bit

"""


@dataclass(frozen=True, kw_only=True)
class ObservedMessage(OutgoingMessage):
    on_possible_delivery: Callable[[], None]  # called if the MTA has accepted it, or may have


@dataclass(frozen=True)
class RelayWriter:
    """The `write_to` of a copy that is `header` followed by the unmodified body of `message`."""

    header: bytes
    message: Message
    normalizes_line_endings: bool

    def __call__(self, write: WriteFunction) -> None:
        blocks: Iterable[bytes] = chain([self.header], self.message.read_body())
        if self.normalizes_line_endings:
            blocks = normalize_line_endings(blocks)
        with BackgroundWriter() as writer:
            writer.write_all(blocks, write)


def build_copy(
    read_pieces: Callable[[], Iterable[Piece]],
    recipients: Sequence[str],
    sender: str,
    permission: RelayPermission,
    treatment: str,
) -> OutgoingMessage:
    """`read_pieces` is called each time that the copy is written."""

    def write_to(write: WriteFunction) -> None:
        with BackgroundWriter() as writer:
            writer.write_all(read_pieces(), write)

    return OutgoingMessage(recipients, sender, permission, treatment, write_to)


def wrap_as_attachment(
    domain: str, subject: str, text: str, message: Iterable[bytes]
) -> Iterator[bytes]:
    """A notice from the gateway, with `message` attached."""
    return build_notice(domain, subject, text, {"message.eml": message})


def build_notice(
    domain: str, subject: str, text: str, attachments: Mapping[str, Iterable[bytes]]
) -> Iterator[bytes]:
    """A message from the gateway itself. `attachments` maps file names to messages."""
    boundary = generate_boundary().decode()
    fields = {"date": formatdate(usegmt=True), "message_id": generate_message_id(domain)}
    notice = _NOTICE.format(domain=domain, subject=subject, text=text, boundary=boundary, **fields)
    yield notice.encode(errors="replace").replace(LF, CRLF)
    for filename, message in attachments.items():
        yield _ATTACHMENT.format(boundary=boundary, filename=filename).encode().replace(LF, CRLF)
        yield from message
    yield f"\r\n--{boundary}--\r\n".encode()
