"""The gateway's entry point: every recipient of a message is delivered, deferred or refused."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import IO

from twinseal.address import canonicalize_address, get_domain
from twinseal.errors import AddressError
from twinseal_gateway import metrics
from twinseal_gateway.accounts.delivery import AccountRelay, is_bounce_address
from twinseal_gateway.context import GatewayContext
from twinseal_gateway.errors import AccountsUnavailableError, get_error_reply
from twinseal_gateway.model import (
    ALREADY_SERVED,
    INTERNAL_ERROR,
    NO_SUCH_MAILBOX,
    Envelope,
    Message,
    Origin,
    OutgoingMessage,
    RecipientResult,
    Rejection,
    RelayPermission,
    Reply,
    digest_address,
    merge_replies,
)
from twinseal_gateway.pipeline.authentication_results import get_results, was_opened
from twinseal_gateway.pipeline.bounce_subject import add_subject_field
from twinseal_gateway.pipeline.bounces import list_failures
from twinseal_gateway.pipeline.delivery import Delivery, RelayFunction
from twinseal_gateway.pipeline.inbound import InboundPlanner
from twinseal_gateway.pipeline.message_context import MessageContext
from twinseal_gateway.pipeline.outbound import OutboundPlanner
from twinseal_gateway.policy.content import is_encryption_demanded
from twinseal_gateway.policy.routing import Decision, Encrypt, Reject
from twinseal_gateway.policy.rules import PolicyInput
from twinseal_gateway.settings import GatewaySettings


class Gateway:
    def __init__(self, settings: GatewaySettings) -> None:
        self.context = GatewayContext(settings)

    def process_message(
        self, envelope: Envelope, spool: IO[bytes], relay: RelayFunction
    ) -> list[RecipientResult]:
        """A result for each of the envelope's recipients, in order. This never raises."""
        replies = {
            recipient: ALREADY_SERVED
            for recipient in envelope.recipients
            if envelope.served_digests and digest_address(recipient) in envelope.served_digests
        }
        decisions: Mapping[str, Decision] = {}
        treatments: dict[str, str] = {}
        substitutes: dict[str, Reply] = {}
        default_reply, message_id, author = INTERNAL_ERROR, "", ""
        context: MessageContext | None = None
        try:
            pending = [each for each in envelope.recipients if each not in replies]
            pending_envelope = replace(envelope, recipients=pending) if replies else envelope
            context = self.create_context(pending_envelope, Message(spool))
            message_id, author = context.message_id, context.claimed_author
            with context.spools:
                steps, decisions = self.plan_copies(context)
                rejections = [step for step in steps if isinstance(step, Rejection)]
                replies |= {each: step.reply for step in rejections for each in step.recipients}
                if rejections and envelope.all_or_nothing:
                    default_reply = merge_replies(list(replies.values()))
                else:
                    copies = [step for step in steps if isinstance(step, OutgoingMessage)]
                    treatments = {each: c.treatment for c in copies for each in c.recipients}
                    send_coded = partial(self._send_coded_copies, context, relay)
                    account_relay = AccountRelay(context, self.context.accounts, relay, send_coded)
                    delivery = self.create_delivery(context, account_relay.relay_copy)
                    delivery.send_copies(copies, replies)
                    substitutes = delivery.report_refusals(replies)
        except Exception as error:
            default_reply = get_error_reply(error)
        results = []
        for recipient in envelope.recipients:
            reply, decision = replies.get(recipient, default_reply), decisions.get(recipient)
            result = RecipientResult(
                recipient,
                substitutes.get(recipient, reply),
                treatments.get(recipient, "none"),
                rule=decision.policy.rule if decision else "",
                key_fingerprint=decision.found.fingerprint if isinstance(decision, Encrypt) else "",
                message_id=message_id,
                queue_id=envelope.queue_id,
                reported_refusal=reply if recipient in substitutes else None,
                author=author,
                content_rules=context.list_content_rules(recipient) if context else (),
            )
            metrics.record_result(envelope, result)
            results.append(result)
        envelope.trail.results.append(results)
        return results

    def check_sender(self, login: str, sender: str) -> Reply | None:
        """A refusal or a deferral, unless `login` may use the address `sender`."""
        return self.context.senders.check_sender(login, sender)

    def check_directory_address(self, address: str, *, users_only: bool = False) -> Reply | None:
        """A refusal or a deferral, unless the company directory says who gets its mail."""
        try:
            index = self.context.accounts.get_index()
        except AccountsUnavailableError as error:
            return get_error_reply(error)
        address = _try_canonicalize_address(address)
        is_resolved = index.resolve_address(address) or is_bounce_address(address)
        if index.needs_mailbox(address) or (is_resolved and not users_only):
            return None
        return NO_SUCH_MAILBOX

    def check_recipient(self, envelope: Envelope, *, check_keys: bool = True) -> Reply | None:
        """At RCPT: a refusal or a deferral for the envelope's one recipient, if that is certain."""
        try:
            sender = _try_canonicalize_address(envelope.sender)
            if not self.context.senders.is_covered(envelope.origin, envelope.login, [sender]):
                return None
            if envelope.sender and (refusal := self.check_sender(envelope.login, envelope.sender)):
                return refusal
            if not check_keys:
                return None
            address = canonicalize_address(envelope.recipients[0])
            if self.context.find_local_addresses([address]):
                return None  # sealed mail, such as an enrolment code, needs no key of theirs
            decision = self.context.router.decide_recipient(
                PolicyInput(envelope.origin, sender, address)
            )
        except AddressError as error:
            return Reply(553, f"5.1.3 Not sent: {error}")
        except Exception as error:
            return get_error_reply(error)
        if isinstance(decision, Reject) and not decision.depends_on_content:
            return decision.reply
        return None

    def create_context(self, envelope: Envelope, message: Message) -> MessageContext:
        shared, headers = self.context, message.headers
        headers.check_field_count()
        addresses = {
            recipient: address
            for recipient in envelope.recipients
            if (address := _try_canonicalize_address(recipient))
        }
        context = MessageContext(
            shared.settings, shared.policy, shared.keys.get_keyrings(), envelope, message, addresses
        )
        context.sender = return_path = _try_canonicalize_address(envelope.sender)
        context.demands_encryption = is_encryption_demanded(headers, shared.settings.subject_tag)
        if envelope.origin is Origin.INBOUND and not envelope.is_expanded:
            return context
        if envelope.origin is Origin.SUBMITTED:
            context.sender = headers.author or ""
            context.author_rejection = shared.senders.check_author(
                envelope.login, context.sender, envelope.sender
            )
            if not context.author_rejection:
                context.author = context.sender
        if not context.demands_encryption:
            context.demands_encryption = shared.opened_messages.is_automatic_reply(
                envelope, headers
            )
        senders = [return_path, *headers.get_addresses("from")]
        context.is_covered = shared.senders.is_covered(envelope.origin, envelope.login, senders)
        return context

    def plan_copies(
        self, context: MessageContext
    ) -> tuple[list[OutgoingMessage | Rejection], Mapping[str, Decision]]:
        """The steps that have recipients, and the decisions that led to them."""
        shared, envelope = self.context, context.envelope
        recipients = list(dict.fromkeys(envelope.recipients))
        if envelope.has_no_mailbox:
            return [_build_unresolved_copy(context, recipients)], {}
        if envelope.origin is Origin.INBOUND and context.is_bounce:
            envelope.trail.failures[:] = list_failures(context.message)
        inbound = InboundPlanner(context, shared.methods, shared.dns)
        # What the first pass opened is sealed again for an alias's members who have a key.
        needs_resealing = envelope.is_expanded and was_opened(context.message.headers)
        if envelope.origin is Origin.INBOUND and not needs_resealing:
            return [step for step in inbound.plan_copies(recipients) if step.recipients], {}
        is_submission = envelope.origin is Origin.SUBMITTED and not envelope.is_expanded
        rejection = context.author_rejection if context.is_covered else None
        if rejection and (is_submission or rejection.outcome == "deferred"):
            return [Rejection(recipients, rejection)], {}
        malformed = [
            Rejection([each], Reply(553, f"5.1.3 Not sent: {each!r} is not a mail address"))
            for each in recipients
            if each not in context.addresses
        ]
        outbound = self._create_outbound_planner(context)
        steps = [step for step in outbound.plan_copies() if step.recipients]
        steps = [_add_bounce_subject(context, step, outbound.decisions) for step in steps]
        return [*malformed, *steps], outbound.decisions

    def _create_outbound_planner(self, context: MessageContext) -> OutboundPlanner:
        shared = self.context
        return OutboundPlanner(
            context,
            shared.content_policy,
            InboundPlanner(context, shared.methods, shared.dns),
            shared.find_local_addresses,
            shared.keys.is_reader_url,
            shared.methods,
        )

    def _send_coded_copies(
        self, context: MessageContext, relay: RelayFunction, members: list[str]
    ) -> dict[str, Reply]:
        """Serve the external `members` who need an access code, while the login is still known."""
        allows_code = context.policy.allows_member_code
        if not (members := [m for m in members if allows_code(context.build_policy_input(m))]):
            return {}
        envelope = replace(context.envelope, recipients=members, is_expanded=True, is_final=False)
        context = replace(context, envelope=envelope, addresses={each: each for each in members})
        planner = self._create_outbound_planner(context)
        steps = list(planner.plan_copies())
        coded = {each for each, decision in planner.decisions.items() if decision.outcome == "code"}
        steps = [step for step in steps if not coded.isdisjoint(step.recipients)]
        replies = {m: s.reply for s in steps if isinstance(s, Rejection) for m in s.recipients}
        copies = [step for step in steps if isinstance(step, OutgoingMessage)]
        self.create_delivery(context, relay).send_copies(copies, replies)
        return replies

    def create_delivery(self, context: MessageContext, relay: RelayFunction) -> Delivery:
        shared = self.context
        return Delivery(context, relay, shared.keys, shared.dkim_signers, shared.opened_messages)


