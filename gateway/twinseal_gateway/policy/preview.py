"""The question "what would happen to this message?", for `twinseal explain` and the console."""

from collections.abc import Sequence

from twinseal.errors import TwinsealError
from twinseal_gateway.gateway import Gateway
from twinseal_gateway.model import Message, Origin
from twinseal_gateway.policy.explain import Rows, build_inputs, describe_recipients


class PreviewInputError(TwinsealError):
    """The sender or the recipients are missing, or the sender is not local."""


def select_addresses(
    sender: str | None, recipients: Sequence[str], message: Message | None
) -> tuple[str, list[str]]:
    """The sender and the distinct recipients: those given, or else the message's."""
    if message:
        sender = sender or message.headers.author
        recipients = recipients or message.headers.get_addresses("to", "cc", "bcc")
    if not (sender and recipients):
        cause = f"the message has no {'To' if sender else 'single From'} address; " * bool(message)
        raise PreviewInputError(f"{cause}give FROM and at least one TO")
    return sender, list(dict.fromkeys(recipients))


def preview_outcomes(
    gateway: Gateway,
    origin: Origin,
    sender: str,
    recipients: Sequence[str],
    message: Message | None,
    *,
    is_sensitive: bool,
) -> dict[str, Rows]:
    """Describe the rule, the key and the outcome for each of `recipients`. Nothing is sent."""
    inputs = build_inputs(gateway, origin, sender, recipients, is_sensitive=is_sensitive)
    is_checked = origin is Origin.SUBMITTED and inputs[0].is_covered
    if is_checked and not inputs[0].is_sender_verified:
        raise PreviewInputError(f"{sender} is not in a domain of this gateway")
    if is_checked and (rejection := gateway.check_sender(sender, sender)):
        raise TwinsealError(rejection.reason)
    rows = describe_recipients(gateway, inputs, message)
    return {address: rows[address] for address in recipients}
