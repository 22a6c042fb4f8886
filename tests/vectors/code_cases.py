"""Vectors for access code stanzas and for parsing typed codes."""

import hashlib
import hmac
import io
import os

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from support import forge
from support.forge import encode_header, encode_stanza
from twinseal.access_code import AccessCode
from twinseal.container.stanzas import Recipient
from twinseal.sealing import seal_message
from vectors.kit import MESSAGE, add_case, alice, flip_bit, gateway, mallory, valid_builder

CODE, OTHER_CODE = "0125-68MA-CFHK-RWXY-3479-0A1M", "7K3W-X9RH-44CF-M2Y8-A605-1HWK"


def derive_key(code, salt, info):
    """HKDF (RFC 5869) from HMAC alone, so the vectors do not depend on the library under test."""
    extracted = hmac.digest(salt, code.replace("-", "").encode(), "sha256")
    return hmac.digest(extracted, info + b"\x01", "sha256")


def add_access_code_cases():
    def wrap_with_code(secret, code=CODE, info=b"twinseal/v1 code"):
        salt = os.urandom(32)
        return encode_stanza(
            5, salt + AESGCM(derive_key(code, salt, info)).encrypt(bytes(12), secret, b"")
        )

    def build_with_stanzas(*entries):
        return valid_builder.replace_fields(header=encode_header(*entries))

    secret = forge.build_secret(valid_builder.file_key, alice, "")
    code_stanza, other_code_stanza = wrap_with_code(secret), wrap_with_code(secret, OTHER_CODE)
    add_case("scheme-code", "verified", build_with_stanzas(code_stanza), MESSAGE, code=CODE)
    mixed = build_with_stanzas(
        other_code_stanza, valid_builder.stanza, encode_stanza(5, b""), code_stanza
    )
    add_case("code-among-others", "verified", mixed, MESSAGE, code=CODE)
    add_case("code-beside-a-key", "verified", mixed, MESSAGE)
    add_case("unwrap-code-and-no-key", "unwrap", build_with_stanzas(code_stanza))
    invalid_cases = {
        "wrong": other_code_stanza,
        "none": valid_builder.stanza,
        "flipped-salt": flip_bit(code_stanza, 10),
        "flipped-secret": flip_bit(code_stanza, 50),
        "flipped-tag": flip_bit(code_stanza, -1),
        "cut-in-salt": encode_stanza(5, code_stanza[3:20]),
        "relabelled": b"\x01" + code_stanza[1:],
        "other-label": wrap_with_code(secret, info=b"twinseal/v1 code token"),
        "short-secret": wrap_with_code(secret[:63]),
        "long-secret": wrap_with_code(secret + b"x"),
    }
    for name, entry in invalid_cases.items():
        add_case(f"unwrap-code-{name}", "unwrap", build_with_stanzas(entry), code=CODE)
    add_case(
        "binding-code-with-name",
        "binding",
        build_with_stanzas(wrap_with_code(valid_builder.secret)),
        code=CODE,
    )
    as_mallory = {"signer": mallory, "signer_field": forge.encode_signer_field(mallory.public.text)}
    add_case(
        "binding-code-reused-header",
        "binding",
        build_with_stanzas(code_stanza).replace_fields(**as_mallory),
        code=CODE,
    )
    other_key = build_with_stanzas(code_stanza).replace_fields(file_key=os.urandom(32))
    add_case("payload-code-other-file-key", "payload", other_key, code=CODE)
    sealed, to = io.BytesIO(), [Recipient.of(AccessCode.parse(CODE))]
    seal_message(io.BytesIO(MESSAGE), sealed, gateway, to, reader="https://keys.a.test/read")
    add_case("mail-code", "verified", sealed.getvalue(), MESSAGE, code=CODE)


def list_typed_codes():
    token = derive_key(CODE, b"", b"twinseal/v1 code token")
    expected = {"code": CODE, "token": token.hex(), "handle": hashlib.sha256(token).hexdigest()}
    accepted = [
        CODE,
        CODE.lower().replace("-", ""),
        f" \ufeff{CODE.replace('-', ' ')}\r\n",
        "\u201c" + CODE.replace("-", " \u2013\u00a0") + ".\u201d\u200b",
        "".join(chr(ord(each) + 0xFEE0) for each in CODE),
        "OIZS-GBNA-CFHK-RWXY-3479-QALM",
        "olzs gbna cfhk rwxy 3479 dain",
    ]
    rejected = ["", CODE[:-1], CODE + "0", CODE[:-1] + "E", CODE[:-1] + "\u00e9", CODE + "+"]
    return [
        *({"typed": each, **expected} for each in accepted),
        *({"typed": each} for each in rejected),
    ]
