import time
import urllib.request
from unittest.mock import ANY

import pytest

from support.keyserver import expect_refusal, make_fast_key
from twinseal.directory.client import DirectoryClient
from twinseal.directory.owner import sign_request
from twinseal.directory.statements import (
    MAX_RESPONSE_TTL_SECONDS,
    sign_succession,
    verify_succession,
)
from twinseal.keys.files import load_keyring
from twinseal.keys.public import Kind
from twinseal.trust import RetiredStatus, TrustStatus
from twinseal_keyserver.server import KeyServer
from twinseal_keyserver.settings import KeyServerSettings

DAY_SECONDS = 86400


def test_batch_lookup_matches_exact_addresses_and_subaddresses(server):
    key = server.enrol_new_key()
    tagged = key.public.name.replace("@", "+x@")
    addresses = [
        key.public.name,
        tagged,
        "%@a.test",
        "x@c.test",
        *(f"n{n}@a.test" for n in range(1200)),
    ]
    found = server.create_client().look_up_addresses(addresses)
    holders = [found[address].holder for address in addresses]
    assert holders == [Kind.PERSON, Kind.PERSON, Kind.GATEWAY, None] + [Kind.GATEWAY] * 1200


def test_rotation_requires_only_the_old_key_and_retires_it(server):
    old = server.enrol_new_key()
    new, third = make_fast_key(old.public.name), make_fast_key(old.public.name)
    server.create_owner(old).rotate_key(new.public)
    assert server.look_up_address(old.public.name).key == new.public
    record = server.create_client().look_up_signer(old.public.fingerprint, "a.test")
    assert (record.status, verify_succession(old.public, record.succession)) == (
        "retired",
        new.public,
    )
    assert server.create_client().get_trust_status(old.public) == RetiredStatus(record.ended)

    before = server.dump_state()
    forged = third.sign_statement(
        "twinseal-succession-v1", {"old": new.public.fingerprint, "new": third.public.token}
    )
    for cause, token in {
        "is retired": sign_succession(old, third.public),
        "on record": sign_succession(new, old.public),
        "same name": sign_succession(new, make_fast_key("ceo@a.test").public),
        "not on record": sign_succession(third, make_fast_key(old.public.name).public),
        "signature": forged,
    }.items():
        with expect_refusal(cause):
            server.create_client().transport.post_update("/v1/rotations", {"succession": token})
    assert server.dump_state() == before


@pytest.mark.parametrize("actor", ["owner", "admin"])
def test_revocation_withdraws_the_key_and_never_lowers_severity(server, actor):
    key = server.enrol_new_key()
    server.create_owner(key).set_delivery_mode("gateway")
    for reason, expected_reason, expected_status in (
        ("retired", "retired", RetiredStatus(ANY)),
        ("compromised", "compromised", TrustStatus.COMPROMISED),
        ("retired", "compromised", TrustStatus.COMPROMISED),
    ):
        if actor == "owner":
            server.create_owner(key).revoke_key(reason)
        else:
            server.admin.post_update(
                "revocations", fingerprint=key.public.fingerprint, reason=reason
            )
        answer = server.look_up_address(key.public.name)
        assert (answer.key, answer.withdrawn, answer.holder) == (None, expected_reason, Kind.PERSON)
        assert server.create_client().get_trust_status(key.public) == expected_status
    with expect_refusal("is compromised"):
        server.create_owner(key).rotate_key(make_fast_key(key.public.name).public)
    actors = [entry["actor"] for entry in server.admin.list_audit_entries(key.public.name)]
    assert actors[2:] == ["admin admin" if actor == "admin" else "127.0.0.1"] * 2


def test_proof_is_bound_to_one_nonce_action_and_time_window(server):
    key, change = server.enrol_new_key(), server.create_client().transport.post_update
    request = sign_request(key, "delivery", mode="gateway")
    change("/v1/delivery", request)
    answer = server.look_up_address(key.public.name)
    assert (answer.holder, answer.own) == (Kind.GATEWAY, key.public.fingerprint)
    server.create_owner(key).set_delivery_mode("end-to-end")
    for cause, path, body in (
        ("nonce", "/v1/delivery", request),
        ("action", "/v1/revocations", sign_request(key, "delivery", reason="retired")),
        ("clock", "/v1/delivery", sign_request(key, "delivery", mode="gateway", issued=1)),
        ("must be one of", "/v1/revocations", sign_request(key, "revoke", reason="current")),
    ):
        with expect_refusal(cause):
            change(path, body)
    assert server.look_up_address(key.public.name).key == key.public


