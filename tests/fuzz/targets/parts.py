"""The walkers of MIME trees: bounces, forwards, journal copies, OpenPGP, S/MIME and the reader."""

import base64
import io
import os
from contextlib import suppress
from pathlib import Path

from fuzz.inputs import encode_repeat, expand_repeats, require_invariant, split_into_blocks
from fuzz.targets import mail
from fuzz.targets.opening import KEYS
from fuzz.targets.openpgp import ARMOUR
from twinseal.errors import LimitError, OpenFailedError
from twinseal.keys.keyring import Keyring
from twinseal.mail.file_entity import FileEntity
from twinseal.mail.forwarded import find_attached_containers
from twinseal.mail.journal_copy import parse_journal_copy
from twinseal_gateway.methods.openpgp.scanning import is_only_ciphertext, scan_message
from twinseal_gateway.methods.smime.reencoding import read_relay_safe_message
from twinseal_gateway.methods.smime.wrapped import find_wrapped_envelope
from twinseal_gateway.model import Message
from twinseal_gateway.pipeline.bounce_subject import annotate_bounce
from twinseal_gateway.pipeline.bounces import build_redacted_report, is_report

DICTIONARY = [
    *mail.DICTIONARY,
    *(b"message/rfc822", b"multipart/digest", b"multipart/related", b"text/html", b"=\r\n", b"=3D"),
    *(b"quoted-printable", b"binary", b"; charset=utf-16", b"<br>", b"&#45;", b"> ", b".asc"),
    *(b"\nSubject: secret\n", b"\nAction: failed\n", b"-----BEGIN PGP MESSAGE-----\n"),
    encode_repeat(b"Content-Type: message/rfc822\n\n", 120),
]
_KEYRING = Keyring((KEYS["gateway"],))


def _build_multipart(subtype, *parts):
    header = b"From: alice@a.test\nContent-Type: multipart/%s; boundary=b\n\n" % subtype
    return header + b"".join(b"--b\nContent-Type: %s\n" % part for part in parts) + b"--b--\n"


def generate_seeds():
    sealed = next(mail.generate_seeds())[1:].replace(b"=b\n", b"=c\n").replace(b"--b", b"--c")
    encoded = b"\nContent-Transfer-Encoding: base64\n\n"
    envelope = b"Origin: submitted\nSender: alice@a.test\nLogin: alice\nRecipient: bob@a.test\n"
    messages = [
        _build_multipart(
            b"report",
            b"message/delivery-status\n\nReporting-MTA: dns; x\n\nAction: failed\nStatus: 5.0.0",
            b"message/rfc822\n\nMessage-ID: <1@a.test>\nSubject: secret\n\nsecret",
        ),
        _build_multipart(b"mixed", b"text/plain\n\n" + envelope, b"message/rfc822\n\n" + sealed),
        _build_multipart(b"mixed", b"a/b; name=x.eml" + encoded + base64.encodebytes(sealed)),
        _build_multipart(
            b'encrypted; protocol="application/pgp-encrypted"',
            b"application/pgp-encrypted\n\nVersion: 1",
            b"application/octet-stream\n\n" + ARMOUR,
        ),
        _build_multipart(
            b"alternative",
            b"text/plain" + encoded + base64.encodebytes(ARMOUR),
            b"text/html\n\n<p>" + ARMOUR.replace(b"\n", b"<br>"),
        ),
        _build_multipart(
            b"mixed",
            b"application/pkcs7-mime; smime-type=enveloped-data"
            + encoded
            + b"MIAGCSqGSIb3DQEHA6CA",
            b"text/plain\nContent-Transfer-Encoding: 8bit\n\nFrom \xc3\xa9 ",
        ),
    ]
    messages += [message.replace(b"\n", b"\r\n") for message in messages]
    corpus = os.environ.get("TWINSEAL_CORPUS")
    paths = sorted(Path(corpus).rglob("*.eml")) if corpus else []
    return [*messages, *(path.read_bytes()[:3000] for path in paths)]


def _read_attached_containers(blocks):
    with suppress(LimitError, OpenFailedError):
        return [b"".join(container) for _, container in find_attached_containers(blocks)]
    return None


def _check_redacted_report(message):
    lines = build_redacted_report(message, "a.test").split(b"\r\n")
    require_invariant(
        sum(line.lower().startswith(b"subject:") for line in lines) == 1,
        "a redacted report has another Subject",
    )
    has_bare_line_end = any(b"\r" in line or b"\n" in line for line in lines)
    require_invariant(not has_bare_line_end, "a redacted report has a bare CR or LF")


def check_input(data, typescript):
    raw = expand_repeats(data)
    try:
        message = Message(io.BytesIO(raw))
        message.headers.check_field_count()
    except LimitError:
        return "past a limit"
    typescript.call_function("parseMail", raw)
    containers = _read_attached_containers([raw])
    is_same = containers == _read_attached_containers(split_into_blocks(raw, len(data)))
    require_invariant(is_same, "the attached containers depend on block sizes")
    _check_redacted_report(message)
    annotate_bounce(message.headers.raw, message, _KEYRING, "alice@a.test")
    with suppress(LimitError):
        parse_journal_copy(FileEntity(io.BytesIO(raw)))
    with suppress(LimitError):
        b"".join(read_relay_safe_message(message)[1])
    if read_envelope := find_wrapped_envelope(message):
        b"".join(read_envelope())
    ciphertexts = scan_message(message).ciphertexts
    for ciphertext in ciphertexts:
        b"".join(ciphertext.read_packets())
    is_encrypted = is_only_ciphertext(message)
    require_invariant(ciphertexts or not is_encrypted, "plain mail passes for OpenPGP")
    findings = {
        "OpenPGP": ciphertexts,
        "S/MIME": read_envelope,
        "a container": containers,
        "a report": is_report(message.headers),
    }
    return next((name for name, is_found in findings.items() if is_found), "other")
