import tomllib

import pytest

from support.gateway import GatewayHarness
from support.keys import make_key, save_key
from support.mail import (
    SECRET_SUBJECT,
    build_sample_message,
    contains_secret,
    open_bytes,
    seal_bytes,
)
from support.openpgp import parse_message
from twinseal.container.stanzas import Recipient
from twinseal.keys.public import Kind
from twinseal_gateway.model import Origin, RelayPermission, Reply

ERIN = "erin@c.test"


@pytest.fixture
def create_harness(tmp_path, bob):
    pinned = [bob, make_key("b.test", Kind.GATEWAY), make_key("old@c.test", lifetime_days=-1)]
    return lambda text: GatewayHarness(tmp_path, pinned, **tomllib.loads(text))


def get_treatments(harness):
    return {tuple(each.recipients): each.treatment for each in harness.sent}


def test_mixed_recipients_each_get_the_right_copy_once(create_harness):
    harness = create_harness("""rule = [
      { to = "strict@c.test", without_key = "refuse" },
      { to = ["*.bank.test", "B.test"], accept = "own-key" },
      { from = "sales-*@a.test", without_key = "plain" },
      { to = "bücher.test", without_key = "Plain" },
      { to = "c.test", without_key = "tls" },
      { to = "x.bank.test", without_key = "plain" },
    ]""")
    refused = ["Strict+tag@c.test", "x@x.bank.test", "carol@b.test", "old@c.test", "x@sub.c.test"]
    others = [ERIN, "fay@c.test", "x@xn--bcher-kva.test", "bob+tag@a.test", "lee@a.test"]
    assert harness.send_message(build_sample_message(), *refused, *others) == [550] * 5 + [250] * 5
    assert [(each.recipients, each.treatment, each.permission) for each in harness.sent] == [
        (others[:2], "tls", RelayPermission.TLS),
        (others[2:3], "plain", RelayPermission.ANYWHERE),
        (others[3:4], "sealed", RelayPermission.ANYWHERE),
        (others[4:], "relayed", RelayPermission.INSIDE),
    ]
    assert harness.sent[0].data == harness.sent[1].data == build_sample_message()
    harness.send_message(
        build_sample_message("sales-uk@a.test"), "x@d.test", "old@c.test", sender="sales-uk@a.test"
    )
    assert get_treatments(harness) == {("x@d.test",): "plain"}


@pytest.mark.parametrize(
    "demand",
    [
        b"Subject: Re: [SECURE] figures\r\n",
        b"Subject: =?utf-8?b?w6Qg?=\r\n =?utf-8?q?=5Bsecure=5D?=\r\n",
        b"Subject: caf\xe9 =?unknown?q?x?= [secure]\r\n",
        b"Sensitivity: Company-Confidential\r\n",
        b"sensitivity: private\r\n",
    ],
)
def test_a_sender_can_demand_encryption(create_harness, demand):
    harness = create_harness('rule = [{ without_key = "plain" }]')
    assert harness.send_message(build_sample_message(fields=demand), ERIN, "bob@a.test") == [
        550,
        250,
    ]
    assert "must be encrypted" in harness.replies[0].text


def test_headers_cannot_disable_encryption(create_harness):
    harness = create_harness('rule = [{ origin = "bounce", without_key = "plain" }]')
    wishes = (
        b"Sensitivity: Normal\r\nAuto-Submitted: auto-replied\r\nSubject: [plain] [nosecure]\r\n"
    )
    assert harness.send_message(build_sample_message(fields=wishes), ERIN, "bob@a.test") == [
        550,
        250,
    ]
    assert not contains_secret(harness.sent[0].data)
    harness.send_message(build_sample_message(), ERIN, origin=Origin.FORWARDED, sender="")
    assert not contains_secret(harness.sent[0].data)
    harness.send_message(build_sample_message(), ERIN, origin=Origin.BOUNCE, sender="")
    assert harness.sent[0].data == build_sample_message()


def test_opened_mail_is_not_forwarded_as_plaintext(create_harness, bob):
    harness = create_harness('rule = [{ without_key = "plain" }]')
    sealed = seal_bytes(
        build_sample_message("bob@a.test"), bob, Recipient.of(harness.key.public, "list@a.test")
    )
    harness.send_message(sealed, "list@a.test", origin=Origin.INBOUND)
    assert harness.send_message(harness.sent[0].data, ERIN, origin=Origin.FORWARDED) == [550]


