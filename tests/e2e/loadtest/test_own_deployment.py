import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.keys import make_key, save_key
from support.loadtest import run_loadtest
from support.mail import build_sample_message
from support.programs import require_program, run_expecting_error
from support.sandbox import ALICE, BOB, wait_until
from twinseal.keys.public import Scheme
from twinseal_sandbox.sandbox import Sandbox

LEE = "lee@a.test"


pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    for program in ("exim4", "dovecot", "prometheus"):
        require_program(program)
    with Sandbox(tmp_path_factory.mktemp("own"), use_exim=True) as running:
        running.add_user(LEE)
        save_key(make_key(LEE, scheme=Scheme.RSA), running.directory / f"{LEE}.key")
        yield running


def write_target(sandbox, wrong_password_for=""):
    site, pin = sandbox.home, sandbox.get_pin()
    accounts = (
        f'[[{role}]]\naddress = "{address}"\nkey = "{address}.key"\n'
        f'password = "{sandbox.users[address].password}{"x" * (address == wrong_password_for)}"\n'
        for role, address in (("sender", ALICE), ("recipient", BOB), ("recipient", LEE))
    )
    (path := sandbox.directory / "target.toml").write_text(
        f'submission = "{site.submission}"\nimap = "{sandbox.imap}"\n'
        f'gateway_metrics = ["{site.metrics}"]\n'
        f'[keyserver]\nurl = "{pin.url}"\nfingerprint = "{pin.fingerprint}"\nca_file = "ca.crt"\n'
        + "".join(accounts)
    )
    return path


def test_loadtest_skips_unusable_schemes_and_keeps_other_mail(sandbox, tmp_path):
    sandbox.submit_message(ALICE, [BOB], [build_sample_message()])
    sandbox.users[BOB].wait_for_mail()
    report = run_loadtest(tmp_path, "--target", write_target(sandbox), "--sizes=1", "--runs=2")
    assert report.statuses == ["intact"] * 2
    assert all(report.findings.values())
    assert "Skipping rsa: the key server does not give out" in report.stderr
    assert [fact for fact in report.json["facts"] if fact.startswith("Skipped")] == [
        f"Skipped {scheme}" for scheme in ("rsa", "ecc", "post-quantum")
    ]
    assert len(report.get_table("Table VII")["1 MB"]["Signing"]["samples"]) == 2
    assert len(list(sandbox.users[BOB].maildir.glob("[cn][ue][rw]/*"))) == 1


def test_loadtest_reports_wrong_imap_password(sandbox, tmp_path):
    output = run_expecting_error(
        "loadtest", "--target", write_target(sandbox, wrong_password_for=BOB), cwd=tmp_path
    )
    assert f"{BOB} cannot log in to IMAP" in output


def test_findings_omit_what_the_target_cannot_show(sandbox, tmp_path):
    target = write_target(sandbox)
    target.write_text(re.sub("gateway_metrics = .*", "subaddresses = false", target.read_text()))
    report = run_loadtest(tmp_path, "--target", target, "--sizes=1", "--runs=2", "--schemes=hybrid")
    assert list(report.findings.values()) == [True, None]


def test_scenario_keeps_the_timings_of_a_gateway_that_stops(sandbox, tmp_path):
    """With this seed, the two messages are due after 2 and 14 s."""
    (scenario := tmp_path / "scenario.toml").write_text("rate = 0.1\nduration = 20\nseed = 14\n")
    gateway = sandbox.gateways["a.test"]
    log_offset = gateway.log.stat().st_size

    def stop_gateway_after_a_scrape():
        # Two probes precede the scenario.
        wait_until(lambda: gateway.log.read_bytes()[log_offset:].count(b"sealed") >= 3, 120)
        time.sleep(4)
        gateway.stop()

    with ThreadPoolExecutor() as executor:
        stopping = executor.submit(stop_gateway_after_a_scrape)
        try:
            arguments = scenario, "--target", write_target(sandbox), "--patience=2"
            report = run_loadtest(tmp_path, *arguments, expect=3)
        finally:
            stopping.result()
            gateway.start()
    assert report.statuses == ["intact", "lost"]
    assert report.get_table("Steps")["Encryption, hybrid, small"]["Count"]["samples"] == [1]
    assert report.get_table("Throughput of the whole")["Messages"]["Read"]["samples"][0] <= 1 / 20
