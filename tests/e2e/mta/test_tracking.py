"""Each recipient's story, from the gateway's reports and the logs of real Exim and Postfix."""

import json
import time
from contextlib import contextmanager
from email.utils import make_msgid
from functools import partial

import pytest
from click.testing import CliRunner

from support.accounts import build_group, publish_accounts
from support.keys import make_key
from support.mail import build_sample_message, contains_secret, seal_bytes
from support.sandbox import ALICE, BOB, CAROL, DAVE, ERIN, FAY, LEE, connect_smtp
from twinseal.tracking.admin import TrackingAdminClient
from twinseal.tracking.model import TraceQuery
from twinseal_cli.main import twinseal
from twinseal_sandbox.polling import wait_until

from .test_mail_flow import to_crlf

CONTENT_RULE = '[[content_rule]]\nname = "plans"\nheader = {X-Plan = "yes"}\naction = "encrypt"\n'


def build_message(fields=b""):
    message_id = make_msgid(domain="a.test")
    return message_id, build_sample_message(
        fields=fields + f"Message-ID: {message_id}\r\n".encode()
    )


def submit_message(sandbox, *recipients, fields=b""):
    message_id, message = build_message(fields)
    with connect_smtp(sandbox, login=ALICE) as client:
        client.sendmail(ALICE, recipients, message)
    return message_id


def wait_for_stories(sandbox, expected, needs_gateway=False, **filters):
    """Wait until the stories have the `expected` statuses and no gap. Return them by recipient."""
    client, stories = TrackingAdminClient(sandbox.create_admin_client()), []

    def is_complete():
        stories[:] = client.search_stories(TraceQuery(**filters)).stories
        has_gap = any(step.kind == "gap" for each in stories for step in each.steps)
        has_gap |= needs_gateway and not all(each.origin for each in stories)
        actual = sorted((each.recipient, each.status) for each in stories)
        return actual == sorted(expected.items()) and not has_gap

    try:
        wait_until(is_complete, "the stories", 60, interval=0.25)
    finally:
        print(*stories, sep="\n")
    return {each.recipient: each for each in stories}


