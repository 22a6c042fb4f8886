"""Deriving the verdict for a valid signature from the signer's trust status and the author."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from twinseal.address import get_domain
from twinseal.keys.public import Kind, PublicKey
from twinseal.mail.dates import MessageTimes

# MTAs retry for five days, so a much longer transit time indicates a backdated message.
_MAX_TRANSIT_SECONDS = 7 * 86400


class TrustStatus(Enum):
    TRUSTED = auto()
    TRUSTED_OFFLINE = auto()  # the revocation status could not be checked
    UNKNOWN = auto()
    COMPROMISED = auto()


class RetiredStatus(NamedTuple):
    """The trust status of a key that is trusted only for mail dated up to `ended`."""

    ended: int
    is_offline: bool = False


class ReplyCertificate(NamedTuple):
    """The key server's statement that a key is of the `holder` of an access code of `sender`."""

    holder: str
    sender: str
    until: int  # the latest Date of a message that the key may sign
    recipients: frozenset[str] | None  # the names that it may seal to; None means any


TrustResolver = Callable[[PublicKey], TrustStatus | RetiredStatus]


@dataclass(frozen=True)
class DirectoryTrust:
    """A `TrustResolver` that also knows which other addresses a person's key may sign for.

    `may_send_as` takes the key's name and the author, and returns None if it cannot tell.
    `find_author_end` gives the time up to which the key's certificate grants the author.
    """

    get_status: TrustResolver
    may_send_as: Callable[[str, str], bool | None]
    find_author_end: Callable[[PublicKey, str], int | None] = lambda _signer, _author: None
    find_reply_certificate: Callable[[PublicKey], ReplyCertificate | None] = lambda _signer: None

    def __call__(self, signer: PublicKey) -> TrustStatus | RetiredStatus:
        return self.get_status(signer)


@dataclass(frozen=True)
class Verdict:
    verified: bool
    reason: str
    author: str | None
    delegate: str | None = None  # the signer, if a person who may send as `author`
    code_sender: str | None = None  # if `author` is verified only as holding this person's code

    def __str__(self) -> str:
        if self.code_sender:
            return f"Verified by access code: {self.reason}"
        return f"{'Verified' if self.verified else 'Unverified'}: {self.reason}"


def trust_keys(keys: Iterable[PublicKey]) -> TrustResolver:
    trusted = frozenset(keys)
    return lambda signer: TrustStatus.TRUSTED if signer in trusted else TrustStatus.UNKNOWN


def compute_verdict(
    signer: PublicKey,
    author: str | None,
    trust: TrustResolver,
    times: MessageTimes,
    recipients: frozenset[str],
) -> Verdict:
    """`recipients` are the names for which the message was opened."""
    if signer.kind is Kind.ANONYMOUS:
        if (
            signer.certificate
            and isinstance(trust, DirectoryTrust)
            and (certificate := trust.find_reply_certificate(signer))
        ):
            return _compute_reply_verdict(certificate, author, times, recipients)
        return Verdict(False, "it was sealed on its way, and nobody vouches for its sender", author)
    is_gateway = signer.kind is Kind.GATEWAY
    signer_label = f"the gateway of {signer.name}" if is_gateway else signer.name
    status = trust(signer)
    end = _find_validity_end(signer, status)
    if status is TrustStatus.UNKNOWN:
        failure_reason = f"signed by an unknown key that claims to be {signer_label}"
    elif status is TrustStatus.COMPROMISED:
        failure_reason = f"signed by a key of {signer_label} that is known to be compromised"
    elif author is None:
        failure_reason = f"signed by {signer_label}, but it does not have exactly one From address"
    elif not (may_sign := _may_sign_for(signer, author, trust, times)):
        failure_reason = f"it claims to be from {author}, but was signed by {signer_label}"
        if may_sign is None:
            failure_reason += " (offline: their right to that address was not checked)"
    elif end and (timing_error := _find_timing_error(end.time, times)):
        failure_reason = f"signed by a key of {signer_label} that {end}, but {timing_error}"
    else:
        reason = (
            f"from {author}, signed by {'their own key' if signer.name == author else signer_label}"
        )
        delegate = None if is_gateway or signer.name == author else signer.name
        if delegate:
            reason += ", who may send as that address"
        if end:
            reason += f", with a date before the key {end}"
        if status is TrustStatus.TRUSTED_OFFLINE or (
            isinstance(status, RetiredStatus) and status.is_offline
        ):
            reason += " (offline: revocation was not checked)"
        return Verdict(True, reason, author, delegate)
    return Verdict(False, failure_reason, author)


def _compute_reply_verdict(
    certificate: ReplyCertificate,
    author: str | None,
    times: MessageTimes,
    recipients: frozenset[str],
) -> Verdict:
    holder, sender = certificate.holder, certificate.sender
    reason = f"written by the holder of the access code that {sender} gave to {holder}"
    if author != holder:
        failure = f"it claims to be from {author or 'no single address'}"
    elif certificate.recipients is not None and not recipients <= certificate.recipients:
        failure = "that code may not write to this recipient"
    elif timing_error := _find_timing_error(certificate.until, times):
        failure = f"its certificate has expired, and {timing_error}"
    else:
        return Verdict(True, reason, author, code_sender=sender)
    return Verdict(False, f"{reason}, but {failure}", author)


def _may_sign_for(
    signer: PublicKey, author: str, trust: TrustResolver, times: MessageTimes
) -> bool | None:
    if signer.kind is Kind.GATEWAY:
        return signer.name == get_domain(author)
    if signer.name == author:
        return True
    if not (isinstance(trust, DirectoryTrust) and signer.kind is Kind.PERSON):
        return False
    end = trust.find_author_end(signer, author)
    if end is not None and not _find_timing_error(end, times):
        return True
    return trust.may_send_as(signer.name, author)


class _ValidityEnd(NamedTuple):
    time: int
    event: str

    def __str__(self) -> str:
        return f"{self.event} on {time.strftime('%Y-%m-%d', time.gmtime(self.time))}"


def _find_validity_end(
    signer: PublicKey, status: TrustStatus | RetiredStatus
) -> _ValidityEnd | None:
    ends = [_ValidityEnd(status.ended, "was retired")] if isinstance(status, RetiredStatus) else []
    if signer.expires is not None and signer.has_expired(time.time()):
        ends.append(_ValidityEnd(signer.expires, "expired"))
    return min(ends, key=lambda end: end.time, default=None)


def _find_timing_error(end_time: int, times: MessageTimes) -> str | None:
    if times.written is None:
        return "the message has no valid Date"
    if times.written > end_time:
        return "the message is dated after that"
    if times.received is not None and times.received > end_time + _MAX_TRANSIT_SECONDS:
        return "the message arrived over 7 days after that"
    return None
