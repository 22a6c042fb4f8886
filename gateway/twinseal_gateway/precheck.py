"""Planning a message without sending it, to learn whether every recipient gets it unchanged."""

import time
from collections.abc import Mapping, Sequence
from typing import IO, NamedTuple

from twinseal_gateway import metrics
from twinseal_gateway.accounts.delivery import AccountRelay
from twinseal_gateway.gateway import Gateway
from twinseal_gateway.model import (
    HOP_REQUIRED,
    UNCHANGED,
    Envelope,
    Message,
    OutgoingMessage,
    RecipientResult,
    RelayPermission,
    Reply,
    SentCopy,
)
from twinseal_gateway.pipeline.copies import RelayWriter
from twinseal_gateway.pipeline.journal import find_journals
from twinseal_gateway.pipeline.message_context import MessageContext

_PERMISSIONS = (RelayPermission.INSIDE, RelayPermission.ANYWHERE)


class UnchangedPlan(NamedTuple):
    context: MessageContext
    copies: Mapping[RelayPermission, OutgoingMessage]
    added_fields: bytes  # precede the message's own: DKIM-Signature or Authentication-Results

    def record_results(self) -> None:
        """Log, count and track the message as delivered. Call it only if the MTA is told so."""
        context, envelope = self.context, self.context.envelope
        template = RecipientResult("", UNCHANGED, "relayed", queue_id=envelope.queue_id)
        template = template._replace(message_id=context.message_id, author=context.claimed_author)
        results = [template._replace(recipient=each) for each in envelope.recipients]
        for result in results:
            metrics.record_result(envelope, result)
        envelope.trail.results.append(results)
        envelope.trail.copies += [
            SentCopy(time.time(), copy.treatment, dict.fromkeys(copy.recipients, UNCHANGED))
            for copy in self.copies.values()
        ]


def plan_unchanged_delivery(
    gateway: Gateway, envelope: Envelope, spool: IO[bytes]
) -> UnchangedPlan | None:
    """None if the message must take the hop, as it must after any exception.

    Every line in `spool` must end in CRLF, and have no other CR.
    """
    context = gateway.create_context(envelope, Message(spool))
    context.is_precheck = True
    steps, _ = gateway.plan_copies(context)
    planned = {
        step.permission: step
        for step in steps
        if isinstance(step, OutgoingMessage) and _find_added_fields(context, step) is not None
    }
    if len(planned) != len(steps) or find_journals(context, list(planned.values())):
        return None
    copies, replies = _collect_copies(gateway, context, list(planned.values()))
    added_fields = [_find_added_fields(context, each) for each in copies]
    if (
        replies != dict.fromkeys(envelope.recipients, UNCHANGED)
        or [(each.permission, list(each.recipients)) for each in copies]
        != [(each.permission, list(each.recipients)) for each in planned.values()]
        or None in added_fields
    ):
        return None
    # Only submitted mail has both copies, and its local copy gains no field.
    fields = b"".join(filter(None, added_fields))
    return UnchangedPlan(context, {each.permission: each for each in copies}, fields)


def _collect_copies(
    gateway: Gateway, context: MessageContext, planned: Sequence[OutgoingMessage]
) -> tuple[list[OutgoingMessage], dict[str, Reply]]:
    """What would be re-injected, after DKIM and the company directory, and each one's reply."""
    copies: list[OutgoingMessage] = []
    replies: dict[str, Reply] = {}

    def collect_copy(copy: OutgoingMessage) -> Mapping[str, Reply]:
        copies.append(copy)
        return dict.fromkeys(copy.recipients, UNCHANGED)

    def defer_members(members: list[str]) -> dict[str, Reply]:
        return dict.fromkeys(members, HOP_REQUIRED)

    relay = AccountRelay(context, gateway.context.accounts, collect_copy, defer_members)
    gateway.create_delivery(context, relay.relay_copy).send_copies(planned, replies)
    return copies, replies


def _find_added_fields(context: MessageContext, copy: OutgoingMessage) -> bytes | None:
    """The fields that `copy` prepends to the message. None if it differs in any other way."""
    original_header = context.message.headers.raw
    if (
        isinstance(writer := copy.write_to, RelayWriter)
        and writer.header.endswith(original_header)
        and copy.permission in _PERMISSIONS
        and (copy.treatment, copy.sender) == ("relayed", context.envelope.sender)
        and not (copy.key_holders or copy.prerequisite)
    ):
        return writer.header.removesuffix(original_header)
    return None
