import os
import signal
import socket
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from support.keys import make_key
from support.mail import (
    SECRET_BODY,
    build_sample_message,
    contains_secret,
    generate_base64_lines,
    open_bytes,
)
from support.sandbox import (
    ALICE,
    BOB,
    ERIN,
    FAY,
    LEE,
    connect_smtp,
    open_as_user,
    pin_key,
    read_inbox,
    wait_until,
)
from twinseal.io.streams import BlockReader
from twinseal.keys.public import Kind
from twinseal.mail.headers import Headers
from twinseal_loadtest.testbed import status


def read_main_log(sandbox):
    return (sandbox.sites["a.test"].directory / "log" / "mainlog").read_text()


@pytest.mark.parametrize("command", ["DATA", "BDAT"])
def test_unusual_content_survives_data_and_bdat(sandbox, command):
    body = (
        b".\r\n..two\r\nFrom here\r\n\xe9\xff\r\n"
        + b"long " * 900
        + b"\r\n"
        + generate_base64_lines(999_999)
    )
    message = build_sample_message(fields=b"X-Raw: caf\xe9\r\n", body=body)
    if command == "BDAT":
        sandbox.submit_message(ALICE, [BOB, LEE], [message])
    else:
        with closing(connect_smtp(sandbox, login=ALICE)) as client:
            client.sendmail(ALICE, [BOB, LEE], message)
    assert open_as_user(sandbox, BOB, *read_inbox(sandbox, BOB)) == (message, True)
    (plain,) = read_inbox(sandbox, LEE)
    assert plain.endswith(message)


def test_only_an_abandoned_bdat_message_ends_a_connection(sandbox):
    def begin_transaction():
        assert [client.mail(ERIN)[0], client.rcpt(LEE)[0]] == [250, 250]

    def send_chunk(marker):
        client.send(b"BDAT 20%s\r\nSubject: x\r\n\r\nBody\r\n" % marker)
        assert client.getreply()[0] == 250

    with closing(connect_smtp(sandbox, "mx")) as client:
        begin_transaction()
        send_chunk(b" LAST")
        begin_transaction()
        client.rset()
        begin_transaction()
        send_chunk(b"")
        client.rset()
        assert {client.mail(ERIN)[0] for _ in range(25)} == {421}  # longer than Exim's history
    (delivered,) = read_inbox(sandbox, LEE)
    assert delivered.endswith(b"Body\r\n")


@pytest.mark.slow
def test_the_corpus_bodies_survive_exim(sandbox, corpus):
    sent = set()
    for number, path in enumerate(corpus):
        content = b"".join(line + b"\r\n" for line in path.read_bytes().splitlines())
        sent.add(message := build_sample_message(fields=b"X-Number: %d\r\n" % number, body=content))
        sandbox.submit_message(ALICE, [BOB], [message])
    assert {open_as_user(sandbox, BOB, sealed)[0] for sealed in read_inbox(sandbox, BOB)} == sent


def test_a_recipient_without_a_key_bounces_and_the_others_get_it_once(sandbox, fay):
    message = build_sample_message(to=f"{BOB}, {ERIN}, {FAY}")
    sandbox.submit_message(ALICE, [BOB, ERIN, FAY], [message])
    assert [open_as_user(sandbox, BOB, each) for each in read_inbox(sandbox, BOB)] == [
        (message, True)
    ]
    assert [open_bytes(each, fay)[0] for each in read_inbox(sandbox, FAY)] == [message]
    assert read_inbox(sandbox, ERIN) == []
    (bounce,) = read_inbox(sandbox, ALICE)
    assert Headers.read(BlockReader([bounce])).get_values("x-failed-recipients") == [ERIN]
    assert b"has no encryption key" in bounce
    assert SECRET_BODY not in bounce


def test_retried_mail_is_unchanged_after_bounce(sandbox):
    # With spool_wireformat, writing the bounce made Exim double every CR of the later copy.
    message, log_offset = (
        build_sample_message(body=b"one\r\ntwo\r\n" * 50),
        len(read_main_log(sandbox)),
    )
    sandbox.keyservers["a.test"].stop()
    try:
        sandbox.submit_message(ALICE, ["bob+in-no-cache@a.test", ERIN], [message])
        sandbox.users[ALICE].wait_for_mail()
        wait_until(lambda: read_main_log(sandbox)[log_offset:].count("451 4.4.3") > 1)
    finally:
        sandbox.keyservers["a.test"].start()
    assert [open_as_user(sandbox, BOB, each) for each in read_inbox(sandbox, BOB)] == [
        (message, True)
    ]


