"""Planning the copies of mail from inside: recipients with the same decision share one."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from twinseal_gateway import metrics
from twinseal_gateway.methods.base import EncryptionMethod, KeyFound, is_encrypted
from twinseal_gateway.model import (
    END_TO_END_REFUSED,
    HOP_REQUIRED,
    Message,
    Origin,
    OutgoingMessage,
    Plan,
    Rejection,
    RelayPermission,
)
from twinseal_gateway.pipeline import bounces
from twinseal_gateway.pipeline.copies import build_copy
from twinseal_gateway.pipeline.inbound import InboundPlanner
from twinseal_gateway.pipeline.message_context import MessageContext
from twinseal_gateway.policy.content_rules import ContentPolicy
from twinseal_gateway.policy.routing import Decision, Encrypt, Reject, Relay
from twinseal_gateway.policy.rules import Policy, PolicyInput
from twinseal_gateway.replies import REPLY_NOT_FORWARDED, is_forwarded_reply

# The permission and the treatment for each outcome of `Relay`.
_RELAY_OPTIONS = {
    "local": (RelayPermission.INSIDE, "relayed"),
    "tls": (RelayPermission.TLS, "tls"),
    "plain": (RelayPermission.ANYWHERE, "plain"),
}


class OutboundPlanner:
    def __init__(
        self,
        context: MessageContext,
        content_policy: ContentPolicy,
        inbound: InboundPlanner,
        find_local: Callable[[Iterable[str]], set[str]],
        is_reader_url: Callable[[str], bool],
        methods: Sequence[EncryptionMethod[Any]],
    ) -> None:
        self._methods = methods
        self._context = context
        self._message = context.message
        self._origin = context.envelope.origin
        self._content_policy = content_policy
        self._inbound = inbound
        self._find_local = find_local
        self._is_reader_url = is_reader_url
        self.decisions: dict[str, Decision] = {}  # by recipient, once its copy is planned
        self._key_holders: set[str] = set()

    def plan_copies(self) -> Plan:
        context = self._context
        inputs = map(context.build_policy_input, context.addresses)
        if is_already_encrypted(self._message, inputs, context.policy, self._is_reader_url):
            yield from self._plan_ciphertext()
        elif context.is_precheck:
            yield Rejection(list(context.addresses), HOP_REQUIRED)
        elif self._is_automatic and bounces.is_report(self._message.headers):
            local, remote = self._partition_recipients()
            yield context.build_relayed_copy(local, RelayPermission.INSIDE, "relayed")
            yield self._build_redacted_bounce(remote)
        else:
            yield from self._plan_plaintext()

    @property
    def _is_automatic(self) -> bool:
        """The server wrote it with no return path, so a refusal would reach nobody."""
        return self._origin is not Origin.SUBMITTED and not self._context.envelope.sender

    def _partition_recipients(self) -> tuple[list[str], list[str]]:
        """The local recipients, and the remote ones."""
        addresses = self._context.addresses
        local = self._find_local(() if self._origin.is_leaving else addresses.values())
        return (
            [recipient for recipient, address in addresses.items() if address in local],
            [recipient for recipient, address in addresses.items() if address not in local],
        )

    def _plan_ciphertext(self) -> Plan:
        """It is relayed to remote recipients, and is incoming mail for local ones."""
        context, (local, remote) = self._context, self._partition_recipients()
        context.envelope.trail.end_to_end.update(local, remote)
        is_forbidden = {each: context.get_policy(each).refuses_end_to_end for each in remote}
        yield Rejection([each for each in remote if is_forbidden[each]], END_TO_END_REFUSED)
        allowed = [each for each in remote if not is_forbidden[each]]
        for method in self._methods:
            for step in method.plan_ciphertext(context, allowed) if allowed else ():
                allowed = [each for each in allowed if each not in step.recipients]
                for each in step.recipients:
                    found = KeyFound("code", None)
                    self.decisions[each] = Encrypt(context.get_policy(each), method, found)
                yield step
        yield context.build_relayed_copy(allowed, RelayPermission.ANYWHERE, "relayed")
        yield from self._inbound.plan_copies(local)

    def _plan_plaintext(self) -> Plan:
        context, addresses = self._context, self._context.addresses
        inputs = [context.build_policy_input(each) for each in addresses]
        decisions, matches = self._content_policy.decide_message(
            inputs, self._message, context.lookup_stopwatch
        )
        context.content_matches |= matches
        if is_forwarded_reply(context):
            for address in decisions.keys() - self._find_local(addresses.values()):
                decisions[address] = Reject(decisions[address].policy, REPLY_NOT_FORWARDED)
        for match in {m.rule.name: m for each in matches.values() for m in each}.values():
            metrics.record_content_match(context.envelope, match)
        listed = set(
            self._message.headers.get_addresses("to", "cc")
            if len(inputs) > 1
            else addresses.values()
        )
        groups: defaultdict[Hashable, dict[str, Decision]] = defaultdict(dict)
        for recipient, address in addresses.items():
            decision = decisions[address]
            # A copy that is sealed to this recipient would be unreadable for the other members.
            if isinstance(decision, Encrypt) and recipient in context.envelope.self_aliases:
                self._key_holders.add(recipient)
                decision = Relay(decision.policy, "local")
            self.decisions[recipient] = decision
            groups[_get_group(decision, address, address in listed)][recipient] = decision
        return chain.from_iterable(map(self._plan_group, groups.values()))

    def _plan_group(self, group: Mapping[str, Decision]) -> Plan:
        recipients = list(group)
        match group[recipients[0]]:
            case Encrypt(policy, method):
                keys = {
                    recipient: decision.found.key
                    for recipient, decision in group.items()
                    if isinstance(decision, Encrypt)
                }
                yield from method.plan_copies(self._context, keys, policy)
            case Relay(policy, outcome):
                copy = self._context.build_relayed_copy(recipients, *_RELAY_OPTIONS[outcome])
                if key_holders := frozenset(self._key_holders.intersection(recipients)):
                    yield replace(copy, needs_alias_pass=True, key_holders=key_holders)
                    return
                for signer in self._methods if policy.signs and outcome != "local" else ():
                    copy = signer.sign_copy(self._context, copy)
                yield copy
            case Reject(_, reply):
                if reply.outcome == "refused" and self._is_automatic:
                    yield self._build_redacted_bounce(recipients)
                else:
                    yield Rejection(recipients, reply)

    def _build_redacted_bounce(self, recipients: Sequence[str]) -> OutgoingMessage:
        report = bounces.build_redacted_report(self._message, self._context.home_domain)
        return build_copy(lambda: [report], recipients, "", RelayPermission.ANYWHERE, "reduced")


def is_already_encrypted(
    message: Message,
    inputs: Iterable[PolicyInput],
    policy: Policy,
    is_reader_url: Callable[[str], bool],
) -> bool:
    """A Subject in plaintext is allowed only if it is for each of `inputs`."""
    any_subject = all(
        each.origin.is_leaving or policy.evaluate_rules(each).shows_subject for each in inputs
    )
    return is_encrypted(message, any_subject=any_subject, may_link=is_reader_url)


def _get_group(decision: Decision, address: str, is_listed: bool) -> Hashable:
    """Blind recipients are kept apart, so that the others cannot tell that there are any."""
    match decision:
        case Encrypt(policy, method, found):
            group = method.get_group(found.key, address, is_listed=is_listed)
            return method, group, policy.shows_subject
        case Relay(policy, outcome):
            return outcome, policy.signs and outcome != "local"
        case Reject(_, reply):
            return reply