def test_expiry_warning_is_sent_once_and_an_expired_key_is_withdrawn(server, monkeypatch):
    now = int(time.time())
    later, soon = (server.enrol_new_key(expires=now + days * DAY_SECONDS) for days in (40, 6))
    expired = make_fast_key(server.create_mailbox(), expires=now - 1)
    second_node = KeyServer(KeyServerSettings.load(server.config))
    with monkeypatch.context() as patch, second_node.database.begin_write("test") as change:
        patch.setattr(time, "time", lambda: now - DAY_SECONDS)
        second_node.registry.publish_key(change, expired.public, "import")
    for _ in range(2):
        second_node.run_maintenance()
    second_node.database.engine.dispose()
    warnings = [
        sum(b"expires soon" in path.read_bytes() for path in server.list_messages(key.public.name))
        for key in (later, soon)
    ]
    assert warnings == [0, 1]
    assert server.look_up_address(expired.public.name).withdrawn == "expired"
    renewed = make_fast_key(expired.public.name)
    server.create_owner(expired).rotate_key(renewed.public)
    assert server.look_up_address(expired.public.name).key == renewed.public


def test_timings_require_a_current_key_and_reject_free_text(server):
    key, change = server.enrol_new_key(), server.create_client().transport.post_update
    sample = {"step": "encrypt", "scheme": "hybrid", "size": "10MB", "seconds": 0.25}
    change("/v1/timings", sign_request(key, "timings", samples=[sample]))
    with expect_refusal("size"):
        change(
            "/v1/timings",
            sign_request(key, "timings", samples=[sample | {"size": key.public.name}]),
        )
    with expect_refusal("not on record"):
        change("/v1/timings", sign_request(make_fast_key("x@a.test"), "timings", samples=[sample]))
    with urllib.request.urlopen(f"http://{server.site.keyserver_metrics}/metrics") as response:
        line = b'twinseal_encrypt_seconds_sum{place="client",scheme="hybrid",size="10MB"} 0.25'
        assert line in response.read()


def test_answers_are_cached_until_they_expire(server, monkeypatch):
    key, directory = server.enrol_new_key(), server.create_client()
    address = key.public.name
    assert server.look_up_address(address).expires <= time.time() + 300
    directory.refresh_document()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda now=time.time: now() - MAX_RESPONSE_TTL_SECONDS)
        first = directory.look_up_addresses([address])[address]
    server.create_owner(key).revoke_key("retired")
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: first.expires - 1)
        assert directory.look_up_addresses([address])[address] is first
    assert directory.look_up_addresses([address])[address].withdrawn == "retired"


def test_directory_and_gateway_key_rotation_keeps_clients_working(dedicated_server):
    key, existing_client = dedicated_server.enrol_new_key(), dedicated_server.create_client()
    first_document = existing_client.refresh_document()
    for _ in range(2):
        dedicated_server.admin.post_update("directory/rotations")
    newer = dedicated_server.enrol_new_key()
    for directory in (existing_client, DirectoryClient(dedicated_server.pin)):
        assert (
            directory.look_up_addresses([newer.public.name])[newer.public.name].key == newer.public
        )
        assert directory.cached_document.key != first_document.key
        assert directory.cached_document.certifies_key(key.public)
        assert directory.cached_document.certifies_key(newer.public)

    old = load_keyring(dedicated_server.site_directory / "gateway.key").current
    new = make_fast_key("a.test", kind="gateway")
    dedicated_server.create_owner(old).rotate_key(new.public)
    assert dedicated_server.look_up_address("nobody@a.test").key == new.public
    assert existing_client.get_trust_status(old.public) == RetiredStatus(ANY)
    dedicated_server.create_owner(new).revoke_key("compromised")
    answer = dedicated_server.look_up_address("nobody@a.test")
    assert (answer.withdrawn, answer.holder) == ("compromised", Kind.GATEWAY)
