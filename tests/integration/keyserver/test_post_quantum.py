"""Warnings about keys that weaken post-quantum mail, and migration of a site's keys."""

import pytest

from support.keys import make_key
from support.mail import build_sample_message
from support.programs import run_twinseal
from twinseal.access_code import AccessCode
from twinseal.keys.files import load_keyring, save_keyring
from twinseal.keys.keyring import Keyring
from twinseal.keys.public import Kind, Scheme
from twinseal.protection import describe_weakening


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_describe_weakening_names_every_weaker_key():
    strong = make_key("bob@a.test", scheme=Scheme.POST_QUANTUM).public
    gateway = make_key("a.test", Kind.GATEWAY).public
    assert describe_weakening([strong, strong]) is describe_weakening([gateway]) is None
    assert describe_weakening([strong, gateway, gateway, AccessCode.generate()]) == (
        "protection is code, not post-quantum,"
        " because of the hybrid gateway key of a.test, an access code"
    )


def test_site_migrates_to_post_quantum_one_key_at_a_time(dedicated_server, tmp_path, monkeypatch):
    monkeypatch.setenv("TWINSEAL_ADMIN", str(dedicated_server.site_directory / "admin.toml"))
    bob = make_key("bob@a.test", scheme=Scheme.POST_QUANTUM)
    list(dedicated_server.admin.import_keys([bob.public]))
    save_keyring(tmp_path / "bob.key", dedicated_server.pin.add_to_keyring(Keyring((bob,))))

    def seal_and_open(*others):
        sealing = run_twinseal(
            "seal",
            "--key",
            "bob.key",
            "--to",
            "bob@a.test",
            *others,
            stdin=build_sample_message("bob@a.test"),
        )
        (tmp_path / "sealed.eml").write_bytes(sealing.stdout)
        return sealing.stderr, run_twinseal("open", "--key", "bob.key", "sealed.eml").stderr

    def enable_recovery(scheme):
        options = ("--kind", "recovery", "--scheme", scheme, "--no-passphrase")
        run_twinseal("keygen", "a.test", "-o", scheme, *options)
        return run_twinseal("keys", "recovery", "on", f"{scheme}.pub").stderr

    assert "(1 here) is now only hybrid" in enable_recovery("hybrid")
    cause = "hybrid, not post-quantum, because of the hybrid recovery key of a.test"
    sealing, opening = seal_and_open()
    assert cause in sealing
    assert "protection is hybrid, not post-quantum" in opening
    assert cause in run_twinseal("keys", "status", "--key", "bob.key").stdout.decode()
    assert b"Protection:  hybrid" in run_twinseal("inspect", "sealed.eml").stdout

    assert enable_recovery("post-quantum") == ""
    assert "hybrid gateway key" in seal_and_open("--to", "lee@a.test")[0]
    assert "hybrid gateway key" in run_twinseal("keys", "delivery", "gateway", "bob@a.test").stderr
    run_twinseal("keys", "delivery", "end-to-end", "--key", "bob.key")

    gateway_file = dedicated_server.site_directory / "gateway.key"
    run_twinseal("keys", "rotate", "--key", gateway_file, "--scheme", "post-quantum")
    run_twinseal("keys", "rotate", "--key", gateway_file)
    schemes = [key.public.scheme for key in load_keyring(gateway_file).keys]
    assert schemes == ["post-quantum", "post-quantum", "hybrid"]
    assert "protection is" not in "".join(seal_and_open("--to", "lee@a.test"))
    assert b"Protection:  post-quantum" in run_twinseal("inspect", "sealed.eml").stdout
