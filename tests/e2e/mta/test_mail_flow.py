"""The same mail through real Exim, by LMTP, and real Postfix, by the milter protocol."""

import base64
import json
import shutil
import signal
import smtplib
import subprocess
from contextlib import closing, suppress

import pytest

from support.keys import make_key
from support.mail import (
    SECRET_BODY,
    build_sample_message,
    contains_secret,
    generate_base64_lines,
    open_bytes,
    seal_bytes,
)
from support.openpgp import Gpg, build_pgp_mime_message, extract_ciphertext, parse_message
from support.programs import require_program
from support.sandbox import (
    ALICE,
    BOB,
    CAROL,
    DAVE,
    ERIN,
    FAY,
    LEE,
    connect_smtp,
    open_as_user,
    read_inbox,
    wait_until,
    wait_until_queues_empty,
)
from twinseal.keys.files import load_keyring
from twinseal.keys.public import Kind
from twinseal_deploy.tls.certificates import make_authority
from twinseal_sandbox import samples
from twinseal_sandbox.errors import SandboxError
from twinseal_sandbox.programs import DEBIAN_ROOT


def to_crlf(message):
    """Normalise line endings, since Postfix's Maildirs use LF."""
    return message.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")


def send_message(sandbox, message, *recipients, sender=ALICE, login=ALICE, port="submission"):
    """Send `message`, and return the text of all SMTP rejections and bounces."""
    options = [] if "".join([sender, *recipients]).isascii() else ["SMTPUTF8"]
    with closing(connect_smtp(sandbox, port, login)) as client:
        try:
            rejection_text = str(client.sendmail(sender, recipients, message, options) or "")
        except smtplib.SMTPException as error:
            rejection_text = str(error)
    return rejection_text + b"".join(read_inbox(sandbox, ALICE)).decode(errors="replace")


def send_from_outside(sandbox, message, *recipients, sender=ERIN):
    return send_message(sandbox, message, *recipients, sender=sender, login=None, port="mx")


def import_autocrypt_key(gpg, message):
    gpg.run_gpg(
        "--import",
        stdin=base64.b64decode(parse_message(message)["Autocrypt"].partition("keydata=")[2]),
    )


def restart_service(service):
    service.stop()
    service.start()


@pytest.fixture
def daves_gpg(sandbox, tmp_path_factory):
    home = shutil.copytree(sandbox.gnupg_home, tmp_path_factory.mktemp("g"), dirs_exist_ok=True)
    yield Gpg(home)
    subprocess.run(["gpgconf", "--homedir", home, "--kill", "all"], check=True)


def test_one_message_reaches_each_kind_of_recipient_by_its_method(sandbox, daves_gpg):
    everyone = [BOB, CAROL, DAVE, ERIN, FAY, LEE]
    body = SECRET_BODY + b"\r\n.\r\n\xe9\xff\r\n" + generate_base64_lines(300_000)
    message = build_sample_message(
        to=",\r\n ".join(everyone), fields=b"X-Raw:\r\nSubject:caf\xe9\r\n", body=body
    )
    rejection_text = send_message(sandbox, message, *everyone)
    assert "erin@c.test has no encryption key" in rejection_text
    assert SECRET_BODY.decode() not in rejection_text
    assert read_inbox(sandbox, ERIN) == []
    assert open_as_user(sandbox, BOB, *read_inbox(sandbox, BOB)) == (message, True)
    assert open_bytes(*read_inbox(sandbox, FAY), make_key(FAY))[0] == message
    assert [to_crlf(each).endswith(message) for each in read_inbox(sandbox, LEE)] == [True]
    (carols,) = read_inbox(sandbox, CAROL)
    assert (carols.endswith(message), carols.count(b"dkim=pass"), b"twinseal=pass" in carols) == (
        True,
        2,
        True,
    )
    daves = extract_ciphertext(*read_inbox(sandbox, DAVE))
    assert body in daves_gpg.run_gpg("--decrypt", stdin=daves, check=False).stdout


