"""The header, the stanzas, the payload, the signer and the signature.

An input is a container or a build specification. Its first byte selects the key that opens it. In a
specification, each section's first letter selects the component of a valid container to replace.
Dependent values, such as the key's self-signature and the bindings, are recomputed.
"""

import hashlib
import json
import re
from collections import defaultdict
from types import SimpleNamespace

from fuzz.inputs import SECTION, encode_repeat, expand_repeats
from fuzz.targets.opening import ADDRESSES, KEYS, compare_open_results
from fuzz.typescript import VECTORS
from support import forge
from support.keys import get_key_claims
from twinseal.container import stanzas

DICTIONARY = [
    *(SECTION + bytes([letter]) for letter in b"owxunhjtsmpe"),
    *(b"null", b"true", b"NaN", b"-0", b".0", b"e0", b"1e400", b"[]", b"{}", b'""', b"[", b"="),
    *(b'"expires":1,', b'"d":"",', b'"__proto__":{},', b'"scheme":"rsa",', b'"kind":"gateway",'),
    *(b'"crit":["b64"],', b'"use":"enc",', b"\\u0000", b"\\ud800", b"\\u0041", b"\xef\xbb\xbf"),
    *(b"AAAA", b"AA", b"AQAB", b"~", b".", b" ", b"\n", b"\xc3\xa9", b"\xff", b"\0\0", b"\4\0"),
]
_RECIPIENT_KEYS = [
    "code",
    "bob-ecc",
    "bob-hybrid",
    "code",
    "bob-post-quantum",
    "bob-rsa",
    "gateway",
]
_SIGNERS = ["alice", "alice-rsa-pss", "gateway", "anonymous", "bob-post-quantum", "bob-ecc"]
_FILE_KEY, _MESSAGE = bytes(32), b"From: alice@a.test\r\n\r\nHello\r\n"
_JWS_HEADER = b'{"alg":"ES256","typ":"twinseal-key-v1"}'
_LONG_VALUE = re.compile(rb'(?<=")[\w-]{40,}(?=[\w-]{2}")')


def _encode_claims(name):
    return json.dumps(get_key_claims(KEYS[name]), separators=(",", ":")).encode()


# `$n;` replaces all but the end of a long value, so mutations are not wasted inside key material.
_VALUES = [value for name in _SIGNERS for value in _LONG_VALUE.findall(_encode_claims(name))]


def generate_seeds():
    for case in json.loads((VECTORS / "index.json").read_text())["cases"]:
        data = (VECTORS / "cases" / case["file"]).read_bytes()
        key_name = case.get("key", "code").removesuffix(".key")
        if (
            re.match("scheme|to-gateway|header-cut|code", case["file"])
            and key_name in _RECIPIENT_KEYS
        ):
            yield bytes([_RECIPIENT_KEYS.index(key_name), 0]) + data
    for number, name in enumerate(_SIGNERS):
        claims = _LONG_VALUE.sub(
            lambda match: b"$%d;" % _VALUES.index(match[0]), _encode_claims(name)
        )
        yield bytes([0, number]) + b"j" + claims
    yield b"\0\0h" + _JWS_HEADER
    specifications = [
        [b"o"],
        [b"x", b"w\0\1", b"u\x63later", b"nbob@a.test", b"o"],
        [b"o", b"t~certificate", b"s\0\0\0"],
        [b"o", b"p\0\1\1"],
        [b"o", b"m" + encode_repeat(b"x", 33000), b"e\x40\0\1"],
    ]
    for key_name in range(len(_RECIPIENT_KEYS)):
        for specification in specifications:
            yield bytes([key_name, key_name]) + SECTION.join(specification)


def _apply_edits(data, edits):
    """Each edit is an offset and a byte: 255 truncates, 254 inserts, any other is XORed in."""
    for edit in edits[:4]:
        offset, operation = int.from_bytes(edit[:2]) % (len(data) + 1), sum(edit[2:3])
        flipped = bytes(byte ^ operation for byte in data[offset : offset + 1])
        data = data[:offset] + {255: b"", 254: edit[3:] + data[offset:]}.get(
            operation, flipped + data[offset + 1 :]
        )
    return data


def _build_stanzas(sections, key_name, claims):
    signer = SimpleNamespace(public=SimpleNamespace(fingerprint=hashlib.sha256(claims).hexdigest()))
    key = KEYS[key_name] if key_name == "code" else KEYS[key_name].public
    name = stanzas.Recipient.of(key, ADDRESSES[1]).name
    valid_secret = forge.build_secret(_FILE_KEY, signer, name)
    for letter, data in sections:
        secret = {
            b"o": valid_secret,
            b"w": _apply_edits(valid_secret, [data[:20]]),
            b"x": b"x" * 32 + valid_secret[32:],
            b"n": forge.build_secret(_FILE_KEY, signer, data.decode("latin-1")),
        }.get(letter)
        if secret is not None:
            stanza = stanzas.wrap_secret(secret, key)
            yield forge.encode_stanza(stanza.scheme_id, stanza.wrapped)
        elif letter == b"u" and data:
            yield forge.encode_stanza(data[0], data[1:65536])


def _build_container(specification, key_name, signer_name):
    sections = [(each[:1], each[1:]) for each in specification.split(SECTION)][:20]
    sections_by_letter, signer = defaultdict(list), KEYS[signer_name]
    for letter, data in sections:
        sections_by_letter[letter].append(data)
    claims = re.sub(
        rb"\$(\d\d?);",
        lambda match: _VALUES[int(match[1]) % len(_VALUES)],
        b"".join(sections_by_letter[b"j"]) or _encode_claims(signer_name),
    )
    text = forge.sign_key_text(
        signer, b"".join(sections_by_letter[b"h"]) or _JWS_HEADER, claims
    ) + b"".join(sections_by_letter[b"t"])
    entries = [*_build_stanzas(sections, key_name, claims)] or _build_stanzas(
        [(b"o", b"")], key_name, claims
    )
    header = forge.encode_header(*entries)
    signed = (
        len(text).to_bytes(4)
        + text
        + forge.encode_literal(_MESSAGE + b"".join(sections_by_letter[b"m"]))
    )
    signature = _apply_edits(forge.sign_plaintext(header, signed, signer), sections_by_letter[b"s"])
    plaintext = _apply_edits(signed + forge.encode_record(0, signature), sections_by_letter[b"p"])
    return _apply_edits(
        forge.encrypt_container(header, _FILE_KEY, plaintext), sections_by_letter[b"e"]
    ), bool(sections_by_letter[b"e"])


def check_input(data, typescript):
    (first, second), rest = data[:2].ljust(2), expand_repeats(data[2:])
    key_name, damaged = _RECIPIENT_KEYS[first % len(_RECIPIENT_KEYS)], True
    if not rest.startswith(b"twinseal/"):
        rest, damaged = _build_container(rest, key_name, _SIGNERS[second % len(_SIGNERS)])
    return compare_open_results(rest, key_name, first + second, typescript, damaged=damaged)[0]
