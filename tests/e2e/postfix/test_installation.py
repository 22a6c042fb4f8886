"""Installing, running and upgrading the gateway on an existing Postfix."""

import smtplib
from contextlib import closing

import pytest

from e2e.postfix.harness import ALICE, BOB, DAN, FAY
from support.host import read_doc_commands
from support.internet import send_from_host
from support.keys import make_key
from support.mail import SECRET_BODY, build_sample_message, open_bytes
from support.sandbox import wait_until
from twinseal.keys.public import Kind
from twinseal_loadtest.testbed.network import enter_namespace


def test_live_check_passes(harness):
    assert "the gateway refused a forged From" in harness.host.run_live_check()
    assert b"Twinseal probe" in wait_until(lambda: harness.read_mailbox("lee"))[0]


def test_only_pilot_mail_is_sealed_and_all_mail_uses_the_relayhost(harness):
    harness.submit_message(ALICE, FAY, login="alice")
    harness.submit_message(BOB, FAY)
    harness.submit_message(DAN, FAY)
    sealed, *others = harness.internet.get_messages(FAY)
    plain, opened = open_bytes(sealed, make_key(FAY))
    assert (plain, opened.contents.signer.kind) == (build_sample_message(ALICE), Kind.GATEWAY)
    assert [SECRET_BODY in each for each in others] == [True, True]
    assert harness.get_relay(FAY) == "relay.test"


def test_tagged_mail_from_a_second_domain_is_sealed_or_refused(harness):
    tagged = build_sample_message(DAN, fields=b"Subject: [secure]\r\n")
    harness.submit_message(DAN, FAY, message=tagged)
    assert open_bytes(*harness.internet.get_messages(FAY), make_key(FAY))[0] == tagged
    with pytest.raises(smtplib.SMTPDataError, match="has no encryption key"):
        harness.submit_message(DAN, "erin@c.test", message=tagged)


def test_the_size_limit_applies_before_encryption(harness):
    large = build_sample_message(ALICE, body=b"Some words, and more words.\r\n" * 300_000)
    harness.submit_message(ALICE, FAY, message=large)
    (sealed,) = harness.internet.get_messages(FAY)
    assert (open_bytes(sealed, make_key(FAY))[0], len(sealed) > 10_240_000) == (large, True)
    assert harness.machine.run_shell("postconf -h message_size_limit 2>/dev/null") == "10240000\n"


def test_the_servers_other_domains_are_local(harness):
    harness.machine.run_command(
        ["sendmail", "-f", ALICE, "root@localhost"], stdin=build_sample_message(ALICE)
    )
    harness.submit_message(ALICE, DAN)
    assert [SECRET_BODY in each for each in harness.read_mailbox("lee")] == [True, True]


def test_dsn_parameters_survive_reinjection(harness):
    with enter_namespace(harness.host.hosts["staff"].namespace):
        client = smtplib.SMTP(harness.host.address, 587, "client.test", timeout=60)
    with closing(client):
        client.login(ALICE, "password")
        options = ["RET=HDRS", "ENVID=Case+2B7"], ["NOTIFY=SUCCESS", "ORCPT=rfc822;Old@c.test"]
        client.sendmail(ALICE, [FAY], build_sample_message(ALICE), *options)
    (report,) = wait_until(lambda: harness.read_mailbox("alice"))
    for field in (b"Original-Envelope-Id: Case+7", b"rfc822;Old@c.test", b"Action: relayed"):
        assert field in report


@pytest.mark.slow
def test_queued_mail_survives_an_outage_past_the_queue_lifetime(harness):
    def count_messages(queue_name):
        return harness.machine.run_shell("postqueue -j").count(f'"queue_name": "{queue_name}"')

    def queue_message(sender, recipient):
        message = build_sample_message(sender or "Mailer-Daemon@example.org")
        harness.machine.run_command(["sendmail", "-f", sender, recipient], stdin=message)

    harness.host.run_script("systemctl stop twinseal-gateway")
    queue_message(ALICE, "kim@example.org")
    wait_until(lambda: count_messages("deferred") == 1)
    harness.machine.run_shell("postsuper -h ALL")  # the admin's own hold
    queue_message(ALICE, FAY)
    queue_message("", "lee@example.org")
    harness.apply_settings("smtpd_milters=")  # as if the gateway had stopped just after passing it
    harness.machine.run_shell("echo fay@c.test >/home/alice/.forward")
    send_from_host(*harness.mx, build_sample_message(BOB), ALICE, sender=BOB)
    wait_until(lambda: count_messages("deferred") == 3)

    harness.host.run_script("systemctl start twinseal-queue")
    harness.apply_settings(
        "maximal_queue_lifetime=0", "bounce_queue_lifetime=0", "smtpd_milters=unix:twinseal/milter"
    )
    harness.machine.run_shell("postqueue -f")
    harness.host.run_script("systemctl start twinseal-queue")
    assert count_messages("hold") == 4
    for name in ("twinseal-gateway", "twinseal-queue"):
        harness.host.run_script(f"systemctl start {name}")
    harness.wait_until_queue_empty()
    assert [SECRET_BODY in each for each in harness.read_mailbox("lee")] == [True]
    assert (len(harness.internet.get_messages(FAY)), count_messages("hold")) == (2, 1)
    harness.machine.run_shell("postsuper -d ALL")
    harness.apply_settings("maximal_queue_lifetime=5d", "bounce_queue_lifetime=5d")


def test_the_upgrade_lines_replace_only_twinseals_services_and_settings(harness):
    assert "up to date" in harness.machine.run_shell("twinseal upgrade --site /srv/twinseal")
    harness.machine.run_shell(
        "cd /etc/postfix; echo 'bounce-handler unix - - n - - discard' >>master.cf\n"
        "sed -i '/^enable_long_queue_ids/d; s/^notify_classes.*/notify_classes = data/' main.cf\n"
        r"sed -i 's/^smtpd_milters =/\n&\n /' /srv/twinseal/postfix-main.cf"
    )
    before = harness.machine.run_shell("postconf -M 2>/dev/null")
    harness.host.run_script(
        *read_doc_commands("Upgrading the lines for Postfix", "admins/operations.md")
    )
    assert sorted(harness.machine.run_shell("postconf -M").splitlines()) == sorted(
        before.splitlines()
    )
    settings = harness.machine.run_shell("postconf -h notify_classes enable_long_queue_ids")
    assert settings == "data 2bounce\nyes\n"


def test_live_check_reports_unsafe_settings(harness):
    timer = "/etc/systemd/system/timers.target.wants/twinseal-queue.timer"
    harness.machine.run_shell("postconf milter_default_action=accept message_size_limit=100000000")
    harness.machine.run_shell(f"mv {timer} /root")
    output = harness.host.run_live_check(expect=1)
    harness.machine.run_shell(f"mv /root/twinseal-queue.timer {timer}; postsuper -d ALL")
    harness.apply_settings("milter_default_action=tempfail", "message_size_limit=10240000")
    assert "queued mail expires" in output
    assert "unencrypted while the gateway is down" in output
    assert "mailbox_size_limit is below" in output
