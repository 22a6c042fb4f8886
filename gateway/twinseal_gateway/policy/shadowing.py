"""Finding the rules that can never apply, because earlier rules match all that they match."""

from collections.abc import Iterator, Sequence
from itertools import product

from twinseal_gateway.model import Origin
from twinseal_gateway.policy.patterns import PatternIndex
from twinseal_gateway.settings import Rule

# Each group of settings is decided by the first matching rule that sets any of them.
_SETTING_GROUPS = (
    ("accept", "without_key", "without_key_if_sensitive"),
    ("end_to_end",),
    ("subject",),
    ("sign",),
    ("journal",),
    ("link",),
    ("link_bytes",),
    ("link_days",),
    ("language",),
)


def describe_rule(rule: Rule, number: int, kind: str = "rule") -> str:
    return f"{kind} {number}" + (f" ({rule.name})" if rule.name else "")


def find_shadowed_rules(rules: Sequence[Rule], kind: str = "rule") -> Iterator[str]:
    """An error message for each. A set of rules is an integer, with one bit for each index."""
    senders = PatternIndex([rule.senders for rule in rules])
    recipients = PatternIndex([rule.recipients for rule in rules])
    by_origin, by_group = dict.fromkeys(Origin, 0), dict.fromkeys(_SETTING_GROUPS, 0)
    disabling_rules = 0
    for index, rule in enumerate(rules):
        groups = [group for group in _SETTING_GROUPS if any(_get_values(rule, group))]
        conditions = (
            set(map(senders.find_covering_rules, rule.senders)),
            set(map(recipients.find_covering_rules, rule.recipients)),
            {by_origin[origin] for origin in rule.origin},
        )
        is_lax = rule.accept is None and rule.without_key in ("tls", "plain")
        # After a rule that disables encryption for all, these are merely inactive.
        ignored = disabling_rules if _is_catch_all(rule) or is_lax else 0
        shadows = {
            group: _find_shadowing_rules(conditions, by_group[group] & ~ignored) for group in groups
        }
        for group, indexes in shadows.items():
            is_redundant = all(
                _get_values(rules[each], group) == _get_values(rule, group) for each in indexes
            )
            if indexes and (all(shadows.values()) or not is_redundant):
                name = describe_rule(rule, index + 1, kind)
                earlier = " and ".join(describe_rule(rules[i], i + 1, kind) for i in indexes[:5])
                settings = " or ".join(group[:2])
                subject = name if all(shadows.values()) else f"{settings} in {name}"
                yield f"{subject} can never apply, as {earlier} will match first; move it up"
                break
        by_origin |= {origin: by_origin[origin] | 1 << index for origin in rule.origin}
        by_group |= {group: by_group[group] | 1 << index for group in groups}
        if _is_catch_all(rule) and rule.accept == [] and rule.without_key == "plain":
            disabling_rules |= 1 << index


def _is_catch_all(rule: Rule) -> bool:
    return "*" in rule.senders and "*" in rule.recipients


def _get_values(rule: Rule, group: Sequence[str]) -> list[list[object]]:
    """Each value in a list of its own, so that `accept = []` is true and an unset one is false."""
    return [[] if (value := getattr(rule, name)) is None else [value] for name in group]


def _find_shadowing_rules(conditions: Sequence[set[int]], candidates: int) -> list[int]:
    """The indexes of the rules that together cover `conditions`; empty if anything is left."""
    indexes = set()
    for sender, recipient, origin in product(*conditions):
        if not (covering := sender & recipient & origin & candidates):
            return []
        indexes.add((covering & -covering).bit_length() - 1)
    return sorted(indexes)
