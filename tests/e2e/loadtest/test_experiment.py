"""`twinseal loadtest` without a target, which starts its own testbed."""

import os
import subprocess
import tempfile

import psutil
import pytest

from support.loadtest import run_loadtest
from support.programs import require_program, run_twinseal, skip_or_fail
from twinseal_sandbox.drivers.thunderbird.desktop import XPI
from twinseal_sandbox.drivers.thunderbird.profile import find_thunderbird
from twinseal_sandbox.programs import TWINSEAL

STEPS = ("Encryption", "Decryption", "Signing", "Verifying")


@pytest.fixture
def process_options():
    for program in ("exim4", "dovecot", "prometheus"):
        require_program(program)
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o711)
        yield {"env": os.environ | {"TMPDIR": directory}}
        assert os.listdir(directory) == []
        commands = (
            " ".join(each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"])
        )
        assert [each for each in commands if directory in each] == []


@pytest.mark.slow
def test_loadtest_runs_paper_experiment(process_options, tmp_path):
    report = run_loadtest(tmp_path, "--sizes", "0.1, 10", "--runs", 2, **process_options)
    assert report.statuses == ["intact"] * 16
    assert list(report.findings.values()) == [True] * 3
    assert report.json["facts"]["Load"].endswith("has left the gateway")
    assert ("namespaces" in report.json["facts"]["Target"]) == (os.geteuid() == 0)
    for number, scheme in (
        ("I.", "rsa"),
        ("I.", "ecc"),
        ("VI.", "hybrid"),
        ("VI.", "post-quantum"),
    ):
        tests = report.get_table(f"Table {number}")
        assert [len(tests[run][scheme]["samples"]) for run in "12"] == [2, 2]
    for number in ("II.", "III.", "IV.", "V."):
        row = report.get_table(f"Table {number}")["10 MB"]
        assert len(set(row["rsa"]["samples"] + row["ecc"]["samples"])) == 4
        assert f"Table {number[:-1]}" in row["ecc, published"]["source"]
    hybrid = report.get_table("Table VII")
    assert hybrid["10 MB"]["Encryption, published"]["value"] == 0.020769
    assert all(min(hybrid[size][step]["samples"]) > 0 for size in hybrid for step in STEPS)
    memory = report.get_table("Peak memory")
    assert list(memory) == ["gateway", "keyserver", "reader", "sender"]
    assert memory["sender"]["Memory"]["samples"][0] < 128e6
    page = (report.directory / "report.html").read_text()
    assert all(f"Figure {number}." in page for number in range(3, 8))

    run_twinseal(
        "loadtest", "--compare", report.directory, report.directory, "-o", tmp_path / "both"
    )
    assert "Table VII" in (tmp_path / "both" / "report.html").read_text()


@pytest.mark.slow
def test_loadtest_falls_back_to_loopback_without_namespaces(process_options, tmp_path):
    drop_capability = (
        [require_program("setpriv"), "--bounding-set=-sys_admin"] if os.geteuid() == 0 else []
    )
    options = ["--sizes=0.1", "--runs=1", "--schemes=hybrid", "--seal-at=client", "-o", tmp_path]
    options += ["--one-at-a-time"]
    process = subprocess.run(
        [*drop_capability, *TWINSEAL, "loadtest", *options], capture_output=True, **process_options
    )
    assert process.returncode == 0, process.stderr
    assert b"Running on loopback" in process.stderr
    page = (tmp_path / "report.html").read_text()
    assert ("loopback" in page, "the one before has been read" in page) == (True, True)


@pytest.mark.slow
def test_loadtest_sends_and_reads_with_thunderbird(process_options, tmp_path):
    if not (find_thunderbird() and XPI.exists()):
        skip_or_fail("Thunderbird and the built add-on")
    options = ["--client=thunderbird", "--sizes=6", "--runs=1", "--schemes=ecc"]
    report = run_loadtest(tmp_path, *options, **process_options)
    assert report.statuses == ["intact"]
    assert report.findings["Prometheus counted this test's messages, and no others"]
    for number, row in (("I.", "1"), *((each, "6 MB") for each in ("II.", "III.", "IV.", "V."))):
        assert report.get_table(f"Table {number}")[row]["ecc"]["samples"][0] > 0
