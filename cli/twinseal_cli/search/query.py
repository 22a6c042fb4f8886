"""A search's criteria, and the header fields that they apply to."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from twinseal.address import canonicalize_address, get_domain, strip_subaddress
from twinseal.errors import AddressError
from twinseal.mail.dates import read_message_times
from twinseal.mail.headers import Headers
from twinseal.mail.journal_copy import JournalCopy

_SENDER_FIELDS = ("from", "sender", "resent-from")
_RECIPIENT_FIELDS = (
    *("to", "cc", "bcc", "resent-to", "resent-cc", "resent-bcc"),
    *("delivered-to", "envelope-to", "x-original-to"),
)


class MessageFields(NamedTuple):
    senders: list[str]
    recipients: list[str]
    date: datetime

    @classmethod
    def read(cls, headers: Headers, journal: JournalCopy | None, arrival: float) -> MessageFields:
        """`arrival` stands in for a missing or malformed Date."""
        senders = headers.get_addresses(*_SENDER_FIELDS)
        recipients = headers.get_addresses(*_RECIPIENT_FIELDS)
        if journal:
            senders += _canonicalize_addresses([journal.sender, journal.login])
            recipients += _canonicalize_addresses(journal.recipients)
        written = read_message_times(headers, None).written
        moment = datetime.fromtimestamp(arrival, UTC)
        with suppress(ValueError, OverflowError):  # a zone can move it past the year 9999
            moment = moment if written is None else datetime.fromtimestamp(written, UTC)
        return cls(list(dict.fromkeys(senders)), list(dict.fromkeys(recipients)), moment)


@dataclass(frozen=True)
class Query:
    """Every criterion must hold. Of several names for one criterion, any may match."""

    senders: Sequence[str] = ()
    recipients: Sequence[str] = ()
    participants: Sequence[str] = ()
    since: datetime | None = None
    until: datetime | None = None  # inclusive
    phrases: Sequence[str] = ()  # all must occur

    def match_fields(self, fields: MessageFields) -> bool:
        return (
            _match_names(self.senders, fields.senders)
            and _match_names(self.recipients, fields.recipients)
            and _match_names(self.participants, fields.senders + fields.recipients)
            and (self.since or fields.date) <= fields.date <= (self.until or fields.date)
        )


def _match_names(names: Sequence[str], addresses: Iterable[str]) -> bool:
    return not names or any(
        name in names
        for address in addresses
        for name in (address, strip_subaddress(address), get_domain(address))
    )


def _canonicalize_addresses(texts: Iterable[str]) -> list[str]:
    addresses = []
    for text in texts:
        with suppress(AddressError):
            addresses.append(canonicalize_address(text))
    return addresses
