"""Access codes as an encryption method, for rules with `without_key = "code"`."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar

from twinseal import limits
from twinseal.container.stanzas import Recipient
from twinseal.directory.links import format_size
from twinseal.errors import LookupFailedError
from twinseal.mail.headers import Headers
from twinseal.mail.outer import build_visible_fields, normalize_fields
from twinseal.stopwatch import Step
from twinseal_gateway.errors import build_refusal, get_error_reply
from twinseal_gateway.methods.access_code.language import group_by_language
from twinseal_gateway.methods.access_code.links import LinkPlanner, measure_output
from twinseal_gateway.methods.access_code.notification import build_code_notification
from twinseal_gateway.methods.access_code.presealed import plan_presealed_copies
from twinseal_gateway.methods.access_code.store import AccessCodeStore
from twinseal_gateway.methods.base import (
    EncryptionMethod,
    KeyFound,
    KeyRequest,
    KeyResult,
    MethodDependencies,
)
from twinseal_gateway.methods.sealed.writer import build_sealed_copy, write_sealed_container
from twinseal_gateway.model import (
    Origin,
    Plan,
    PrerequisiteMessage,
    Rejection,
    RelayPermission,
    Reply,
)
from twinseal_gateway.pipeline.message_context import MessageContext
from twinseal_gateway.policy.content import is_new_code_requested
from twinseal_gateway.policy.rules import EffectivePolicy, PolicyInput
from twinseal_gateway.replies import grant_replies

log = logging.getLogger("twinseal.gateway")
# Upper bounds for sealing, which repeats header fields and adds base64, stanzas and the signer.
_MAX_GROWTH, _MAX_OVERHEAD_BYTES = 3, 512 * limits.KIB
_NO_READER = Reply(
    451, "4.3.5 This needs an access code, and the key server offers no reader; tell your admin"
)


class Method(EncryptionMethod[str]):
    """Its key is the URL of the browser reader. The codes are created only in `plan_copies`."""

    outcome_descriptions: ClassVar = {
        "code": "sealed with an access code, which the sender is told"
    }

    def __init__(self, dependencies: MethodDependencies) -> None:
        super().__init__(dependencies)
        self._decide = dependencies.decide
        self._links = LinkPlanner(self._keys)

    def find_keys(self, requests: Mapping[str, KeyRequest]) -> Mapping[str, KeyResult[str]]:
        return {
            address: self._find_reader(request.input)
            for address, request in requests.items()
            if request.policy.get_fallback(request.input) == "code" and not request.is_local
        }

    def plan_copies(
        self, context: MessageContext, keys: Mapping[str, str], policy: EffectivePolicy
    ) -> Plan:
        """The sender is notified of a new code first, so that no unreadable message leaves."""
        recipients, reader_url, headers = list(keys), min(keys.values()), context.message.headers
        addresses = list(dict.fromkeys(context.addresses[each] for each in recipients))
        idempotency_key = _hash_message_identity(headers) if is_new_code_requested(headers) else ""
        store = AccessCodeStore(self._keys, context.sender)
        try:
            stored = context.lookup_stopwatch.measure_call(
                Step.LOOKUP, store.get_or_create_codes, addresses, idempotency_key
            )
            grant_replies(context, self._keys, {to: each.code for to, each in stored.items()})
        except LookupFailedError as error:
            yield Rejection(recipients, get_error_reply(error))
            return
        new_codes = {
            address: each.code for address, each in stored.items() if not each.is_sender_notified
        }
        prerequisite = None
        if new_codes:
            notification = build_code_notification(
                context, self._keys, self._decide, new_codes, reader_url
            )
            if isinstance(notification, Reply):
                yield Rejection(recipients, notification)
                return
            prerequisite = PrerequisiteMessage(
                notification, lambda: store.mark_sender_notified(list(new_codes.values()))
            )
        codes = [Recipient.of(each.code) for each in stored.values()]
        for step in self._plan_sealed_copies(context, recipients, codes, policy, reader_url):
            yield step if isinstance(step, Rejection) else replace(step, prerequisite=prerequisite)

    def plan_ciphertext(self, context: MessageContext, recipients: Sequence[str]) -> Plan:
        return plan_presealed_copies(context, self._keys, self._links, recipients)

    def describe_key(self, key: str, policy: EffectivePolicy) -> Sequence[tuple[str, str]]:
        delivery, rows = policy.code_delivery, [("Reader", key)]
        if self._links.has_store and delivery.link != "never":
            is_always = delivery.link == "always"
            condition = "always" if is_always else f"past {format_size(delivery.link_bytes)}"
            rows.append(("Link", f"{condition}, for {delivery.link_days:g} days"))
        return rows + ([("Language", delivery.language)] if delivery.language else [])

    def _plan_sealed_copies(
        self,
        context: MessageContext,
        recipients: list[str],
        codes: Sequence[Recipient],
        policy: EffectivePolicy,
        reader_url: str,
    ) -> Plan:
        def measure_sealed_size(limit: int) -> int:
            """Only sealing tells, since it enlarges text but not attachments."""
            message = context.build_relayed_copy(recipients, RelayPermission.INSIDE, "relayed")
            max_size = _MAX_GROWTH * measure_output(message.write_to, limit) + _MAX_OVERHEAD_BYTES
            if max_size <= limit:
                return max_size
            copy = build_sealed_copy(
                context, self._keys, recipients, codes, policy, reader_url, records_metrics=False
            )
            return measure_output(copy.write_to, limit)

        if linked := self._links.select_recipients(context, recipients, measure_sealed_size):
            write_container = partial(write_sealed_container, context, self._keys, codes)
            headers = context.message.headers
            fields = build_visible_fields(headers, show_subject=policy.shows_subject)
            yield from self._links.plan_notices(
                context, linked, write_container, fields, reader_url
            )
        attached = [each for each in recipients if each not in linked]
        for language, group in group_by_language(context, attached).items():
            yield build_sealed_copy(context, self._keys, group, codes, policy, reader_url, language)

    def _find_reader(self, policy_input: PolicyInput) -> KeyResult[str]:
        """Refuse unless there is an authenticated sender to notify; defer without `reader_url`."""
        if policy_input.origin is Origin.FORWARDED:
            return build_refusal(
                f"{policy_input.recipient} has no encryption key, and mail that an alias or a group"
                " forwards gets no access code; write to them directly"
            )
        if policy_input.origin is not Origin.SUBMITTED or not policy_input.is_sender_verified:
            return build_refusal(
                f"{policy_input.recipient} has no encryption key, and access codes are only for"
                " mail from a sender who has logged in with an address in the gateway's domains"
            )
        if reader_url := self._keys.get_reader_url():
            return KeyFound("code", reader_url)
        log.warning("mail for an access code waits: the key server needs reader_url and its page")
        return _NO_READER


def _hash_message_identity(headers: Headers) -> str:
    """The same on each delivery attempt, whatever trace fields the message gains."""
    return hashlib.sha256(normalize_fields(headers, ("message-id", "date", "subject"))).hexdigest()
