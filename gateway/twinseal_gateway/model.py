"""The gateway's inputs and outputs."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import IO, NamedTuple

from twinseal import limits
from twinseal.io.background_writer import WriteFunction
from twinseal.io.streams import BLOCK_BYTES, BlockReader
from twinseal.mail.headers import Headers
from twinseal.tracking.events import parse_next_queue_id

# Exim's router self_aliases prefixes these recipients. A forged prefix only adds a second pass.
SELF_ALIAS_PREFIX = "twinseal-alias="


class Origin(StrEnum):
    """How the MTA received the message. It comes from the MTA, never from a header."""

    SUBMITTED = "submitted"  # by a user who logged in
    LOCAL = "local"  # by a program on the mail server, which proves nothing about its sender
    FORWARDED = "forwarded"  # on its way out through an alias
    BOUNCE = "bounce"  # written on the mail server, with no sender: also automatic replies
    INBOUND = "inbound"

    @property
    def is_first_hop(self) -> bool:
        """One of this site's users or programs has just sent it."""
        return self in (Origin.SUBMITTED, Origin.LOCAL)

    @property
    def is_leaving(self) -> bool:
        """The MTA has already routed it outside, so no recipient counts as local."""
        return self is Origin.FORWARDED


class RelayPermission(StrEnum):
    """Where the MTA may relay a copy. The value is the login for its re-injection."""

    ANYWHERE = "anywhere"
    TLS = "tls"  # may leave, but only over TLS with a verified certificate
    INSIDE = "inside"  # must pass the gateway again before it may leave
    MAILBOX = "mailbox"  # like INSIDE, for recipients whose aliases are expanded already

    @property
    def may_leave(self) -> bool:
        return self in (RelayPermission.ANYWHERE, RelayPermission.TLS)


@dataclass
class DsnRequest:
    """A client's ESMTP parameters for delivery status notifications (RFC 3461), as it sent them."""

    mail_parameters: list[str] = field(default_factory=list)  # RET and ENVID
    recipient_parameters: dict[str, list[str]] = field(default_factory=dict)  # NOTIFY and ORCPT


class MtaAction(NamedTuple):
    """HOLD, FILTER, REDIRECT or BCC from one of Postfix's tables, which the copies inherit."""

    name: str
    argument: str


class SentCopy(NamedTuple):
    start_time: float
    treatment: str
    replies: Mapping[str, Reply]


class ReportedFailure(NamedTuple):
    """A recipient for whom another server's delivery status notification reports a failure."""

    message_id: str
    recipient: str
    reporting_host: str
    diagnostic: str


@dataclass
class MessageTrail:
    """What tracking reports of a message. All of its passes through the gateway add to it."""

    results: list[Sequence[RecipientResult]] = field(default_factory=list)  # as the passes end
    copies: list[SentCopy] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)  # by member
    verdicts: dict[str, str] = field(default_factory=dict)  # by recipient, for incoming ciphertext
    end_to_end: set[str] = field(default_factory=set)  # recipients of the sender's own ciphertext
    failures: list[ReportedFailure] = field(default_factory=list)  # if the message is a bounce

    def add_members(self, members_by_alias: Mapping[str, Iterable[str]]) -> None:
        for alias, members in members_by_alias.items():
            self.aliases |= {each: alias for each in members if each != alias}


@dataclass(frozen=True)
class Envelope:
    origin: Origin
    login: str
    sender: str
    recipients: Sequence[str]
    all_or_nothing: bool = False  # the MTA takes one reply, so if anyone is refused, all are
    queue_id: str = ""  # the MTA's queue id, for the log
    # The second pass of a message, for the members of a local alias. `origin` and `login` are
    # those of the first pass.
    is_expanded: bool = False
    is_final: bool = False  # the recipients are mailboxes, so no alias applies to them again
    has_no_mailbox: bool = False  # the MTA has no mailbox or alias for the recipients
    # Recipients whose alias names their own mailbox and other local addresses: `carol: carol, dan`.
    self_aliases: frozenset[str] = frozenset()
    served_digests: frozenset[str] = frozenset()  # recipients who had a copy on the first pass
    dsn: DsnRequest = field(default_factory=DsnRequest)
    actions: tuple[MtaAction, ...] = ()  # in the order of Postfix's evaluation
    trail: MessageTrail = field(default_factory=MessageTrail, compare=False, repr=False)


