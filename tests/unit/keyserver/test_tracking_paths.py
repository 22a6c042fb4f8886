"""Stories from the lines that Postfix logs for aliases and for a requeued message."""

import time

import pytest

from twinseal_keyserver.tracking.paths import build_paths
from twinseal_keyserver.tracking.stories import build_story
from twinseal_milter.tracker.postfix import Postfix

LOCAL = "relay=local, delay=0, delays=0/0/0/0, dsn=2.0.0"
SENT = f"{LOCAL}, status=sent (delivered to maildir)"


@pytest.fixture(scope="module")
def postfix(tmp_path_factory):
    postconf = tmp_path_factory.mktemp("postfix") / "postconf"
    postconf.write_text("#!/bin/sh\nprintf '\\nmail.a.test, a.test\\n'\n")
    postconf.chmod(0o755)
    postfix = Postfix([str(postconf.with_name("postqueue"))], None, "a.test")
    postfix.get_log()
    return postfix


def list_stories(postfix, *lines):
    events = [
        event
        for index, line in enumerate(lines)
        for event in postfix.parse_line(
            f"Jan  8 09:14:{index:02} mail postfix/x[1]: {line}", time.time()
        )
    ]
    stories = (build_story(1, path, ["a.test"], 0) for path in build_paths(events))
    return sorted((each.recipient, each.original_recipient, each.status) for each in stories)


def test_members_of_an_alias_with_an_owner(postfix):
    assert list_stories(
        postfix,
        f"AAAAAA: to=<list@a.test>, {LOCAL}, status=sent (forwarded as BBBBBB)",
        f"BBBBBB: to=<bob@a.test>, {SENT}",
        f"BBBBBB: to=<ghost@a.test>, {LOCAL}, status=bounced (unknown user)",
    ) == [("bob@a.test", "list@a.test", "delivered"), ("ghost@a.test", "list@a.test", "bounced")]


def test_a_member_of_two_aliases_has_two_stories_under_their_own_address(postfix):
    assert list_stories(
        postfix,
        f"AAAAAA: to=<bob@mail.a.test>, orig_to=<kim@a.test>, {SENT}",
        f"AAAAAA: to=<bob@mail.a.test>, orig_to=<mixed@a.test>, {SENT}",
    ) == [("bob@a.test", "kim@a.test", "delivered"), ("bob@a.test", "mixed@a.test", "delivered")]


def test_a_requeued_message_keeps_its_story(postfix):
    assert list_stories(
        postfix,
        "AAAAAA: to=<bob@a.test>, relay=none, delay=0, dsn=4.4.1, status=deferred (refused)",
        "BBBBBB: uid=0 from=<alice@a.test> orig_id=AAAAAA",
        f"BBBBBB: to=<bob@a.test>, {SENT}",
    ) == [("bob@a.test", "", "delivered")]


def test_expiry_fails_only_the_recipients_who_still_wait(postfix):
    assert list_stories(
        postfix,
        f"AAAAAA: to=<bob@a.test>, {SENT}",
        "AAAAAA: to=<erin@c.test>, relay=none, delay=0, dsn=4.4.1, status=deferred (refused)",
        "AAAAAA: from=<alice@a.test>, status=expired, returned to sender",
        "AAAAAA: removed",
    ) == [("bob@a.test", "", "delivered"), ("erin@c.test", "", "bounced")]