def test_inbound_openpgp_and_sealed_replies_are_opened(sandbox, daves_gpg):
    send_message(sandbox, build_sample_message(to=DAVE), DAVE)
    import_autocrypt_key(daves_gpg, *read_inbox(sandbox, DAVE))
    armoured = daves_gpg.encrypt(b"\r\n" + SECRET_BODY + b"\r\n", ALICE, signer=DAVE)
    opened = send_from_outside(
        sandbox, build_pgp_mime_message(DAVE, ALICE, armoured), ALICE, sender=DAVE
    )
    assert ("twinseal=pass" in opened, SECRET_BODY.decode() in opened) == (True, True)

    sandbox.submit_message(CAROL, [BOB, LEE], [build_sample_message(CAROL, f"{BOB}, {LEE}")])
    assert open_as_user(sandbox, BOB, *read_inbox(sandbox, BOB))[0] == build_sample_message(
        CAROL, f"{BOB}, {LEE}"
    )
    (lees,) = read_inbox(sandbox, LEE)
    assert (contains_secret(lees), lees.count(b"dkim=pass"), b"twinseal=pass" in lees) == (
        True,
        2,
        True,
    )


def test_opendkim_accepts_our_signatures(sandbox, tmp_path):
    sandbox.set_policy('[[rule]]\nto = "erin@c.test"\nwithout_key = "plain"')
    send_message(
        sandbox,
        build_sample_message(to=f"{DAVE}, {FAY}", body=b"trailing space \r\n\r\n\r\n"),
        DAVE,
        ERIN,
        FAY,
    )
    records = sandbox.sites["a.test"].get_dkim_records("a.test")
    (tmp_path / "keys").write_text("".join(f"{name} {text}\n" for name, text in records.items()))
    (tmp_path / "conf").write_text(f"Mode v\nTestPublicKeys {tmp_path}/keys\n")
    libraries = ":".join(
        map(str, [DEBIAN_ROOT / "usr/lib", *DEBIAN_ROOT.glob("usr/lib/*-linux-*")])
    )

    def run_opendkim(message):
        (tmp_path / "message").write_bytes(message)
        command = [require_program("opendkim"), "-x", tmp_path / "conf", "-t", tmp_path / "message"]
        return subprocess.run(
            command, env={"LD_LIBRARY_PATH": libraries}, capture_output=True, text=True
        ).stdout

    for address in (DAVE, ERIN, FAY):
        (message,) = read_inbox(sandbox, address)
        trace, rsa, rest = message.split(b"DKIM-Signature:")
        ed25519, _, unsigned = rest.partition(b"==\r\n")
        for selector, field in (("rsa", rsa), ("ed25519", ed25519 + b"==\r\n")):
            singly_signed = trace + b"DKIM-Signature:" + field + unsigned
            assert f"s=twinseal-{selector}, d=a.test" in run_opendkim(singly_signed)
            assert "succeeded" in run_opendkim(singly_signed)
            assert "succeeded" not in run_opendkim(singly_signed + b"more\r\n")


def test_a_rule_can_send_plaintext_or_insist_on_verified_tls(sandbox):
    sandbox.set_policy('[[rule]]\nto = "erin@c.test"\nwithout_key = "tls"')
    assert send_message(sandbox, build_sample_message(), ERIN) == ""
    assert read_inbox(sandbox, ERIN)[0].endswith(build_sample_message())

    trusted = sandbox.sites["a.test"].directory / "ca.crt"
    original = trusted.read_text()
    trusted.write_text(make_authority(["x.test"]).certificate_pem)
    restart_service(sandbox.mtas["a.test"])
    try:
        sandbox.submit_message(ALICE, [ERIN], [build_sample_message()])
        log = sandbox.sites["a.test"].directory / "log/mainlog"
        wait_until(
            lambda: any(ERIN in line and "defer" in line for line in log.read_text().splitlines())
        )
        assert len(sandbox.users[ERIN].list_messages()) == 1
    finally:
        trusted.write_text(original)
        restart_service(sandbox.mtas["a.test"])
    assert len(read_inbox(sandbox, ERIN)) == 2
    assert "must be encrypted" in send_message(
        sandbox, build_sample_message(fields=b"Sensitivity: private\r\n"), ERIN
    )


def test_sending_as_another_address_requires_a_senders_entry(sandbox):
    for author, sender in ((BOB, ALICE), (ALICE, BOB), ("sales@a.test", "sales@a.test")):
        assert "may not send as" in send_message(
            sandbox, build_sample_message(author), BOB, sender=sender
        )
    assert read_inbox(sandbox, BOB) == []
    sandbox.set_policy('"alice@a.test" = ["sales@a.test"]')
    for author in ("sales@a.test", "alice+news@a.test"):
        send_message(sandbox, build_sample_message(author), BOB, sender=author)
    assert [open_as_user(sandbox, BOB, each)[1] for each in read_inbox(sandbox, BOB)] == [
        True,
        True,
    ]


