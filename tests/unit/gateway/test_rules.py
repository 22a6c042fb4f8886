"""Shadowed rules, default rules, coverage, and tags in encoded subjects."""

import base64
import re
import tomllib

import pytest

from support.gateway import GatewayHarness
from support.keys import make_key
from support.mail import build_sample_message, open_bytes
from twinseal.keys.public import Kind, Scheme
from twinseal_gateway.model import Origin
from twinseal_gateway.policy.shadowing import find_shadowed_rules
from twinseal_gateway.settings import Rule

ERIN, FAY = "erin@c.test", "fay@c.test"
PLAIN = 'default_rule = [{ without_key = "plain" }]\n'


@pytest.fixture
def create_harness(tmp_path):
    return lambda text: GatewayHarness(tmp_path, [make_key(FAY)], **tomllib.loads(text))


def find_errors(rules):
    tables = tomllib.loads(f"rule = [{rules}]")["rule"]
    return list(find_shadowed_rules([Rule(**table) for table in tables]))


def encode_word(charset, data):
    return b"=?%s?B?%s?=" % (charset, base64.b64encode(data))


@pytest.mark.parametrize(
    "subject",
    [
        encode_word(b"utf-8*en", b"[secure] salaries"),
        encode_word(b"unknown-8bit", b"\xe9 [secure]"),
        encode_word(b"x-no-such-charset", b"[SECURE]"),
        encode_word(b"utf-16be", "[secure]".encode("utf-16be")),
        encode_word(b"unknown-8bit", b"\xe9") + b" =?utf-8?q?=5Bsecure=5D?=",
        encode_word(b"utf-8*de", b"[sec") + b"\r\n " + encode_word(b"latin1", b"ure]"),
        b"Re:" + encode_word(b"utf-8", b"[secure]").replace(b"=?=", b"?="),
        b"caf\xe9 " + encode_word(b"utf-8", b"\xff[secure]"),
        b"=?utf-8?b?!?= " + encode_word(b"utf-8", b"[secure]"),
        b"x\r\n " * 3000 + encode_word(b"utf-8", b"[secure]"),
        "\uff3bsecure\uff3d".encode(),
    ],
    ids=range(11),
)
def test_an_encoded_tag_demands_encryption(create_harness, subject):
    harness = create_harness(PLAIN)
    assert harness.send_message(
        b"From: alice@a.test\r\nSubject: " + subject + b"\r\n\r\nx", ERIN
    ) == [550]


@pytest.mark.parametrize("charset", [b"utf-8*en", b"unknown-8bit", b"x-no-such-charset"])
def test_encoded_subject_without_tag_does_not_require_encryption(create_harness, charset):
    message = build_sample_message(
        fields=b"Subject: " + encode_word(charset, b"secure lunch") + b"\r\n"
    )
    assert create_harness(PLAIN).send_message(message, ERIN) == [250]


@pytest.mark.parametrize(
    ("rules", "error"),
    [
        (
            '{ name = "all", without_key = "plain" }, { name = "bank", to = "b", accept = [] }',
            r"rule 2 \(bank\) can never apply, as rule 1 \(all\) will match first",
        ),
        (
            '{ to = "*.test", subject = "hidden" }, { to = "x*@B.test", subject = "hidden" }',
            "rule 2 can never apply, as rule 1 will",
        ),
        (
            '{ to = "bob@b.test", accept = [] }, { to = "bob+news@b.test", without_key = "tls" }',
            "rule 2 can never apply",
        ),
        (
            '{ to = "b.test", accept = [] }, { to = "c.test", accept = [] },'
            '{ to = ["c.test", "x@b.test"], origin = "local", without_key = "refuse" }',
            "rule 3 can never apply, as rule 1 and rule 2",
        ),
        (
            '{ without_key = "plain" }, { without_key = "refuse", subject = "visible" }',
            "accept or without_key in rule 2 can never apply",
        ),
        (
            '{ accept = [], without_key = "plain" }, { to = "b.test", without_key = "refuse" }',
            "rule 2 can never apply",
        ),
    ],
)
def test_a_shadowed_rule_is_an_error_that_names_both_rules(rules, error):
    (found,) = find_errors(rules)
    assert re.match(error, found)


