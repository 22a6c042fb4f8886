"""The campaign's message mix."""

import base64
import random
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import chain, cycle

from twinseal.mail.compose import Attachment, compose_message
from twinseal_loadtest.faults import accounts, canaries
from twinseal_loadtest.faults.incoming import Shape
from twinseal_sandbox import samples

_RECIPIENT_WEIGHTS = {
    accounts.OWN_KEY: 30,
    accounts.BEHIND_GATEWAY: 20,
    accounts.PINNED: 20,
    accounts.NO_KEY_INSIDE: 10,
    accounts.OPENPGP: 5,
    accounts.SMIME: 8,
    accounts.SILENT_OCSP: 3,
    accounts.FORWARDED: 5,
    accounts.BY_CODE: 5,
    accounts.BY_LINK: 6,
    accounts.GROUP: 4,
    accounts.REFUSED: 5,
    accounts.LOCAL_ALIAS: 5,
    accounts.DOMAIN_KEY: 3,
    accounts.SILENT_WKD: 3,
}
_MAX_SIZE_WEIGHTS = {20_000: 940, 1_000_000: 57, 20_000_000: 3}
_SPECIAL_INTERVAL = 3  # every Nth message comes from a fixed cycle of special cases
_SPECIAL_MAX_BYTES = 20_000
_ENCODED_TAGS = (
    f"=?utf-8*en?B?{base64.b64encode(b'[secure]').decode()}?=",
    "=?unknown-8bit?Q?=E9_=5Bsecure=5D?=",
    "=?unknown-8bit?Q?=E9?= =?utf-8?Q?=5Bsecure=5D?=",
)
_RECEIPT = b"""\
Subject: Read: %s\r
Content-Type: multipart/report; report-type=disposition-notification; boundary=B\r
\r
--B\r
\r
%s\r
--B\r
Content-Type: message/disposition-notification\r
\r
Disposition: manual-action/MDN-sent-manually; displayed\r
--B--\r
""" % (canaries.SUBJECT, canaries.BODY)


class Kind(Enum):
    ORDINARY = auto()
    TAGGED = auto()  # with [secure] in an encoded word
    READ_RECEIPT = auto()  # with MAIL FROM:<>
    PRESEALED = auto()  # with the author's own key, as the add-on does
    PLAIN_INCOMING = auto()
    REPLY = auto()  # from the reader, through the key server
    ANSWER = auto()  # to a REPLY


_ANY_SIZE = (Kind.PRESEALED, Kind.PLAIN_INCOMING, Kind.REPLY)
_EXTERNAL_SENDERS = {Kind.PLAIN_INCOMING: accounts.PLAIN_SENDER, Kind.REPLY: accounts.CODE_HOLDER}


@dataclass
class Message:
    number: int
    to: list[str]
    size: int
    kind: Kind | Shape = Kind.ORDINARY  # a Shape is OpenPGP or S/MIME mail from outside
    digest: str = ""
    message_ids: list[str] = field(default_factory=list)  # each attempt at a REPLY has its own
    # Attempts that were sent in full and then failed, so that copies may have been queued.
    unacknowledged_count: int = 0
    refusals: dict[str, str] = field(default_factory=dict)  # by recipient

    @property
    def sender(self) -> str:
        """The address in From."""
        if isinstance(self.kind, Shape):
            return self.kind.sender
        return _EXTERNAL_SENDERS.get(self.kind, accounts.AUTHOR)

    def generate_blocks(self) -> Iterator[bytes]:
        subject, text = canaries.SUBJECT.decode(), canaries.BODY.decode()
        if self.kind is Kind.READ_RECEIPT:
            return iter([_RECEIPT])
        if self.kind is Kind.TAGGED:
            subject = (
                f"{_ENCODED_TAGS[self.number // _SPECIAL_INTERVAL % len(_ENCODED_TAGS)]} {subject}"
            )
        elif self.number % 2:
            content = chain(
                [canaries.BODY * 8], samples.generate_random_blocks(self.size, self.number)
            )
            return compose_message(
                self.sender, self.to, subject, text, [Attachment("bid.bin", content)]
            )
        header = f"Subject: {subject}\r\nContent-Type: text/plain; charset=utf-8\r\n"
        lines = f".{text}\r\n.\r\nFrom caf\xe9 {self.number} \r\n".encode()
        return iter([header.encode(), b"\r\n", lines * (self.size // len(lines) + 1)])


type _Case = tuple[Kind | Shape, list[str]]


def list_special_cases(skipped: Collection[str]) -> list[_Case]:
    """Those whose sender and recipients are not in `skipped`."""
    presealed = (accounts.OWN_KEY, accounts.PINNED, accounts.BEHIND_GATEWAY, accounts.BY_LINK)
    cases: list[_Case] = [
        (Kind.REPLY, [accounts.OWN_KEY]),
        *((Kind.PRESEALED, [each]) for each in presealed),
        (Kind.PRESEALED, [accounts.OWN_KEY, accounts.PINNED]),
        *[(Kind.PLAIN_INCOMING, [accounts.NO_KEY_INSIDE])] * 3,
        (Kind.REPLY, [accounts.OWN_KEY, accounts.NO_KEY_INSIDE]),
        (Kind.ANSWER, [accounts.CODE_HOLDER]),
        *[(Kind.TAGGED, [accounts.TAGGED_ONLY])] * len(_ENCODED_TAGS),
        (Kind.READ_RECEIPT, [accounts.REFUSED]),
        (Kind.READ_RECEIPT, [accounts.OWN_KEY]),
        *((shape, [accounts.INCOMING]) for shape in Shape if shape is not Shape.TO_ALIAS),
        (Shape.TO_ALIAS, [accounts.INCOMING_ALIAS]),
        # An MTA that batches these recipients would process the second like the first.
        (Kind.ORDINARY, [accounts.FORWARDED, accounts.LOCAL_ALIAS]),
        (Kind.ORDINARY, [accounts.LOCAL_ALIAS, accounts.FORWARDED]),
    ]
    return [
        (kind, to)
        for kind, to in cases
        if not any(each in skipped for each in (Message(0, to, 0, kind).sender, *to))
    ]


def generate_messages(count: int, seed: int, skipped: Collection[str]) -> list[Message]:
    rng, messages, special_cases = random.Random(seed), [], cycle(list_special_cases(skipped))
    weights = {each: weight for each, weight in _RECIPIENT_WEIGHTS.items() if each not in skipped}
    for number in range(count):
        if (number + 1) % _SPECIAL_INTERVAL == 0:
            kind, to = next(special_cases)
            size = _draw_size(rng) if kind in _ANY_SIZE else rng.randrange(_SPECIAL_MAX_BYTES)
            messages.append(Message(number, to, size, kind))
            continue
        to = rng.choices(list(weights), list(weights.values()), k=rng.choice([1, 1, 1, 3]))
        messages.append(Message(number, list(dict.fromkeys(to)), _draw_size(rng)))
    return messages


def _draw_size(rng: random.Random) -> int:
    (largest,) = rng.choices(list(_MAX_SIZE_WEIGHTS), list(_MAX_SIZE_WEIGHTS.values()))
    return rng.randrange(largest)