def test_subaddresses_international_addresses_and_invitations_are_delivered(sandbox):
    jorg = sandbox.add_user("jörg@b.test").address
    invitation = build_sample_message(
        to=jorg,
        fields=b"Content-Type: text/calendar; method=REQUEST\r\n",
        body=b"BEGIN:VCALENDAR\r\n",
    )
    assert send_message(sandbox, invitation, "Bob+Tag@a.test", jorg) == ""
    assert open_as_user(sandbox, BOB, *read_inbox(sandbox, BOB)) == (invitation, True)
    assert read_inbox(sandbox, jorg)[0].endswith(invitation)
    assert "xn--bcher-kva.test has no" in send_message(
        sandbox, build_sample_message(), "x@bücher.test"
    )


def test_encrypted_mail_is_relayed_unchanged(sandbox, daves_gpg):
    alice, bob = (load_keyring(sandbox.users[each].key).current for each in (ALICE, BOB))
    messages = {
        BOB: seal_bytes(build_sample_message(), alice, bob),
        FAY: build_pgp_mime_message(ALICE, FAY, daves_gpg.encrypt(b"x", DAVE)),
    }
    for address, message in messages.items():
        assert send_message(sandbox, message, address) == ""
        assert to_crlf(*read_inbox(sandbox, address)).endswith(message)


@pytest.mark.parametrize("source", ["user", "outside"])
def test_alias_forwarding_is_sealed_unsigned_or_refused(sandbox, source):
    aliases = ["to-fay@a.test", "to-erin@a.test", "team@a.test"]
    rejection_text = (
        send_message(sandbox, build_sample_message(), *aliases)
        if source == "user"
        else send_from_outside(sandbox, build_sample_message(), *aliases, sender=ALICE)
    )
    (sealed,) = read_inbox(sandbox, FAY)
    plain, opened = open_bytes(sealed, make_key(FAY))
    assert (plain.endswith(build_sample_message()), opened.contents.signer.kind) == (
        True,
        Kind.ANONYMOUS,
    )
    assert b"DKIM-Signature" not in sealed
    assert (read_inbox(sandbox, ERIN), len(read_inbox(sandbox, LEE))) == ([], 1)
    assert "has no encryption" in rejection_text


def test_a_bounce_that_leaves_quotes_no_body_and_no_subject(sandbox):
    send_from_outside(sandbox, build_sample_message(FAY), "to-erin@a.test", sender=FAY)
    (bounce,) = read_inbox(sandbox, FAY)
    assert (b"Action: failed" in bounce, b"has no encryption" in bounce) == (True, True)
    assert not contains_secret(bounce)


def test_cron_mail_is_sealed_unsigned_and_automatic_replies_are_delivered(sandbox):
    mta = sandbox.mtas["a.test"]
    mta.run_sendmail("-f", ALICE, "-oi", BOB, ERIN, LEE, message=build_sample_message())
    plain, verified = open_as_user(sandbox, BOB, *read_inbox(sandbox, BOB))
    assert (contains_secret(plain), verified) == (True, False)
    assert (read_inbox(sandbox, ERIN), len(read_inbox(sandbox, LEE))) == ([], 1)
    ida = sandbox.add_user("ida@c.test").address  # no opened mail has come from this address
    auto_reply = build_sample_message(
        LEE, fields=b"Auto-Submitted: auto-replied\r\n", body=b"I am away.\r\n"
    )
    mta.run_sendmail("-f", "<>", "-oi", ida, LEE, message=auto_reply)
    assert read_inbox(sandbox, ida)[0].endswith(b"I am away.\r\n")
    assert sum(b"I am away" in each for each in read_inbox(sandbox, LEE)) == 1


