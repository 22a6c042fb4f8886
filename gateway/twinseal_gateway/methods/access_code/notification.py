"""The notification that gives a sender their new access codes."""

from collections.abc import Callable, Mapping

from twinseal.access_code import AccessCode
from twinseal.address import get_domain
from twinseal.directory.statements import LookupResponse
from twinseal.io.background_writer import WriteFunction
from twinseal.io.streams import BlockReader
from twinseal.mail.compose import compose_message
from twinseal.mail.headers import Headers
from twinseal.sealing import write_sealed
from twinseal_gateway.keys.resolver import KeyResolver
from twinseal_gateway.model import Origin, OutgoingMessage, RelayPermission, Reply
from twinseal_gateway.pipeline.copies import build_copy
from twinseal_gateway.pipeline.message_context import MessageContext
from twinseal_gateway.policy.content import NEW_CODE_TAG
from twinseal_gateway.policy.routing import Decision, Encrypt, Reject
from twinseal_gateway.policy.rules import PolicyInput

# If an alias or a filter forwards it, Sensitivity stops it from leaving unencrypted.
_FIELDS = b"Auto-Submitted: auto-generated\r\nSensitivity: Company-Confidential\r\n"
_TEXT = """\
You have written to {whom} no encryption key, so your message
is sealed with an access code, and cannot be read until you pass that on.

{codes}

Pass it on by phone or text message. NEVER send it by mail.
Tell them to type it only at {reader}
or on a link that starts with that address.

You do this once: a code opens all that you send to that person, until
either of you cancels it. Keep this mail, as it is not sent again.

If someone else may know a code, cancel it at {reader}?cancel
If it is lost, start the subject of your next message to them with {tag}
Either way you are sent a new one.
"""


def build_code_notification(
    context: MessageContext,
    keys: KeyResolver,
    decide: Callable[[PolicyInput], Decision],
    codes: Mapping[str, AccessCode],
    reader: str,
) -> OutgoingMessage | Reply:
    """Sealed if the author has a key. It has no return path, so no bounce can quote it."""
    author, domain = context.sender, get_domain(context.sender)
    postmaster = f"postmaster@{domain}"
    decision = decide(PolicyInput(Origin.SUBMITTED, postmaster, author))
    if isinstance(decision, Reject):
        return decision.reply
    entries = (
        "\n".join(
            [f"For {address}:", "", f"    {code.text}", "", *_indent_lines(code.phonetic_groups)]
        )
        for address, code in codes.items()
    )
    first, *others = codes
    subject = f"Access codes for {len(codes)} people" if others else f"Access code for {first}"
    whom = "people who have" if others else "someone who has"
    text = _TEXT.format(whom=whom, codes="\n\n".join(entries), reader=reader, tag=NEW_CODE_TAG)
    pieces = [_FIELDS, *compose_message(postmaster, [author], subject, text)]
    if not isinstance(decision, Encrypt):
        return build_copy(lambda: pieces, [author], "", RelayPermission.INSIDE, "code-mail")
    response: LookupResponse = decision.found.key  # only sealed mail is for local recipients

    def write_to(write: WriteFunction) -> None:
        message = BlockReader(pieces)
        write_sealed(
            Headers.read(message),
            message,
            write,
            keys.get_signing_key(domain),
            response.build_recipients(),
            allow_baseline=context.settings.allow_baseline_schemes,
        )

    return OutgoingMessage([author], "", RelayPermission.INSIDE, "code-mail", write_to)


def _indent_lines(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]
