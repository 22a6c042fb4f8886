"""A bounce names the encrypted message that failed, for its sender alone, on Exim and Postfix."""

import re
from email import message_from_bytes, policy

import pytest

from support.keys import make_key
from support.mail import SECRET_SUBJECT, build_sample_message, contains_secret
from support.sandbox import ALICE, DAVE, FAY, LEE, connect_smtp, pin_key, read_inbox

from .test_mail_flow import send_from_outside, send_message
from .test_tracking import submit_message, wait_for_stories

MESSAGE_ID = b"Message-ID: <failed@a.test>\r\n"
REMOTE_BOUNCE = b"""\
From: mailer-daemon@c.test\r
Subject: Returned mail\r
Content-Type: multipart/report; report-type=delivery-status; boundary=B\r
\r
--B\r
Content-Type: message/delivery-status\r
\r
Reporting-MTA: dns; mx.c.test\r
\r
Final-Recipient: rfc822; Dave@c.test\r
Action: failed\r
Diagnostic-Code: smtp; 552 5.2.2 Mailbox\r
 full\r
--B\r
Content-Type: text/rfc822-headers\r
\r
%s\r
--B--\r
"""


def read_subject(message):
    return message_from_bytes(message, policy=policy.default)["Subject"]


def test_the_sites_own_bounce_has_the_subject_and_refers_to_the_message(sandbox):
    pin_key(sandbox, make_key("gone@c.test"))
    with connect_smtp(sandbox, login=ALICE) as client:
        client.sendmail(ALICE, ["gone@c.test"], build_sample_message(fields=MESSAGE_ID))
    (path,) = sandbox.users[ALICE].wait_for_mail()
    bounce = path.read_bytes()
    assert read_subject(bounce).endswith(f": {SECRET_SUBJECT.decode()}")
    assert re.search(rb"References: <failed@a.test>", bounce)
    assert bounce.count(SECRET_SUBJECT) == 1


@pytest.fixture
def remote_bounce(sandbox):
    assert send_message(sandbox, build_sample_message(to=DAVE, fields=MESSAGE_ID), DAVE) == ""
    (copy,) = read_inbox(sandbox, DAVE)
    assert not contains_secret(copy)
    return REMOTE_BOUNCE % copy.partition(b"\r\n\r\n")[0]


def test_a_remote_bounce_has_the_subject_only_for_the_sender(sandbox, remote_bounce):
    for recipient in (LEE, ALICE):
        send_from_outside(sandbox, remote_bounce, recipient, sender="")
    assert [read_subject(*read_inbox(sandbox, each)) for each in (LEE, ALICE)] == [
        "Returned mail",
        f"Returned mail: {SECRET_SUBJECT.decode()}",
    ]


def test_a_remote_bounce_joins_the_story_of_its_message(sandbox):
    message_id = submit_message(sandbox, DAVE, FAY)
    (copy,) = read_inbox(sandbox, DAVE)
    send_from_outside(sandbox, REMOTE_BOUNCE % copy.partition(b"\r\n\r\n")[0], ALICE, sender="")
    expected = {DAVE: "bounced", FAY: "delivered"}
    story = wait_for_stories(sandbox, expected, message_id=message_id)[DAVE]
    assert (story.remote_host, story.reply) == ("mx.c.test", "552 5.2.2 Mailbox full")
    assert [step.kind for step in story.steps][-2:] == ["delivered", "bounced"]


def test_a_bounce_that_is_forwarded_outside_loses_the_subject(sandbox):
    sandbox.set_policy(f'"{ALICE}" = ["to-erin@a.test"]\n[[rule]]\nwithout_key = "plain"\n')
    message = build_sample_message("to-erin@a.test", DAVE, MESSAGE_ID)
    assert send_message(sandbox, message, DAVE, sender="to-erin@a.test") == ""
    (copy,) = read_inbox(sandbox, DAVE)
    assert b"Twinseal-Bounce-Subject:" in copy
    bounce = REMOTE_BOUNCE % copy.partition(b"\r\n\r\n")[0]
    send_from_outside(sandbox, bounce, "to-erin@a.test", sender="")
    (forwarded,) = read_inbox(sandbox, "erin@c.test")
    assert (contains_secret(forwarded), b"In-Reply-To: <failed@a.test>" in forwarded) == (
        False,
        True,
    )
