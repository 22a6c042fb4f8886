"""Access codes for sensitive mail to someone who has replied with one, whatever `without_key` is.

An answer to such a reply is sensitive, so it would otherwise be refused.
"""

from collections.abc import Mapping, Sequence

from twinseal.address import get_domain
from twinseal.errors import LookupFailedError
from twinseal_gateway.methods.access_code import method as access_code
from twinseal_gateway.methods.base import KeyRequest, KeyResult, KeySkipped
from twinseal_gateway.model import Origin, Plan
from twinseal_gateway.pipeline.message_context import MessageContext
from twinseal_gateway.replies import create_reply_client


class Method(access_code.Method):
    def find_keys(self, requests: Mapping[str, KeyRequest]) -> Mapping[str, KeyResult[str]]:
        eligible = {address: each for address, each in requests.items() if _is_eligible(each)}
        if not eligible:
            return {}
        domain = get_domain(next(iter(eligible.values())).input.sender)
        try:
            client = create_reply_client(self._keys, domain)
            holders = client.find_replying_holders(list(eligible)) if client else set()
        except LookupFailedError as error:
            sensitive = (name for name, each in eligible.items() if each.input.demands_encryption)
            return dict.fromkeys(sensitive, KeySkipped(error=error))
        return {
            address: self._find_reader(each.input)
            if each.input.demands_encryption
            # A cause leaves the decision open at RCPT, before the message is seen.
            else KeySkipped(
                f"{address} has no encryption key; answer their sealed reply,"
                f" or put {self._settings.subject_tag[0]} in the subject, to use an access code"
            )
            for address, each in eligible.items()
            if address in holders
        }

    def plan_ciphertext(self, context: MessageContext, recipients: Sequence[str]) -> Plan:
        return iter(())  # the base class's own instance has planned it


def _is_eligible(request: KeyRequest) -> bool:
    """The key server is asked only about mail that would be refused."""
    policy_input = request.input
    return (
        policy_input.origin is Origin.SUBMITTED
        and policy_input.is_sender_verified
        and not request.is_local
        and request.policy.allows_own_code
        and request.policy.get_fallback(policy_input) == "refuse"
    )