def test_many_recipients_share_one_transaction(sandbox):
    partner = make_key("c.test", Kind.GATEWAY)
    addresses = [f"user{number}@c.test" for number in range(150)]
    for address in addresses:
        sandbox.sites["c.test"].add_user(address.partition("@")[0])
    pin_key(sandbox, partner)
    try:
        sandbox.submit_message(ALICE, addresses, [build_sample_message()])
        copies = [each for address in addresses for each in read_inbox(sandbox, address)]
    finally:
        (sandbox.sites["a.test"].directory / "pinned" / "c.test.pub").unlink()
    assert len(copies) == 150
    assert len({each.partition(b"base64\r\n\r\n")[2] for each in copies}) == 1


def test_mail_stays_queued_while_the_gateway_is_down(sandbox):
    is_waiting = status.build_routes(sandbox.home)["/gateway-busy"]
    assert not is_waiting({})
    sandbox.gateways["a.test"].stop()
    try:
        sandbox.submit_message(ALICE, [BOB, LEE], [build_sample_message()])
        wait_until(lambda: "Connection refused" in read_main_log(sandbox))
        assert is_waiting({})
        assert sandbox.users[BOB].list_messages() == []
    finally:
        sandbox.gateways["a.test"].start()
    assert [open_as_user(sandbox, BOB, each) for each in read_inbox(sandbox, BOB)] == [
        (build_sample_message(), True)
    ]
    assert read_inbox(sandbox, ALICE) == []


@pytest.mark.parametrize(
    "signal_number", [signal.SIGKILL, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("phase", ["receiving", "reinjecting"])
def test_a_gateway_killed_mid_message_loses_nothing(sandbox, phase, signal_number):
    gateway, queue = (
        sandbox.gateways["a.test"],
        sandbox.sites["a.test"].directory / "spool" / "input",
    )
    message = build_sample_message(body=generate_base64_lines(3_000_000) * 20)

    def is_spooling():
        with os.scandir(f"/proc/{gateway.pid}/fd") as files:
            return any("(deleted)" in os.path.realpath(each) for each in files)

    sandbox.submit_message(ALICE, [BOB], [message])
    wait_until(is_spooling if phase == "receiving" else lambda: len(list(queue.glob("*-D"))) == 2)
    gateway.stop(signal_number)
    if signal_number == signal.SIGTERM:  # graceful shutdown finishes the message
        sandbox.users[BOB].wait_for_mail()
    else:
        assert sandbox.users[BOB].list_messages() == []
    gateway.start()
    assert [open_as_user(sandbox, BOB, each) for each in read_inbox(sandbox, BOB)] == [
        (message, True)
    ]


@pytest.mark.parametrize("secret", ["lmtp.secret", "reinject.secret"])
def test_a_wrong_secret_on_either_hop_defers(sandbox, secret):
    path, gateway = sandbox.sites["a.test"].directory / secret, sandbox.gateways["a.test"]
    original, log_offset = path.read_text(), len(read_main_log(sandbox))
    gateway.stop()
    gateway.start()  # so that it holds no connection on which it has already logged in
    path.write_text("w" * 40)
    try:
        sandbox.submit_message(ALICE, [BOB], [build_sample_message()])
        wait_until(lambda: " defer " in read_main_log(sandbox)[log_offset:])
    finally:
        path.write_text(original)
    assert (len(read_inbox(sandbox, BOB)), read_inbox(sandbox, ALICE)) == (1, [])


def test_a_burst_is_delivered_exactly_once(sandbox):
    with ExitStack() as stack:
        port = sandbox.sites["a.test"].reinject
        peers = [stack.enter_context(socket.create_connection(port, 20)) for _ in range(100)]
        assert all(peer.recv(4) == b"220 " for peer in peers)
    messages = [build_sample_message(body=b"%d\r\n" % number) for number in range(60)]
    with ThreadPoolExecutor(30) as senders:
        list(senders.map(lambda message: sandbox.submit_message(ALICE, [BOB], [message]), messages))
    assert sorted(
        open_as_user(sandbox, BOB, each)[0] for each in read_inbox(sandbox, BOB)
    ) == sorted(messages)


def test_metrics_count_outcomes_and_contain_no_addresses(sandbox):
    sandbox.submit_message(ALICE, [BOB], [build_sample_message()])
    read_inbox(sandbox, BOB)
    with urllib.request.urlopen(f"http://{sandbox.sites['a.test'].metrics}/metrics") as response:
        metrics = response.read()
    assert b'origin="submitted",outcome="delivered",treatment="sealed"' in metrics
    assert b"@" not in metrics
    assert not contains_secret(metrics)
