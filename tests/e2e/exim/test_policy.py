import smtplib
import ssl
from contextlib import closing

import pytest

from support.keyserver import expect_refusal
from support.mail import build_sample_message, contains_secret
from support.programs import run_expecting_error, run_twinseal
from support.sandbox import (
    ALICE,
    BOB,
    CAROL,
    DAVE,
    ERIN,
    LEE,
    connect_smtp,
    open_as_user,
    read_inbox,
)
from twinseal.directory.client import DirectoryClient
from twinseal.directory.owner import sign_request
from twinseal.keys.files import load_keyring, load_public_key
from twinseal.keys.public import format_fingerprint

RULES = '[[rule]]\nname = "audited"\nto = "b.test"\nend_to_end = "refuse"\nwithout_key = "tls"'


@pytest.fixture
def set_policy(sandbox):
    yield sandbox.set_policy
    sandbox.set_policy("")


def test_exims_content_checks_see_mail_before_it_is_sealed_and_after_it_is_opened(sandbox):
    infected = build_sample_message(body=b"X5O-PLANTED-VIRUS\r\n")
    for domain in ("a.test", "b.test"):
        acl, exim = sandbox.sites[domain].directory / "content.acl", sandbox.mtas[domain]
        acl.write_text("deny regex = PLANTED-VIRUS\n message = Found by the scanner\n")
        config = acl.with_name("exim.conf")
        without_checks = config.read_text()
        config.write_text(without_checks.replace("# CONTENT_CHECKS", "CONTENT_CHECKS"))
        exim.stop()
        exim.start()
        try:
            reply = sandbox.submit_message(ALICE, [CAROL], [infected])[CAROL]
            assert read_inbox(sandbox, CAROL) == []
            if domain == "a.test":
                assert (reply.code, "Found by the scanner" in reply.text) == (550, True)
            else:
                (bounce,) = read_inbox(sandbox, ALICE)
                assert b"Found by the scanner" in bounce
                assert not contains_secret(bounce)
                sandbox.submit_message(ALICE, [CAROL], [build_sample_message()])
                assert read_inbox(sandbox, CAROL)[0].endswith(build_sample_message())
        finally:
            config.write_text(without_checks)
            exim.stop()
            exim.start()


def test_trusted_relay_needs_no_login_and_is_restricted_to_its_senders(sandbox, set_policy):
    def relay_message(author):
        with closing(connect_smtp(sandbox)) as client:
            client.starttls(context=ssl.create_default_context(cafile=sandbox.ca))
            client.sendmail(author, [BOB], build_sample_message(author or LEE))

    for author in (LEE, ""):
        with pytest.raises(smtplib.SMTPRecipientsRefused, match="Log in first"):
            relay_message(author)
    set_policy('"127.0.0.1" = "lee@a.test"')
    with pytest.raises(smtplib.SMTPRecipientsRefused):
        relay_message(ALICE)
    relay_message(LEE)
    assert open_as_user(sandbox, BOB, *read_inbox(sandbox, BOB)) == (
        build_sample_message(LEE),
        True,
    )


def test_explain_and_the_outcomes_api_agree(sandbox, set_policy):
    set_policy(RULES)
    addresses, key = [BOB, LEE, CAROL, DAVE, ERIN], load_keyring(sandbox.users[ALICE].key).current
    reply = DirectoryClient(sandbox.get_pin()).transport.post_query(
        "/v1/outcomes", sign_request(key, "outcomes", addresses=addresses)
    )
    outcomes = [(each["outcome"], each["end_to_end"]) for each in reply["results"]]
    assert outcomes == [
        ("own-key", True),
        ("local", True),
        ("gateway-key", False),
        ("openpgp", True),
        ("refuse", True),
    ]

    config = sandbox.sites["a.test"].directory / "gateway.toml"
    explanations = (
        run_twinseal("explain", "-c", config, ALICE, *addresses).stdout.decode().split("\n\n")
    )
    assert all(
        f"Outcome:     {outcome}:" in text
        for (outcome, _), text in zip(outcomes, explanations, strict=True)
    )
    assert (
        format_fingerprint(
            load_public_key(sandbox.users[BOB].key.with_suffix(".key.pub")).fingerprint
        )
        in explanations[0]
    )
    assert ("rule 1 (audited)" in explanations[2], "End to end:  refused" in explanations[2]) == (
        True,
        True,
    )
    assert "from admin" in explanations[3]
    assert reply["results"][4]["reason"] in explanations[4]
    assert "not in a domain" in run_expecting_error("explain", "-c", config, ERIN, BOB, expect=2)


def test_outcomes_api_accepts_at_most_100_addresses(sandbox):
    def query_outcomes(count):
        addresses = [f"{'x' * 60}{number}@{'abc'[number % 3]}.test" for number in range(count)]
        request = sign_request(key, "outcomes", addresses=addresses)
        return DirectoryClient(sandbox.get_pin()).transport.post_query("/v1/outcomes", request)[
            "results"
        ]

    key = load_keyring(sandbox.users[ALICE].key).current
    assert [each["outcome"] for each in query_outcomes(100)] == (
        ["local", "gateway-key", "refuse"] * 34
    )[:100]
    for count in (101, 1000):
        with expect_refusal("at most 100 "):
            query_outcomes(count)


def test_check_reports_every_error_with_its_field_path(sandbox):
    directory = sandbox.sites["a.test"].directory
    assert run_twinseal("check", cwd=directory).stdout.count(b"no errors") == 3
    text = (directory / "gateway.toml").read_text().replace("twinseal-rsa.dkim.key", "aliases")
    text = text.replace('"gateway.key"', '"absent.key"').replace(
        "[senders]", '[senders]\n"10.0.0.1/8" = "a b"'
    )
    (directory / "bad.toml").write_text(
        text + '[[rule]]\nto = ["c.test", "@"]\naccept = "pgp"\ntoo = 1\n[[rule]]\n'
    )
    errors = run_twinseal("check", "-c", "bad.toml", cwd=directory, expect=1).stderr.splitlines()
    assert [line.split(": ")[1] for line in errors] == [
        *("domain_keys", "senders.10.0.0.1/8", "senders.10.0.0.1/8[1]"),
        *("rule[1].to[2]", "rule[1].accept[1]", "rule[1].too", "rule[2]", "dkim.sign[1].key"),
    ]
