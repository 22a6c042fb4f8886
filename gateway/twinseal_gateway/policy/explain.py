"""Describing what the gateway would do with a message, without sending one."""

from collections.abc import Sequence

from twinseal.accounts.model import GROUP_PREFIX, Account, AccountKind, AccountState
from twinseal.address import get_domain
from twinseal.keys.jose import Json
from twinseal.stopwatch import Stopwatch
from twinseal_gateway.content.settings import ContentMatch
from twinseal_gateway.gateway import Gateway
from twinseal_gateway.model import Message, Origin
from twinseal_gateway.pipeline.outbound import is_already_encrypted
from twinseal_gateway.policy.content import is_encryption_demanded
from twinseal_gateway.policy.routing import Decision, Encrypt, Reject, Relay
from twinseal_gateway.policy.rules import ContentMatches, PolicyInput

type Rows = list[tuple[str, str]]  # labels and values

_MAX_DESCRIBED_MEMBERS = 100
# By whether the rule refuses end-to-end encryption.
_CIPHERTEXT_DESCRIPTIONS = {
    False: "relay: it is encrypted already, so no content rule applies",
    True: "refuse: it is encrypted already, and the rule refuses what the gateway cannot open",
}
_RELAY_DESCRIPTIONS = {
    "local": "delivered locally, unencrypted, unless the mail server has an alias for it",
    "tls": "sent unencrypted, over verified TLS only",
    "plain": "sent as plaintext",
}


def build_inputs(
    gateway: Gateway, origin: Origin, sender: str, addresses: Sequence[str], *, is_sensitive: bool
) -> list[PolicyInput]:
    """For a message whose login, From and envelope sender are all `sender`."""
    context = gateway.context
    content = ContentMatches(demands_encryption=is_sensitive)
    is_covered = context.senders.is_covered(origin, "", [sender])
    is_verified = get_domain(sender) in context.keys.get_keyrings()
    return [
        PolicyInput(origin, sender, each, content, is_covered, is_verified) for each in addresses
    ]


def build_outcome_results(
    gateway: Gateway,
    sender: str,
    addresses: Sequence[str],
    *,
    are_members: bool = False,
    is_inbound: bool = False,
) -> list[Json]:
    """The policy API's results, which a mail client shows while a message is being written."""
    context = gateway.context
    if is_inbound:  # the key server asks which key a reply from the browser reader needs
        policies = (
            context.policy.evaluate_rules(PolicyInput(Origin.INBOUND, sender, each))
            for each in addresses
        )
        return [{"end_to_end": not each.refuses_end_to_end} for each in policies]
    inputs = build_inputs(gateway, Origin.SUBMITTED, sender, addresses, is_sensitive=False)
    if are_members:
        inputs = [_convert_to_member_input(gateway, each) for each in inputs]
    decisions = context.router.decide_recipients(inputs)
    sensitive_decisions = decisions | context.router.decide_recipients(
        [
            each._replace(content=ContentMatches(demands_encryption=True))
            for each in inputs
            if decisions[each.recipient].depends_on_content or not each.is_covered
        ]
    )
    return [
        {
            "outcome": (decision := decisions[each.recipient]).outcome,
            "end_to_end": not decision.policy.refuses_end_to_end,
            "access_code": decision.policy.allows_own_code,
            "reason": decision.reply.reason if isinstance(decision, Reject) else "",
            "outcome_if_sensitive": sensitive_decisions[each.recipient].outcome,
            "may_refuse_content": any(
                rule.action == "refuse" for rule, _ in context.content_policy.select_rules(each)
            ),
        }
        for each in inputs
    ]


def describe_recipients(
    gateway: Gateway, inputs: Sequence[PolicyInput], message: Message | None
) -> dict[str, Rows]:
    """The rows of `twinseal explain`, by recipient."""
    rows = _describe_outcomes(gateway, inputs, message)
    for each in inputs:
        own_rows, member_rows = rows[each.recipient], _describe_members(gateway, each, message)
        if member_rows and dict(own_rows)["Outcome"].startswith("local:"):
            own_rows = [("Outcome", "that of each member, below")]
        rows[each.recipient] = [*_describe_accounts(gateway, each), *own_rows, *member_rows]
    return rows


def _describe_accounts(gateway: Gateway, policy_input: PolicyInput) -> Rows:
    if not (index := gateway.context.accounts.index):
        return []
    rows = []
    if account := index.find_account(policy_input.recipient):
        description = _describe_account(account)
        if policy_input.recipient in account.aliases:
            description = f"an alias of {account.address}, {description}"
        rows.append(("Directory", description))
    for label, address in (("From", policy_input.sender), ("To", policy_input.recipient)):
        if names := sorted(index.find_group_names(address)):
            rows.append((f"{label} is in", ", ".join(GROUP_PREFIX + each for each in names)))
    return rows