@pytest.mark.parametrize(
    ("login", "author", "code"),
    [
        ("alice@a.test", "alice+news@a.test", 250),
        ("Alice@a.test", "sales@a.test", 250),
        ("bob@a.test", "sales@a.test", 550),
        ("alice+x@a.test", "alice@a.test", 550),
        ("scanner", "scan-3@a.test", 250),
        ("scanner", "ceo@a.test", 550),
        ("[192.0.2.7]", "anyone@a.test", 250),
        ("[192.0.2.7]", "anyone@b.test", 550),
        ("[192.0.2.17]", "anyone@a.test", 550),
        ("[::1]", "anyone@a.test", 550),
        ("192.0.2.0/28", "anyone@a.test", 550),
    ],
)
def test_senders_table_grants_addresses_to_logins_and_relays(create_harness, login, author, code):
    harness = create_harness("""[senders]
      "ALICE@a.test" = "sales@a.test"
      scanner = ["scan-*@a.test"]
      "192.0.2.0/28" = ["*"]""")
    assert harness.send_message(
        build_sample_message(author), "bob@a.test", sender=author, login=login
    ) == [code]


def test_a_rule_can_leave_the_subject_visible(create_harness, bob):
    harness = create_harness('rule = [{ to = "b.test", subject = "visible" }]')
    harness.send_message(
        build_sample_message(to="bob@a.test, carol@b.test"), "bob@a.test", "carol@b.test"
    )
    hidden, visible = (parse_message(each.data)["Subject"] for each in harness.sent)
    assert (hidden, visible) == ("Sealed message", SECRET_SUBJECT.decode())


def test_a_rule_can_refuse_what_the_gateway_cannot_read(create_harness, alice, bob):
    harness = create_harness(
        'rule = [{ from = "keyserver@a.test", end_to_end = "allow" }, { end_to_end = "refuse" }]'
    )
    sealed = seal_bytes(
        build_sample_message(), alice, bob, Recipient.of(harness.key.public, "lee@a.test")
    )
    assert harness.send_message(sealed, ERIN, "bob@a.test", "lee@a.test") == [550, 550, 250]
    assert harness.send_message(sealed, "bob@a.test", "lee@a.test", origin=Origin.INBOUND) == [
        550,
        250,
    ]
    assert harness.send_message(build_sample_message(), "bob@a.test") == [250]
    code = seal_bytes(build_sample_message("keyserver@a.test"), alice, bob)
    assert harness.send_message(code, "bob@a.test", sender="keyserver@a.test") == [250]


def test_journal_copy_is_sealed_and_sent_first(create_harness, tmp_path, bob):
    archive = make_key("a.test", Kind.RECOVERY)
    save_key(archive, tmp_path / "archive.key")
    harness = create_harness(f"""rule = [
      {{ to = "c.test", without_key = "plain" }},
      {{ journal = {{ address = "archive@a.test", key = "{tmp_path}/archive.key.pub" }} }},
    ]""")
    assert harness.send_message(build_sample_message(), "bob@a.test", ERIN, "x@d.test") == [
        250,
        250,
        550,
    ]
    journal = harness.sent[0]
    assert (journal.recipients, contains_secret(journal.data)) == (["archive@a.test"], False)
    content, opened = open_bytes(journal.data, archive, harness.key)
    assert opened.verdict.verified
    assert build_sample_message() in content
    assert b"Recipient: <bob@a.test>\r\nRecipient: <erin@c.test>\r\n\r\n" in content

    sealed = seal_bytes(
        build_sample_message("bob@a.test"), bob, Recipient.of(harness.key.public, "lee@a.test")
    )
    harness.send_message(sealed, "lee@a.test", origin=Origin.INBOUND)
    assert build_sample_message("bob@a.test") in open_bytes(harness.sent[0].data, archive)[0]

    harness.next_hop = Reply(550, "5.1.1 No such mailbox")
    assert harness.send_message(build_sample_message(), "bob@a.test") == [451]
    assert get_treatments(harness) == {("archive@a.test",): "journal"}


def test_outgoing_plaintext_has_only_crlf_line_endings(create_harness):
    harness = create_harness('rule = [{ without_key = "plain" }]')
    harness.send_message(b"From: alice@a.test\nX: y\r\n\r\na\n.\nb\r.\rc", ERIN)
    assert harness.sent[0].data == b"From: alice@a.test\r\nX: y\r\n\r\na\r\n.\r\nb\r\n.\r\nc\r\n"
