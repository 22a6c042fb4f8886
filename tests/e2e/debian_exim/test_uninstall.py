"""Ending the pilot, and uninstalling. This module sorts last, as it dismantles the shared site."""

from support.debian_exim import ALICE, BOB, ERIN, FAY
from support.host import read_doc_commands
from support.internet import send_from_host
from support.mail import (
    SECRET_BODY,
    build_sample_message,
    contains_secret,
)
from support.sandbox import wait_until


def test_pilot_expands_to_all_users_and_uninstalls(harness):
    harness.host.run_script(*read_doc_commands("From the pilot to everyone"))
    config = "/srv/twinseal/gateway.toml"
    assert "refuse:" in harness.machine.run_shell(f"twinseal explain -c {config} {BOB} {ERIN}")
    harness.submit_message(BOB, ERIN)
    assert (harness.pop_messages(ERIN), len(harness.pop_messages(BOB))) == ([], 1)
    harness.machine.run_command(
        ["exim4", "-FCronDaemon", "-i", FAY], stdin=build_sample_message("root")
    )
    harness.wait_until_queue_empty()
    assert [contains_secret(each) for each in harness.pop_messages(FAY)] == [False]
    harness.machine.run_shell("echo 'root: ops@c.test' >/etc/email-addresses")
    harness.machine.run_command(["exim4", "-i", FAY], stdin=build_sample_message("root"))
    harness.wait_until_queue_empty()
    assert [contains_secret(each) for each in harness.pop_messages(FAY)] == [False]
    for subject in (b"Subject: =?utf-8*en?q?=5Bsecure=5D?=\r\n", b""):
        message = build_sample_message("www@second.example", fields=subject)
        harness.machine.run_command(["exim4", "-f", "www@second.example", FAY], stdin=message)
        harness.wait_until_queue_empty()
        assert [contains_secret(each) for each in harness.pop_messages(FAY)] == [not subject]

    (removal,) = read_doc_commands("Taking it out of Exim")
    harness.host.run_script("systemctl stop twinseal-gateway")
    send_from_host(
        harness.machine.host, "127.0.0.1", 25, build_sample_message(BOB), ERIN, sender=BOB
    )
    queue_id = harness.host.run_script(removal).strip()
    assert harness.machine.get_path("/etc/exim4/conf.d/router/050_twinseal").exists()
    assert harness.pop_messages(ERIN) == []
    # It is locked whenever a queue run has it.
    wait_until(lambda: harness.machine.run_shell(f"exim4 -Mrm {queue_id}", expect=None)[0] == 0)
    for script in (removal, *read_doc_commands("Removing the services")):
        harness.host.run_script(script)
    assert "twinseal" not in harness.machine.run_command(["exim4", "-bP", "config"]).lower()
    harness.submit_message(ALICE, ERIN)
    assert SECRET_BODY in harness.pop_messages(ERIN)[0]
