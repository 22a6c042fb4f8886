import base64
import subprocess
from concurrent.futures import ThreadPoolExecutor
from copy import copy

import pytest

from support.mail import (
    SECRET_BODY,
    SECRET_SUBJECT,
    build_sample_message,
    contains_secret,
    generate_base64_lines,
)
from support.openpgp import build_pgp_mime_message, extract_ciphertext, parse_message
from support.programs import require_program
from twinseal.directory.openpgp import OpenPgpRecord, Source
from twinseal_gateway.model import Origin

ALICE, DAVE, MALLORY = "alice@a.test", "dave@c.test", "mallory@a.test"
ENTITY = b"Content-Type: text/plain\r\n\r\n" + SECRET_BODY + b"\r\n"


def import_public_key(server, address, fingerprint, key):
    record = OpenPgpRecord(address, fingerprint, Source.ADMIN, key)
    server.admin.post_update("openpgp/imports", record=record.to_json())


@pytest.fixture(scope="module")
def dave(server, gpg):
    fingerprint = gpg.generate_key(DAVE)
    import_public_key(server, DAVE, fingerprint, gpg.export_public_key(fingerprint))
    return fingerprint


@pytest.fixture
def harness(create_harness, dave, gpg):
    harness = create_harness()
    for address in (ALICE, MALLORY):
        gpg.run_gpg(
            "--import",
            stdin=harness.gateway.context.openpgp.get_signing_key(address, create=True).public,
        )
    return harness


def deliver_inbound(harness, message, *recipients):
    assert set(
        harness.send_message(
            message, *recipients or [ALICE], origin=Origin.INBOUND, sender="x@c.test"
        )
    ) == {250}
    return harness.sent[0]


@pytest.mark.parametrize(
    "message",
    [
        build_sample_message(to=DAVE, fields=b"Bcc: hidden@c.test\r\n"),
        build_sample_message(
            to=DAVE,
            fields=b"Content-Type: text/html\r\nContent-Transfer-Encoding: quoted-printable\r\n",
            body=b"<p>=C3=A9</p>",
        ),
        build_sample_message(
            to=DAVE,
            fields=b"X-Raw: caf\xe9\r\n",
            body=b"\xe9\xff\r\n" + generate_base64_lines(3_000_000),
        ),
    ],
    ids=["bcc", "html", "8-bit and large"],
)
def test_outgoing_message_is_decrypted_by_gnupg(harness, gpg, message):
    assert harness.send_message(message, DAVE) == [250]
    (sent,) = harness.sent
    assert (parse_message(sent.data)["Subject"], contains_secret(sent.data)) == ("...", False)
    result = gpg.run_gpg("--decrypt", stdin=extract_ciphertext(sent.data))
    assert b"GOODSIG" in result.stderr
    assert ALICE.encode() in result.stderr
    inner, original = parse_message(result.stdout), parse_message(message)
    assert (inner["Subject"], inner.get_param("protected-headers")) == (
        SECRET_SUBJECT.decode(),
        "v1",
    )
    (part,) = inner.iter_parts()
    assert part.get_content_type() == original.get_content_type()
    assert part.get_payload(decode=True) == original.get_payload(decode=True)
    assert b"hidden@" not in result.stdout + sent.data


def test_each_blind_recipient_gets_a_copy_that_names_only_their_key(server, harness, gpg):
    blind = ["bcc1@c.test", "bcc2@c.test"]
    for address in ["cc@c.test", *blind]:
        fingerprint = gpg.generate_key(address)
        import_public_key(server, address, fingerprint, gpg.export_public_key(fingerprint))
    harness.gateway.context.openpgp.mirror.synchronize_records()
    harness.send_message(build_sample_message(to=f"{DAVE}, cc@c.test"), DAVE, *blind, "cc@c.test")
    assert [each.recipients for each in harness.sent] == [[DAVE, "cc@c.test"], blind[:1], blind[1:]]
    packets = (
        gpg.run_gpg("--list-packets", stdin=extract_ciphertext(each.data)).stdout
        for each in harness.sent
    )
    assert [each.count(b"pubkey enc packet") for each in packets] == [2, 1, 1]


