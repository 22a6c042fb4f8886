"""Duplicate JSON members, in signers' keys and in key files."""

import hashlib
import json
from types import SimpleNamespace

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.keywrap import aes_key_unwrap
from joserfc.util import urlsafe_b64decode, urlsafe_b64encode

from support import forge
from support.forge import ContainerBuilder, encode_literal
from support.keys import get_key_claims
from twinseal.keys import locking
from twinseal.keys.keyring import FORMAT, Keyring
from vectors.kit import MESSAGE, PASSPHRASE, VECTORS_DIRECTORY, add_case, alice, bob

PROTECTED = b'{"alg":"ES256","typ":"twinseal-key-v1"}'


def add_signer_cases():
    claims = json.dumps(get_key_claims(alice)).encode()

    def create_draft(payload=claims, protected=PROTECTED):
        public = SimpleNamespace(
            text=forge.sign_key_text(alice, protected, payload).decode(),
            fingerprint=hashlib.sha256(payload).hexdigest(),
        )
        return ContainerBuilder(
            SimpleNamespace(public=public, material=alice.material), bob, encode_literal(MESSAGE)
        )

    def prepend_members(members):
        return create_draft(b"{" + members + b"," + claims[1:])

    for name, draft in {
        "name": prepend_members(b'"name":"ceo@a.test"'),
        "same-value": prepend_members(b'"name":"alice@a.test"'),
        "escaped": prepend_members(b'"n\\u0061me"\n:"ceo@a.test"'),
        "surrogate-pair": prepend_members('"\\ud83d\\udd11":1,"🔑":2'.encode()),
        "proto": prepend_members(b'"__proto__":1,"__proto__":2'),
        "empty-name": prepend_members(b'"":1,"":2'),
        "in-array": prepend_members(b'"x":[{"y":[{"z":1,"z":2}]}]'),
        "after-object": prepend_members(b'"x":{"y":"}"},"x":2'),
        "in-jwk": create_draft(claims.replace(b'"crv"', b'"crv":"P-384","crv"', 1)),
        "in-header": create_draft(protected=b'{"alg":"none",' + PROTECTED[1:]),
        "escaped-in-header": create_draft(protected=b'{"\\u0074yp":"JWT",' + PROTECTED[1:]),
    }.items():
        add_case(f"signer-duplicate-{name}", "signer", draft)
    for name, draft in {
        "in-two-objects": prepend_members(b'"x":[{"name":1},{"name":2}],"y":{"y":{"y":1}}'),
        "in-strings": prepend_members(rb'"x":"name","y":["x","x"],"z":"\\\",\"z\":{","\\":"\\"'),
        "in-two-cases": prepend_members(b'"Name":"ceo@a.test"'),
    }.items():
        add_case(f"spelling-name-{name}", "unverified", draft, MESSAGE)


def lock_with_header_prefix(text, prefix):
    """A JWE that is valid, except that its header starts with `prefix`."""
    token = locking.encrypt_key_file(FORMAT, text, PASSPHRASE)
    protected, wrapped_key, nonce, *_ = map(urlsafe_b64decode, token.encode().split(b"."))
    header = json.loads(protected)
    salt = header["alg"].encode() + b"\0" + urlsafe_b64decode(header["p2s"].encode())
    wrapping_key = hashlib.pbkdf2_hmac("sha512", PASSPHRASE.encode(), salt, header["p2c"], 32)
    encoded = urlsafe_b64encode(b"{" + prefix + protected[1:])
    sealed = AESGCM(aes_key_unwrap(wrapping_key, wrapped_key)).encrypt(
        nonce, text.encode(), encoded
    )
    segments = map(urlsafe_b64encode, (wrapped_key, nonce, sealed[:-16], sealed[-16:]))
    return b".".join([encoded, *segments]).decode()


def list_key_files():
    text = Keyring((bob,)).dump(None)
    duplicated = '{"keys": [],' + text[1:]
    contents = {
        "duplicate-keys": duplicated,
        "duplicate-escaped": '{"\\u006beys": [],' + text[1:],
        "duplicate-in-jwk": text.replace('"d"', '"d": "AA", "d"', 1),
        "duplicate-in-pin": '{"directory": {"url": "a", "url": "b"},' + text[1:],
        "duplicate-locked": locking.encrypt_key_file(FORMAT, duplicated, PASSPHRASE),
        "duplicate-in-jwe-header": lock_with_header_prefix(text, b'"typ":"JWT",'),
        "extra-jwe-header": lock_with_header_prefix(text, b'"cty":"json",'),
    }
    for name, content in contents.items():
        if not (path := VECTORS_DIRECTORY / "key_files" / f"{name}.key").exists():
            path.write_text(content)
        expected = "duplicate" if name.startswith("duplicate") else "valid"
        yield {"file": path.name, "passphrase": PASSPHRASE, "expect": expected}
