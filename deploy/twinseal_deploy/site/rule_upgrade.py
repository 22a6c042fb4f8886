"""Converts the policy that version 0.1 wrote into `coverage` and `[[default_rule]]`."""

import json
import re
from itertools import dropwhile, pairwise

import tomlkit
from tomlkit import TOMLDocument
from tomlkit.items import AoT, Table

from twinseal.config import ConfigError

_COVERAGE_COMMENT = "whose mail is encrypted: addresses, or a domain for everyone in it"
# The rules that become defaults, each with the start of the comment above it.
_DEFAULT_RULES = {"automatic replies": "# Vacation", "everyone else": "# All other mail"}


def describe_activated_rules(document: TOMLDocument) -> list[str]:
    """Describe each rule that "everyone else" shadows until `convert_rules` has run."""
    rules = enumerate(document.unwrap().get("rule", []), 1)
    later_rules = dropwhile(lambda each: each[1].get("name") != "everyone else", rules)
    return [
        f"rule {number}: {json.dumps(rule, ensure_ascii=False, default=str)}"
        for number, rule in later_rules
        if rule.get("name") not in _DEFAULT_RULES and rule.keys() & {"accept", "without_key"}
    ]


def convert_rules(document: TOMLDocument) -> None:
    """Turn the rules that version 0.1's `init` wrote into `coverage` and `[[default_rule]]`."""
    if not isinstance(rules := document.get("rule"), AoT):
        return
    defaults = {each["name"]: each for each in rules if each.get("name") in _DEFAULT_RULES}
    if "everyone else" in defaults and "coverage" not in document:
        _convert_pilot(document, rules, defaults["everyone else"].get("without_key"))
    for name, rule in defaults.items():
        _remove_rule(document, rules, rules.index(rule), _DEFAULT_RULES[name])
        document.setdefault("default_rule", tomlkit.aot()).append(rule)
    if defaults and not rules:
        del document["rule"]


def _convert_pilot(document: TOMLDocument, rules: AoT, without_key: str | None) -> None:
    """Replace the pilot's two rules with `coverage`, unless an admin changed what they do."""
    for index, (first, second) in enumerate(pairwise(rules.unwrap())):
        addresses = first.get("from", [])
        if first == {"name": "pilot users", "from": addresses, "without_key": without_key} and (
            second == {"name": "not in the pilot", "accept": [], "without_key": "plain"}
        ):
            del rules[index + 1]
            _remove_rule(document, rules, index, "# The pilot")
            _set_coverage(document, addresses)
            return


def _remove_rule(document: TOMLDocument, rules: AoT, index: int, comment_prefix: str) -> None:
    """Remove `rules[index]` and its comment, which tomlkit stores in the preceding table."""
    previous_table = rules[index - 1] if index else document.get("senders")
    for _, item in previous_table.value.body if isinstance(previous_table, Table) else ():
        if item.as_string().startswith(comment_prefix):
            item.trivia.comment = item.trivia.trail = ""
    del rules[index]


def convert_exim_users(document: TOMLDocument, main_text: str) -> None:
    """Turn `twinseal_users` of the drop-in `main_text` into `coverage`, unless that is set."""
    users = re.search(r"(?m)^addresslist twinseal_users =((?:.*\\\n)*.*)", main_text)
    if users and "coverage" not in document:
        _set_coverage(document, _parse_address_list(users[1]))


def _set_coverage(document: TOMLDocument, patterns: list[str]) -> None:
    document["coverage"] = tomlkit.item(patterns).comment(_COVERAGE_COMMENT)


def _parse_address_list(address_list: str) -> list[str]:
    patterns = re.findall(r"[^\s:\\]+", address_list)
    if invalid := [each for each in patterns if not re.fullmatch(r'[^!+^/;"]\S*@[^\s/;"]+', each)]:
        raise ConfigError(
            f"cannot convert {invalid[0]!r} in twinseal_users; set coverage in gateway.toml first"
        )
    return patterns
