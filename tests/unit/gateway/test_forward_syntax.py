"""Unbalanced delimiters in a .forward file. A quadratic pattern would exceed the timeout."""

from types import SimpleNamespace

import pytest

from twinseal_gateway.postfix.aliases import AliasReader


@pytest.mark.parametrize("unit", ["<", '"\\', '\\"'])
def test_unbalanced_line_does_not_hide_the_next(unit):
    reader = AliasReader(SimpleNamespace(origin_domain="a.test"))
    alias = reader._parse_alias(unit * 200_000 + "\nBob <bob@b.test> (home)", "alice@a.test")
    assert alias.addresses[-1] == "bob@b.test"
