"""Evaluating the rules for one sender and one recipient. No keys and no network."""

from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

from twinseal.mail.notices import Language
from twinseal_gateway.accounts.cache import AccountCache
from twinseal_gateway.errors import AccountsUnavailableError
from twinseal_gateway.model import Origin
from twinseal_gateway.policy.conditions import ConditionIndex, RuleMatches, iterate_indexes
from twinseal_gateway.policy.shadowing import describe_rule
from twinseal_gateway.settings import GatewaySettings, Journal, Protection, Rule

_UNCOVERED_RULE = Rule(accept=[], without_key="plain")
_BASIC_PROTECTIONS = frozenset({"own-key", "gateway-key", "openpgp"})
_MAX_CACHED_POLICIES = 4096


class ContentMatches(NamedTuple):
    demands_encryption: bool
    cause: str = ""  # for the sender, if a content rule demands it


class PolicyInput(NamedTuple):
    """All that a decision for one recipient depends on, apart from keys."""

    origin: Origin
    sender: str  # the From address of submitted mail, else the envelope sender
    recipient: str
    content: ContentMatches | None = None  # None before the message is seen, as at RCPT
    is_covered: bool = True  # by the setting `coverage`
    is_sender_verified: bool = True  # the login may use `sender`, which is in a local domain

    @property
    def demands_encryption(self) -> bool:
        return self.content is not None and self.content.demands_encryption


class CodeDelivery(NamedTuple):
    """The settings for mail with an access code, named as in `Rule`, and their defaults."""

    link: str = "large"
    link_bytes: int = 10_000_000
    link_days: float = 30
    language: Language | None = None


@dataclass(frozen=True)
class EffectivePolicy:
    """The settings that the matching rules give one recipient."""

    rule: str  # describes the rule that set `accept` and `without_key`
    accept: tuple[Protection, ...]
    without_key: str
    without_key_if_sensitive: str
    refuses_end_to_end: bool
    shows_subject: bool
    journal: Journal | None
    # Set if the protection depends on an unavailable group. A refusal then becomes a deferral.
    deferral_cause: str = ""
    signs: bool = False  # mail that leaves unencrypted gets an S/MIME signature
    code_delivery: CodeDelivery = field(default_factory=CodeDelivery)

    def get_fallback(self, policy_input: PolicyInput) -> str:
        """What becomes of this message if the recipient has no key."""
        is_sensitive = policy_input.demands_encryption
        return self.without_key_if_sensitive if is_sensitive else self.without_key

    @property
    def restricts_keys(self) -> bool:
        """Whether `accept` leaves out a basic kind of key. Other kinds are optional extras."""
        return not _BASIC_PROTECTIONS.issubset(self.accept)

    @property
    def allows_own_code(self) -> bool:
        """Whether the add-on may use an access code: not if the rule insists on certain keys."""
        is_refusing = self.without_key == self.without_key_if_sensitive == "refuse"
        is_strict = is_refusing and self.restricts_keys
        return not (is_strict or self.refuses_end_to_end or self.deferral_cause)


class Policy:
    """Without `accounts`, every group is unavailable."""

    def __init__(self, settings: GatewaySettings, accounts: AccountCache | None = None) -> None:
        self._rules = [
            (describe_rule(rule, number, kind), rule)
            for kind, rules in (("rule", settings.rules), ("default rule", settings.default_rules))
            for number, rule in enumerate(rules, 1)
        ]
        self._conditions = ConditionIndex([rule for _, rule in self._rules], accounts)
        self._get_policy = lru_cache(_MAX_CACHED_POLICIES)(self._build_policy)
        self._origins_with_obligations = {
            origin
            for _, rule in self._rules
            if rule.journal or rule.end_to_end == "refuse"
            for origin in rule.origin
        }

    def has_obligations(self, origin: Origin) -> bool:
        """Whether any recipient of mail from `origin` may have a journal, or refuse ciphertext."""
        return origin in self._origins_with_obligations

    def evaluate_rules(self, policy_input: PolicyInput) -> EffectivePolicy:
        """Raises `AccountsUnavailableError` if `journal` or `end_to_end` is uncertain."""
        matches = self._conditions.find_matches(
            policy_input.origin, policy_input.sender, policy_input.recipient
        )
        return self._get_policy(matches, policy_input.is_covered or policy_input.demands_encryption)

    def allows_member_code(self, policy_input: PolicyInput) -> bool:
        """Whether a group's external member may get an access code, as if addressed directly.

        Their copy counts as forwarded, so the rules for that origin must say the same.
        """
        if policy_input.origin is not Origin.SUBMITTED or not policy_input.is_sender_verified:
            return False
        direct = self.evaluate_rules(policy_input)
        forwarded = self.evaluate_rules(policy_input._replace(origin=Origin.FORWARDED))
        uses_codes = "code" in (direct.without_key, direct.without_key_if_sensitive)
        return uses_codes and _get_protection(direct) == _get_protection(forwarded)

    def _build_policy(self, matches: RuleMatches, is_protected: bool) -> EffectivePolicy:
        """The strictest settings, whichever of the uncertain rules match.

        The first match decides each setting, so trying those rules singly finds every value.
        """
        policy = self._merge_rules(matches.certain, is_protected)
        alternatives = [
            self._merge_rules(matches.certain | 1 << index, is_protected)
            for index in iterate_indexes(matches.uncertain)
        ]
        for other in alternatives:
            if _get_obligations(other) != _get_obligations(policy):
                raise AccountsUnavailableError(matches.cause)
            if _get_protection(other) != _get_protection(policy):
                policy = replace(
                    policy,
                    accept=tuple(each for each in policy.accept if each in other.accept),
                    without_key="refuse",
                    without_key_if_sensitive="refuse",
                    deferral_cause=matches.cause,
                )
            policy = replace(policy, shows_subject=policy.shows_subject and other.shows_subject)
            policy = replace(policy, signs=policy.signs or other.signs)
        return policy

    def _merge_rules(self, rule_set: int, is_protected: bool) -> EffectivePolicy:
        """For each setting, the first rule in `rule_set` that sets it decides.

        `accept` and both `without_key` settings count as one, or a lax rule would weaken a strict
        one above it.
        """
        matching = dict(self._rules[index] for index in iterate_indexes(rule_set))
        protecting = (each for each in matching.items() if _sets_protection(each[1]))
        name, rule = next(protecting, ("the default", None))
        if not is_protected:
            name, rule = "not in coverage", _UNCOVERED_RULE
        rules = matching.values()
        return EffectivePolicy(
            name,
            tuple(Protection if rule is None or rule.accept is None else rule.accept),
            (rule.without_key if rule else None) or "refuse",
            (rule and (rule.without_key_if_sensitive or "code" * rule.uses_codes)) or "refuse",
            next((each.end_to_end for each in rules if each.end_to_end), None) == "refuse",
            next((each.subject for each in rules if each.subject), None) == "visible",
            next((each.journal for each in rules if each.journal), None),
            signs=next((each.sign for each in rules if each.sign), None) == "smime",
            code_delivery=CodeDelivery._make(
                next((value for each in rules if (value := getattr(each, setting))), default)
                for setting, default in CodeDelivery()._asdict().items()
            ),
        )


def _get_protection(policy: EffectivePolicy) -> object:
    return set(policy.accept), policy.without_key, policy.without_key_if_sensitive


def _get_obligations(policy: EffectivePolicy) -> object:
    """The settings that have no value that is safe either way."""
    return policy.journal, policy.refuses_end_to_end


def _sets_protection(rule: Rule) -> bool:
    return rule.accept is not None or bool(rule.without_key or rule.without_key_if_sensitive)
