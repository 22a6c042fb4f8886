"""Merges random edits of the first release's exim.conf."""

import random
from pathlib import Path

import pytest

from twinseal_deploy.site.merge import merge_edits
from twinseal_deploy.site.model import Site

SITE = Site(Path("/srv/twinseal"), "a.test", "mail.a.test")
BASE, NEW = (SITE.render_template(name) for name in ("0.1/exim.conf", "exim.conf"))


def list_code_lines(text):
    return [line for line in text.splitlines() if line.strip() and line.strip()[0] != "#"]


@pytest.mark.parametrize("seed", range(40))
def test_edit_is_kept_or_reported(seed):
    generator, lines = random.Random(seed), BASE.splitlines(keepends=True)
    index = generator.choice([i for i, line in enumerate(lines) if list_code_lines(line)])
    marker = generator.choice(["  marker = 1\n", "marker:\n  driver = accept\n"])
    lines[index : index + generator.randrange(3)] = [marker]
    edited = "".join(lines)

    unchanged_release = merge_edits(BASE, edited, BASE)
    assert not unchanged_release.conflicts
    assert list_code_lines(unchanged_release.text) == list_code_lines(edited)
    result = merge_edits(BASE, edited, NEW)
    assert result.text.count("marker") + "".join(result.conflicts).count("marker") == 1
    if not result.kept_edits:
        assert result.text == NEW


def test_own_comment_is_kept():
    edited = BASE.replace("recipients_max", "# Agreed with sales.\nrecipients_max")
    expected = NEW.replace("recipients_max", "# Agreed with sales.\nrecipients_max")
    assert merge_edits(BASE, edited, NEW).text == expected


def test_edit_that_the_release_also_makes_is_not_repeated():
    edited = BASE.replace("recipients_max = 1000", "recipients_max = 1000\nfreeze_tell=postmaster")
    result = merge_edits(BASE, edited, NEW)
    assert (result.text, result.conflicts) == (NEW, [])
