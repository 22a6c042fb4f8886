"""Consecutive load tests against one running `twinseal testbed`."""

import json
import mailbox
import os
import re
import signal
import socket
import subprocess
from contextlib import closing
from dataclasses import replace
from importlib.resources import files

import pytest

from support.loadtest import run_loadtest
from support.mail import build_sample_message
from support.programs import require_program, run_expecting_error
from twinseal.keys.public import Scheme
from twinseal_gateway.model import Reply
from twinseal_loadtest.load.environment import start_environment
from twinseal_loadtest.load.ledger import DeliveryStatus
from twinseal_loadtest.load.messages import SyntheticMessage
from twinseal_loadtest.load.progress import Progress
from twinseal_loadtest.load.runner import LoadTestRunner
from twinseal_loadtest.load.scenario import Load, Thresholds
from twinseal_loadtest.load.sender import HeadlessSender, SendResult
from twinseal_loadtest.load.target import Target, get_target_path
from twinseal_loadtest.testbed.ports import Port
from twinseal_loadtest.testbed.prometheus import Prometheus
from twinseal_sandbox.programs import TWINSEAL

SCENARIO = """\
rate = 10
duration = 3
concurrency = 1
recipients = 2
seed = 7
[sizes]
"4 KB" = 3
"0.5 MB" = 1
[thresholds]
p99_seconds = 0.0001
memory_mb = 500
"""


