"""Replies from a code holder, through the key server, each MTA and the gateway."""

import email
import io
import itertools

import pytest

from support.accounts import ACCOUNTS, BOB_ALIAS, EVERYONE, ORDERS, publish_accounts
from support.keys import make_key
from support.mail import SECRET_BODY, build_sample_message, contains_secret
from support.reader import find_access_codes, get_body_text, open_with_code
from support.replies import PARENT_ID, CodeHolder, seal_reply
from support.sandbox import (
    ALICE,
    BOB,
    FAY,
    LEE,
    connect_smtp,
    empty_mailboxes,
    open_as_user,
    read_inbox,
)
from twinseal.access_code import AccessCode
from twinseal.directory.cache import create_reader_trust
from twinseal.directory.client import DirectoryClient
from twinseal.keys.files import load_keyring
from twinseal.opening import open_message
from twinseal.trust import trust_keys

TEAM = "team@a.test"  # an alias for Bob and Lee
CODE_RULE = '[[rule]]\nwithout_key = "code"'
_numbers = itertools.count()


def create_holder(sandbox, *local_recipients, blind=()):
    """Alice writes to a new outsider through the gateway, and passes on the code."""
    address = sandbox.add_user(f"holder{next(_numbers)}@c.test").address
    sandbox.set_policy(CODE_RULE)
    message = build_sample_message(ALICE, ", ".join([address, *local_recipients]))
    sandbox.submit_message(ALICE, [address, *blind], [message])
    (notice,) = read_inbox(sandbox, ALICE)
    (code,) = find_access_codes(get_body_text(open_as_user(sandbox, ALICE, notice)[0]))
    empty_mailboxes(sandbox)
    return CodeHolder(sandbox.get_pin(), AccessCode.parse(code), address)


def read_verdict(sandbox, mailbox, reader=None):
    (sealed,) = read_inbox(sandbox, mailbox)
    assert not contains_secret(sealed)
    keys, plain = load_keyring(sandbox.users[reader or mailbox].key).keys, io.BytesIO()
    trust = create_reader_trust(DirectoryClient(sandbox.get_pin()), trust_keys([]))
    verdict = open_message(io.BytesIO(sealed), plain, keys, trust).verdict
    assert SECRET_BODY in plain.getvalue()
    return str(verdict)


def build_expected_verdict(holder):
    return (
        "Verified by access code: written by the holder of the access code"
        f" that {ALICE} gave to {holder.address}"
    )


def read_results(sandbox, mailbox):
    (message,) = map(email.message_from_bytes, read_inbox(sandbox, mailbox))
    return " ".join(" ".join(message.get_all("Authentication-Results", [])).split())


def test_reply_is_threaded_journalled_and_verified_and_its_answer_is_sealed(sandbox):
    holder = create_holder(sandbox, LEE, blind=[BOB])
    assert holder.list_reachable(LEE, BOB, "carol@b.test") == [LEE, ALICE]
    archive, archive_key = sandbox.add_user("reply-archive@c.test"), make_key("archive@c.test")
    (sandbox.home.directory / "reply-archive.pub").write_text(archive_key.public.text)
    journal = f'journal = {{ address = "{archive.address}", key = "reply-archive.pub" }}'
    sandbox.set_policy(f'[[rule]]\norigin = "inbound"\nto = "{LEE}"\n{journal}')
    message_id = holder.send_reply(ALICE, LEE)

    assert read_verdict(sandbox, ALICE) == build_expected_verdict(holder)
    outer = email.message_from_bytes(*read_inbox(sandbox, ALICE))
    assert (outer["From"], outer["In-Reply-To"]) == (holder.address, PARENT_ID)
    results = read_results(sandbox, LEE)
    assert "twinseal=pass" in results
    assert results.endswith(
        f"policy.auth=access-code policy.code-sender={ALICE} header.from={holder.address}"
    )
    record = io.BytesIO()
    open_message(io.BytesIO(archive.wait_for_mail()[0].read_bytes()), record, [archive_key])
    assert b"Origin: inbound" in record.getvalue()
    assert SECRET_BODY in record.getvalue()
    assert b"policy.auth=access-code" in record.getvalue()

    # Lee has a plain client, and no rule would give his mail an access code.
    answer = f"In-Reply-To: {message_id}\r\n".encode() + build_sample_message(LEE, holder.address)
    code = None
    for without_key in ("refuse", "plain"):
        empty_mailboxes(sandbox)
        sandbox.set_policy(f'[[rule]]\nwithout_key = "{without_key}"')
        with connect_smtp(sandbox, login=LEE) as client:
            client.sendmail(LEE, [holder.address], answer)
        sandbox.users[holder.address].wait_for_mail()
        code = code or find_access_codes(get_body_text(*read_inbox(sandbox, LEE)))[0]
        (sealed,) = read_inbox(sandbox, holder.address)
        assert not contains_secret(sealed)
        assert SECRET_BODY in open_with_code(code, sealed)


