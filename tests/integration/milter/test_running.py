"""Workers, health, the log, stopping, overload and a full disk."""

import json
import os
import signal
import smtplib
import socket
import urllib.error
import urllib.request
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.lmtp import SECRET, begin_transaction, create_gateway_process, send_bdat
from support.mail import build_sample_message
from support.metrics import scrape_metrics, sum_samples
from support.programs import skip_or_fail
from support.sandbox import wait_until
from twinseal_sandbox.programs import allocate_endpoint


@contextmanager
def run_gateway(directory, bob, settings, wrapper=()):
    port = allocate_endpoint()
    hop, lmtp, daemon = create_gateway_process(
        directory, bob, f'metrics = "{port}"\n{settings}\n', wrapper
    )

    def get_log_entries(event):
        lines = map(json.loads, daemon.log.read_text().splitlines())
        return [each for each in lines if each["event"].startswith(event)]

    def get_health(path):
        try:
            return urllib.request.urlopen(f"http://{port}/{path}").read().decode().strip()
        except urllib.error.HTTPError as error:
            return f"{error.code} {error.read().decode().strip()}"

    with ExitStack() as stack:

        def connect():
            return stack.enter_context(closing(smtplib.LMTP(*lmtp, timeout=30)))

        stack.callback(daemon.stop, signal.SIGKILL)
        stack.callback(lambda: hop.reply_gate.set())
        daemon.start()
        wait_until(lambda: get_log_entries("ready"))
        yield SimpleNamespace(**locals())


def send_message(gateway, to="bob@a.test", message=None, queue_id="1abc-00"):
    client = gateway.connect()
    begin_transaction(client, to, options=f"AUTH=submitted/{queue_id}:alice+40a.test")
    return send_bdat(client, message or build_sample_message())[0]


def get_worker_pids(gateway):
    pid = gateway.daemon.pid
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [
        int(each)
        for each in children
        if b"spawn_main" in Path(f"/proc/{each}/cmdline").read_bytes()
    ]


def is_connection_refused(endpoint):
    with socket.socket() as probe:
        return probe.connect_ex(endpoint) != 0


def test_workers_share_load_metrics_and_reload_and_are_restarted(tmp_path, bob):
    with run_gateway(tmp_path, bob, "workers = 2") as gateway:
        assert (gateway.get_health("healthz"), gateway.get_health("readyz")) == ("ok", "ok")
        assert send_message(gateway, "erin@c.test") == 550
        config = tmp_path / "gateway.toml"
        config.write_bytes(config.read_bytes() + b'[[rule]]\nwithout_key = "plain"\n')
        os.kill(gateway.daemon.pid, signal.SIGHUP)
        wait_until(lambda: gateway.get_log_entries("reloaded"))
        config.write_text("a later mistake")

        first, second = get_worker_pids(gateway)
        for paused, active in ((first, second), (second, first)):
            os.kill(paused, signal.SIGSTOP)
            assert send_message(gateway, "erin@c.test") == 250
            assert gateway.get_log_entries("recipient")[-1]["pid"] == active
            os.kill(paused, signal.SIGCONT)
        os.kill(first, signal.SIGKILL)
        os.kill(second, signal.SIGKILL)
        wait_until(lambda: "has ended" in gateway.get_health("healthz"))
        assert send_message(gateway, "erin@c.test") == 250
        wait_until(lambda: gateway.get_health("readyz") == "ok")
        assert (
            sum_samples(
                scrape_metrics(gateway.port), "twinseal_recipients_total", outcome="delivered"
            )
            == 3
        )

        os.kill(gateway.daemon.pid, signal.SIGKILL)
        wait_until(lambda: is_connection_refused(gateway.lmtp))


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_finishes_in_flight_messages_and_defers_new_ones(tmp_path, bob, workers):
    with run_gateway(tmp_path, bob, f"workers = {workers}") as gateway:
        receiving, idle = gateway.connect(), gateway.connect()
        idle.login("mta", SECRET)
        begin_transaction(receiving, "bob@a.test")
        send_bdat(receiving, build_sample_message()[:9], last=False)
        os.kill(gateway.daemon.pid, signal.SIGTERM)
        wait_until(lambda: is_connection_refused(gateway.lmtp))
        assert (gateway.get_health("healthz"), gateway.get_health("readyz")) == (
            "ok",
            "503 stopping",
        )
        if workers == 1:  # with two workers, the one with this connection may have exited
            assert idle.docmd("MAIL FROM:<a@a.test> AUTH=local:")[0] == 451
        assert send_bdat(receiving, build_sample_message()[9:]) == [250]
        assert os.waitpid(gateway.daemon.pid, 0)[1] == 0
        assert len(gateway.hop.received) == 1


