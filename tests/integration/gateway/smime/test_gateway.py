"""S/MIME mail through the gateway, with a real key server and `openssl cms` as the partner."""

import email
import email.policy
import re

import pytest
from cryptography.hazmat.primitives.serialization import Encoding

from support.programs import run_twinseal
from support.smime import ENTITY, get_pki, issue_signer, protect, run_openssl
from twinseal.mail.headers import Headers
from twinseal_gateway.model import Origin
from twinseal_gateway.pipeline.authentication_results import was_opened

from .harness import (
    build_message,
    create_partner,
    get_serial_numbers,
    get_verdict,
    give_key,
    name_numbers,
    receive,
    send_outgoing,
    store_certificate,
)


def test_partner_reads_and_answers_with_openssl(
    server, create_harness, run_admin_command, user, tmp_path
):
    address, partner = create_partner()
    key = partner.save_key(tmp_path / "partner.pem")
    (tmp_path / "partner.cer").write_bytes(partner.certificate.public_bytes(Encoding.DER))
    run_admin_command("import", address.upper(), tmp_path / "partner.cer")
    (tmp_path / "ca.pem").write_bytes(run_admin_command("ca", "a.test").stdout)
    harness = create_harness()
    assert send_outgoing(
        harness, user, address, subject="[secure] =?utf-8?q?Gr=C3=BC=C3=9Fe?="
    ) == [250]
    (sent,) = harness.sent
    assert (sent.treatment, b"total" in sent.data, b"[secure]" in sent.data) == (
        "smime",
        False,
        False,
    )
    signed = run_openssl("cms", "-decrypt", "-recip", key, stdin=sent.data)
    options = ["-CAfile", tmp_path / "ca.pem", "-signer", tmp_path / "user.pem"]
    plaintext = run_openssl("cms", "-verify", *options, stdin=signed)
    body, subject = email.message_from_bytes(plaintext, policy=email.policy.default).iter_parts()
    assert body.get_content().startswith("The total is 1000.")
    assert subject.get_content().strip() == "Subject: [secure] Grüße"

    signed = run_openssl("cms", "-sign", "-signer", key, stdin=ENTITY)
    options = ["-aes256", "-from", address, "-to", user, "-subject", "Re", tmp_path / "user.pem"]
    (opened,) = receive(
        create_harness(), run_openssl("cms", "-encrypt", *options, stdin=signed), user
    )
    assert (get_verdict(opened), opened.sender) == ("pass", address)
    assert opened.data.endswith(ENTITY)


def test_blind_recipients_and_other_algorithms_get_separate_copies(server, create_harness, user):
    partners = dict(create_partner() for _ in range(5))
    for address, credential in partners.items():
        store_certificate(server, address, credential)
    addresses = list(partners)
    harness = create_harness(
        [{"subject": "visible"}],
        partner=[
            {
                "to": addresses[2].partition("@")[2],
                "cipher": "AES-128-GCM",
                "rsa_encryption": "oaep",
            }
        ],
    )
    assert send_outgoing(harness, user, *addresses, listed=addresses[:3]) == [250] * 5
    assert [each.recipients for each in harness.sent] == [
        addresses[:2],
        *([a] for a in addresses[2:]),
    ]
    for sent in harness.sent:
        assert get_serial_numbers(sent) == {
            partners[a].certificate.serial_number for a in sent.recipients
        }
        assert b"Subject: Figures" in sent.data
    assert [b"authEnveloped" in each.data for each in harness.sent] == [False, True, False, False]


def test_domain_certificate_encrypts_and_signs_for_its_domain_alone(server, create_harness, user):
    domain = f"bank{next(name_numbers)}.test"
    credential = issue_signer(None, f"gateway@{domain}")
    store_certificate(server, domain, credential)
    harness = create_harness()
    assert send_outgoing(harness, user, f"anyone@{domain}", f"anyone@sub.{domain}") == [250, 550]
    for author, expected in ((f"anyone@{domain}", "pass"), ("anyone@other.test", "neutral")):
        (sent,) = receive(harness, protect(build_message(author, user), credential), user)
        assert get_verdict(sent) == expected


