"""Vectors for stanzas, signers and bindings."""

import hashlib
import json
import os
from types import SimpleNamespace

from joserfc import jws
from joserfc.jwk import ECKey, RSAKey

from support import forge
from support.forge import ContainerBuilder, encode_header, encode_literal, encode_stanza
from support.keys import build_altered_key_text, get_key_claims
from support.mail import build_sample_message
from twinseal.keys.public import Role
from twinseal.keys.secret import SecretKey
from vectors.kit import (
    MESSAGE,
    PASSPHRASE,
    add_case,
    alice,
    alice_rsa,
    anonymous,
    bob,
    bob_keys,
    flip_bit,
    gateway,
    locked,
    mallory,
    recovery,
    stranger,
    valid_builder,
)


def add_scheme_cases():
    for scheme, recipient in bob_keys.items():
        draft = ContainerBuilder(alice, recipient, encode_literal(MESSAGE))
        add_case(f"scheme-{scheme}", "verified", draft, MESSAGE, f"bob-{scheme}")
        broken = draft.replace_fields(header=encode_header(flip_bit(draft.stanza, -1)))
        add_case(f"unwrap-flipped-{scheme}", "unwrap", broken, key=f"bob-{scheme}")
    add_case(
        "rsa-pss", "verified", ContainerBuilder(alice_rsa, bob, encode_literal(MESSAGE)), MESSAGE
    )
    add_case(
        "signed-by-gateway",
        "verified",
        ContainerBuilder(gateway, bob, encode_literal(MESSAGE)),
        MESSAGE,
    )
    draft = ContainerBuilder(alice, locked, encode_literal(MESSAGE))
    add_case("locked-key", "verified", draft, MESSAGE, "locked", passphrase=PASSPHRASE)
    add_case(
        "to-recovery",
        "verified",
        ContainerBuilder(alice, recovery, encode_literal(MESSAGE)),
        MESSAGE,
        "recovery",
    )
    for name, signer in (
        ("unknown", stranger),
        ("someone-else", mallory),
        ("anonymous", anonymous),
    ):
        add_case(
            f"signed-by-{name}",
            "unverified",
            ContainerBuilder(signer, bob, encode_literal(MESSAGE)),
            MESSAGE,
        )
    foreign = build_sample_message("alice@sub.a.test")
    add_case(
        "signed-by-other-gateway",
        "unverified",
        ContainerBuilder(gateway, bob, encode_literal(foreign)),
        foreign,
    )
    certified = valid_builder.replace_fields(
        signer_field=forge.encode_signer_field(alice.public.token + "~not.checked.here")
    )
    add_case("with-certificate", "verified", certified, MESSAGE)


def add_unwrap_cases():
    def wrap_with_foreign_jwk(role):
        jwk = get_key_claims(mallory)[role]
        public = type(bob.public).parse(build_altered_key_text(bob, **{role: jwk}))
        return forge.wrap_stanza(SecretKey(public, {}), valid_builder.secret)

    invalid_cases = {
        "someone-else": forge.wrap_stanza(mallory, valid_builder.secret),
        "only-the-ecc-key": wrap_with_foreign_jwk(Role.RSA),
        "only-the-rsa-key": wrap_with_foreign_jwk(Role.KEM),
        "unknown-scheme": b"\x63" + valid_builder.stanza[1:],
        "relabelled": b"\x03" + valid_builder.stanza[1:],
        "bad-point": flip_bit(valid_builder.stanza, 20),
        "short-stanza": encode_stanza(1, valid_builder.stanza[3:40]),
        "short-secret": forge.wrap_stanza(bob, valid_builder.secret[:63]),
        "long-secret": forge.wrap_stanza(bob, valid_builder.secret + b"x"),
    }
    for name, entry in invalid_cases.items():
        add_case(
            f"unwrap-{name}", "unwrap", valid_builder.replace_fields(header=encode_header(entry))
        )


