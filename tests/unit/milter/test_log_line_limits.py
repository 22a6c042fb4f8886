"""Long log lines, on which a quadratic pattern would exceed the timeout."""

from pathlib import Path

import pytest

from twinseal_milter.tracker.exim import Exim
from twinseal_milter.tracker.postfix import Postfix

PREFIX = "2027-01-08 10:00:00 1rAAAA-00000000001-0001 "


def test_long_timestamp_is_not_a_postfix_line():
    assert not list(Postfix([], None).parse_line("2027" + "-08" * 200_000, 0))


@pytest.mark.parametrize(
    "text",
    ["F=<a@a.test> rejected after DATA:" + " spam" * 100_000, "<= a@a.test" + " S=5" * 100_000],
    ids=["reason", "size"],
)
def test_repetitive_exim_line_gives_its_event(text):
    (event,) = Exim([], Path()).parse_line(PREFIX + text, 0)
    assert event.sender == "a@a.test"
