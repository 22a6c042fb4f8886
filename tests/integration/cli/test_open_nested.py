"""`twinseal open` with several keys, on journal copies and other nested mail."""

import email
from pathlib import Path

import pytest

from integration.cli.test_open_maildir import build_forward
from support.archive import Archive, build_attachment_entity
from support.keys import make_key, save_key
from support.mail import (
    SECRET_BODY,
    build_sample_message,
    extract_container,
    generate_base64_lines,
    seal_bytes,
)
from support.programs import run_expecting_error, run_twinseal
from support.smime import MESSAGE, get_pki, protect

OPEN = ("open", "--key", "bob.key", "--trust", "alice.key.pub")


@pytest.fixture
def archive(tmp_path):
    return Archive(tmp_path)


def test_end_to_end_mail_in_a_journal_copy_needs_both_keys(archive, alice, bob):
    original = build_sample_message(body=SECRET_BODY + b"\r\n" + generate_base64_lines(3_000_000))
    sealed = seal_bytes(original, alice, bob, archive.recovery)
    path = archive.add_message("1", sealed, "bob@a.test")
    run_twinseal("open", *archive.options, *archive.trust, "-o", "opened.eml", path)
    _, attached = email.message_from_bytes(opened := Path("opened.eml").read_bytes()).get_payload()
    assert attached.get_content_type() == "message/rfc822"
    assert (original in opened, b"Recipient: <bob@a.test>" in opened) == (True, True)

    arguments = "open", "--key", archive.key_path, *archive.trust, path
    result = run_twinseal(*arguments, expect=3)
    assert "Nested message 1: Still encrypted: the message is not sealed to" in result.stderr
    assert sealed in result.stdout
    assert run_twinseal(*arguments, "--no-nested").stdout == result.stdout
    result = run_twinseal("open", *archive.options, *archive.trust[:2], path, expect=3)
    assert "Nested message 1: Unverified: signed by an unknown key" in result.stderr


def test_partly_opened_maildir_is_completed_by_a_later_run(archive, alice, bob):
    sealed = seal_bytes(build_sample_message(), alice, bob, archive.recovery)
    archive.add_message("1", sealed, "bob@a.test")
    archive.add_message("2", build_sample_message(), "bob@a.test")
    arguments = "open", *archive.trust, "-o", "out", archive.maildir
    for key_path in (archive.key_path, archive.recovery_path):  # the second opens no copy
        result = run_twinseal(*arguments, "--key", key_path, expect=3)
        assert result.stderr.endswith("1 verified, 1 partly opened\n")
        assert sealed in Path("out/new/1").read_bytes()
    assert run_twinseal(*arguments, *archive.options).stderr == "2 verified\n"
    assert SECRET_BODY in Path("out/new/1").read_bytes()


def test_each_key_may_have_its_own_passphrase(alice):
    keys = {name: make_key(f"{name}@a.test") for name in ("bob", "carol")}
    options = ["--trust", "alice.key.pub"]
    for name, key in keys.items():
        Path(name).write_text(f"passphrase of {name}\n")
        options += ["--key", save_key(key, Path(f"{name}.locked"), f"passphrase of {name}")]
    sealed = seal_bytes(build_sample_message(), alice, keys["carol"])
    options += ["--passphrase-file", "bob"]
    assert "carol.locked" in run_expecting_error("open", *options, stdin=sealed)
    result = run_twinseal("open", *options, "--passphrase-file", "carol", stdin=sealed)
    assert result.stdout == build_sample_message()


def test_every_form_of_attachment_is_opened_and_other_text_stays(alice, bob):
    originals = [build_sample_message(body=b"text %d\r\n" % index) for index in range(4)]
    first, second, third, fourth = (seal_bytes(each, alice, bob) for each in originals)
    attachments = [
        build_forward(first, content_type=b"application/octet-stream", encoding=b"base64"),
        seal_bytes(b"From: alice@a.test\r\n" + build_forward(second)[19:], alice, bob),
        b"From: x@c.test\r\n"
        + build_attachment_entity("message.twinseal", extract_container(third)),
        fourth.replace(b"This message is sealed", b"Meet at noon. This message is sealed"),
    ]
    outer = b"From: alice@a.test\r\n" + build_forward(*attachments)[19:]
    result = run_twinseal(*OPEN, stdin=seal_bytes(outer, alice, bob))
    assert result.stderr.count("Verified") == 6
    assert [each in result.stdout for each in originals] == [True] * 4
    assert b"Meet at noon" in result.stdout
    parts = list(email.message_from_bytes(result.stdout).walk())
    assert [each.defects for each in parts if each.defects] == []
    assert "message.twinseal" not in [each.get_filename() for each in parts]


def test_forward_of_several_sealed_messages_is_opened_but_unverified(alice, bob):
    sealed = seal_bytes(build_sample_message(), alice, bob)
    result = run_twinseal(*OPEN, stdin=build_forward(sealed, sealed), expect=3)
    assert result.stdout.count(build_sample_message()) == 2


def test_damaged_attachment_releases_nothing(alice, bob):
    lines = seal_bytes(build_sample_message(), alice, bob).split(b"\r\n")
    forward = build_forward(b"\r\n".join(lines[:-4] + lines[-2:]))
    result = run_twinseal(*OPEN, stdin=seal_bytes(forward, alice, bob), expect=3)
    assert (result.stdout, "Still encrypted" in result.stderr) == (forward, True)


def test_maildir_takes_smime_keys_beside_others(archive, alice, bob, tmp_path):
    pki = get_pki()
    encrypted, signed = protect(MESSAGE, pki.alice, [pki.bob]), protect(MESSAGE, pki.alice)
    archive.add_message("journalled", encrypted, "bob@a.test", sender="x@c.test")
    files = {
        "encrypted": encrypted,
        "triple": protect(MESSAGE, pki.alice, [pki.bob], triple_wrap=True),
        "signed": signed,
        "attached": build_forward(encrypted),
    }
    for name, content in files.items():
        (archive.maildir / "new" / name).write_bytes(content)
    arguments = "open", *archive.options, *archive.trust, "-o", "out", archive.maildir
    assert "2 failed" in run_twinseal(*arguments, expect=1).stderr
    key, ca = pki.bob.save_key(tmp_path / "bob.pem"), pki.root.save_certificate(tmp_path / "ca.pem")
    result = run_twinseal(*arguments, "--key", key, "--trust", ca, expect=3)
    assert "new/attached: Nested message 1: Still encrypted: it is an S/MIME" in result.stderr
    copies = {path.name: path.read_bytes() for path in Path("out/new").iterdir()}
    assert MESSAGE in copies.pop("journalled")
    assert copies == files | {"encrypted": MESSAGE, "triple": MESSAGE}