def add_signer_cases():
    claims = get_key_claims(alice)

    def sign_claims(signing_key, **changes):
        protected = {"alg": "ES256", "typ": "twinseal-key-v1"} | changes
        identity = ECKey.import_key(signing_key.jwks[Role.IDENTITY])
        return jws.serialize_compact(protected, json.dumps(claims), identity)

    weak = RSAKey.generate_key(1024).as_dict(private=False)
    texts = {
        "empty": "",
        "not-a-key": "alice@a.test",
        "wrong-typ": sign_claims(alice, typ="twinseal-certificate-v1"),
        "extra-header-member": sign_claims(alice, kid="1"),
        "not-self-signed": sign_claims(mallory),
        "white-space": alice.public.token + "\n",
        "upper-case-name": build_altered_key_text(alice, name="Alice@a.test"),
        "unknown-kind": build_altered_key_text(alice, kind="robot"),
        "text-date": build_altered_key_text(alice, created="today"),
        "weak-rsa": build_altered_key_text(alice, rsa=weak),
        "exponent-3": build_altered_key_text(alice, rsa=claims["rsa"] | {"e": "Aw"}),
        "off-the-curve": build_altered_key_text(
            alice, kem=claims["kem"] | {"y": claims["sign"]["y"]}
        ),
        "private-member": build_altered_key_text(alice, kem=alice.jwks[Role.KEM]),
        "one-jwk-twice": build_altered_key_text(alice, sign=claims["kem"]),
        "wrong-scheme": build_altered_key_text(alice, scheme="post-quantum"),
        "unused-jwk": build_altered_key_text(alice, scheme="ecc"),
        "empty-certificate": alice.public.token + "~",
        "space-in-certificate": alice.public.token + "~a b",
        "recovery-key": recovery.public.text,
        "too-long": (alice.public.token + "~").ljust(65537, "x"),
    }
    for name, text in texts.items():
        add_case(
            f"signer-{name}",
            "signer",
            valid_builder.replace_fields(signer_field=forge.encode_signer_field(text)),
        )
    add_case("signer-missing", "signer", valid_builder.encrypt_plaintext(b""))
    add_case(
        "signer-cut", "signer", valid_builder.encrypt_plaintext(valid_builder.signer_field[:-1])
    )
    add_case("signer-huge-length", "signer", valid_builder.encrypt_plaintext(b"\xff" * 64))


def add_encoding_cases():
    """Encodings on which JSON and base64url libraries disagree."""
    claims, default_header = get_key_claims(alice), b'{"alg":"ES256","typ":"twinseal-key-v1"}'

    def build_variant(extra=b"", protected=default_header, **changes):
        payload = json.dumps(claims | changes).encode()[:-1] + extra + b"}"
        public = SimpleNamespace(
            text=forge.sign_key_text(alice, protected, payload).decode(),
            fingerprint=hashlib.sha256(payload).hexdigest(),
        )
        signer = SimpleNamespace(public=public, material=alice.material)
        return ContainerBuilder(signer, bob, encode_literal(MESSAGE))

    def build_nested_variant(brackets):
        depth = brackets - json.dumps(claims).count("{")
        return build_variant(b',"x":' + b"[" * depth + b"]" * depth)

    rsa, sign = claims["rsa"], claims["sign"]
    with_zeros = rsa | {"n": "AAAA" + rsa["n"], "e": "AAEAAQ"}
    valid = {
        "date-with-fraction": build_variant(b',"expires":2.0e9'),
        "long-number": build_variant(b',"x":' + b"9" * 5000),
        "most-brackets": build_nested_variant(512),
        "leading-zeros": build_variant(rsa=with_zeros),
        "longest-header": build_variant(protected=default_header.ljust(384)),
    }
    for name, draft in valid.items():
        add_case(f"spelling-{name}", "unverified", draft, MESSAGE)
    invalid_cases = {
        "nan": build_variant(b',"x":NaN'),
        "too-many-brackets": build_nested_variant(513),
        "long-header": build_variant(protected=default_header.ljust(385)),
        "header-with-bom": build_variant(protected=b"\xef\xbb\xbf" + default_header),
        "stray-bits": build_variant(
            sign=sign | {"x": sign["x"][:-1] + chr(ord(sign["x"][-1]) + 1)}
        ),
        "one-jwk-spelt-twice": build_variant(sign=with_zeros),
    }
    for name, draft in invalid_cases.items():
        add_case(f"signer-{name}", "signer", draft)


def add_binding_cases():
    reused = valid_builder.replace_fields(
        signer=mallory, signer_field=forge.encode_signer_field(mallory.public.text)
    )
    add_case("binding-reused-header", "binding", reused)
    add_case(
        "binding-other-name",
        "binding",
        ContainerBuilder(alice, bob, encode_literal(MESSAGE), "eve@a.test"),
    )
    to_carol = ContainerBuilder(alice, gateway, encode_literal(MESSAGE), "carol+x@a.test")
    as_gateway = {"key": "gateway", "addresses": ["dan@a.test", "carol+x@a.test"]}
    add_case("to-gateway", "verified", to_carol, MESSAGE, **as_gateway)
    add_case("binding-not-named", "binding", to_carol, key="gateway", addresses=["carol@a.test"])
    decoy = forge.wrap_stanza(gateway, forge.build_secret(os.urandom(32), alice, "eve@a.test"))
    with_decoy = to_carol.replace_fields(header=encode_header(decoy, to_carol.stanza))
    add_case("decoy-stanza", "verified", with_decoy, MESSAGE, **as_gateway)
    add_case("binding-decoy-stanza", "binding", with_decoy, key="gateway", addresses=["eve@a.test"])
