"""Aliases, .forward files and vacation replies on Debian's Exim."""

import smtplib

import pytest

from support.debian_exim import ALICE, BOB, ERIN, FAY
from support.keys import make_key
from support.mail import (
    SECRET_BODY,
    build_sample_message,
    contains_secret,
    open_bytes,
)
from twinseal.keys.public import Kind


@pytest.fixture
def bobs_key(harness):
    pinned = harness.machine.get_path("/srv/twinseal/pinned/bob.pub")
    pinned.write_text(make_key(BOB).public.text)
    yield make_key(BOB)
    pinned.unlink()


def test_alias_members_each_get_one_copy_under_their_own_policy(harness, bobs_key):
    harness.write_forward_file("alice", "alice, bob")
    harness.write_forward_file("bob", "bob, alice")
    harness.submit_message(ALICE, "team@example.org")
    plain, opened = open_bytes(*harness.pop_messages(BOB), bobs_key)
    assert (contains_secret(plain), opened.contents.signer.kind) == (True, Kind.GATEWAY)
    assert [contains_secret(each) for each in harness.pop_messages(ALICE)] == [True]


@pytest.mark.parametrize(
    "recipient", ["sales@example.org", "bob@localhost", "bob@second.example", "team@second.example"]
)
@pytest.mark.parametrize("forward", ["", "# Exim filter\nsave Maildir/"], ids=["direct", "filter"])
def test_every_route_to_a_key_holders_mailbox_is_sealed(harness, bobs_key, recipient, forward):
    if forward:
        harness.write_forward_file("bob", forward)
    harness.submit_message(ALICE, recipient)
    plain, opened = open_bytes(*harness.pop_messages(BOB), bobs_key)
    assert (contains_secret(plain), opened.contents.signer.kind) == (True, Kind.GATEWAY)


def test_a_members_external_forward_is_sealed_to_their_key(harness, bobs_key):
    harness.write_forward_file("bob", ERIN)
    harness.submit_message(ALICE, "team@example.org")
    assert contains_secret(open_bytes(*harness.pop_messages(ERIN), bobs_key)[0])


@pytest.mark.parametrize("targets", ["alice, bob", "alice, bob, team"])
def test_a_members_forward_file_with_a_program_seals_for_key_holders(harness, bobs_key, targets):
    harness.write_forward_file("alice", f'{targets}, "|/bin/true"')
    harness.machine.run_shell("echo 'desk: alice' >>/etc/aliases")
    harness.submit_message(ALICE, "desk@example.org")
    harness.machine.run_shell("sed -i /^desk:/d /etc/aliases")
    plain, opened = open_bytes(*harness.pop_messages(BOB), bobs_key)
    assert (contains_secret(plain), opened.contents.signer.kind) == (True, Kind.GATEWAY)
    assert [contains_secret(each) for each in harness.pop_messages(ALICE)] == [True]


def test_a_loop_of_forward_files_with_programs_ends_in_a_mailbox(harness):
    harness.write_forward_file("alice", 'bob, "|/bin/true"')
    harness.write_forward_file("bob", 'alice, "|/bin/true"')
    harness.submit_message(ALICE, "sales@example.org")
    delivered = harness.pop_messages(ALICE) + harness.pop_messages(BOB)
    assert [contains_secret(each) for each in delivered] == [True]


@pytest.mark.parametrize("source", ["login", "program"])
def test_a_key_holders_own_alias_gives_each_member_a_readable_copy(harness, bobs_key, source):
    harness.machine.run_shell("echo 'bob: bob, alice' >>/etc/aliases")
    if source == "login":
        harness.submit_message(ALICE, BOB)
    else:
        harness.machine.run_command(["exim4", "-f", ALICE, BOB], stdin=build_sample_message(ALICE))
        harness.wait_until_queue_empty()
    harness.machine.run_shell("sed -i /^bob:/d /etc/aliases")
    assert contains_secret(open_bytes(*harness.pop_messages(BOB), bobs_key)[0])
    assert [contains_secret(each) for each in harness.pop_messages(ALICE)] == [True]


def test_a_key_holders_local_forward_gives_each_member_a_readable_copy(harness, bobs_key):
    harness.write_forward_file("bob", "bob\nalice@localhost")
    harness.submit_message(ALICE, BOB)
    assert contains_secret(open_bytes(*harness.pop_messages(BOB), bobs_key)[0])
    assert [contains_secret(each) for each in harness.pop_messages(ALICE)] == [True]


def test_a_vacation_reply_quotes_only_mail_that_arrived_unencrypted(harness):
    harness.write_forward_file("bob", '# Exim filter\nmail subject "Re: $h_subject:" text "Away."')
    for number, is_sealed in enumerate((True, False)):
        fields = b"Reply-To: erin@c.test\r\nMessage-ID: <%d@c.test>\r\n" % number
        message = build_sample_message(FAY, fields=fields)
        harness.receive_message(
            harness.seal_to_gateway(message, BOB) if is_sealed else message, BOB
        )
        assert [contains_secret(each) for each in harness.pop_messages(ERIN)] == [not is_sealed]


def test_a_vacation_reply_does_not_quote_a_colleagues_sensitive_mail(harness):
    harness.write_forward_file("bob", '# Exim filter\nmail subject "Re: $h_subject:" text "Away."')
    fields = b"Reply-To: ivy@c.test\r\nMessage-ID: <1@example.org>\r\nSensitivity: Private\r\n"
    harness.submit_message(ALICE, BOB, message=build_sample_message(ALICE, fields=fields))
    assert [contains_secret(each) for each in harness.pop_messages("ivy@c.test")] == [False]


def test_sealed_mail_is_opened_before_the_alias_and_scanned_after(harness):
    harness.receive_message(
        harness.seal_to_gateway(build_sample_message(FAY), "team@example.org"), "team@example.org"
    )
    for address in (ALICE, BOB):
        (opened,) = harness.pop_messages(address)
        assert (SECRET_BODY in opened, b"twinseal=pass" in opened) == (True, True)

    harness.receive_message(
        harness.seal_to_gateway(build_sample_message(FAY, body=b"EICAR\r\n"), BOB), BOB
    )
    assert (harness.pop_messages(BOB), b"a virus" in harness.pop_messages(FAY)[0]) == ([], True)
    with pytest.raises(smtplib.SMTPDataError, match="a virus"):
        harness.submit_message(ALICE, FAY, message=build_sample_message(ALICE, body=b"EICAR\r\n"))


@pytest.mark.parametrize("target", [ERIN, f'"|/usr/sbin/exim4 -oi {ERIN}"'])
def test_opened_mail_is_not_forwarded_as_plaintext(harness, target):
    harness.write_forward_file("bob", target)
    harness.receive_message(harness.seal_to_gateway(build_sample_message(FAY), BOB), BOB)
    assert harness.pop_messages(ERIN) == []
    assert not any(contains_secret(message) for _, message in harness.internet.received)
    harness.receive_message(build_sample_message(FAY), BOB)
    assert [SECRET_BODY in each for each in harness.pop_messages(ERIN)] == [True]
