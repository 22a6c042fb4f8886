"""Journaling: a copy of each message and its envelope, sealed to the archive's key."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

from twinseal.container.stanzas import Recipient
from twinseal.io.background_writer import WriteFunction
from twinseal.io.base64_lines import CRLF
from twinseal.io.streams import BlockReader
from twinseal.keys.files import load_public_key
from twinseal.mail.headers import Headers
from twinseal.sealing import write_sealed
from twinseal_gateway.keys.resolver import KeyResolver
from twinseal_gateway.model import OutgoingMessage, RelayPermission
from twinseal_gateway.pipeline.copies import wrap_as_attachment
from twinseal_gateway.pipeline.message_context import MessageContext
from twinseal_gateway.settings import Journal

_ReadContent = Callable[[], Iterable[bytes]]


def find_journals(context: MessageContext, copies: Sequence[OutgoingMessage]) -> dict[str, Journal]:
    """By recipient, for those whose rule has one."""
    recipients = (each for copy in copies for each in copy.recipients)
    return {each: journal for each in recipients if (journal := context.get_policy(each).journal)}


def build_journal_copies(
    context: MessageContext,
    keys: KeyResolver,
    copies: Sequence[OutgoingMessage],
    journals: Mapping[str, Journal],
) -> Iterator[tuple[OutgoingMessage, list[str]]]:
    """Each journal copy, and the recipients who are deferred unless the MTA accepts it."""
    dependents: defaultdict[tuple[Journal, _ReadContent], list[str]] = defaultdict(list)
    # That pass only replaces recipients whom an earlier pass has journalled.
    for copy in () if context.envelope.has_no_mailbox else copies:
        for recipient in copy.recipients:
            if journal := journals.get(recipient):
                dependents[journal, copy.read_plaintext or context.message.read_blocks].append(
                    recipient
                )
    for (journal, content), recipients in dependents.items():
        write_to = partial(_write_journal_copy, context, keys, journal, content, recipients)
        # With no sender, one that cannot be delivered is not bounced to the author.
        yield (
            OutgoingMessage([journal.address], "", RelayPermission.ANYWHERE, "journal", write_to),
            recipients,
        )


def _write_journal_copy(
    context: MessageContext,
    keys: KeyResolver,
    journal: Journal,
    content: _ReadContent,
    recipients: Sequence[str],
    write: WriteFunction,
) -> None:
    lines = [f"Origin: {context.envelope.origin}", f"Sender: <{context.envelope.sender}>"]
    lines += [f"Login: {context.envelope.login}"] if context.envelope.login else []
    lines += [f"Recipient: <{recipient}>" for recipient in recipients]
    body = BlockReader(
        wrap_as_attachment(context.home_domain, "Journal", "\n".join(lines), content())
    )
    archive_keys = [Recipient.of(load_public_key(journal.key), journal.address)]
    write_sealed(
        Headers.read(body),
        body,
        write,
        keys.get_signing_key(context.home_domain),
        archive_keys,
        line_end=CRLF,
    )
