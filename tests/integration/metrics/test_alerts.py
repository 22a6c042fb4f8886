import re
import subprocess
from importlib.resources import files
from pathlib import Path

import pytest
from prometheus_client import REGISTRY

from support.gateway import GatewayHarness
from support.mail import build_sample_message
from support.programs import require_program
from twinseal_gateway.metrics import record_unsealed_policy
from twinseal_gateway.model import Origin

MONITORING_DIRECTORY = files("twinseal_deploy") / "monitoring"
GAUGE = "twinseal_unsealed_allowed"
TEST_CASES_FILE = Path(__file__).with_name("alerts_test.yml")


def run_promtool(*arguments):
    process = subprocess.run(
        [require_program("promtool"), *arguments], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr


def test_prometheus_config_passes_promtool_check():
    run_promtool("check", "config", MONITORING_DIRECTORY / "prometheus.yml")


def test_alert_rules_pass_promtool_tests_and_all_have_cases():
    run_promtool("test", "rules", TEST_CASES_FILE)
    alert_names = re.findall(r"alert: (\w+)", (MONITORING_DIRECTORY / "alerts.yml").read_text())
    assert [name for name in alert_names if name not in TEST_CASES_FILE.read_text()] == []


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, set()),
        ({"default_rule": [{"origin": "bounce", "without_key": "tls"}]}, {("bounce", "tls")}),
        ({"rule": [{"to": "c.test", "without_key": "tls"}]}, {(each, "tls") for each in Origin}),
        ({"coverage": "bob@a.test"}, {(each, "plain") for each in Origin}),
    ],
)
def test_unsealed_gauge_agrees_with_what_leaves(tmp_path, settings, expected):
    harness = GatewayHarness(tmp_path, **settings)
    record_unsealed_policy(harness.gateway.context.settings)
    labels = [{"origin": o, "treatment": t} for o in Origin for t in ("plain", "tls")]
    allowed = [each for each in labels if REGISTRY.get_sample_value(GAUGE, each)]
    assert {tuple(each.values()) for each in allowed} == expected
    harness.send_message(build_sample_message(to="erin@c.test"), "erin@c.test")
    treatments = [treatment for origin, treatment in expected if origin == "submitted"]
    assert [each.treatment for each in harness.sent] == treatments
