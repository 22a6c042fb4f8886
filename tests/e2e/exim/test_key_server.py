"""The key lifecycle and mail between two domains, through the command line."""

import imaplib
import shutil
import ssl
from pathlib import Path

import pytest

from support.mail import build_sample_message, contains_secret
from support.programs import require_program, run_expecting_error, run_twinseal
from support.sandbox import ALICE, BOB, CAROL, ERIN, read_inbox, wait_until
from twinseal.keys.files import load_keyring, load_public_key
from twinseal.keys.public import format_fingerprint


@pytest.fixture(autouse=True)
def working_directory(sandbox, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TWINSEAL_ADMIN", str(sandbox.sites["a.test"].directory / "admin.toml"))


def get_stdout(*arguments, **options):
    return run_twinseal(*arguments, **options).stdout.decode()


def get_pin_arguments(sandbox, domain="a.test"):
    return (
        sandbox.get_pin(domain).url,
        "--ca",
        sandbox.ca,
        "--fingerprint",
        sandbox.get_pin(domain).fingerprint,
    )


def enrol_user(sandbox, address, key):
    user = sandbox.add_user(address)
    run_twinseal("keygen", address, "-o", key, "--no-passphrase")
    server = get_pin_arguments(sandbox, address.partition("@")[2])
    return get_stdout("keys", "enrol", "--key", key, "--mail", user.maildir, "--server", *server)


def seal_with_key(key, *to, author):
    return run_twinseal(
        "seal", "--key", key, *(f"--to={each}" for each in to), stdin=build_sample_message(author)
    )


def test_partner_gateway_opens_mail_for_a_user_without_a_key(sandbox):
    sandbox.submit_message(ALICE, [CAROL], [build_sample_message(to=CAROL)])
    (delivered,) = read_inbox(sandbox, CAROL)
    assert delivered.endswith(build_sample_message(to=CAROL))
    assert b"twinseal=pass" in delivered
    assert b"signed by the gateway of a.test" in delivered
    logs = [
        (site.directory / "log/gateway.log").read_text()
        for site in list(sandbox.sites.values())[:2]
    ]
    assert '"from": "alice@a.test", "to": "carol@b.test", "treatment": "sealed"' in logs[0]
    assert '"from": "alice@a.test", "to": "carol@b.test", "treatment": "opened"' in logs[1]

    require_program("dovecot")
    with imaplib.IMAP4(*sandbox.imap) as imap:
        imap.starttls(ssl.create_default_context(cafile=sandbox.ca))
        imap.login(CAROL, sandbox.users[CAROL].password)
        imap.select(readonly=True)
        assert imap.fetch("1", "BODY.PEEK[]")[1][0][1] == delivered


def test_partner_reply_is_sealed_to_the_users_key_and_verifies(sandbox):
    sandbox.submit_message(CAROL, [BOB], [build_sample_message(CAROL)])
    (sealed,) = read_inbox(sandbox, BOB)
    result = run_twinseal("open", "--key", sandbox.users[BOB].key, stdin=sealed)
    assert (result.stdout, "gateway of b.test" in result.stderr) == (
        build_sample_message(CAROL),
        True,
    )


def test_seal_command_looks_up_recipient_keys(sandbox):
    key = sandbox.users[ALICE].key
    result = seal_with_key(key, "Bob@a.test", CAROL, author=ALICE)
    assert "the gateway of b.test opens it" in result.stderr
    sandbox.submit_message(ALICE, [BOB, CAROL], [result.stdout])
    assert b"signed by their own key" in read_inbox(sandbox, CAROL)[0]
    assert (
        run_twinseal(
            "open", "--key", sandbox.users[BOB].key, stdin=read_inbox(sandbox, BOB)[0]
        ).stdout
        == build_sample_message()
    )
    assert "erin@c.test has no encryption key" in run_expecting_error(
        "seal", "--key", key, "--to", ERIN
    )


def test_enrol_command_requires_the_fingerprint_then_the_code(sandbox):
    user = sandbox.add_user("gus@a.test")
    Path("phrase").write_text("secret")
    key = ("--key", "gus.key", "--passphrase-file", "phrase")
    run_twinseal("keygen", user.address, "-o", *key[1:])
    url, *ca, _, fingerprint = get_pin_arguments(sandbox)
    first = ("keys", "enrol", *key, "--server", url)
    assert "not trusted" in run_expecting_error(*first)
    assert format_fingerprint(fingerprint) in run_twinseal(*first, *ca, expect=2).stderr
    assert "not that" in run_expecting_error(*first, *ca, "--fingerprint", "0" * 64)
    assert "on its way" in get_stdout(
        *first, *ca, "--fingerprint", format_fingerprint(fingerprint).upper()
    )

    (mail,) = user.wait_for_mail()
    code = get_stdout("open", *key, mail).split("Your enrolment code is ")[1][:14]
    assert "tries left" in run_expecting_error("keys", "enrol", *key, "--code", "1234")
    assert "Enrolled" in get_stdout("keys", "enrol", *key, "--code", code)
    assert "under a passphrase" in get_stdout("inspect", "gus.key")
    assert load_public_key(Path("gus.key.pub")).certificate


def test_keys_commands_rotate_replace_and_revoke(sandbox):
    hal, bob = "hal@a.test", sandbox.users[BOB].key
    assert "Enrolled" in enrol_user(sandbox, hal, "hal.key")
    to_old = seal_with_key(bob, hal, author=BOB).stdout
    from_old = seal_with_key("hal.key", BOB, author=hal).stdout
    old = load_public_key(Path("hal.key.pub")).fingerprint
    shutil.copy("hal.key", "old.key")

    run_twinseal("keys", "rotate", "--key", "hal.key", "--scheme", "post-quantum")
    run_twinseal("open", "--key", "hal.key", stdin=to_old)
    run_twinseal("open", "--key", bob, stdin=from_old)
    run_twinseal(
        "open", "--key", "old.key", stdin=seal_with_key(bob, hal, author=BOB).stdout, expect=1
    )
    assert (
        "another key for you" in run_twinseal("keys", "status", "--key", "old.key", expect=1).stderr
    )

    assert "an admin must approve" in enrol_user(sandbox, hal, "laptop.key")
    new = load_public_key(Path("laptop.key.pub")).fingerprint
    assert any(
        "unapproved" in line and new in line for line in get_stdout("keys", "list").splitlines()
    )
    assert format_fingerprint(new) in run_twinseal("keys", "approve", hal, expect=2).stderr
    run_twinseal("keys", "approve", hal, "--fingerprint", new)
    assert "Enrolled" in get_stdout("keys", "enrol", "--key", "laptop.key")
    assert get_stdout("keys", "show", hal).count("retired") == 2

    run_twinseal(
        "keys", "revoke", "--key", "hal.key", "--fingerprint", old, "--reason", "compromised"
    )
    assert "compromised" in run_twinseal("open", "--key", bob, stdin=from_old, expect=3).stderr
    run_twinseal("keys", "revoke", hal, "--reason", "retired")
    assert "revoked as retired" in run_expecting_error("seal", "--key", bob, "--to", hal)
    assert "admin admin\tapprove\thal@a.test" in get_stdout("keys", "audit", hal)


def test_open_verifies_by_certificate_and_warns_when_offline(sandbox):
    sandbox.submit_message(CAROL, [BOB], [build_sample_message(CAROL)])
    (sealed,) = read_inbox(sandbox, BOB)
    sandbox.keyservers["a.test"].stop()
    try:
        result = run_twinseal("open", "--key", sandbox.users[BOB].key, stdin=sealed)
        assert "revocation was not checked" in result.stderr
        assert "nothing was sealed" in run_expecting_error(
            "seal", "--key", sandbox.users[BOB].key, "--to", ALICE
        )
    finally:
        sandbox.keyservers["a.test"].start()


def test_gateway_delivery_opens_mail_for_a_key_holder(sandbox):
    enrol_user(sandbox, "ida@a.test", "ida.key")
    sandbox.users["ida@a.test"].list_messages()[0].unlink()
    run_twinseal("keys", "delivery", "gateway", "--key", "ida.key")
    assert "opened by the gateway" in get_stdout("keys", "status", "--key", "ida.key")
    sandbox.submit_message(CAROL, ["ida@a.test"], [build_sample_message(CAROL)])
    assert read_inbox(sandbox, "ida@a.test")[0].endswith(build_sample_message(CAROL))


def test_recovery_key_opens_another_users_maildir(sandbox):
    jon = "jon@a.test"
    enrol_user(sandbox, jon, "jon.key")
    assert "Recovery:    off" in get_stdout("keys", "status", "--key", "jon.key")
    run_twinseal("keygen", "a.test", "--kind", "recovery", "-o", "vault.key", "--no-passphrase")
    run_twinseal("keys", "pin", "--key", "vault.key", *get_pin_arguments(sandbox))
    assert "recovery on" in run_expecting_error("keys", "import", "vault.key.pub")
    run_twinseal("keys", "recovery", "on", "vault.key.pub")
    try:
        assert "a.test can read your mail" in get_stdout("keys", "status", "--key", "jon.key")
        sandbox.submit_message(ALICE, [jon], [build_sample_message()])
        sandbox.submit_message(CAROL, [jon], [build_sample_message(CAROL)])
        own_copy = seal_with_key("jon.key", jon, author=jon)
        assert "recovery key of a.test" in own_copy.stderr
        assert len(read_inbox(sandbox, jon)) == 3
    finally:
        run_twinseal("keys", "recovery", "off", "a.test")
    maildir = Path(shutil.copytree(sandbox.users[jon].maildir, "maildir"))
    (maildir / ".Sent/cur").mkdir(parents=True)
    (maildir / ".Sent/cur/1,S=9999:2,S").write_bytes(own_copy.stdout)
    (maildir / "cur/plain").write_bytes(b"Subject: plain\n\n")

    # The enrolment mail is from before recovery was on.
    result = run_twinseal("open", "--key", "vault.key", "-o", "out", maildir, expect=1)
    assert result.stderr.endswith("3 verified, 1 not sealed, 1 failed\n")
    assert Path("out/.Sent/cur/1:2,S").read_bytes() == build_sample_message(jon)
    assert {build_sample_message(), build_sample_message(CAROL)} < {
        path.read_bytes() for path in Path("out/new").iterdir()
    }
    assert (
        run_twinseal("open", "--key", "vault.key", "-o", "out", maildir, expect=1).stderr
        == result.stderr
    )
    run_twinseal(
        "open",
        "--key",
        "vault.key",
        stdin=seal_with_key("jon.key", jon, author=jon).stdout,
        expect=1,
    )


def test_gateway_key_rotates_during_delivery(sandbox):
    key = sandbox.sites["b.test"].directory / "gateway.key"
    to_old = seal_with_key(sandbox.users[ALICE].key, CAROL, author=ALICE).stdout
    old = load_keyring(key).current
    run_twinseal("keys", "rotate", "--key", key, "--prepare")
    prepared = load_keyring(key).keys
    assert prepared[0] == old
    run_twinseal("keys", "rotate", "--key", key)
    assert [each.public for each in load_keyring(key).keys] == [prepared[1].public, old.public]

    sandbox.add_user("kim@b.test")
    sandbox.submit_message(ALICE, [CAROL], [to_old])
    sandbox.submit_message(ALICE, ["kim@b.test"], [build_sample_message()])
    sandbox.submit_message(CAROL, [BOB], [build_sample_message(CAROL)])
    assert contains_secret(read_inbox(sandbox, CAROL)[0])
    assert contains_secret(read_inbox(sandbox, "kim@b.test")[0])
    run_twinseal("open", "--key", sandbox.users[BOB].key, stdin=read_inbox(sandbox, BOB)[0])


def test_keys_commands_import_export_and_manage_partners(sandbox):
    run_twinseal("keygen", "max@a.test", "-o", "1.key", "--no-passphrase")
    run_twinseal("keygen", "max@a.test", "-o", "2.key", "--no-passphrase")
    assert "Imported 1" in get_stdout("keys", "import", "1.key.pub")
    assert "--replace" in run_expecting_error("keys", "import", "2.key.pub")
    run_twinseal("keys", "import", "2.key.pub", "--replace")
    run_twinseal("keys", "export", "-o", "exported")
    assert load_public_key(Path("exported/max@a.test.pub")) == load_public_key(Path("2.key.pub"))
    assert "Imported 0" in get_stdout("keys", "import", "exported")

    url, *ca, _, fingerprint = get_pin_arguments(sandbox, "b.test")
    run_twinseal("keys", "partner", "remove", "b.test")
    assert (
        format_fingerprint(fingerprint)
        in run_twinseal("keys", "partner", "add", "b.test", url, *ca, expect=2).stderr
    )
    assert get_stdout("keys", "partner", "list") == ""
    run_twinseal("keys", "partner", "add", "b.test", *get_pin_arguments(sandbox, "b.test"))
    assert fingerprint in get_stdout("keys", "partner", "list")
    sandbox.gateways["a.test"].stop()
    shutil.rmtree(sandbox.sites["a.test"].directory / "cache")
    sandbox.gateways["a.test"].start()
    sandbox.submit_message(ALICE, [CAROL], [build_sample_message()])
    assert wait_until(lambda: read_inbox(sandbox, CAROL))
