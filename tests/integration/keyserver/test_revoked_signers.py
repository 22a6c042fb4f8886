"""Compromised and retired signers, in the command and the gateway, online and offline."""

import shutil
import time
from dataclasses import replace
from email.utils import formatdate
from types import SimpleNamespace

import pytest

from support.gateway import GatewayHarness
from support.keyserver import make_fast_key
from support.mail import build_sample_message, seal_bytes
from support.programs import run_twinseal
from twinseal.container.stanzas import Recipient
from twinseal.directory.revocations import RevocationStore
from twinseal.keys.files import load_keyring, save_keyring
from twinseal.keys.keyring import Keyring
from twinseal.trust import TrustStatus
from twinseal_gateway.gateway import Gateway
from twinseal_gateway.keys.resolver import KeyResolver
from twinseal_gateway.model import Origin
from twinseal_gateway.pipeline import inbound
from twinseal_gateway.settings import GatewaySettings

DAY_SECONDS = 86400


def seal_with_date(signer, recipient, offset):
    date = f"Date: {formatdate(time.time() + offset)}\r\n".encode()
    return seal_bytes(build_sample_message(signer.public.name, fields=date), signer, recipient)


def test_open_applies_stored_revocations_during_an_outage(dedicated_server, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    reader, stolen, retired = (dedicated_server.enrol_new_key() for _ in range(3))
    pin = replace(
        dedicated_server.pin, document=dedicated_server.create_client().refresh_document().raw
    )
    save_keyring(tmp_path / "pinned.key", pin.add_to_keyring(Keyring((reader,))))
    save_keyring(tmp_path / "plain.key", Keyring((reader,)))
    (tmp_path / "stolen.pub").write_text(stolen.public.text)
    dedicated_server.create_owner(stolen).revoke_key("compromised")
    dedicated_server.create_owner(retired).revoke_key("retired")

    def assert_verdicts():
        for message, status, expected in (
            (seal_with_date(stolen, reader, -60), 3, "known to be compromised"),
            (seal_with_date(retired, reader, 1), 3, "dated after that"),
            (seal_with_date(retired, reader, -DAY_SECONDS), 0, "before the key was retired"),
        ):
            result = run_twinseal(
                "open", "--key", tmp_path / "pinned.key", stdin=message, expect=status
            )
            assert expected in result.stderr

    assert_verdicts()
    dedicated_server.daemon.stop()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty cache"))
    assert_verdicts()
    manual_trust_command = (
        "open",
        "--key",
        tmp_path / "plain.key",
        "--trust",
        tmp_path / "stolen.pub",
    )
    run_twinseal(*manual_trust_command, stdin=seal_with_date(stolen, reader, 0), expect=3)


def test_restarted_gateway_applies_a_stored_compromise_during_an_outage(dedicated_server, tmp_path):
    stolen = dedicated_server.enrol_new_key()
    settings = {"keyserver": dedicated_server.get_pin_settings(), "cache": tmp_path / "cache"}
    harness = GatewayHarness(tmp_path, [stolen], **settings)
    message = seal_with_date(stolen, Recipient.of(harness.key.public, "lee@a.test"), 0)
    dedicated_server.create_owner(stolen).revoke_key("compromised")
    harness.send_message(message, "lee@a.test", origin=Origin.INBOUND)

    dedicated_server.daemon.stop()
    files = {"domain_keys": [harness.key_file], "pinned_keys": harness.pinned}
    harness.gateway = Gateway(GatewaySettings(**files | settings))
    assert harness.send_message(message, "lee@a.test", origin=Origin.INBOUND) == [250]
    assert b"known to be compromised" in harness.sent[0].data


@pytest.mark.parametrize("server", ["sqlite"], indirect=True)
def test_gateway_verifies_a_retired_signer_only_before_the_end_time(server, tmp_path, monkeypatch):
    retired = server.enrol_new_key()
    harness = GatewayHarness(
        tmp_path, keyserver=server.get_pin_settings(), cache=tmp_path / "cache"
    )
    recipient = Recipient.of(harness.key.public, "lee@a.test")
    early = seal_with_date(retired, recipient, -1)
    server.admin.post_update(
        "revocations", fingerprint=retired.public.fingerprint, reason="retired"
    )

    def deliver_message(message):
        assert harness.send_message(message, "lee@a.test", origin=Origin.INBOUND) == [250]
        return harness.sent[0].data

    assert b"twinseal=pass" in deliver_message(early)
    assert b"twinseal=neutral" in deliver_message(seal_with_date(retired, recipient, 1))
    forged_trace = f"Received: by mx.a.test; {formatdate(0)}\r\n".encode()
    arrival = time.time() + 7 * DAY_SECONDS + 1
    monkeypatch.setattr(inbound, "time", SimpleNamespace(time=lambda: arrival))
    assert b"arrived over 7 days after" in deliver_message(forged_trace + early)


@pytest.mark.parametrize("server", ["sqlite"], indirect=True)
def test_stored_compromise_overrides_a_current_status_from_the_server(server):
    key, directory = server.enrol_new_key(), server.create_client()
    directory.revocations.record_compromise(key.public.fingerprint, "b.test")
    assert (
        directory.get_trust_status(key.public) is TrustStatus.TRUSTED
    )  # recorded for another domain
    directory.revocations.record_compromise(key.public.fingerprint, "a.test")
    assert directory.get_trust_status(key.public) is TrustStatus.COMPROMISED
    assert (
        directory.look_up_addresses([key.public.name])[key.public.name].withdrawn == "compromised"
    )


def test_revocation_that_cannot_be_saved_is_kept_in_memory(tmp_path, caplog):
    (tmp_path / "file").touch()
    revocations, key = (
        RevocationStore(tmp_path / "file" / "state"),
        make_fast_key("x@a.test").public,
    )
    revocations.record_compromise(key.fingerprint, "a.test")
    assert revocations.is_compromised(key.fingerprint, "a.test")
    assert "cannot record a revocation" in caplog.text


def test_second_gateway_signs_with_the_prepared_key_once_published(dedicated_server, tmp_path):
    key_file, copy = dedicated_server.site_directory / "gateway.key", tmp_path / "copy.key"
    run_twinseal("keys", "rotate", "--key", key_file, "--prepare")
    shutil.copy(key_file, copy)
    settings = GatewaySettings(
        domain_keys=[copy], keyserver=dedicated_server.get_pin_settings(), cache=tmp_path / "cache"
    )
    old = KeyResolver(settings).get_signing_key("a.test").public
    assert old == load_keyring(key_file).current.public
    start = int(time.time())
    run_twinseal("keys", "rotate", "--key", key_file)
    assert (
        KeyResolver(settings).get_signing_key("a.test").public.text
        == load_keyring(key_file).current.public.text
    )
    assert (
        start <= dedicated_server.create_client().get_trust_status(old).ended - 300 <= time.time()
    )
