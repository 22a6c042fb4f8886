"""The gateway with a real key server."""

import time

import pytest

from support.gateway import GatewayHarness
from support.keyserver import make_fast_key
from support.mail import build_sample_message, open_bytes, seal_bytes
from twinseal.container.stanzas import Recipient
from twinseal_gateway.model import Origin, RelayPermission


def create_gateway_harness(server, directory):
    return GatewayHarness(directory, keyserver=server.get_pin_settings(), cache=directory / "cache")


def test_gateway_uses_cached_answers_and_defers_the_rest_during_an_outage(
    dedicated_server, tmp_path, monkeypatch
):
    known, other = dedicated_server.enrol_new_key(), dedicated_server.enrol_new_key()
    harness = create_gateway_harness(dedicated_server, tmp_path)
    harness.pin_key(make_fast_key("fay@c.test"))
    assert harness.send_message(build_sample_message(), known.public.name) == [250]
    dedicated_server.daemon.stop()
    recipients = [known.public.name, other.public.name, "lee@a.test", "fay@c.test", "erin@c.test"]
    assert harness.send_message(build_sample_message(), *recipients) == [250, 451, 451, 250, 550]

    to_gateway = seal_bytes(
        build_sample_message(other.public.name),
        other,
        Recipient.of(harness.key.public, "lee@a.test"),
    )
    assert harness.send_message(to_gateway, "lee@a.test", origin=Origin.INBOUND) == [451]
    assert harness.send_message(build_sample_message(), "lee@a.test", origin=Origin.INBOUND) == [
        250
    ]
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda now=time.time: now() + 300)
        assert harness.send_message(build_sample_message(), known.public.name) == [451]
    dedicated_server.daemon.start()
    assert harness.send_message(build_sample_message(), other.public.name) == [250]


@pytest.mark.parametrize("is_pinned", [False, True])
def test_gateway_rejects_mail_to_a_withdrawn_key(server, tmp_path, is_pinned):
    key, harness = server.enrol_new_key(), create_gateway_harness(server, tmp_path)
    if is_pinned:
        harness.pin_key(key)
    server.create_owner(key).revoke_key("compromised")
    assert harness.send_message(build_sample_message(), key.public.name) == [550]
    assert "was revoked as compromised" in harness.replies[0].text

    sealed = seal_bytes(
        build_sample_message(key.public.name), key, Recipient.of(harness.key.public, "lee@a.test")
    )
    harness.send_message(sealed, "lee@a.test", origin=Origin.INBOUND)
    assert b"known to be compromised" in harness.sent[0].data


def test_pinned_key_takes_precedence_over_the_published_key(server, tmp_path):
    harness, pinned = (
        create_gateway_harness(server, tmp_path),
        make_fast_key(server.enrol_new_key().public.name),
    )
    harness.pin_key(pinned)
    harness.send_message(build_sample_message(), pinned.public.name)
    assert open_bytes(harness.sent[0].data, pinned)[0] == build_sample_message()


def test_gateway_delivery_mode_relays_local_mail_unsealed(server, tmp_path):
    key, harness = server.enrol_new_key(), create_gateway_harness(server, tmp_path)
    server.admin.post_update("delivery", address=key.public.name, mode="gateway")
    harness.send_message(build_sample_message(), key.public.name)
    assert (harness.sent[0].data, harness.sent[0].permission) == (
        build_sample_message(),
        RelayPermission.INSIDE,
    )
