"""Revocation of a compromised key's successors, and rotation notices."""

import time
from contextlib import contextmanager

import pytest

from support.keyserver import expect_refusal, make_fast_key
from support.mail import open_bytes
from support.programs import run_twinseal
from support.sandbox import wait_until
from twinseal.keys.files import load_keyring
from twinseal.keys.public import format_fingerprint
from twinseal.trust import RetiredStatus, TrustStatus
from twinseal_keyserver.server import KeyServer
from twinseal_keyserver.settings import KeyServerSettings
from twinseal_sandbox.servers.stub_mta import StubMta


def rotate_key(server, old, **claims):
    new = make_fast_key(old.public.name, kind=old.public.kind, **claims)
    server.create_owner(old).rotate_key(new.public)
    return new


def get_statuses(server, *keys):
    return [
        server.create_client().look_up_signer(key.public.fingerprint, "a.test").status
        for key in keys
    ]


@contextmanager
def open_second_node(server):
    node = KeyServer(KeyServerSettings.load(server.config))
    try:
        yield node
    finally:
        node.database.engine.dispose()


@pytest.mark.parametrize("actor", ["owner", "admin"])
def test_compromise_revokes_earlier_keys_and_all_successors(server, actor):
    first, colleague = server.enrol_new_key(), server.enrol_new_key()
    chain = [first]
    for _ in range(4):
        chain.append(rotate_key(server, chain[-1]))
    server.create_owner(chain[-1]).set_delivery_mode("gateway")
    if actor == "owner":
        successors = server.create_owner(chain[1]).revoke_key("compromised")
    else:
        revocation = {"fingerprint": chain[1].public.fingerprint, "reason": "compromised"}
        successors = server.admin.post_update("revocations", **revocation)["successors"]
    assert successors == [key.public.fingerprint for key in chain[2:]]
    assert get_statuses(server, *chain, colleague) == ["compromised"] * 5 + ["current"]
    assert server.look_up_address(first.public.name).withdrawn == "compromised"
    with expect_refusal("is compromised"):
        rotate_key(server, chain[-1])


def test_compromise_does_not_revoke_a_reenrolled_key(server):
    stolen = server.enrol_new_key()
    attacker_key, fresh = rotate_key(server, stolen), make_fast_key(stolen.public.name)
    list(server.admin.import_keys([fresh.public], replace=True))
    latest = rotate_key(server, fresh)
    server.create_owner(stolen).revoke_key("compromised")
    statuses = get_statuses(server, stolen, attacker_key, fresh, latest)
    assert statuses == ["compromised", "compromised", "retired", "current"]


def test_retiring_a_rotated_key_keeps_its_successor_and_end_time(server):
    old = server.enrol_new_key()
    new = rotate_key(server, old, created=int(time.time()) + 100)
    assert server.create_owner(old).revoke_key("retired") == []
    assert server.create_client().get_trust_status(old.public) == RetiredStatus(new.public.created)
    assert server.create_client().get_trust_status(new.public) is TrustStatus.TRUSTED


@pytest.mark.parametrize(("skew", "allowance"), [(-3600, 0), (120, 120), (86400, 300)])
def test_rotated_key_end_time_allows_five_minutes_of_clock_skew(server, skew, allowance):
    old, start = server.enrol_new_key(), int(time.time())
    rotate_key(server, old, created=start + skew)
    assert (
        start
        <= server.create_client().get_trust_status(old.public).ended - allowance
        <= time.time()
    )


@pytest.mark.parametrize("is_expired", [False, True])
def test_rotation_notice_is_sealed_to_the_old_key(server, monkeypatch, is_expired):
    now = int(time.time())
    old = make_fast_key(server.create_mailbox(), expires=now - 1 if is_expired else None)
    with open_second_node(server) as node:
        with monkeypatch.context() as patch, node.database.begin_write("test") as change:
            patch.setattr(time, "time", lambda: now - 60)
            node.registry.publish_key(change, old.public, "import")
        new = rotate_key(server, old)
        wait_until(lambda: server.list_messages(old.public.name))
        node.run_maintenance()
    (notice,) = server.list_messages(old.public.name)
    assert format_fingerprint(new.public.fingerprint).encode() in open_bytes(
        notice.read_bytes(), old
    )[0].replace(b"=\r\n", b"")


def test_rotation_notice_is_retried_after_an_mta_outage(dedicated_server, monkeypatch, request):
    old = dedicated_server.enrol_new_key()
    dedicated_server.mail_server.stop()
    rotate_key(dedicated_server, old)
    wait_until(lambda: "cannot send mail" in dedicated_server.daemon.log.read_text())
    mail_server = StubMta(dedicated_server.site, filtered=False)
    mail_server.start()
    request.addfinalizer(mail_server.stop)
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 301)
    with open_second_node(dedicated_server) as node:
        for _ in range(2):
            node.run_maintenance()
    assert (
        len(dedicated_server.list_messages(old.public.name)) == 2
    )  # the enrolment code, and one notice


def test_rotate_compromised_replaces_a_gateway_key_that_an_attacker_rotated(dedicated_server):
    dedicated_server.site.add_user("postmaster")
    key_file = dedicated_server.site_directory / "gateway.key"
    run_twinseal("keys", "rotate", "--key", key_file, "--prepare")
    stolen = load_keyring(key_file)
    attacker_key = rotate_key(dedicated_server, stolen.current)
    (notice,) = wait_until(lambda: dedicated_server.list_messages("postmaster@a.test"))
    assert b"Your Twinseal key was replaced" in notice.read_bytes()

    admin_file = dedicated_server.site_directory / "admin.toml"
    run_twinseal("keys", "rotate", "--key", key_file, "--compromised", "--admin", admin_file)
    new = load_keyring(key_file).current
    assert [key.public for key in load_keyring(key_file).keys] == [
        new.public,
        stolen.current.public,
    ]
    assert get_statuses(dedicated_server, stolen.current, attacker_key) == ["compromised"] * 2
    assert dedicated_server.look_up_address("nobody@a.test").key == new.public
