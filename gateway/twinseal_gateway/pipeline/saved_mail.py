"""Decrypting a saved message with the gateway's keys, outside any delivery."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO

from twinseal.address import get_domain
from twinseal.errors import LookupFailedError, NotMailError, TwinsealError
from twinseal_gateway.context import GatewayContext
from twinseal_gateway.model import Envelope, Message, Origin
from twinseal_gateway.pipeline.decryption import DecryptionResult, Unopened
from twinseal_gateway.pipeline.inbound import InboundPlanner
from twinseal_gateway.pipeline.message_context import MessageContext

_RECIPIENT_FIELDS = ("to", "cc", "bcc", "delivered-to", "envelope-to", "x-original-to")


def load_saved_message(file: IO[bytes]) -> Message:
    message = Message(file)
    if message.headers.has_bare_cr or not any(each.name for each in message.headers.fields[:1]):
        raise NotMailError(
            "the input is not a mail message; save the whole message as .eml, "
            "not as UTF-16, with LF or CRLF line ends and nothing before its header"
        )
    return message


@contextmanager
def decrypt_saved_message(
    gateway_context: GatewayContext, spool: IO[bytes], recipients: Sequence[str]
) -> Iterator[DecryptionResult]:
    """The best outcome for any of `recipients`, by default the local ones in the header."""
    message, keyrings = load_saved_message(spool), gateway_context.keys.get_keyrings()
    named = recipients or message.headers.get_addresses(*_RECIPIENT_FIELDS)
    with suppress(LookupFailedError):  # the gateway's own key opens sealed mail offline
        gateway_context.accounts.ensure_copy()
    if index := gateway_context.accounts.index:
        named = [*named, *(target for each in named for target in index.resolve_address(each))]
    addresses = {each: each for each in named if get_domain(each) in keyrings}
    if not addresses:
        raise TwinsealError(f"no recipient is in {', '.join(keyrings)}; name one with --recipient")
    # Without the size limit, it also opens what the running gateway refused to.
    settings = gateway_context.settings.model_copy(
        update={"max_message_bytes": sys.maxsize, "spool": None}
    )
    envelope = Envelope(Origin.LOCAL, "", "", list(addresses))
    context = MessageContext(
        settings, gateway_context.policy, keyrings, envelope, message, addresses
    )
    with context.spools:
        planner = InboundPlanner(context, gateway_context.methods, gateway_context.dns)
        outcomes = [outcome for group, outcome in planner.decrypt_message(list(addresses)) if group]
        reason = "nothing in it is encrypted to the gateway's keys"
        best = min(outcomes, key=_get_rank, default=Unopened("none", reason))
        if isinstance(best, Unopened) and best.result == "none":
            hint = f"tried {', '.join(addresses)}; name another user with --recipient"
            best = Unopened("none", f"{best.reason} ({hint})")
        yield best


def _get_rank(outcome: DecryptionResult) -> int:
    return ("fail", "none").index(outcome.result) + 1 if isinstance(outcome, Unopened) else 0