def _add_bounce_subject(
    context: MessageContext, step: OutgoingMessage | Rejection, decisions: Mapping[str, Decision]
) -> OutgoingMessage | Rejection:
    """Only to a copy whose Subject the gateway hides, and whose bounce would return to it."""
    decision = decisions.get(step.recipients[0])
    if isinstance(step, Rejection) or not isinstance(decision, Encrypt):
        return step
    return_path = _try_canonicalize_address(step.sender)
    keyring = context.keyrings.get(get_domain(return_path))
    if not keyring or decision.policy.shows_subject or context.envelope.origin is Origin.INBOUND:
        return step
    return add_subject_field(step, context.message.headers, keyring.current, return_path)


def _build_unresolved_copy(context: MessageContext, recipients: list[str]) -> OutgoingMessage:
    """An earlier pass has applied policy to `recipients`, so `AccountRelay` only replaces them."""
    copy = context.build_relayed_copy(recipients, RelayPermission.INSIDE, "relayed")
    results = get_results(context.message.headers, context.home_domain)
    if any(each.startswith("twinseal=") for each in results):
        return replace(copy, needs_alias_pass=True)
    return copy


def _try_canonicalize_address(address: str) -> str:
    with suppress(AddressError):
        return canonicalize_address(address)
    return ""
