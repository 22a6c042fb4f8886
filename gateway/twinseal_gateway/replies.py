"""The gateway's part in replies from the browser reader."""

from collections.abc import Mapping

from twinseal.access_code import AccessCode
from twinseal.address import get_domain, strip_subaddress
from twinseal.directory.replies import MAX_REPLY_RECIPIENTS, ReplyClient
from twinseal.keys.secret import SecretKey
from twinseal_gateway.keys.resolver import KeyResolver
from twinseal_gateway.model import Origin, Reply
from twinseal_gateway.pipeline.authentication_results import find_code_sender
from twinseal_gateway.pipeline.message_context import MessageContext

# The holder may get this in a bounce, so it names no member of the alias.
REPLY_NOT_FORWARDED = Reply(
    550, "5.7.1 A sealed reply is not forwarded outside the organisation; any local members have it"
)


def create_reply_client(keys: KeyResolver, domain: str) -> ReplyClient | None:
    """None unless the key server takes replies and the gateway has the key of `domain`."""
    keyring = keys.get_keyrings().get(domain)
    if keys.directory and keyring and keys.directory.get_document().takes_replies:
        return ReplyClient(keys.directory, keyring.current)
    return None


def grant_replies(
    context: MessageContext, keys: KeyResolver, codes: Mapping[str, AccessCode]
) -> None:
    """Let the holders of `codes` reply to the local addresses that the message shows them."""
    sender = strip_subaddress(context.sender)
    listed = dict.fromkeys(context.message.headers.get_addresses("from", "reply-to", "to", "cc"))
    addresses = [each for each in listed if each != sender and get_domain(each) in context.keyrings]
    if addresses and (client := create_reply_client(keys, get_domain(sender))):
        holders = {code.handle: address for address, code in codes.items()}
        client.grant_replies(sender, holders, addresses[:MAX_REPLY_RECIPIENTS])


def is_forwarded_reply(context: MessageContext) -> bool:
    """Whether an alias, a group or a forward is passing on a reply that the gateway has opened."""
    is_submitted = context.envelope.origin is Origin.SUBMITTED
    return not is_submitted and bool(find_code_sender(context.message.headers, context.home_domain))


def create_resealing_key(context: MessageContext, keys: KeyResolver) -> SecretKey | None:
    """For a reply that the first pass opened and verified, and that an alias's members get."""
    envelope, headers = context.envelope, context.message.headers
    if not (envelope.is_expanded and envelope.origin is Origin.INBOUND and headers.author):
        return None
    sender = find_code_sender(headers, context.home_domain)
    if sender and (client := create_reply_client(keys, get_domain(sender))):
        return client.create_resealing_key(sender, headers.author)
    return None
