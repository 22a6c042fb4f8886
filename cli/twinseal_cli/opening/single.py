"""`twinseal open` on one message."""

import os
from pathlib import Path
from typing import IO

import click

from twinseal.access_code import AccessCode
from twinseal.container.reader import NoStanzaError
from twinseal.errors import OpenFailedError, Stage, TwinsealError
from twinseal.mail.forwarded import find_attached_containers
from twinseal.mail.outer import LinkNoticeError, NotSealedError
from twinseal.opening import OpenedMessage, open_to_spool
from twinseal.trust import Verdict
from twinseal_cli.describe import sanitize_text
from twinseal_cli.exit_statuses import UNVERIFIED_STATUS
from twinseal_cli.message_input import MessageInput
from twinseal_cli.opening.credentials import Credentials, SealedCredentials
from twinseal_cli.opening.nested import NestedOpener
from twinseal_cli.opening.stored import OpeningResult, Outcome, find_journalled_message

_ATTACHMENT_NOTE = (
    "The input is not sealed, but has a sealed message attached."
    " The output and the verdict are of that attachment alone."
)
_UNSEALED_VERDICT = Verdict(False, "only its attachments were sealed", None)


def open_message(
    message: MessageInput,
    spool: IO[bytes],
    spool_directory: Path | None,
    credentials: Credentials,
    *,
    is_smime: bool,
    opens_attachments: bool,
) -> tuple[int, list[str]]:
    """Return the exit status, and the lines to print once the output is complete."""
    opened = None
    if is_smime:
        verdict = _open_smime(message, spool, credentials)
    else:
        credentials.prompt_for_missing_code()
        opened = _open_sealed(message, spool, credentials.sealed)
        verdict = opened.verdict if opened else _UNSEALED_VERDICT
    spool.truncate()  # it was preallocated
    journalled = find_journalled_message(opened, spool) if opened else None
    nested = NestedOpener(credentials, spool_directory)
    if opens_attachments or verdict is _UNSEALED_VERDICT:
        run_ranges = opened.contents.run_ranges if opened else ()
        nested.open_attachments(spool, journalled, run_ranges=run_ranges)
    if verdict is _UNSEALED_VERDICT and not any(each.verdict for each in nested.results):
        raise TwinsealError("Failed: none of its attached sealed messages opens with this key")
    spool.seek(0, os.SEEK_END)
    result = OpeningResult(verdict, attachments=nested.results)
    lines = list(map(sanitize_text, result.format_lines()))
    for name in opened.changed_outer_fields if opened else ():
        lines.append(f"Warning: the {name} outside the seal differs; go by the one inside")
    return 0 if result.outcome is Outcome.VERIFIED else UNVERIFIED_STATUS, lines


def _open_smime(message: MessageInput, spool: IO[bytes], credentials: Credentials) -> Verdict:
    smime = credentials.smime
    try:
        return smime.compute_verdict(smime.unwrap_message(message.read_blocks, spool))
    except OpenFailedError as error:
        raise TwinsealError(f"Failed: {error}; {smime.get_recovery_hint(error)}") from None


def _open_sealed(
    message: MessageInput, spool: IO[bytes], credentials: SealedCredentials
) -> OpenedMessage | None:
    """Open `message`, or its one sealed attachment. With several, copy it and return None."""
    try:
        try:
            # Once there is output, the input is known to be sealed.
            blocks = message.read_blocks(may_reread=lambda: not spool.tell())
            return open_to_spool(blocks, spool, *credentials)
        except NotSealedError:
            if sum(1 for _ in find_attached_containers(message.read_blocks())) > 1:
                spool.writelines(message.read_blocks())
                return None
            for headers, container in find_attached_containers(message.read_blocks()):
                addresses = headers.get_addresses("to", "cc")
                opened = open_to_spool(container, spool, *credentials, addresses=addresses)
                click.echo(_ATTACHMENT_NOTE, err=True)
                return opened
            raise
    except OpenFailedError as error:
        raise TwinsealError(f"Failed: {error}; {_get_recovery_hint(error, credentials)}") from None


def _get_recovery_hint(error: OpenFailedError, credentials: SealedCredentials) -> str:
    if isinstance(error, LinkNoticeError):
        return "open that link in a browser, or download the file as docs/users/links.md shows"
    if error.stage is Stage.MAIL:
        return "give the whole sealed .eml, or its saved attachment"
    if not isinstance(error, NoStanzaError):
        return "ask the sender to send it again"
    if any(isinstance(each, AccessCode) for each in credentials.keys):
        return (
            "check it with the sender"
            if error.has_code_stanza
            else "open it with your key, as --key"
        )
    if error.has_code_stanza:
        return "if the sender gave you an access code, give it as --code"
    return "try another of your keys, or ask the sender to seal it to this one"