@pytest.fixture(scope="module")
def testbed_directory(tmp_path_factory):
    for program in ("exim4", "dovecot", "prometheus"):
        require_program(program)
    testbed_directory = tmp_path_factory.mktemp("testbed")
    command = [*TWINSEAL, "testbed", testbed_directory, "--schemes=hybrid", "--recipients=2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert any(line.startswith("Ready") for line in process.stdout)
            yield testbed_directory
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
    assert os.listdir(testbed_directory) == []
    assert f"twinseal{process.pid}" not in dict(socket.if_nameindex()).values()


def test_scenario_fills_report_and_every_dashboard_query(testbed_directory, tmp_path):
    (scenario := tmp_path / "mix.toml").write_text(SCENARIO)
    report = run_loadtest(
        tmp_path, scenario, "--target", get_target_path(testbed_directory), expect=3
    )
    assert report.statuses == ["intact"] * 60
    assert [claim for claim, held in report.findings.items() if not held] == [
        "The 99th percentile of latency is within its threshold"
    ]
    steps = report.get_table("Steps")
    assert steps["Signing, hybrid, small"]["Count"]["samples"] == [30]
    assert steps["Verifying, hybrid, small"]["Count"]["samples"] == [60]
    assert list(report.get_table("Latency by size")) == ["4 KB", "500 KB"]

    prometheus = Prometheus(
        Port.PROMETHEUS.to_endpoint(Target.load(get_target_path(testbed_directory)).testbed.server)
    )
    dashboards = files("twinseal_deploy") / "monitoring/grafana/dashboards"
    dashboard = json.loads((dashboards / "twinseal.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    assert len(queries) > 20
    for variable in dashboard["templating"]["list"]:
        metric, label = variable["query"].removeprefix("label_values(")[:-1].split(", ")
        assert all(label in labels for labels, _ in prometheus.query(metric) or [({}, 0)])
        queries = [each.replace(f"${variable['name']}", variable["allValue"]) for each in queries]
    for query in queries:
        values = [value for _, value in prometheus.query(query.replace("$__rate_interval", "1m"))]
        assert values, query
        assert "_seconds" not in query or any(value > 0 for value in values), query


def test_replay_ignores_original_recipients(testbed_directory, tmp_path):
    replay_directory = tmp_path / "own"
    (replay_directory / "deeper").mkdir(parents=True)
    addressed_message = build_sample_message(to="reader2-hybrid@load.test").replace(b"\r\n", b"\n")
    (replay_directory / "saved.EML").write_bytes(
        b"Bcc: reader2-hybrid@load.test\n" + addressed_message
    )
    (replay_directory / "deeper" / "=figures\n.xlsx").write_bytes(os.urandom(100_000))
    (replay_directory / "empty").touch()
    for box in (
        mailbox.mbox(replay_directory / "Inbox"),
        mailbox.Maildir(replay_directory / "Maildir"),
    ):
        with closing(box):
            box.add(addressed_message)
            box.add(addressed_message + b"From here on\n.\n\xff no line end")
    log = testbed_directory / "server/servers/load.test/log/mainlog"
    logged = log.stat().st_size
    report = run_loadtest(
        tmp_path, "--replay", replay_directory, "--target", get_target_path(testbed_directory)
    )
    assert report.statuses == ["intact"] * 7
    assert set(re.findall(rb" => (reader\d)", log.read_bytes()[logged:])) == {b"reader1"}


def test_runner_distinguishes_every_delivery_status(testbed_directory):
    aliases = testbed_directory / "server/servers/load.test/aliases"
    load = Load([Scheme.HYBRID], [1000], 1, "gateway", "headless", Thresholds(), 2)

    class FaultySender(HeadlessSender):
        """The first two messages are the runner's probe and warm-up."""

        def send_message(self, author, to, message, tracking_id):
            def set_alias_after_rcpt(alias):
                yield b"Subject: x\r\n\r\n"
                aliases.write_text(f"reader1-hybrid: {alias}\n")

            injected = [None, None, *expected_statuses][tracking_id.number]
            aliases.write_text("")
            if injected is DeliveryStatus.LOST:
                return SendResult(dict.fromkeys(to, Reply(250, "OK")))
            if injected is DeliveryStatus.DUPLICATED:
                super().send_message(author, to, message, tracking_id)
            alias = {
                DeliveryStatus.REFUSED: ":fail: gone away",
                DeliveryStatus.DEFERRED: ":include:/nowhere",
            }.get(injected)
            if injected is DeliveryStatus.UNSEALED:
                headers, _ = message.build_message_for_recipients(author.address, to, tracking_id)
                (staged := aliases.with_name("plain")).write_bytes(headers.raw)
                staged.rename(aliases.with_name("mail") / "reader1-hybrid/new/plain")
                return SendResult(dict.fromkeys(to, Reply(250, "OK")))
            if injected is DeliveryStatus.DAMAGED:
                return (
                    super().send_message(author, to, message, tracking_id)._replace(digest="other")
                )
            if alias:
                message = message._replace(blocks=lambda: set_alias_after_rcpt(alias))
            return super().send_message(author, to, message, tracking_id)

    expected_statuses = [
        DeliveryStatus.INTACT,
        DeliveryStatus.DUPLICATED,
        DeliveryStatus.DAMAGED,
        DeliveryStatus.UNSEALED,
        DeliveryStatus.LOST,
    ]
    expected_statuses += [DeliveryStatus.REFUSED, DeliveryStatus.DEFERRED]
    with start_environment(load, get_target_path(testbed_directory), print) as environment:
        load = replace(
            load,
            replay=[SyntheticMessage("m", 100, True, lambda: iter([b"Subject: x\r\n\r\nx\r\n"]))]
            * len(expected_statuses),
        )
        with closing(FaultySender(environment.target, seal_at_client=False)) as sender:
            result = LoadTestRunner(load, environment, sender, Progress()).run_test()
    aliases.write_text("")
    statuses = [status for entry in result.entries for status in entry.get_statuses().values()]
    assert [status for status, _ in statuses] == expected_statuses
    assert "5.0.0" in dict(statuses)[DeliveryStatus.REFUSED]


def test_loadtest_checks_disk_space_before_sending(testbed_directory, tmp_path):
    (scenario := tmp_path / "huge.toml").write_text(
        'rate = 100\nduration = 10\nconcurrency = 256\n[sizes]\n"10 GB" = 1\n'
    )
    output = run_expecting_error(
        "loadtest", scenario, "--target", get_target_path(testbed_directory), cwd=tmp_path
    )
    assert "the server needs 28,025.3 GB of disk space" in output