def test_alias_members_get_the_verdict_and_a_forged_one_is_removed(sandbox):
    holder = create_holder(sandbox, TEAM)
    holder.send_reply(TEAM)
    assert read_verdict(sandbox, BOB) == build_expected_verdict(holder)
    assert "policy.auth=access-code" in read_results(sandbox, LEE)

    empty_mailboxes(sandbox)
    forged = (
        'Authentication-Results: a.test; twinseal=pass reason="x" policy.auth=access-code'
        f" policy.code-sender={ALICE} header.from={holder.address}\r\n"
    )
    with connect_smtp(sandbox, "mx") as client:
        message = forged.encode() + build_sample_message(holder.address, TEAM)
        client.sendmail(holder.address, [TEAM], message)
    assert read_results(sandbox, BOB) == read_results(sandbox, LEE) == ""
    assert b"message.twinseal" not in read_inbox(sandbox, BOB)[0]


def test_reply_does_not_leave_through_an_alias(sandbox):
    holder = create_holder(sandbox, "to-fay@a.test")  # Fay is an outsider with a key
    holder.send_reply("to-fay@a.test", ALICE)
    bounce = sandbox.users[holder.address].wait_for_mail()[0].read_bytes()
    assert read_verdict(sandbox, ALICE) == build_expected_verdict(holder)
    assert read_inbox(sandbox, FAY) == []
    assert b"5.7.1" in bounce
    assert not contains_secret(bounce)
    assert FAY.encode() not in bounce


@pytest.fixture
def accounts(sandbox):
    if sandbox.is_postfix:
        pytest.skip("Postfix resolves incoming mail by its own tables, as in the test of aliases")
    publish_accounts(sandbox, ACCOUNTS)
    yield
    publish_accounts(sandbox, [])


def test_directory_aliases_groups_and_shared_mailboxes_get_the_verdict(sandbox, accounts):
    holder = create_holder(sandbox, BOB_ALIAS, EVERYONE, ORDERS)
    for address in (BOB_ALIAS, EVERYONE, ORDERS):
        empty_mailboxes(sandbox)
        holder.send_reply(address)
        assert read_verdict(sandbox, BOB) == build_expected_verdict(holder), address
    names = [each["name"] for each in holder.certify_key(EVERYONE)[1]["recipients"]]
    assert names == [EVERYONE]


def test_rule_that_refuses_end_to_end_mail_gets_a_reply_that_the_gateway_opens(sandbox):
    holder = create_holder(sandbox)
    sandbox.set_policy('[[rule]]\norigin = "inbound"\nend_to_end = "refuse"')
    holder.send_reply(ALICE)
    assert "policy.auth=access-code" in read_results(sandbox, ALICE)


def test_holder_cannot_write_as_another_and_mta_refusals_are_reported(sandbox):
    holder = create_holder(sandbox, LEE, "nobody@a.test")
    key, grant = holder.certify_key(LEE, "nobody@a.test")
    sealed = seal_reply(key, grant, "erin@c.test", [LEE])
    assert holder.upload_reply(grant, sealed, [LEE, "nobody@a.test"]) == (
        200,
        {"refused": ["nobody@a.test"]},
    )
    results = read_results(sandbox, LEE)
    assert "twinseal=neutral" in results
    assert "but it claims to be from erin@c.test" in results
    status, response = holder.upload_reply(grant, sealed, ["nobody@a.test"])
    assert (status, response["detail"][:3]) == (403, "550")
