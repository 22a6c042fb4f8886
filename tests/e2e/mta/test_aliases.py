"""An alias's members are treated as direct recipients, on real Exim and real Postfix."""

import re
import time

import pytest

from support.keys import make_key
from support.mail import build_sample_message, contains_secret, open_bytes, seal_bytes
from support.sandbox import ALIASES, ALICE, BOB, CAROL, ERIN, FAY, LEE, open_as_user, read_inbox

from .test_mail_flow import send_from_outside, send_message, to_crlf

NESTED_ALIASES = """\
sales: bob
everyone: sales, lee, to-fay
kim: kim, bob
ping: ping-pong, lee
ping-pong: bob
pat: Pat, bob@a.test, lee
to-pat: pat
keyless: to-lee
to-lee: lee
sam: sam, erin@c.test
"""
PAT, SAM = "pat@a.test", "sam@a.test"


@pytest.fixture
def sandbox(sandbox):
    aliases = sandbox.home.directory / "aliases"
    if "kim@a.test" not in sandbox.users:
        aliases.write_text(ALIASES + NESTED_ALIASES)
        for address in (PAT, SAM):
            (sandbox.home.directory / "pinned" / address).write_text(make_key(address).public.text)
        for address in (PAT, SAM, "kim@a.test"):
            sandbox.add_user(address)
        time.sleep(2 * sandbox.is_postfix)  # the gateway caches Postfix's tables for that long
    return sandbox


def test_a_member_with_a_key_gets_a_sealed_and_signed_copy(sandbox):
    message = build_sample_message(to="sales@a.test")
    assert send_message(sandbox, message, "Sales+eu@a.test") == ""
    (sealed,) = read_inbox(sandbox, BOB)
    plain, is_verified = open_as_user(sandbox, BOB, sealed)
    assert (contains_secret(sealed), plain.endswith(message), is_verified) == (False, True, True)


def test_nested_aliases_give_each_member_one_copy(sandbox):
    assert (
        send_message(sandbox, build_sample_message(), "everyone@a.test", "ping@a.test", LEE) == ""
    )
    assert [open_as_user(sandbox, BOB, each)[1] for each in read_inbox(sandbox, BOB)] == [True]
    assert [
        to_crlf(each).endswith(build_sample_message()) for each in read_inbox(sandbox, LEE)
    ] == [True]
    assert [contains_secret(open_bytes(e, make_key(FAY))[0]) for e in read_inbox(sandbox, FAY)] == [
        True
    ]


@pytest.mark.parametrize("aliases", [("to-fay", "sales"), ("sales", "to-fay")])
def test_only_the_local_members_copy_is_signed(sandbox, aliases):
    assert (
        send_message(sandbox, build_sample_message(), *(f"{name}@a.test" for name in aliases)) == ""
    )
    assert open_as_user(sandbox, BOB, *read_inbox(sandbox, BOB))[1]
    assert (
        open_bytes(*read_inbox(sandbox, FAY), make_key(FAY))[1].contents.signer.kind == "anonymous"
    )


def test_a_member_who_is_also_addressed_gets_one_copy(sandbox):
    assert send_message(sandbox, build_sample_message(), "team@a.test", BOB, "sales@a.test") == ""
    assert (len(read_inbox(sandbox, BOB)), len(read_inbox(sandbox, LEE))) == (1, 1)


def test_an_alias_that_names_itself_is_expanded_once(sandbox):
    assert send_message(sandbox, build_sample_message(), "kim@a.test") == ""
    assert [contains_secret(each) for each in read_inbox(sandbox, "kim@a.test")] == [True]
    assert [contains_secret(each) for each in read_inbox(sandbox, BOB)] == [False]


@pytest.mark.parametrize(
    "recipients", [[PAT], ["Pat+news@a.test"], ["to-pat@a.test"], [PAT, BOB, LEE]], ids=" ".join
)
def test_a_key_holders_own_alias_gives_each_member_one_readable_copy(sandbox, recipients):
    assert send_message(sandbox, build_sample_message(), *recipients) == ""
    assert contains_secret(open_bytes(*read_inbox(sandbox, PAT), make_key(PAT))[0])
    assert open_as_user(sandbox, BOB, *read_inbox(sandbox, BOB))[1]
    assert [contains_secret(each) for each in read_inbox(sandbox, LEE)] == [True]


