import json
import signal
import smtplib
import socket
import ssl
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.mail import build_sample_message, contains_secret
from support.programs import require_program, run_expecting_error, run_twinseal
from support.sandbox import ALICE, BOB, ERIN, wait_until
from twinseal.config import Endpoint
from twinseal_sandbox.programs import TWINSEAL


@contextmanager
def run_sandbox(directory):
    require_program("exim4", "exim")
    with subprocess.Popen([*TWINSEAL, "sandbox", directory, "--exim"]) as process:
        try:
            wait_until(
                lambda: (directory / "sandbox.json").exists() or process.poll() is not None, 90
            )
            yield json.loads((directory / "sandbox.json").read_text())
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0


def send_message(description, recipients):
    with smtplib.SMTP(*Endpoint.parse(description["submission"])) as client:
        client.starttls(context=ssl.create_default_context(cafile=description["ca"]))
        client.login(ALICE, description["users"][ALICE]["password"])
        client.sendmail(ALICE, recipients, build_sample_message())


def list_mail(description, address):
    return list(Path(description["users"][address]["maildir"], "new").iterdir())


def test_demo_prints_sealed_and_verified_message(tmp_path):
    output = run_twinseal("demo", "--size", 1, cwd=tmp_path).stdout.decode()
    for line in ("Subject: Sealed message", "Verified: from alice@a.test", "Identical", "Seconds"):
        assert line in output


@pytest.mark.slow
def test_sandbox_serves_scripts_and_restarts(tmp_path):
    directory = tmp_path / "my sandbox"
    with run_sandbox(directory) as description:
        assert "already running" in run_expecting_error("sandbox", directory)
        send_message(description, [BOB, ERIN])
        (sealed,) = wait_until(lambda: list_mail(description, BOB))
        assert not contains_secret(sealed.read_bytes())
        process = run_twinseal("open", "--key", description["users"][BOB]["key"], sealed)
        assert process.stdout == build_sample_message()
        (bounce,) = wait_until(lambda: list_mail(description, ALICE))
        assert ERIN in bounce.read_text()
        assert list_mail(description, ERIN) == []
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(Endpoint.parse(description["submission"]))

    with run_sandbox(directory) as restarted:
        send_message(restarted, [BOB])
        wait_until(lambda: len(list_mail(restarted, BOB)) == 2)


def test_sandbox_rejects_non_empty_directory(tmp_path):
    (tmp_path / "precious").touch()
    assert "not empty" in run_expecting_error("sandbox", tmp_path)
