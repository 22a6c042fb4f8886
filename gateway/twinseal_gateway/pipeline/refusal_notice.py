"""Telling a user that mail with no return path was refused, since the MTA cannot bounce it."""

from collections.abc import Mapping
from contextlib import suppress

from twinseal.address import canonicalize_address, get_domain
from twinseal.errors import AddressError
from twinseal.mail.compose import compose_message
from twinseal_gateway.model import OutgoingMessage, RelayPermission, Reply
from twinseal_gateway.pipeline.copies import build_copy
from twinseal_gateway.pipeline.message_context import MessageContext

_TEXT = """\
Your mail program sent a message with no return address, such as a read receipt
or an automatic reply. It was not delivered to:

{refusals}
"""


def build_refusal_notice(context: MessageContext, refusals: Mapping[str, Reply]) -> OutgoingMessage:
    """For the authenticated author, else the login, else the postmaster. It quotes no content."""
    postmaster = recipient = f"postmaster@{context.home_domain}"
    with suppress(AddressError):
        login = context.envelope.login
        address = canonicalize_address(login if "@" in login else f"{login}@{context.home_domain}")
        recipient = address if get_domain(address) in context.keyrings else postmaster
    recipient = context.author or recipient
    lines = (f"  {ascii(address)[1:-1]}\n    {reply}" for address, reply in refusals.items())
    text = _TEXT.format(refusals="\n".join(lines))
    message = compose_message(postmaster, [recipient], "Automatic message not delivered", text)
    pieces = [b"Auto-Submitted: auto-generated\r\n", *message]
    return build_copy(lambda: pieces, [recipient], "", RelayPermission.INSIDE, "refusal-notice")