def test_accept_can_exclude_smime(server, create_harness, user):
    store_certificate(server, *(partner := create_partner()))
    assert send_outgoing(create_harness([{"accept": ["openpgp"]}]), user, partner[0]) == [550]


def test_unauthenticated_mail_is_encrypted_but_not_signed(server, create_harness, user, tmp_path):
    address, partner = create_partner()
    store_certificate(server, address, partner)
    harness = create_harness()
    assert harness.send_message(
        build_message(user, address), address, origin=Origin.LOCAL, sender=user
    ) == [250]
    key = partner.save_key(tmp_path / "key")
    plaintext = run_openssl("cms", "-decrypt", "-recip", key, stdin=harness.sent[0].data)
    assert (b"The total" in plaintext, b"pkcs7" in plaintext) == (True, False)


def test_rule_signs_only_what_leaves_unencrypted(create_harness, user, tmp_path):
    harness = create_harness([{"to": "c.test", "sign": "smime"}, {"without_key": "tls"}])
    assert send_outgoing(harness, user, "erin@c.test", "erin@d.test") == [250, 250]
    signed, unsigned = harness.sent
    assert (signed.permission, b"pkcs7" in unsigned.data) == ("tls", False)
    assert run_openssl("cms", "-verify", "-noverify", stdin=signed.data).endswith(ENTITY)
    assert send_outgoing(harness, user, "erin@c.test", subject="[secure]") == [550]
    assert send_outgoing(
        create_harness([{"sign": "smime", "without_key": "tls"}], issue=False),
        "new@a.test",
        "erin@c.test",
    ) == [250]


def test_signed_only_mail_keeps_its_signature_and_gains_a_verdict(create_harness, user):
    address, partner = create_partner()
    harness, signed = create_harness(learn=False), protect(build_message(address, user), partner)
    untrusted = protect(build_message(address, user), issue_signer(None, address))
    for message, expected in (
        (signed, "pass"),
        (untrusted, "neutral"),
        (signed.replace(b"is 1000", b"is 9000"), "fail"),
    ):
        (sent,) = receive(harness, message, user, "other@a.test")
        assert (get_verdict(sent), sent.data.endswith(message)) == (expected, True)
        assert not was_opened(Headers(sent.data.partition(b"\r\n\r\n")[0]))
    assert send_outgoing(harness, user, address) == [550]


def test_only_the_named_recipients_get_plaintext(server, create_harness):
    harness, (address, partner) = create_harness(), create_partner()
    users = [f"user{next(name_numbers)}@a.test" for _ in range(3)]
    keys = [give_key(server, harness, each) for each in users]
    message = protect(build_message(address, *users[:2]), partner, keys[:2])
    opened, unopened = receive(harness, message, *users)
    assert (opened.recipients, get_verdict(opened)) == (users[:2], "pass")
    assert (unopened.recipients, get_verdict(unopened)) == (users[2:], "none")
    assert unopened.data.endswith(message)


def test_reply_does_not_reveal_whether_decryption_worked(server, create_harness, user):
    harness = create_harness([{"end_to_end": "refuse"}])
    message = protect(
        build_message("boss@bank.test", user), None, [give_key(server, harness, user)]
    )
    lines = message.split(b"\r\n")
    for variant, expected in ((message, "neutral"), (b"\r\n".join(lines[:-3]) + b"\r\n", "fail")):
        (sent,) = receive(harness, variant, user)
        assert (get_verdict(sent), sent.sender) == (expected, "x@x.test")
        assert re.search(rb"\nFrom: .*", sent.data)[0].startswith(b"\nFrom: Twinseal gateway")


def test_reply_does_not_reveal_an_inner_envelope(server, create_harness, user):
    harness = create_harness([{"end_to_end": "refuse"}])
    inner = protect(build_message("boss@bank.test", user), None, [get_pki().bob])
    (sent,) = receive(harness, protect(inner, None, [give_key(server, harness, user)]), user)
    assert b"\nFrom: Twinseal gateway" in sent.data
    assert b"encrypted twice" in sent.data