@pytest.mark.parametrize(
    "rules",
    [
        '{ to = "x@b.test", accept = [] }, { to = "b.test", without_key = "tls" }',
        '{ to = "*.b.test", accept = [] }, { to = "b.test", without_key = "tls" }',
        '{ origin = "local", accept = [] }, { origin = ["local", "bounce"], accept = [] }',
        '{ from = "x@a.test", accept = [] }, { to = "x@a.test", accept = [] }',
        '{ without_key = "plain" }, { end_to_end = "refuse" }',
        # A pilot as the first release wrote it for Postfix.
        '{ from = "x@a.test", without_key = "refuse" }, { accept = [], without_key = "plain" },'
        '{ origin = "bounce", without_key = "tls" }, { without_key = "refuse" }',
    ],
)
def test_a_rule_that_can_apply_is_accepted(rules):
    assert find_errors(rules) == []


def test_rule_takes_precedence_over_default_rules(create_harness):
    harness = create_harness(PLAIN + '[[rule]]\nto = "bank.test"\nwithout_key = "refuse"')
    assert harness.send_message(build_sample_message(), "x@bank.test", ERIN) == [550, 250]


@pytest.mark.parametrize("sender", ["bob@a.test", "bob@second.test"])
def test_mail_outside_coverage_is_encrypted_only_if_it_is_tagged(create_harness, sender):
    harness = create_harness('coverage = "alice@a.test"')
    assert harness.send_message(build_sample_message(sender), ERIN, FAY, sender=sender) == [
        250,
        250,
    ]
    assert [each.data for each in harness.sent] == [build_sample_message(sender)]

    tagged = build_sample_message(sender, fields=b"Subject: [secure]\r\n")
    assert harness.send_message(tagged, ERIN, FAY, sender=sender) == [550, 250]
    plain, opened = open_bytes(harness.sent[0].data, make_key(FAY))
    expected_signer = Kind.GATEWAY if sender.endswith("@a.test") else Kind.ANONYMOUS
    assert (plain, opened.contents.signer.kind) == (tagged, expected_signer)


@pytest.mark.parametrize(
    ("login", "author"), [("alice", "bob@second.test"), ("bob@second.test", "alice@a.test")]
)
def test_a_covered_login_or_author_cannot_leave_coverage(create_harness, login, author):
    harness = create_harness('coverage = "alice@a.test"')
    assert harness.send_message(build_sample_message(author), ERIN, sender=author, login=login) == [
        550
    ]


@pytest.mark.parametrize(("coverage", "code"), [("alice@a.test", 250), ("a.test", 550)])
def test_forwarded_mail_is_covered_once_the_whole_domain_is(create_harness, coverage, code):
    harness = create_harness(f'coverage = "{coverage}"')
    assert harness.send_message(
        build_sample_message(FAY), ERIN, sender=FAY, origin=Origin.FORWARDED
    ) == [code]


@pytest.mark.parametrize(
    ("login", "author", "code"),
    [
        ("Alice", "alice@a.test", 250),
        ("alice", "bob@a.test", 550),
        ("alice", "sales@a.test", 250),
        ("scanner@a.test", "scan@a.test", 250),
        ("scanner@b.test", "scan@a.test", 550),
    ],
)
def test_a_bare_login_is_a_user_of_the_first_domain(create_harness, login, author, code):
    harness = create_harness(
        'senders = { "alice@a.test" = "sales@a.test", scanner = "scan@a.test" }'
    )
    assert harness.send_message(build_sample_message(author), FAY, sender=author, login=login) == [
        code
    ]


def test_a_hybrid_recipient_does_not_weaken_a_post_quantum_copy(create_harness):
    harness = create_harness("")
    harness.pin_key(make_key(ERIN, scheme=Scheme.POST_QUANTUM))
    harness.send_message(build_sample_message(to=f"{ERIN}, {FAY}"), ERIN, FAY)
    assert [each.recipients for each in harness.sent] == [[ERIN], [FAY]]
