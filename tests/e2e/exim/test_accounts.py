"""A site's own Exim delivers to the addresses that only the company directory knows."""

import re
import smtplib
import subprocess
from functools import partial

import pytest

from support.accounts import (
    ACCOUNTS,
    ALICE_ALIAS,
    AUDITORS,
    BOB_ALIAS,
    DISABLED,
    EVERYONE,
    FINANCE,
    LEAVER,
    ORDERS,
    SUPPORT,
    assert_one_sealed_copy,
    build_group,
    build_user,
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
    connect_smtp,
    empty_mailboxes,
    open_as_user,
    read_inbox,
)
from twinseal.directory.admin import AdminClient
from twinseal.directory.settings import AdminSettings
from twinseal_sandbox.programs import TWINSEAL


@pytest.fixture(scope="module", autouse=True)
def accounts(running_exim):
    running_exim.add_user(SUPPORT)
    publish_accounts(running_exim, ACCOUNTS)
    yield
    publish_accounts(running_exim, [])


def send_from_outside(sandbox, *recipients):
    with connect_smtp(sandbox, "mx") as client:
        client.sendmail(ERIN, recipients, build_sample_message(ERIN, recipients[0]))


def run_command(sandbox, *arguments, stdin=b""):
    return subprocess.run(
        [*TWINSEAL, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        cwd=sandbox.home.directory,
        check=False,
    )


def seal_as_alice(sandbox, author, recipient):
    message, key = build_sample_message(author, recipient), sandbox.users[ALICE].key
    result = run_command(sandbox, "seal", "--key", key, "--to", recipient, stdin=message)
    assert result.returncode == 0, result.stderr
    return result.stdout


def open_as_bob(sandbox):
    (sealed,) = read_inbox(sandbox, BOB)
    return run_command(sandbox, "open", "--key", sandbox.users[BOB].key, stdin=sealed)


@pytest.mark.parametrize("recipient", [BOB_ALIAS, "Robert+news@a.test"])
def test_alias_gets_its_owners_key_and_mailbox(sandbox, recipient):
    submit_sample(sandbox, recipient)
    assert_one_sealed_copy(sandbox, BOB, BOB)


def test_shared_mailbox_without_a_mailbox_goes_to_each_delegate(sandbox):
    submit_sample(sandbox, ORDERS, author=LEE, login=LEE)
    for delegate in (ALICE, BOB):
        assert_one_sealed_copy(sandbox, delegate, delegate)


@pytest.mark.parametrize("recipient", ["nobody@a.test", "empty@a.test", DISABLED])
def test_address_that_reaches_nobody_is_refused_at_rcpt(sandbox, recipient):
    with pytest.raises(smtplib.SMTPRecipientsRefused, match=r"550.*No such mailbox"):
        send_from_outside(sandbox, recipient)


def test_external_mail_reaches_each_member_once(sandbox):
    send_from_outside(sandbox, FINANCE, LEE)
    for member in (BOB, LEE):
        assert [contains_secret(each) for each in read_inbox(sandbox, member)] == [True]


def test_members_bounce_goes_redacted_to_the_postmaster(sandbox):
    sandbox.submit_message(CAROL, [AUDITORS], [build_sample_message(CAROL, AUDITORS)])
    (report,) = read_inbox(sandbox, "postmaster@a.test")
    assert (ERIN.encode() in report, contains_secret(report)) == (True, False)
    assert (read_inbox(sandbox, CAROL), len(read_inbox(sandbox, BOB))) == ([], 1)


def test_member_who_is_also_a_delegate_gets_one_copy(sandbox):
    send_from_outside(sandbox, EVERYONE)
    assert [len(read_inbox(sandbox, each)) for each in (ALICE, BOB)] == [1, 1]


def test_sensitive_mail_reaches_an_external_member_with_a_code(sandbox, request):
    request.addfinalizer(lambda: sandbox.set_policy(""))
    sandbox.set_policy('[[rule]]\nwithout_key = "tls"\nwithout_key_if_sensitive = "code"')
    message = build_sample_message(ALICE, AUDITORS, b"Sensitivity: Private\r\n")
    submit_sample(sandbox, AUDITORS, message=message)
    assert_one_sealed_copy(sandbox, BOB, BOB)
    (coded,), (notification,) = read_inbox(sandbox, ERIN), read_inbox(sandbox, ALICE)
    assert (b"access code" in coded, contains_secret(coded)) == (True, False)
    assert f"Access code for {ERIN}".encode() in open_as_user(sandbox, ALICE, notification)[0]


def test_external_member_without_a_key_is_refused_by_policy(sandbox):
    submit_sample(sandbox, AUDITORS)
    assert_one_sealed_copy(sandbox, BOB, BOB)
    (bounce,) = read_inbox(sandbox, ALICE)
    assert (b"has no encryption key" in bounce, read_inbox(sandbox, ERIN)) == (True, [])


def test_command_seals_to_members_and_signs_as_a_shared_mailbox(sandbox):
    publish_accounts(sandbox, [*ACCOUNTS, build_group("board@a.test", BOB, LEE)])
    sealed = seal_as_alice(sandbox, SUPPORT, "board@a.test")
    submit_sample(sandbox, "board@a.test", author=SUPPORT, message=sealed)
    opened = open_as_bob(sandbox)
    assert (opened.returncode, contains_secret(opened.stdout)) == (0, True), opened.stderr
    assert f"from {SUPPORT}, signed by {ALICE}, who may send as".encode() in opened.stderr
    assert [contains_secret(each) for each in read_inbox(sandbox, LEE)] == [True]


@pytest.mark.parametrize(("author", "result"), [(ALICE_ALIAS, b"pass"), (BOB_ALIAS, b"neutral")])
def test_partner_gateway_verifies_only_the_signers_own_alias(sandbox, author, result):
    sealed = seal_as_alice(sandbox, author, CAROL)
    with connect_smtp(sandbox, "mx", domain="b.test") as client:
        client.sendmail(author, [CAROL], sealed)
    (received,) = read_inbox(sandbox, CAROL)
    assert b"twinseal=" + result in received
    assert (f"policy.signer={ALICE}".encode() in received) == (result == b"pass")


def test_partner_seals_to_an_alias_and_to_a_group(sandbox):
    with connect_smtp(sandbox, login=CAROL, domain="b.test") as client:
        client.sendmail(CAROL, [ALICE_ALIAS, LEAVER], build_sample_message(CAROL, ALICE_ALIAS))
    for mailbox in (ALICE, BOB):
        (sealed,) = read_inbox(sandbox, mailbox)
        assert not contains_secret(sealed)
        assert contains_secret(open_as_user(sandbox, mailbox, sealed)[0])


def test_explain_lists_members_and_check_fails_on_an_unknown_group(sandbox, request):
    request.addfinalizer(lambda: sandbox.set_policy(""))
    sandbox.set_policy('[[rule]]\nfrom = "group:finnace"\nwithout_key = "tls"')
    output = run_command(sandbox, "explain", ALICE, FINANCE, ERIN).stdout.decode()
    assert f"{BOB}: own-key" in output
    assert f"{LEE}: local" in output
    assert "defer: Not sent yet, as a rule names group:finnace" in output
    result = run_command(sandbox, "check")
    assert (result.returncode, b"group:finnace, which is not in" in result.stdout) == (1, True)


NEW_HIRE, KEYED_HIRE = "new.hire@a.test", "keyed.hire@a.test"


def test_user_without_a_login_gets_mail_by_every_route(sandbox, request):
    key = make_key(KEYED_HIRE).public
    list(AdminClient(AdminSettings.load(sandbox.home.directory / "admin.toml")).import_keys([key]))
    users = [build_user(NEW_HIRE, "nh@a.test"), build_user(KEYED_HIRE), build_user("-x@a.test")]
    publish_accounts(sandbox, [*ACCOUNTS, *users, build_group("new@a.test", NEW_HIRE, KEYED_HIRE)])
    aliases = sandbox.home.directory / "aliases"
    request.addfinalizer(partial(aliases.write_text, aliases.read_text()))
    aliases.write_text("hires: new.hire, keyed.hire\n")

    send_from_outside(sandbox, "New.Hire+news@a.test")
    send_from_outside(sandbox, "nh@a.test")
    assert list(map(contains_secret, read_inbox(sandbox, NEW_HIRE))) == [True, True]
    for recipients in ([NEW_HIRE.title(), KEYED_HIRE], ["new@a.test"], ["hires@a.test", NEW_HIRE]):
        empty_mailboxes(sandbox)
        submit_sample(sandbox, *recipients)
        assert list(map(contains_secret, read_inbox(sandbox, NEW_HIRE))) == [True]
        assert list(map(contains_secret, read_inbox(sandbox, KEYED_HIRE))) == [False]
    aliases.write_text("new.hire: new.hire, lee\n")
    empty_mailboxes(sandbox)
    send_from_outside(sandbox, NEW_HIRE)
    assert [len(read_inbox(sandbox, each)) for each in (NEW_HIRE, LEE)] == [1, 1]
    with pytest.raises(smtplib.SMTPRecipientsRefused, match=r"550.*No such mailbox"):
        send_from_outside(sandbox, "-x@a.test")


def test_the_archive_records_a_groups_members(sandbox, request):
    request.addfinalizer(partial(sandbox.set_policy, ""))
    key = make_key("archive@a.test")
    (sandbox.home.directory / "group-archive.pub").write_text(key.public.text)
    sandbox.set_policy(f'[[rule]]\njournal = {{ address = "{ERIN}", key = "group-archive.pub" }}')
    send_from_outside(sandbox, FINANCE)
    copies = [open_bytes(each, key)[0].decode() for each in read_inbox(sandbox, ERIN)]
    assert sorted(re.findall("Recipient: <(.*)>", "".join(copies))) == [BOB, FAY, FINANCE, LEE]
    assert [len(read_inbox(sandbox, each)) for each in (BOB, LEE)] == [1, 1]
