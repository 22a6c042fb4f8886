"""Showing an access code to an admin, for `keys code show` and the console."""

from twinseal.access_code import AccessCode
from twinseal.address import get_domain, strip_subaddress
from twinseal.directory.owner import sign_request
from twinseal.directory.signed import SignedTransport
from twinseal.errors import TwinsealError
from twinseal_gateway.keys.resolver import KeyResolver
from twinseal_gateway.methods.access_code.store import AccessCodeStore


class ForeignSenderError(TwinsealError):
    """The gateway has no key for the sender's domain, or no key server."""


def disclose_code(keys: KeyResolver, sender: str, recipient: str, viewer: str) -> AccessCode:
    """Return the code, but only after the key server has audited that `viewer` saw it."""
    if not (keys.directory and (keyring := keys.get_keyrings().get(get_domain(sender)))):
        raise ForeignSenderError(f"this gateway keeps no codes for {get_domain(sender)}")
    if not (stored := AccessCodeStore(keys, sender).find_codes([recipient]).get(recipient)):
        raise TwinsealError(f"the gateway has no code from {sender} to {recipient}; check both")
    claims = {"sender": strip_subaddress(sender), "recipient": recipient, "viewer": viewer}
    request = sign_request(keyring.current, "code-show", **claims)
    SignedTransport(keys.directory).post_update("/v1/codes/disclosures", request)
    return stored.code
