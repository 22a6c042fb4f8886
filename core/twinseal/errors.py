"""Twinseal's expected errors. No error message contains a body, a subject or a secret."""

from enum import StrEnum


class TwinsealError(Exception):
    """Base class. The message is a single line, suitable for display to the user."""


class AddressError(TwinsealError, ValueError):
    """Invalid mail address or domain name."""


class BadKeyError(TwinsealError):
    """A key is malformed, corrupt, or unsuitable for the requested operation."""


class BadStatementError(TwinsealError):
    """A JWS is malformed, of another type, or not signed by the expected key."""


class NotMailError(TwinsealError):
    """The input is not a mail message."""


class LimitError(TwinsealError):
    """The input exceeds a limit in `twinseal.limits`."""


class LookupFailedError(TwinsealError):
    """A key lookup failed temporarily. This never means that no key exists."""


class Stage(StrEnum):
    """The verification stages of opening a message, in order."""

    MAIL = "mail"
    HEADER = "header"
    UNWRAP = "unwrap"
    PAYLOAD = "payload"
    SIGNER = "signer"
    BINDING = "binding"
    RECORDS = "records"
    SIGNATURE = "signature"


class OpenFailedError(TwinsealError):
    """The verdict Failed, at `stage`. No part of the message may be displayed."""

    def __init__(self, stage: Stage, reason: str) -> None:
        super().__init__(reason)
        self.stage = stage