def test_outgoing_message_is_unsigned_without_authenticated_author(harness, gpg):
    harness.send_message(build_sample_message(), DAVE, origin=Origin.LOCAL)
    result = gpg.run_gpg("--decrypt", stdin=extract_ciphertext(harness.sent[0].data))
    assert (b"SIG" in result.stderr, b"Autocrypt" in harness.sent[0].data) == (False, False)


@pytest.mark.parametrize("failure", ["exit 2", "exit 0", "head -c 300"])
def test_gnupg_failure_or_empty_output_defers_mail(create_harness, dave, tmp_path, failure):
    program = tmp_path / "gpg"
    broken = f'gpg "$@" 2>/dev/null | {{ {failure}; }}'
    program.write_text(f'#!/bin/sh\ncase "$*" in *--encrypt*) {broken};; *) exec gpg "$@";; esac\n')
    program.chmod(0o755)
    (tmp_path / "gpgconf").symlink_to(require_program("gpgconf"))
    harness = create_harness("plain", gpg=str(program))
    assert (harness.send_message(build_sample_message(), DAVE), harness.sent) == ([451], [])


@pytest.mark.parametrize("style", ["combined", "hidden recipient", "two layers", "exchange"])
def test_reply_from_gnupg_is_decrypted_and_verified(harness, gpg, dave, style):
    entity, signer = b"Subject: " + SECRET_SUBJECT + b"\r\n" + ENTITY, dave
    if style == "two layers":
        signature = gpg.run_gpg("--armor", "--detach-sign", "-u", dave, stdin=entity).stdout
        header_block = b"Content-Type: multipart/signed; boundary=s\r\n\r\n--s\r\n"
        entity, signer = header_block + entity + b"\r\n--s\r\n\r\n" + signature + b"--s--\r\n", None
    options = ["--throw-keyids"] * (style == "hidden recipient")
    armoured = gpg.encrypt(entity, dave, ALICE, MALLORY, signer=signer, options=options)
    message = build_pgp_mime_message(DAVE, ALICE, armoured)
    if style == "exchange":
        message = build_pgp_mime_message(DAVE, ALICE, base64.encodebytes(armoured)).replace(
            b"encrypted; protocol", b"mixed; x"
        )
        message = message.replace(
            b"octet-stream", b"octet-stream\r\nContent-Transfer-Encoding: base64"
        )
        message = message.replace(
            b"\r\n--b\r\n", b"\r\n--b\r\nContent-Type: text/plain\r\n\r\n\r\n--b\r\n", 1
        )
    deliver_inbound(harness, message, "alice+x@a.test", MALLORY, "lee@a.test")
    *opened, untouched = harness.sent
    for sent in opened:
        delivered = parse_message(sent.data)
        assert (sent.sender, delivered["From"], delivered["Subject"]) == (
            DAVE,
            DAVE,
            SECRET_SUBJECT.decode(),
        )
        assert "twinseal=pass" in delivered["Authentication-Results"]
        assert delivered.get_content().strip().encode() == SECRET_BODY
    assert [each.recipients for each in opened] == [["alice+x@a.test", MALLORY]]
    assert untouched.data.endswith(b'"\r\n' + message)
    assert "twinseal=none" in parse_message(untouched.data)["Authentication-Results"]


def test_unsigned_or_wrongly_signed_mail_is_unverified(harness, gpg, dave):
    impostor = gpg.generate_key(DAVE)
    header_block = b"Content-Type: multipart/signed; boundary=s\r\n\r\n--s\r\n"
    signed = (
        header_block
        + ENTITY
        + b"\r\n--s\r\n\r\n"
        + gpg.run_gpg("-ab", "-u", dave, stdin=ENTITY).stdout
        + b"--s--\r\n"
    )
    wrapped = (
        b"Content-Type: multipart/mixed; boundary=w\r\n\r\n--w\r\n\r\nPay.\r\n--w\r\n"
        + signed
        + b"--w--\r\n"
    )
    for entity, signer in (
        (ENTITY, None),
        (ENTITY, impostor),
        (b"From: ceo@c.test\r\n" + ENTITY, dave),
        (wrapped, None),
    ):
        delivered = parse_message(
            deliver_inbound(
                harness,
                build_pgp_mime_message(DAVE, ALICE, gpg.encrypt(entity, ALICE, signer=signer)),
            ).data
        )
        assert "twinseal=neutral" in delivered["Authentication-Results"]
        assert "postmaster@a.test" in delivered["From"]
    forged = build_pgp_mime_message(
        DAVE, ALICE, gpg.encrypt(signed.replace(b"nine", b"five"), ALICE)
    )
    assert b"twinseal=fail" in deliver_inbound(harness, forged).data