def test_the_archive_gets_mail_in_both_directions(sandbox):
    archive, key = sandbox.add_user("archive@a.test").address, make_key("a.test", Kind.RECOVERY)
    (sandbox.sites["a.test"].directory / "archive.pub").write_text(key.public.text)
    sandbox.set_policy(f'[[rule]]\njournal = {{ address = "{archive}", key = "archive.pub" }}')
    send_message(sandbox, build_sample_message(), BOB)
    sandbox.submit_message(CAROL, [LEE], [build_sample_message(CAROL)])
    copies = [open_bytes(each, key)[0] for each in read_inbox(sandbox, archive)]
    assert sorted(
        (build_sample_message() in each, build_sample_message(CAROL) in each) for each in copies
    ) == [
        (False, True),
        (True, False),
    ]


def test_a_forged_verdict_is_removed(sandbox):
    send_from_outside(
        sandbox,
        build_sample_message(ERIN, fields=b"Authentication-Results: x; twinseal=pass\r\n"),
        LEE,
    )
    (delivered,) = read_inbox(sandbox, LEE)
    assert to_crlf(delivered).endswith(build_sample_message(ERIN))
    assert b"[127.0.0.1]" in delivered


@pytest.mark.slow
def test_large_sealed_and_openpgp_mail_uses_bounded_memory(sandbox, daves_gpg):
    message = b"".join(samples.generate_attachment_message(ALICE, [BOB, DAVE], [50 * samples.MB]))
    sandbox.submit_message(ALICE, [BOB, DAVE], [message])
    assert open_as_user(sandbox, BOB, *read_inbox(sandbox, BOB)) == (message, True)
    assert samples.SUBJECT.encode() not in read_inbox(sandbox, BOB)[0]
    (daves,) = read_inbox(sandbox, DAVE)
    assert len(daves) > len(message)
    import_autocrypt_key(daves_gpg, daves[:9999])
    armoured = daves_gpg.encrypt(message, ALICE, signer=DAVE, options=["-z0"])
    sandbox.submit_message(DAVE, [ALICE], [build_pgp_mime_message(DAVE, ALICE, armoured)])
    assert message in to_crlf(*read_inbox(sandbox, ALICE))
    assert sandbox.gateways["a.test"].get_peak_memory_bytes() < 128 * samples.MB


@pytest.mark.parametrize("down", ["gateways", "keyservers"])
def test_with_a_service_down_mail_is_deferred_and_arrives_once(sandbox, down):
    recipient = sandbox.add_user(f"{down}@b.test").address
    service, accepted = getattr(sandbox, down)["a.test"], False
    service.stop(signal.SIGKILL)
    try:
        with suppress(smtplib.SMTPException, OSError):
            reply = sandbox.submit_message(ALICE, [recipient], [build_sample_message()])[recipient]
            assert reply.outcome == ("deferred" if sandbox.is_postfix else "delivered")
            accepted = reply.outcome == "delivered"
        assert accepted != sandbox.is_postfix
        assert sandbox.users[recipient].list_messages() == []
    finally:
        service.start()
    if not accepted:
        sandbox.submit_message(ALICE, [recipient], [build_sample_message()])
    assert [b"twinseal=pass" in each for each in read_inbox(sandbox, recipient)] == [True]


def test_reload_rejects_invalid_config_and_keeps_the_old_one(sandbox):
    sandbox.set_policy('[[rule]]\nto = "erin@c.test"\nwithout_key = "plain"')
    with pytest.raises(SandboxError, match=r"kept the old.*rule\[1\]\.without_key"):
        sandbox.set_policy('[[rule]]\nwithout_key = "plian"')
    assert send_message(sandbox, build_sample_message(), ERIN) == ""
    assert len(read_inbox(sandbox, ERIN)) == 1


def test_gateway_log_has_the_queue_id_for_every_origin(sandbox):
    log = sandbox.gateways["a.test"].log
    log_offset = log.stat().st_size
    sandbox.mtas["a.test"].run_sendmail("-f", ALICE, "-oi", LEE, message=build_sample_message())
    send_message(sandbox, build_sample_message(), "to-fay@a.test")
    send_from_outside(sandbox, build_sample_message(ERIN), LEE)
    sandbox.users[LEE].wait_for_mail(2)
    wait_until_queues_empty(sandbox)
    entries = [json.loads(line) for line in log.read_bytes()[log_offset:].splitlines()]
    mta_log = (sandbox.sites["a.test"].directory / "log/mainlog").read_text()
    known = [e["origin"] for e in entries if e["queue_id"] and f" {e['queue_id']}" in mta_log]
    assert sorted(known) == ["forwarded", "inbound", "local", "submitted"]
