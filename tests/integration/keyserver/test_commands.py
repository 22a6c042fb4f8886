"""The error messages and prompts of `twinseal keys`."""

from pathlib import Path

import pytest
from click.testing import CliRunner

from support.keys import save_key
from support.keyserver import make_fast_key
from support.programs import run_on_terminal
from twinseal.directory.pin import Pin
from twinseal.keys.files import load_keyring
from twinseal.keys.public import format_fingerprint
from twinseal.trust import TrustStatus
from twinseal_cli.commands.keys import command, enrolment

pytestmark = pytest.mark.parametrize("server", ["sqlite"], indirect=True)


def run_keys_command(*arguments):
    result = CliRunner().invoke(command, list(map(str, arguments)))
    return f"{result.output} {result.exception!r}"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_pin_command(server, *options):
    return run_keys_command(
        "pin", "--key", "my key", server.pin.url, "--fingerprint", server.pin.fingerprint, *options
    )


def save_pinned_key(server, key):
    save_key(key, Path("my key"))
    assert "now uses" in run_pin_command(server, "--ca", server.site_directory / "ca.crt")


def test_pin_reads_only_certificates_from_the_ca_file(server):
    save_key(make_fast_key("x@a.test"), Path("my key"))
    assert "give that as --ca" in run_pin_command(server)
    assert "holds no certificate" in run_pin_command(server, "--ca", "my key.pub")
    combined_pem = (server.site_directory / "ca.key").read_text() + "Büro\n" + server.pin.ca
    Path("both").write_text(combined_pem, "utf-8-sig", newline="\r\n")
    assert "now uses" in run_pin_command(server, "--ca", "both")
    assert Pin.from_keyring(load_keyring(Path("my key"))).ca == server.pin.ca


def test_incomplete_enrol_prints_the_next_step(server, monkeypatch):
    save_pinned_key(server, make_fast_key(server.create_mailbox()))
    enrol = ("enrol", "--key", "my key")
    assert "enrol --key 'my key' --mail" in run_keys_command(*enrol)
    assert "go with --server" in run_keys_command(*enrol, "--ca", server.site_directory / "ca.crt")
    monkeypatch.setattr(enrolment, "_MAIL_TIMEOUT_SECONDS", 0)
    assert "TwinsealError('no code reached" in run_keys_command(*enrol, "--mail", ".")
    assert "No such file" in run_on_terminal("keys", *enrol, answers=["svaed.eml"], expect=1)


def test_revoke_compromised_prints_the_revoked_successor(server):
    save_pinned_key(server, stolen := server.enrol_new_key())
    revoke = ("revoke", "--key", "my key", "--reason", "compromised")
    successor = make_fast_key(stolen.public.name).public
    server.create_owner(stolen).rotate_key(successor)
    assert (
        f"Revoked as its successor: {format_fingerprint(successor.fingerprint)}"
        in run_keys_command(*revoke)
    )


def test_approve_requires_an_answer_on_whether_the_old_key_is_compromised(server):
    lost = server.enrol_new_key()
    new = make_fast_key(lost.public.name)
    server.create_owner(new).confirm_enrolment(server.request_enrolment_code(new))
    approve = ("keys", "approve", lost.public.name, "--admin", server.site_directory / "admin.toml")
    run_on_terminal(*approve, answers=["y", "", "y"])
    assert server.create_client().get_trust_status(lost.public) is TrustStatus.COMPROMISED
