"""Opening one file of a Maildir, which may be sealed, S/MIME or not encrypted."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import IO

from twinseal.errors import OpenFailedError
from twinseal.keys.public import Kind
from twinseal.mail.file_entity import FileEntity
from twinseal.mail.journal_copy import parse_journal_copy
from twinseal.mail.outer import NotSealedError
from twinseal.opening import OpenedMessage, open_to_spool
from twinseal.trust import Verdict
from twinseal_cli.opening.credentials import Credentials
from twinseal_cli.opening.nested import (
    OPENPGP_CAUSE,
    AttachmentResult,
    NestedOpener,
    is_openpgp,
    open_stored_smime,
)


class Outcome(StrEnum):
    VERIFIED = "verified"
    NOT_SEALED = "not sealed"
    UNVERIFIED = "unverified"
    PARTLY_OPENED = "partly opened"
    FAILED = "failed"


@dataclass
class OpeningResult:
    verdict: Verdict | None = None  # None if the message itself is not encrypted, or failed
    error: str = ""
    is_journal_copy: bool = False
    attachments: list[AttachmentResult] = field(default_factory=list)

    @property
    def outcome(self) -> Outcome:
        """The worst among the message and its attachments."""
        verdicts = [each.verdict for each in self.attachments]
        if self.error:
            return Outcome.FAILED
        if not all(verdicts):
            return Outcome.PARTLY_OPENED
        if any(each and not each.verified for each in (self.verdict, *verdicts)):
            return Outcome.UNVERIFIED
        return Outcome.VERIFIED if self.verdict else Outcome.NOT_SEALED

    def format_lines(self, *, includes_verified: bool = True) -> list[str]:
        lines = [f"Failed: {self.error}"] if self.error else []
        if self.verdict and (includes_verified or not self.verdict.verified):
            lines.append(str(self.verdict))
        return lines + [
            f"Nested message {number}: {each}"
            for number, each in enumerate(self.attachments, 1)
            if includes_verified or not (each.verdict and each.verdict.verified)
        ]


def find_journalled_message(opened: OpenedMessage, spool: IO[bytes]) -> FileEntity | None:
    signer = opened.contents.signer
    if signer.kind is Kind.GATEWAY and opened.headers.author == f"postmaster@{signer.name}":
        copy = parse_journal_copy(FileEntity(spool, run_ranges=opened.contents.run_ranges))
        return copy.message if copy else None
    return None


def open_stored_message(
    credentials: Credentials,
    file: IO[bytes],
    spool: IO[bytes],
    spool_directory: Path | None,
    *,
    opens_attachments: bool = True,
    unwraps_opaque: bool = False,
) -> OpeningResult:
    """Write the message in `file` to `spool`: opened if possible, else unchanged."""
    message, result, journalled = FileEntity(file), OpeningResult(), None
    run_ranges: Sequence[range] = ()
    try:
        try:
            opened = open_to_spool(message.read_blocks(), spool, *credentials.sealed)
            result.verdict, journalled = opened.verdict, find_journalled_message(opened, spool)
            result.is_journal_copy, run_ranges = journalled is not None, opened.contents.run_ranges
        except NotSealedError:
            result.verdict = open_stored_smime(
                credentials, message, spool, unwraps_opaque=unwraps_opaque
            )
    except OpenFailedError as error:
        result.error = str(error)
    if not (result.verdict or result.error) and is_openpgp(message):
        result.error = OPENPGP_CAUSE
    if not result.verdict:
        spool.seek(0)
        spool.truncate()
        spool.writelines(message.read_blocks())
    if opens_attachments and not result.error:
        nested = NestedOpener(credentials, spool_directory, unwraps_opaque=unwraps_opaque)
        nested.open_attachments(spool, journalled, run_ranges=run_ranges)
        result.attachments = nested.results
    return result