def _describe_account(account: Account) -> str:
    if account.state is AccountState.OFFBOARDED:
        forward = f"goes to {account.forward_to}" if account.forward_to else "is not forwarded"
        return f"a person who has left, whose mail {forward}"
    match account.kind:
        case AccountKind.GROUP:
            return f"a group (members: {len(account.members)})"
        case AccountKind.SHARED:
            return f"a shared mailbox (delegates: {', '.join(account.members) or 'none'})"
    return "a user"


def _describe_members(gateway: Gateway, policy_input: PolicyInput, message: Message | None) -> Rows:
    """The outcome for each member of a group, or for a leaver's successor."""
    index, address = gateway.context.accounts.index, policy_input.recipient
    account = index.find_account(address) if index else None
    if not (index and account and (account.kind is AccountKind.GROUP or account.forward_to)):
        return []
    members = index.resolve_address(address)
    inputs = [
        _convert_to_member_input(gateway, policy_input._replace(recipient=each))
        for each in members[:_MAX_DESCRIBED_MEMBERS]
    ]
    outcomes = _describe_outcomes(gateway, inputs, message) if inputs else {}
    rows = []
    for member in inputs:
        member_rows = outcomes[member.recipient]
        matches = [value for label, value in member_rows if label == "Match" and value != "none"]
        description = "; ".join([dict(member_rows)["Outcome"], *matches])
        rows.append(("Member", f"{member.recipient}: {description}"))
    omitted_count = len(members) - len(inputs)
    return rows + ([("Member", f"and {omitted_count} more")] if omitted_count else [])


def _convert_to_member_input(gateway: Gateway, policy_input: PolicyInput) -> PolicyInput:
    """An external member's copy counts as forwarded, unless it may get an access code."""
    context, origin = gateway.context, Origin.FORWARDED
    is_local = context.find_local_addresses([policy_input.recipient])
    if is_local or context.policy.allows_member_code(policy_input):
        return policy_input
    is_covered = context.senders.is_covered(origin, "", [policy_input.sender])
    return policy_input._replace(origin=origin, is_covered=is_covered, is_sender_verified=False)


def _describe_outcomes(
    gateway: Gateway, inputs: Sequence[PolicyInput], message: Message | None
) -> dict[str, Rows]:
    context = gateway.context
    if not message:
        decisions = context.router.decide_recipients(inputs)
        return {address: _describe_decision(each) for address, each in decisions.items()}
    message.headers.check_field_count()
    if is_already_encrypted(message, inputs, context.policy, context.keys.is_reader_url):
        policies = {each.recipient: context.policy.evaluate_rules(each) for each in inputs}
        return {
            recipient: [("Outcome", _CIPHERTEXT_DESCRIPTIONS[policy.refuses_end_to_end])]
            for recipient, policy in policies.items()
        }
    rows = []
    if is_encryption_demanded(message.headers, context.settings.subject_tag):
        inputs = [each._replace(content=ContentMatches(True)) for each in inputs]
        rows.append(("Match", "its header marks it as sensitive"))
    decisions, matches = context.content_policy.decide_message(
        inputs, message, Stopwatch(), scans_all=True
    )
    return {
        recipient: _describe_decision(
            decision,
            [*rows, *map(_describe_match, matches.get(recipient, ()))] or [("Match", "none")],
        )
        for recipient, decision in decisions.items()
    }


def _describe_match(match: ContentMatch) -> tuple[str, str]:
    cause = match.unreadable_cause and f", since {match.unreadable_cause}"
    return "Match", f'content rule "{match.rule.name}" ({match.rule.action}){cause}'


def _describe_decision(decision: Decision, match_rows: Sequence[tuple[str, str]] = ()) -> Rows:
    policy, details = decision.policy, list[tuple[str, str]]()
    match decision:
        case Encrypt(_, method, found):
            description = method.outcome_descriptions[found.outcome]
            details += method.describe_key(found.key, policy)
        case Relay(_, outcome):
            description = _RELAY_DESCRIPTIONS[outcome]
        case Reject(_, reply):
            description = reply.reason
    accepted = ", ".join(policy.accept) or "no key"
    fallback = policy.without_key
    if (fallback == "code") != (policy.without_key_if_sensitive == "code"):
        fallback += f", or {policy.without_key_if_sensitive} if sensitive"
    rule = f"{policy.rule}: accept {accepted}; without a key, {fallback}"
    if policy.deferral_cause:
        rule = f"uncertain, as {policy.deferral_cause}"
    rows = [("Rule", rule), *match_rows]
    rows += [row for row in details if row[0] == "Key"] or [("Key", "none is used")]
    rows.append(("Outcome", f"{decision.outcome}: {description}"))
    rows += [row for row in details if row[0] != "Key"]
    rows += [("Subject", "left visible")] if policy.shows_subject else []
    is_signed = policy.signs and decision.outcome in ("tls", "plain")
    rows += [("Signature", "S/MIME")] if is_signed else []
    rows += [("End to end", "refused")] if policy.refuses_end_to_end else []
    return rows + ([("Journal", policy.journal.address)] if policy.journal else [])