def digest_address(address: str) -> str:
    """Short enough for a hundred to fit in an SMTP parameter."""
    return hashlib.sha256(address.lower().encode(errors="surrogateescape")).hexdigest()[:12]


def digest_co_recipient(address: str) -> str:
    """Marks a recipient of the very copy that the MTA returns for another recipient."""
    return "c" + digest_address(address)


class Reply(NamedTuple):
    """An SMTP reply. The text starts with an enhanced status code (RFC 3463)."""

    code: int
    text: str

    def __str__(self) -> str:
        line = " ".join(self.text.split()).encode("ascii", "backslashreplace").decode()
        return f"{self.code} {line[:500]}"  # RFC 5321 section 4.5.3.1.5

    @property
    def reason(self) -> str:
        """The text without its status code."""
        return self.text.partition(" ")[2]

    @property
    def outcome(self) -> str:
        return {2: "delivered", 5: "refused"}.get(self.code // 100, "deferred")


INTERNAL_ERROR = Reply(451, "4.3.0 The encryption gateway had an error; try again later")
ALREADY_SERVED = Reply(250, "2.0.0 The recipient was also addressed directly")
NO_SUCH_MAILBOX = Reply(550, "5.1.1 No such mailbox")
UNCHANGED = Reply(250, "2.0.0 Unchanged, so the mail server delivers it directly")
HOP_REQUIRED = Reply(450, "4.0.0 Deliver this message by LMTP")
END_TO_END_REFUSED = Reply(
    550, "5.7.1 Not sent, as policy refuses mail that the gateway cannot read"
)


def merge_replies(replies: Sequence[Reply]) -> Reply:
    """One reply for all: a deferral first, since it loses nothing, and then a refusal."""
    return min(replies, key=lambda reply: ("deferred", "refused", "delivered").index(reply.outcome))


class RecipientResult(NamedTuple):
    """What became of one recipient. The MTA's reply, the log and the metrics all derive from it."""

    recipient: str
    reply: Reply  # for the MTA
    treatment: str = "none"  # the encryption method, or how else the copy was sent
    rule: str = ""
    key_fingerprint: str = ""
    message_id: str = ""
    queue_id: str = ""
    reported_refusal: Reply | None = None  # mailed to the sender in place of a bounce
    author: str = ""
    content_rules: Sequence[str] = ()

    @property
    def next_queue_id(self) -> str:
        """The queue id of the re-injected copy, from Exim's or Postfix's reply."""
        return parse_next_queue_id(self.reply.text)


@dataclass(frozen=True)
class Rejection:
    """Recipients who are refused or deferred without a copy being sent."""

    recipients: Sequence[str]
    reply: Reply


@dataclass(frozen=True)
class OutgoingMessage:
    recipients: Sequence[str]
    sender: str
    permission: RelayPermission
    treatment: str  # the label in logs and metrics
    write_to: Callable[[WriteFunction], None]  # may be called more than once
    read_plaintext: Callable[[], Iterable[bytes]] | None = (
        None  # reads the plaintext, if it was decrypted
    )
    prerequisite: PrerequisiteMessage | None = None
    needs_alias_pass: bool = True  # the members of an alias may need something else than this
    # A rule may set `journal` or `end_to_end` for an alias's member, which needs their pass too.
    has_obligations: bool = False
    # Recipients of plaintext who have a key, and so must pass the gateway again with their alias.
    key_holders: frozenset[str] = frozenset()
    is_unopened: bool = False  # holds ciphertext that the key of an alias's member may open


class PrerequisiteMessage(NamedTuple):
    """A message that the MTA must accept before the copy that refers to it is sent."""

    copy: OutgoingMessage
    on_delivery: Callable[[], None]


Plan = Iterator[OutgoingMessage | Rejection]


class Message:
    """A spooled message, which can be read any number of times."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool
        self.headers = Headers.read(BlockReader(self.read_blocks()))

    def read_blocks(self, offset: int = 0) -> Iterator[bytes]:
        """Blocks end at line ends, so MIME parsing and base64 decoding need not copy them."""
        while True:
            self._spool.seek(offset + BLOCK_BYTES)
            block_size = BLOCK_BYTES + len(self._spool.readline(limits.LINE_BYTES))
            self._spool.seek(offset)
            if not (block := self._spool.read(block_size)):
                return
            offset += len(block)
            yield block

    def read_body(self) -> Iterator[bytes]:
        return self.read_blocks(len(self.headers.raw))
