import subprocess

import pytest

from support.mail import build_sample_message, seal_bytes
from support.metrics import scrape_metrics, sum_samples
from support.programs import require_program
from twinseal.container.stanzas import Recipient
from twinseal.keys.files import load_keyring, load_public_key
from twinseal_sandbox.sandbox import Sandbox

ALICE, BOB, CAROL, ERIN = "alice@a.test", "bob@a.test", "carol@b.test", "erin@c.test"


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("box"), use_exim=False, use_dovecot=False) as running:
        yield running


class MetricDelta:
    def __init__(self, endpoint):
        self.endpoint, self.baseline = endpoint, scrape_metrics(endpoint)

    def __call__(self, name, **labels):
        name = f"twinseal_{name}"
        return sum_samples(scrape_metrics(self.endpoint), name, **labels) - sum_samples(
            self.baseline, name, **labels
        )


def test_gateways_and_keyserver_record_each_step_of_delivery(sandbox):
    sender_delta, recipient_delta = (
        MetricDelta(sandbox.sites[name].metrics) for name in ("a.test", "b.test")
    )
    keyserver_delta, message = (
        MetricDelta(sandbox.sites["a.test"].keyserver_metrics),
        build_sample_message(),
    )
    for _ in range(2):
        sandbox.submit_message(ALICE, [CAROL], [message])
    sandbox.users[CAROL].wait_for_mail(2)
    labels = {"scheme": "hybrid", "place": "gateway", "size": "small"}
    for delta, steps in (
        (sender_delta, ("encrypt", "sign")),
        (recipient_delta, ("decrypt", "verify")),
    ):
        for step in (*steps, "lookup", "key_exchange"):
            assert delta(f"{step}_seconds_count", **labels) == 2
        assert delta("key_exchange_seconds_sum") > delta("lookup_seconds_sum") > 0
        assert [delta("lookups_total", result=result) for result in ("fetched", "cached")] == [1, 1]
    assert sender_delta("decrypt_seconds_count") == recipient_delta("encrypt_seconds_count") == 0
    assert sender_delta("received_bytes_total", direction="outbound") == 2 * len(message)
    assert recipient_delta("verdicts_total", verdict="verified") == 2
    assert keyserver_delta("answers_total", status="key") == 1


def test_gateway_counts_rejected_and_tampered_messages(sandbox):
    sender_delta, recipient_delta = (
        MetricDelta(sandbox.sites[name].metrics) for name in ("a.test", "b.test")
    )
    sandbox.submit_message(ALICE, [BOB, ERIN], [build_sample_message()])
    assert sender_delta("messages_total", direction="outbound", outcome="refused") == 1

    recipient = Recipient.of(
        load_public_key(sandbox.sites["b.test"].directory / "gateway.key.pub"), CAROL
    )
    lines = seal_bytes(
        build_sample_message(), load_keyring(sandbox.users[ALICE].key).current, recipient
    ).splitlines(True)
    lines[-4] = lines[-4].swapcase()
    initial_count = len(sandbox.users[CAROL].list_messages())
    sandbox.submit_message(ALICE, [CAROL], lines)
    sandbox.users[CAROL].wait_for_mail(initial_count + 1)
    assert recipient_delta("verdicts_total", verdict="failed") == 1
    assert recipient_delta("decrypt_seconds_count") == 0


def test_gateway_counts_failed_lookup_when_keyserver_unavailable(sandbox):
    delta = MetricDelta(sandbox.sites["a.test"].metrics)
    sandbox.keyservers["a.test"].stop()
    try:
        sandbox.submit_message(ALICE, ["bob+new@a.test"], [build_sample_message()])
    finally:
        sandbox.keyservers["a.test"].start()
    assert delta("lookups_total", result="failed") == 1
    assert delta("messages_total", outcome="deferred") == 1


def test_metric_names_pass_promtool_lint_except_key_expiry_days(sandbox):
    site = sandbox.sites["a.test"]
    for endpoint in (site.metrics, site.keyserver_metrics):
        command = [require_program("promtool"), "check", "metrics"]
        process = subprocess.run(
            command, input=scrape_metrics(endpoint), capture_output=True, text=True
        )
        assert [line.split()[0] for line in process.stderr.splitlines()] == [
            "twinseal_key_expiry_days"
        ]


def test_metrics_report_expiry_in_days_and_contain_no_addresses(sandbox):
    site, key = sandbox.sites["a.test"], load_keyring(sandbox.users[ALICE].key).current.public
    lifetime_days = (key.expires - key.created) / 86400
    for endpoint, kinds in (
        (site.metrics, ["gateway"]),
        (site.keyserver_metrics, ["gateway", "person"]),
    ):
        text = scrape_metrics(endpoint)
        assert "@" not in text
        assert 20e6 < sum_samples(text, "twinseal_peak_memory_bytes") < 500e6
        for kind in kinds:
            assert (
                lifetime_days - 1
                < sum_samples(text, "twinseal_key_expiry_days", kind=kind)
                <= lifetime_days
            )
