"""Mail for the company directory's aliases, groups and shared mailboxes, on Exim and Postfix."""

import smtplib
from contextlib import suppress

import pytest

from support.accounts import (
    ACCOUNTS,
    ALICE_ALIAS,
    BOB_ALIAS,
    DISABLED,
    FINANCE,
    LEAVER,
    SUPPORT,
    UNFORWARDED_LEAVER,
    assert_one_sealed_copy,
    publish_accounts,
    submit_sample,
)
from support.keys import make_key
from support.mail import build_sample_message, contains_secret, open_bytes
from support.sandbox import (
    ALICE,
    BOB,
    CAROL,
    ERIN,
    FAY,
    LEE,
    empty_mailboxes,
    open_as_user,
    read_inbox,
)

from .test_mail_flow import send_from_outside


@pytest.fixture(scope="module")
def populated_sandbox(running_sandbox):
    aliases = running_sandbox.home.directory / "aliases"
    original_aliases = aliases.read_text()
    aliases.write_text(original_aliases + "old-team: gil, gone, looping, lee\n")
    for address in (SUPPORT, DISABLED, LEAVER, UNFORWARDED_LEAVER, "looping@a.test"):
        running_sandbox.add_user(address)  # this also makes Postfix read `aliases`
    if running_sandbox.is_postfix:
        running_sandbox.add_user(FINANCE)  # Postfix accepts only the addresses that it knows
    with running_sandbox.edit_gateway_settings() as settings:
        settings["expand_groups"] = running_sandbox.is_postfix
    publish_accounts(running_sandbox, ACCOUNTS)
    yield running_sandbox
    aliases.write_text(original_aliases)
    with running_sandbox.edit_gateway_settings() as settings:
        del settings["expand_groups"]
    publish_accounts(running_sandbox, [])


@pytest.fixture
def sandbox(populated_sandbox, sandbox):
    return sandbox


def test_each_group_member_gets_one_copy_by_policy(sandbox):
    submit_sample(sandbox, FINANCE, BOB, LEE)
    assert_one_sealed_copy(sandbox, BOB, BOB)
    assert [contains_secret(each) for each in read_inbox(sandbox, LEE)] == [True]
    (sealed,) = read_inbox(sandbox, FAY)
    assert contains_secret(open_bytes(sealed, make_key(FAY))[0])
    assert not contains_secret(sealed)


def test_shared_mailbox_is_sealed_to_each_delegate(sandbox):
    submit_sample(sandbox, SUPPORT, author=LEE, login=LEE)
    for delegate in (ALICE, BOB):
        assert_one_sealed_copy(sandbox, SUPPORT, delegate)


def test_mail_for_a_leaver_is_sealed_to_the_successor(sandbox):
    submit_sample(sandbox, LEAVER)
    assert_one_sealed_copy(sandbox, BOB, BOB)


@pytest.mark.parametrize("author", [ALICE_ALIAS, SUPPORT])
def test_login_sends_from_its_alias_and_shared_mailbox(sandbox, author):
    submit_sample(sandbox, BOB, author=author)
    assert_one_sealed_copy(sandbox, BOB, BOB)


@pytest.mark.parametrize(
    ("login", "author"), [(LEE, SUPPORT), (ALICE, BOB_ALIAS), (DISABLED, DISABLED)]
)
def test_login_without_the_right_sends_nothing(sandbox, login, author):
    # Exim asks the gateway at RCPT only about another sender than the login, and else bounces.
    with suppress(smtplib.SMTPRecipientsRefused, smtplib.SMTPSenderRefused):
        submit_sample(sandbox, BOB, author=author, login=login)
    assert read_inbox(sandbox, BOB) == []


def test_rule_matches_group_members(sandbox):
    sandbox.set_policy('[[rule]]\nfrom = "group:Finance"\nwithout_key = "plain"')
    submit_sample(sandbox, ERIN, author=BOB_ALIAS, login=BOB)
    assert [contains_secret(each) for each in read_inbox(sandbox, ERIN)] == [True]


def test_partners_mail_for_a_shared_mailbox_is_sealed_again(sandbox):
    sandbox.submit_message(CAROL, [SUPPORT, LEE], [build_sample_message(CAROL, SUPPORT)])
    (sealed,) = read_inbox(sandbox, SUPPORT)
    assert not contains_secret(sealed)
    assert contains_secret(open_as_user(sandbox, BOB, sealed)[0])
    assert [contains_secret(each) for each in read_inbox(sandbox, LEE)] == [True]


def test_partners_mail_for_a_leaver_is_sealed_again_for_the_successor(sandbox):
    sandbox.submit_message(CAROL, [LEAVER], [build_sample_message(CAROL, LEAVER)])
    assert [contains_secret(each) for each in read_inbox(sandbox, BOB)] == [False]


def test_a_users_journal_rule_applies_to_incoming_mail_for_a_group_or_a_leaver(sandbox):
    key = make_key("archive@a.test")
    (sandbox.home.directory / "member-archive.pub").write_text(key.public.text)
    journal = f'journal = {{ address = "{ERIN}", key = "member-archive.pub" }}'
    sandbox.set_policy(f'[[rule]]\nto = "{BOB}"\n{journal}')
    for recipient in [LEAVER] if sandbox.is_postfix else [LEAVER, FINANCE]:
        empty_mailboxes(sandbox)
        send_from_outside(sandbox, build_sample_message(FAY), recipient)
        (copy,) = read_inbox(sandbox, ERIN)
        assert f"Recipient: <{BOB}>".encode() in open_bytes(copy, key)[0]
        assert len(read_inbox(sandbox, BOB)) == 1


def test_leavers_in_the_mtas_own_alias_get_nothing(sandbox):
    submit_sample(sandbox, "old-team@a.test")
    assert_one_sealed_copy(sandbox, BOB, BOB)
    counts = [len(read_inbox(sandbox, each)) for each in (LEAVER, UNFORWARDED_LEAVER, LEE)]
    assert counts == [0, 0, 1]


def test_mail_for_a_leaver_with_a_mailbox_is_refused(sandbox):
    with suppress(smtplib.SMTPDataError):  # Postfix's milter refuses, and Exim bounces
        submit_sample(sandbox, UNFORWARDED_LEAVER)
        assert [b"has left" in each for each in read_inbox(sandbox, ALICE)] == [True]
    assert read_inbox(sandbox, UNFORWARDED_LEAVER) == []
