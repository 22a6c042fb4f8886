"""Submission, relaying and limits on Debian's Exim, during a pilot."""

import smtplib
from contextlib import closing

import pytest

from support.debian_exim import ALICE, BOB, ERIN, FAY
from support.internet import send_from_host
from support.keys import make_key
from support.mail import (
    SECRET_BODY,
    SECRET_SUBJECT,
    build_sample_message,
    contains_secret,
    generate_base64_lines,
    open_bytes,
    seal_bytes,
)
from support.sandbox import wait_until
from support.tracking import check_deferral_and_retry
from twinseal.keys.public import Kind
from twinseal_loadtest.testbed.network import enter_namespace


def test_queue_lists_a_deferral_and_retries_it(harness):
    def submit_message(recipient):
        route = harness.host.hosts["staff"], harness.host.address, 25
        message = build_sample_message(ALICE)
        send_from_host(*route, message, recipient, sender=ALICE, login=("alice", "password"))

    def run_twinseal(*arguments):
        command = f"cd /srv/twinseal; twinseal {' '.join(arguments)} 2>/dev/null"
        return harness.machine.run_shell(command)

    late = "late@c.test"
    harness.machine.get_path(f"/srv/twinseal/pinned/{late}").write_text(make_key(late).public.text)
    check_deferral_and_retry(run_twinseal, harness.internet, submit_message, late)


def test_bounce_of_a_sealed_copy_has_its_subject(harness):
    nobody = "nobody@c.test"
    pinned = harness.machine.get_path(f"/srv/twinseal/pinned/{nobody}")
    pinned.write_text(make_key(nobody).public.text)
    harness.submit_message(ALICE, nobody)
    pinned.unlink()
    (bounce,) = wait_until(lambda: harness.pop_messages(ALICE))
    assert (b"5.1.1 Unknown" in bounce, bounce.count(SECRET_SUBJECT)) == (True, 1)


def test_a_login_may_send_as_the_address_that_debian_rewrites_it_to(harness):
    tagged = build_sample_message("dan@example.org", fields=b"Subject: [secure]\r\n")
    harness.submit_message("dan@example.org", FAY, message=tagged)
    plain, opened = open_bytes(*harness.pop_messages(FAY), make_key(FAY))
    assert (b"Dan.D@example.org" in plain, opened.contents.signer.kind) == (True, Kind.GATEWAY)


@pytest.mark.parametrize("is_incoming", [False, True])
def test_unchanged_mail_skips_the_hop(harness, is_incoming):
    log = harness.machine.get_path("/var/log/exim4/mainlog")
    sealed = seal_bytes(build_sample_message(ALICE), make_key(ALICE), make_key(FAY))
    message = build_sample_message(FAY) if is_incoming else sealed
    recipients = [BOB] if is_incoming else [BOB, FAY]

    def is_hop_skipped():
        offset = log.stat().st_size
        if is_incoming:
            harness.receive_message(message, *recipients)
        else:
            harness.submit_message(ALICE, *recipients, message=message)
        for recipient in recipients:
            (delivered,) = harness.pop_messages(recipient)
            assert delivered.split()[-len(body_words) :] == body_words
        return b"T=twinseal_gateway" not in log.read_bytes()[offset:]

    body_words = message.partition(b"\r\n\r\n")[2].split()
    wait_until(is_hop_skipped)  # under load, a precheck may time out


def test_only_pilot_mail_is_sealed_or_refused(harness):
    harness.submit_message(ALICE, FAY, ERIN)
    plain, opened = open_bytes(*harness.pop_messages(FAY), make_key(FAY))
    assert (SECRET_BODY in plain, opened.contents.signer.kind) == (True, Kind.GATEWAY)
    (bounce,) = harness.pop_messages(ALICE)
    assert (b"has no encryption key" in bounce, SECRET_BODY in bounce) == (True, False)
    assert harness.pop_messages(ERIN) == []

    harness.submit_message(BOB, ERIN, "team@example.org")
    assert [
        SECRET_BODY in m for each in (ERIN, ALICE, BOB) for m in harness.pop_messages(each)
    ] == [True] * 3
    harness.submit_message(ALICE, FAY, login="bob")
    assert (harness.pop_messages(FAY), b"may not send as" in harness.pop_messages(ALICE)[0]) == (
        [],
        True,
    )


@pytest.mark.parametrize("author", [BOB, "bob@second.example"])
def test_tagged_mail_from_outside_the_pilot_is_sealed_or_refused(harness, author):
    harness.submit_message(author, ERIN, login=author)
    assert [contains_secret(each) for each in harness.pop_messages(ERIN)] == [True]
    tagged = build_sample_message(author, fields=b"Subject: =?utf-8*en?q?=5Bsecure=5D?=\r\n")
    harness.submit_message(author, ERIN, FAY, message=tagged, login=author)
    assert (
        harness.pop_messages(ERIN),
        b"has no encryption key" in harness.pop_messages(BOB)[0],
    ) == ([], True)
    assert contains_secret(open_bytes(*harness.pop_messages(FAY), make_key(FAY))[0])