def test_message_unfinished_at_stop_timeout_is_not_delivered(tmp_path, bob):
    with run_gateway(tmp_path, bob, "workers = 1\nstop_seconds = 0") as gateway:
        stalled = gateway.connect()
        begin_transaction(stalled, "bob@a.test")
        send_bdat(stalled, build_sample_message(), last=False)
        os.kill(gateway.daemon.pid, signal.SIGTERM)
        assert os.waitpid(gateway.daemon.pid, 0)[1] == 0
        assert (gateway.hop.received, len(gateway.get_log_entries("1 unfinished"))) == ([], 1)


def test_overload_defers_until_slot_is_free_and_logs_queue_id(tmp_path, bob):
    with run_gateway(tmp_path, bob, "workers = 1\nmax_messages = 2") as gateway:
        gateway.hop.reply_gate.clear()
        sealing, receiving, late = (gateway.connect() for _ in range(3))
        begin_transaction(
            sealing, "bob@a.test", '"x\\"y"@c.test', options="AUTH=submitted/1a-b:alice+40a.test"
        )
        send_bdat(sealing, build_sample_message(), replies=0)
        begin_transaction(receiving, "bob@a.test")
        wait_until(lambda: gateway.hop.received)
        wait_until(
            lambda: sum_samples(scrape_metrics(gateway.port), "twinseal_messages_in_flight") == 2
        )
        late.login("mta", SECRET)
        assert late.docmd("MAIL FROM:<a@a.test> AUTH=local/2c-d:")[0] == 451
        assert gateway.get_health("readyz") == "503 The encryption gateway is busy"
        assert late.docmd("MAIL FROM:<alice@a.test> AUTH=may-send:alice+40a.test")[0] == 250
        receiving.rset()
        assert gateway.get_health("readyz") == "ok"
        gateway.hop.reply_gate.set()
        assert [sealing.getreply()[0] for _ in range(2)] == [250, 550]
        assert [
            (e["queue_id"], e["to"], e["outcome"]) for e in gateway.get_log_entries("recipient")
        ] == [
            ("1a-b", "bob@a.test", "reinjected"),
            ("1a-b", '"x\\"y"@c.test', "refused"),
        ]
        assert [each["queue_id"] for each in gateway.get_log_entries("turned away")] == ["2c-d"]
        assert (
            sum_samples(scrape_metrics(gateway.port), "twinseal_messages_total", outcome="deferred")
            == 1
        )


def test_full_disk_defers_message(tmp_path, bob):
    if os.getuid():
        skip_or_fail("root, for a small file system")
    mount = f'mount -t tmpfs -o size=8m none {tmp_path}/spool && exec "$@"'
    with run_gateway(
        tmp_path, bob, "workers = 1", ["unshare", "-m", "sh", "-c", mount, "-"]
    ) as gateway:
        assert send_message(gateway, message=build_sample_message(body=bytes(9_000_000))) == 452
        assert gateway.get_log_entries("recipient")[0]["outcome"] == "deferred"
        filler = Path(f"/proc/{gateway.daemon.pid}/root{tmp_path}/spool/filler")
        filler.write_bytes(bytes(6_000_000))
        assert gateway.get_health("readyz") == "503 The encryption gateway has no room"
        client = gateway.connect()
        client.login("mta", SECRET)
        assert client.docmd("MAIL FROM:<a@a.test> AUTH=local:")[0] == 452
        filler.unlink()
        assert gateway.hop.received == []
        assert (send_message(gateway), gateway.get_health("readyz")) == (250, "ok")

        (tmp_path / "pinned" / "broken.pub").write_text("x")
        assert "broken.pub" in gateway.get_health("readyz")
