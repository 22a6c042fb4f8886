"""What counts as encrypted already, on mail that other programs wrote."""

import base64
import email
import io
import quopri
import subprocess

import pytest

from support.gateway import GatewayHarness
from support.mail import build_sample_message, open_bytes
from support.openpgp import build_pgp_mime_message, create_correspondent_gpg
from support.programs import require_program
from twinseal_gateway.methods.base import is_encrypted
from twinseal_gateway.model import Message

BASE64 = b"Content-Transfer-Encoding: base64\r\n"
QUOTED_PRINTABLE = b"Content-Transfer-Encoding: quoted-printable\r\n"


def is_ciphertext(message):
    return is_encrypted(Message(io.BytesIO(message)), any_subject=False)


@pytest.fixture(scope="module")
def armour():
    with create_correspondent_gpg() as gpg:
        key = gpg.generate_key("dave@c.test")
        yield {
            "encrypted": gpg.encrypt(b"secret", key, options=["--comment=a comment"]),
            "signed": gpg.run_gpg("--armor", "--sign", stdin=b"not secret").stdout,
        }


def test_openpgp_is_ciphertext_only_without_other_content(armour):
    good = build_pgp_mime_message("alice@a.test", "dave@c.test", armour["encrypted"])
    assert is_ciphertext(good)
    assert is_ciphertext(build_sample_message(body=b"\r\n" + armour["encrypted"]))
    for plain in (
        build_pgp_mime_message("alice@a.test", "dave@c.test", armour["signed"]),
        build_pgp_mime_message("alice@a.test", "dave@c.test", b"plain text"),
        build_pgp_mime_message("alice@a.test", "dave@c.test", armour["encrypted"] + b"PS\n"),
        good.replace(b"--b--", b"--b\r\n\r\nPS\r\n--b--"),
        good + b"PS\r\n",
        build_sample_message(body=b"See below.\r\n" + armour["encrypted"]),
        build_sample_message(body=armour["encrypted"] + b"My reply.\r\n"),
        build_sample_message(body=armour["encrypted"].replace(b"-----END", b"my reply\n-----END")),
        build_sample_message(body=b""),
    ):
        assert not is_ciphertext(plain)


def build_exchange_message(armour, first_part=b"", last_part=None):
    parts = [
        b"Content-Type: text/plain\r\nContent-Transfer-Encoding: quoted-printable\r\n\r\n"
        + first_part,
        b"Content-Type: application/pgp-encrypted\r\n" + BASE64 + b"\r\nVmVyc2lvbjogMQ0K\r\n",
        b"Content-Type: application/octet-stream; name=encrypted.asc\r\n"
        + BASE64
        + b"\r\n"
        + base64.encodebytes(armour),
        *([] if last_part is None else [last_part]),
    ]
    body = b"".join(b"--b\r\n" + part + b"\r\n" for part in parts) + b"--b--\r\n"
    return build_sample_message(fields=b"Content-Type: multipart/mixed; boundary=b\r\n", body=body)


def test_openpgp_is_relayed_in_any_transfer_encoding_and_exchange_layout(armour, tmp_path):
    text, harness = armour["encrypted"], GatewayHarness(tmp_path)
    encoded = {BASE64: base64.encodebytes(text), QUOTED_PRINTABLE: quopri.encodestring(text)}
    messages = [
        build_exchange_message(text),
        build_sample_message(body=text.replace(b" a comment", b"")),
    ]
    for field, body in encoded.items():
        mime = build_pgp_mime_message("alice@a.test", "dave@c.test", body)
        messages.append(mime.replace(b"octet-stream\r\n", b"octet-stream\r\n" + field))
        messages.append(build_sample_message(fields=field, body=body))
    for message in messages:
        message = b"".join(line + b"\r\n" for line in message.splitlines())
        assert harness.send_message(message, "dave@c.test") == [250]
        assert harness.sent[0].data == message