def test_reply_does_not_reveal_that_merged_headers_are_too_long(server, create_harness, user):
    harness, padding = create_harness(), b"X-%s: " + b"x\r\n " * 150_000 + b"x\r\n"
    inner = padding % b"Inner" + build_message("boss@bank.test", user)
    message = padding % b"Outer" + protect(inner, None, [give_key(server, harness, user)])
    (sent,) = receive(harness, message, user)
    assert get_verdict(sent) == "fail"


def test_ciphertext_beside_a_footer_is_decrypted_only_by_an_admin(
    server, create_harness, user, tmp_path
):
    harness, (address, partner) = create_harness(), create_partner()
    encrypted = protect(build_message(address, user), partner, [give_key(server, harness, user)])
    fields, _, entity = encrypted.partition(b"MIME-Version: 1.0\r\n")
    body = b"--B\r\n\r\nFooter\r\n--B\r\n%s--B--\r\n" % entity
    message = fields + b"Content-Type: multipart/mixed; boundary=B\r\n\r\n" + body
    notice, unchanged = receive(harness, message, user, f"colleague-of-{user}")
    assert (get_verdict(notice), b"other content was added" in notice.data) == ("fail", True)
    assert (b"total" in notice.data, unchanged.data.endswith(message)) == (False, True)
    result = run_twinseal("decrypt", stdin=message, cwd=server.site_directory)
    assert (result.stdout.endswith(ENTITY), b"Footer" in result.stdout) == (True, False)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (b"Subject: Figures", b"Subject: =?utf-8?q?Figures?=", "pass"),
        (b"Subject: Figures", b"Subject: New account number", "neutral"),
        (b"\r\nTo: ", b"\r\nTo: x", "neutral"),
    ],
)
def test_signed_only_mail_must_show_its_signed_fields(create_harness, user, old, new, expected):
    address, partner = create_partner()
    message = protect(build_message(address, user), partner).replace(old, new, 1)
    assert get_verdict(receive(create_harness(), message, user)[0]) == expected


def test_unsupported_cipher_gets_a_notice(server, create_harness, user, tmp_path):
    harness = create_harness()
    certificate = give_key(server, harness, user).save_certificate(tmp_path / "user.pem")
    message = run_openssl("cms", "-encrypt", "-aes-128-cfb", certificate, stdin=ENTITY)
    (sent,) = receive(harness, message, user)
    assert (b"could not be decrypted" in sent.data, b"not supported" in sent.data) == (True, True)


@pytest.mark.parametrize(
    "content", [b"x" * 999, b"x" * 2_000_000 + b"\r\n", "Grüße".encode()], ids=len
)
@pytest.mark.parametrize("is_nested", [False, True])
def test_signed_only_mail_has_nothing_that_a_relay_would_change(
    create_harness, user, content, is_nested
):
    entity = b"Content-Type: text/html\r\nContent-Transfer-Encoding: 8bit\r\n\r\n" + content
    safe_part = b"--B\r\n\r\n" + b"y" * 998 + b"\r\n"
    if is_nested:
        entity = b"%s--B\r\nContent-Type: message/rfc822\r\n\r\n%s\r\n--B--\r\n" % (
            safe_part,
            entity,
        )
        entity = b"Content-Type: multipart/mixed; boundary=B\r\n\r\n" + entity
    harness = create_harness([{"without_key": "plain", "sign": "smime"}])
    message = build_message(user, "erin@c.test").replace(ENTITY, entity)
    assert harness.send_message(message, "erin@c.test", sender=user) == [250]
    data = harness.sent[0].data
    assert (data.isascii(), max(map(len, data.splitlines())) <= 998) == (True, True)
    assert (safe_part in data) == is_nested
    verified = email.message_from_bytes(run_openssl("cms", "-verify", "-noverify", stdin=data))
    assert list(verified.walk())[-1].get_payload(decode=True) == content