def test_a_key_holders_external_copy_stays_sealed_to_their_key(sandbox):
    sandbox.set_policy('[[rule]]\nwithout_key = "plain"')
    assert send_message(sandbox, build_sample_message(), SAM) == ""
    for address in (SAM, ERIN):
        assert contains_secret(open_bytes(*read_inbox(sandbox, address), make_key(SAM))[0])


def test_a_local_programs_mail_to_an_alias_is_sealed_and_not_signed(sandbox):
    sandbox.mtas["a.test"].run_sendmail(
        "-f", ALICE, "-oi", "sales@a.test", message=build_sample_message()
    )
    plain, is_verified = open_as_user(sandbox, BOB, *wait_for_inbox(sandbox, BOB))
    assert (contains_secret(plain), is_verified) == (True, False)


def test_mail_that_the_gateway_opened_is_sealed_again_for_a_member_with_a_key(sandbox):
    sandbox.submit_message(CAROL, ["team@a.test"], [build_sample_message(CAROL, "team@a.test")])
    (sealed,), (opened,) = wait_for_inbox(sandbox, BOB), wait_for_inbox(sandbox, LEE)
    assert not contains_secret(sealed)
    for message in (open_as_user(sandbox, BOB, sealed)[0], to_crlf(opened)):
        assert message.endswith(build_sample_message(CAROL, "team@a.test"))
        assert message.count(b"twinseal=pass") == 1


def test_unencrypted_inbound_mail_to_an_alias_is_unchanged(sandbox):
    assert send_from_outside(sandbox, build_sample_message(ERIN), "sales@a.test") == ""
    assert [
        to_crlf(each).endswith(build_sample_message(ERIN)) for each in read_inbox(sandbox, BOB)
    ] == [True]


@pytest.mark.parametrize("is_incoming", [False, True])
def test_the_archive_records_an_alias_and_its_members(sandbox, is_incoming):
    key, message = make_key("archive@a.test"), build_sample_message(FAY if is_incoming else ALICE)
    (sandbox.home.directory / "alias-archive.pub").write_text(key.public.text)
    sandbox.set_policy('[[rule]]\njournal = { address = "erin@c.test", key = "alias-archive.pub" }')
    (send_from_outside if is_incoming else send_message)(sandbox, message, "keyless@a.test")
    copies = [open_bytes(each, key)[0] for each in read_inbox(sandbox, ERIN)]
    assert all(message in each for each in copies)
    recipients = sorted(re.findall(r"Recipient: <(.*)>", each.decode()) for each in copies)
    assert recipients == [["keyless@a.test"], [LEE]]
    assert len(read_inbox(sandbox, LEE)) == 1


def test_a_members_journal_rule_applies_to_incoming_mail(sandbox):
    key, message = make_key("archive@a.test"), build_sample_message(FAY)
    (sandbox.home.directory / "alias-archive.pub").write_text(key.public.text)
    journal = f'journal = {{ address = "{ERIN}", key = "alias-archive.pub" }}'
    sandbox.set_policy(f'[[rule]]\nto = "{LEE}"\n{journal}')
    send_from_outside(sandbox, message, "keyless@a.test")
    (copy,) = read_inbox(sandbox, ERIN)
    assert f"Recipient: <{LEE}>".encode() in open_bytes(copy, key)[0]
    assert len(read_inbox(sandbox, LEE)) == 1


def test_a_members_end_to_end_rule_applies_to_incoming_mail(sandbox):
    sandbox.set_policy(f'[[rule]]\nto = "{LEE}"\nend_to_end = "refuse"')
    sealed = seal_bytes(build_sample_message(FAY), make_key(FAY), make_key(LEE))
    rejection = send_from_outside(sandbox, sealed, "to-lee@a.test")
    assert not read_inbox(sandbox, LEE)
    assert "5.7.1" in rejection + b"".join(read_inbox(sandbox, ERIN)).decode()


def test_a_local_archive_gets_the_copy_of_forwarded_mail(sandbox):
    key = make_key("archive@a.test")
    (sandbox.home.directory / "alias-archive.pub").write_text(key.public.text)
    journal = f'journal = {{ address = "{LEE}", key = "alias-archive.pub" }}'
    sandbox.set_policy(f'[[rule]]\norigin = "forwarded"\n{journal}')
    send_message(sandbox, build_sample_message(), "to-fay@a.test")
    (copy,) = wait_for_inbox(sandbox, LEE)
    assert f"Recipient: <{FAY}>".encode() in open_bytes(copy, key)[0]


def wait_for_inbox(sandbox, address):
    sandbox.users[address].wait_for_mail()
    return read_inbox(sandbox, address)