def test_encoded_openpgp_with_extra_text_is_plaintext(armour):
    text = armour["encrypted"]
    exchange = build_exchange_message(text)
    for plain in (
        build_exchange_message(text, first_part=b"PS"),
        build_exchange_message(text, first_part=b" " * 20_000 + b"PS"),
        build_exchange_message(text, last_part=b"\r\nPS"),
        build_exchange_message(text, last_part=b"A footer with no header"),
        build_exchange_message(text + b"PS\n"),
        build_exchange_message(armour["signed"]),
        exchange.replace(b"\r\n--b--", b"A footer, in the clear.\r\n--b--"),
        exchange.replace(b"VmVyc2lvbjogMQ0K", base64.b64encode(b"Version: 1\nPS")),
        exchange.replace(b"\r\n\r\n--b", b"\r\n\r\n" + b"preamble " * 30 + b"\r\n--b", 1),
        build_sample_message(fields=QUOTED_PRINTABLE, body=quopri.encodestring(text + b"PS")),
        build_sample_message(body=text.replace(b"Comment:", b"My reply is\nComment:")),
        build_sample_message(
            fields=b"Content-Type: text/html\r\n", body=b"<pre>\n" + text + b"<!-- PS -->"
        ),
        *(
            build_sample_message(
                fields=BASE64, body=base64.encodebytes(text + b"\n" * count) + b"A footer\r\n"
            )
            for count in range(3)  # each length of padding
        ),
    ):
        assert not is_ciphertext(plain)


def test_smime_is_recognized_by_content_not_mime_type(tmp_path):
    openssl, pem = require_program("openssl"), tmp_path / "pem"
    request = [
        "req",
        "-x509",
        "-nodes",
        "-subj",
        "/CN=x",
        "-newkey",
        "rsa:2048",
        "-keyout",
        pem,
        "-out",
        pem,
    ]
    subprocess.run([openssl, *request], check=True, capture_output=True)

    def run_openssl_cms(*options):
        return subprocess.run(
            [openssl, "cms", *options], input=b"x", check=True, capture_output=True
        ).stdout

    signed = run_openssl_cms("-sign", "-nodetach", "-signer", pem)
    assert is_ciphertext(run_openssl_cms("-encrypt", "-aes256", pem))
    assert is_ciphertext(run_openssl_cms("-encrypt", "-aes-256-gcm", "-stream", pem))
    assert not is_ciphertext(signed)
    assert not is_ciphertext(signed.replace(b"signed-data", b"enveloped-data"))
    assert not is_ciphertext(
        run_openssl_cms("-encrypt", "-aes256", pem) + b"A footer, in the clear.\n"
    )


def test_the_corpus_passes_if_encrypted_and_is_sealed_whole_if_not(corpus, tmp_path, bob):
    harness, passed = GatewayHarness(tmp_path, [bob]), []
    for path in corpus:
        message = email.message_from_bytes(path.read_bytes())
        top = b"".join(
            f"{name}: {value}\r\n".encode(errors="replace")
            for name, value in message.items()
            if name.lower().startswith("content-")
        )
        content = b"".join(line + b"\r\n" for line in path.read_bytes().splitlines())
        mail = build_sample_message(
            fields=b"\r\n".join(top.splitlines()) + b"\r\n" * bool(top),
            body=content.partition(b"\r\n\r\n")[2],
        )
        assert harness.send_message(mail, "bob@a.test") == [250], path
        if harness.sent[0].data == mail:
            passed.append(path.name)
            kind = message.get_param("smime-type", message.get_content_type())
            kind = "multipart/encrypted" if "exchange" in path.name else kind
            assert kind in ("multipart/encrypted", "enveloped-data", "text/plain"), path
        else:
            assert open_bytes(harness.sent[0].data, bob)[0] == mail, path
            assert message.get_param("smime-type") != "enveloped-data", path
    assert len(passed) > 10
    assert {"alice-broken-exchange.eml", "bob-enc-inline-nbsp-qp.eml"} <= set(passed)