def run_command(sandbox, *arguments):
    admin = str(sandbox.home.directory / "admin.toml")
    result = CliRunner().invoke(twinseal, [*arguments, "--admin", admin], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@contextmanager
def stop_service(service):
    service.stop()
    try:
        yield
    finally:
        service.start()


def test_each_recipient_has_its_method_and_the_remote_reply(sandbox):
    sandbox.set_policy(CONTENT_RULE)
    recipients = ["team@a.test", CAROL, DAVE, "to-fay@a.test"]
    message_id = submit_message(sandbox, *recipients, fields=b"X-Plan: yes\r\n")
    expected = dict.fromkeys([BOB, LEE, CAROL, DAVE, FAY], "delivered")
    stories = wait_for_stories(sandbox, expected, message_id=message_id, sender=ALICE)
    assert {name: (each.treatment, each.original_recipient) for name, each in stories.items()} == {
        BOB: ("sealed", "team@a.test"),
        LEE: ("relayed", "team@a.test"),
        CAROL: ("sealed", ""),
        DAVE: ("openpgp", ""),
        FAY: ("sealed", "to-fay@a.test"),
    }
    dave = stories[DAVE]
    assert [step.kind for step in dave.steps] == ["accepted", "gateway", "delivered"]
    assert (dave.login, dave.direction) == (ALICE, "outbound")
    assert dave.rule == "default rule 2 (everyone else)"
    assert (dave.reply[:3], "127.0.0.1" in dave.remote_host) == ("250", True)
    assert len(dave.key_fingerprint) == 40

    partner, query = sandbox.create_admin_client("b.test"), TraceQuery(message_id=message_id)
    search = partial(TrackingAdminClient(partner).search_stories, query)
    incoming = "Opened; incoming sealed: from alice@a.test"
    wait_until(lambda: incoming in str(search()), "the partner's story", 60, interval=0.25)

    text = run_command(sandbox, "trace", "--to", "Team@a.test", "--message-id", message_id)
    assert text.count("DELIVERED  alice@a.test -> ") == 2
    document = json.loads(run_command(sandbox, "trace", "--from", ALICE, "--since", "1h", "--json"))
    assert message_id[1:-1] in {each["message_id"] for each in document["stories"]}
    stored = b"".join(each.read_bytes() for each in sandbox.home.directory.glob("*.tracking*"))
    assert (message_id[1:-1].encode() in stored, contains_secret(stored)) == (True, False)
    log_lines = sandbox.gateways["a.test"].log.read_text().splitlines()
    entries = [json.loads(each) for each in log_lines if message_id in each]
    assert {each["outcome"] for each in entries} == {"reinjected"}


def test_a_refusal_and_a_remote_bounce_have_their_reasons(sandbox):
    sandbox.set_policy(CONTENT_RULE + '[[rule]]\nto = "c.test"\nwithout_key = "plain"\n')
    message_id = submit_message(sandbox, "nobody@c.test")
    expected = {"nobody@c.test": "bounced"}
    (story,) = wait_for_stories(sandbox, expected, message_id=message_id).values()
    assert (story.treatment, "No such mailbox" in story.reply) == ("plain", True)

    message_id, message = build_message(b"X-Plan: yes\r\n")
    with connect_smtp(sandbox, login=ALICE) as client:
        client.mail(ALICE)
        client.rcpt(ERIN)
        client.data(message)
    (story,) = wait_for_stories(
        sandbox, {ERIN: "refused"}, needs_gateway=True, message_id=message_id
    ).values()
    assert (story.content_rules, "no encryption key" in story.reply) == (["plans"], True)


def test_mail_that_its_sender_sealed_is_end_to_end(sandbox):
    message_id, message = build_message()
    sealed = seal_bytes(message, make_key(ALICE), make_key(FAY))
    with connect_smtp(sandbox, login=ALICE) as client:
        client.sendmail(ALICE, [BOB, FAY], to_crlf(sealed))
    expected = dict.fromkeys([BOB, FAY], "delivered")
    stories = wait_for_stories(sandbox, expected, needs_gateway=True, message_id=message_id)
    assert {each.treatment for each in stories.values()} == {"end-to-end"}


def test_the_mail_servers_own_refusal_is_recorded(sandbox):
    with connect_smtp(sandbox, "mx") as client:
        client.mail("stranger@d.test")
        assert client.rcpt("unknown@a.test")[0] == 550
    expected = {"unknown@a.test": "refused"}
    (story,) = wait_for_stories(sandbox, expected, sender="stranger@d.test").values()
    assert (story.direction, story.reply[:3]) == ("inbound", "550")


def test_mail_that_no_gateway_took_is_in_the_queue_and_is_followed_to_delivery(sandbox):
    message_id, message = build_message()
    with stop_service(sandbox.gateways["a.test"]):
        sandbox.mtas["a.test"].run_sendmail("-f", ALICE, FAY, message=message)
        wait_for_stories(sandbox, {FAY: "deferred"}, message_id=message_id)
        assert "No gateway took it" in run_command(sandbox, "queue", "--message-id", message_id)
    sandbox.mtas["a.test"].wait_until_idle()
    (story,) = wait_for_stories(sandbox, {FAY: "delivered"}, message_id=message_id).values()
    assert [step.kind for step in story.steps][-2:] == ["gateway", "delivered"]
    assert "No mail that matches is" in run_command(sandbox, "queue", "--message-id", message_id)


def test_mail_flows_while_the_key_server_is_down_and_is_recorded_afterwards(sandbox):
    message_id, message = build_message()
    with stop_service(sandbox.keyservers["a.test"]):
        with connect_smtp(sandbox, "mx") as client:
            client.sendmail(ERIN, [LEE], message)
        sandbox.users[LEE].wait_for_mail()
    stories = wait_for_stories(
        sandbox, {LEE: "delivered"}, needs_gateway=True, message_id=message_id
    )
    (story,) = stories.values()
    assert (story.sender, story.author, story.origin) == (ERIN, ALICE, "inbound")


def test_retry_delivers_frozen_mail(sandbox):
    if sandbox.is_postfix:
        pytest.skip("only Exim freezes mail")
    exim, (message_id, message) = sandbox.mtas["a.test"], build_message()
    with stop_service(exim):  # so that no queue run takes it before it is frozen
        exim.run_sendmail("-odq", "-f", ALICE, FAY, message=message)
        queue_id = exim.run_command("-bpr").split()[2]
        exim.run_command("-Mf", queue_id)
    wait_for_stories(sandbox, {FAY: "held"}, message_id=message_id)
    assert "Nothing to retry" in run_command(sandbox, "queue", "retry")
    assert "delivered" in run_command(sandbox, "queue", "retry", queue_id, "--wait", "60")


def test_each_member_of_a_directory_group_and_the_journal_copy_have_stories(sandbox):
    group, archive = "tracked@a.test", sandbox.home.directory / "tracked-archive.pub"
    archive.write_text(make_key(FAY).public.text)
    if sandbox.is_postfix:
        sandbox.add_user(group)  # Postfix accepts only the addresses that it knows
    with sandbox.edit_gateway_settings() as settings:
        settings["expand_groups"] = sandbox.is_postfix
    publish_accounts(sandbox, [build_group(group, BOB, DAVE)])
    try:
        journal = f'journal = {{address = "{FAY}", key = "{archive}"}}'
        sandbox.set_policy(f'[[rule]]\nto = "{group}"\n{journal}\n')
        start_time, message_id = time.time() - 1, submit_message(sandbox, group)
        expected = dict.fromkeys([BOB, DAVE], "delivered")
        stories = wait_for_stories(sandbox, expected, message_id=message_id, recipient=group)
        assert {name: each.treatment for name, each in stories.items()} == {
            BOB: "sealed",
            DAVE: "openpgp",
        }
        query = TraceQuery(recipient=FAY, treatment="journal", status="delivered", since=start_time)
        search = partial(TrackingAdminClient(sandbox.create_admin_client()).search_stories, query)
        wait_until(lambda: search().stories, "the journal copy's story", 60, interval=0.25)
    finally:
        with sandbox.edit_gateway_settings() as settings:
            del settings["expand_groups"]
        publish_accounts(sandbox, [])