def test_gateway_does_not_sign_for_unix_login_or_loopback(harness):
    harness.machine.run_command(["exim4", "-f", ALICE, FAY], stdin=build_sample_message(ALICE))
    send_from_host(
        harness.machine.host,
        "127.0.0.1",
        25,
        build_sample_message(ALICE),
        FAY,
        sender="www@example.org",
    )
    harness.wait_until_queue_empty()
    signers = [
        open_bytes(each, make_key(FAY))[1].contents.signer.kind
        for each in harness.pop_messages(FAY)
    ]
    assert signers == [Kind.ANONYMOUS] * 2


def test_no_message_follows_an_oversized_bdat_message_on_its_connection(harness):
    with enter_namespace(harness.host.hosts["internet"].namespace):
        client = smtplib.SMTP(harness.host.address, 25, "client.test", timeout=60)
    with closing(client):
        client.ehlo()
        assert [client.mail(FAY)[0], client.rcpt(ALICE)[0]] == [250, 250]
        # Exim stops reading at the limit, and would take the rest for commands.
        line_count = int(client.esmtp_features["size"]) // 64  # it counts a line end as one byte
        message = b"Subject: x\r\n\r\n" + (b"x" * 63 + b"\r\n") * line_count
        client.send(b"BDAT %d LAST\r\n%s" % (len(message), message))
        assert [client.getreply()[0], client.rset()[0], client.mail(FAY)[0]] == [552, 250, 421]


def test_existing_size_limits_and_acls_still_apply(harness):
    text = build_sample_message(ALICE, body=b"words and more words\r\n" * 90_000)
    harness.submit_message(ALICE, FAY, message=text)
    assert [len(each) > 2**21 for each in harness.pop_messages(FAY)] == [True]
    with pytest.raises(smtplib.SMTPSenderRefused, match="552"):
        harness.submit_message(
            BOB, ERIN, message=build_sample_message(BOB, body=generate_base64_lines(2_000_000))
        )
    with pytest.raises(smtplib.SMTPDataError, match="552"):
        big = build_sample_message(BOB, body=generate_base64_lines(2_000_000))
        send_from_host(harness.machine.host, "127.0.0.1", 25, big, ERIN, sender=BOB)
    with pytest.raises(smtplib.SMTPRecipientsRefused, match="relay not permitted"):
        harness.receive_message(build_sample_message(FAY), ERIN)
    with pytest.raises(smtplib.SMTPRecipientsRefused, match="Unrouteable"):
        harness.receive_message(build_sample_message(FAY), "nobody-here@example.org")


def test_automatic_replies_leave_only_over_verified_tls(harness):
    auto_reply = build_sample_message(
        ALICE, fields=b"Auto-Submitted: auto-replied\r\n", body=b"Away.\r\n"
    )
    harness.machine.run_command(["exim4", "-f", "<>", "gus@c.test"], stdin=auto_reply)
    harness.wait_until_queue_empty()
    (reply,) = harness.pop_messages("gus@c.test")
    assert (b"Away." in reply, b"s=site;" in reply) == (True, True)
    log = harness.machine.get_path("/var/log/exim4/mainlog").read_text()
    assert any("T=twinseal_verified_tls" in line and "CV=yes" in line for line in log.splitlines())


def test_a_failed_certificate_defers_only_the_mail_that_needs_it(harness):
    recipient, internet = "gus@mismatch.test", harness.internet
    internet.dns.records["mismatch.test", "MX"] = "10 mx.mismatch.test."
    internet.dns.records["mx.mismatch.test", "A"] = internet.address
    auto_reply = build_sample_message(ALICE, fields=b"Auto-Submitted: auto-replied\r\n")
    harness.machine.run_command(["exim4", "-f", "<>", recipient], stdin=auto_reply)
    try:
        dump_retries = "exim_dumpdb /var/spool/exim4 retry || true"
        wait_until(lambda: "T:mx.mismatch.test" in harness.machine.run_shell(dump_retries))
        route = harness.host.hosts["staff"], harness.host.address, 25
        message = build_sample_message(BOB)
        send_from_host(*route, message, recipient, sender=BOB, login=("bob", "password"))
        (delivered,) = wait_until(lambda: internet.get_messages(recipient))
        assert b"Auto-Submitted" not in delivered
    finally:
        remove = "exim4 -bp | awk '/<>/ { print $3 }' | xargs -r exim4 -Mrm || true"
        spool = harness.machine.get_path("/var/spool/exim4/input")
        # A queue runner may hold the message's lock.
        wait_until(lambda: (harness.machine.run_shell(remove), not any(spool.glob("*-D")))[1])