def test_protected_from_drops_outer_reply_to(harness, gpg, dave):
    armoured = gpg.encrypt(b"From: dave@c.test\r\n" + ENTITY, ALICE, signer=dave)
    sent = deliver_inbound(
        harness, build_pgp_mime_message(DAVE, ALICE, armoured, b"Reply-To: eve@c.test\r\n")
    )
    assert (b"twinseal=pass" in sent.data, b"eve@" in sent.data) == (True, False)


def test_gateway_does_not_decrypt_mail_for_another_user(harness, gpg, dave):
    for_alice = gpg.encrypt(ENTITY, ALICE, signer=dave)
    binary = gpg.run_gpg("--dearmor", stdin=for_alice).stdout
    nested = gpg.encrypt(binary, MALLORY, options=["--no-literal", "-z0"])
    for armoured, result in ((for_alice, "none"), (nested, "fail")):
        message = build_pgp_mime_message(DAVE, MALLORY, armoured)
        sent = deliver_inbound(harness, message, MALLORY)
        assert f"twinseal={result}" in parse_message(sent.data)["Authentication-Results"]
        assert (message in sent.data, contains_secret(sent.data)) == (True, False)


def test_damaged_ciphertext_and_bombs_stay_encrypted(harness, gpg, dave):
    lines = gpg.encrypt(
        ENTITY + generate_base64_lines(90_000), ALICE, signer=dave, options=["-z0"]
    ).splitlines(True)
    altered = [*lines[:900], lines[900].swapcase(), *lines[901:]]
    bomb = gpg.encrypt(ENTITY + bytes(21_000_000), ALICE, signer=dave)
    for armoured in (b"".join(altered), b"".join(lines[:900] + lines[-1:]), bomb):
        sent = deliver_inbound(harness, build_pgp_mime_message(DAVE, ALICE, armoured))
        assert (b"twinseal=fail" in sent.data, contains_secret(sent.data)) == (True, False)


def test_concurrent_decryptions_all_succeed(harness, gpg, dave):
    message = build_pgp_mime_message(DAVE, ALICE, gpg.encrypt(ENTITY, ALICE, signer=dave))
    with ThreadPoolExecutor(16) as threads:
        delivered = threads.map(lambda _: deliver_inbound(copy(harness), message).data, range(48))
        assert all(b"twinseal=pass" in each and SECRET_BODY in each for each in delivered)


def test_mail_round_trips_with_sequoia(harness, run_admin_command, tmp_path):
    def run_sq(*arguments, stdin=b""):
        return subprocess.run(
            [require_program("sq"), *arguments],
            input=stdin,
            capture_output=True,
            check=True,
            cwd=tmp_path,
        )

    run_sq("key", "generate", "--userid", "<sam@c.test>", "--export", "sam.key")
    run_admin_command("import", "sam@c.test", run_sq("key", "extract-cert", "sam.key").stdout)
    harness.gateway.context.openpgp.mirror.synchronize_records()
    (tmp_path / "alice.cert").write_bytes(run_admin_command("export", ALICE).stdout)

    harness.send_message(build_sample_message(to="sam@c.test"), "sam@c.test")
    decrypted = run_sq(
        "decrypt",
        "--recipient-key",
        "sam.key",
        "--signer-cert",
        "alice.cert",
        stdin=extract_ciphertext(harness.sent[0].data),
    )
    assert (SECRET_BODY in decrypted.stdout, b"Good signature" in decrypted.stderr) == (True, True)
    reply = run_sq(
        "encrypt", "--recipient-cert", "alice.cert", "--signer-key", "sam.key", stdin=ENTITY
    ).stdout
    delivered = deliver_inbound(harness, build_pgp_mime_message("sam@c.test", ALICE, reply)).data
    assert (b"twinseal=pass" in delivered, delivered.endswith(ENTITY)) == (True, True)
