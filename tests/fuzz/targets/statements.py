"""A key server's responses: the input is a statement's claims, which a partner could sign."""

import json
import time
from contextlib import suppress
from functools import cache

from fuzz.inputs import expand_repeats, require_invariant
from fuzz.targets import keys
from fuzz.targets.opening import KEYS
from twinseal.directory.client import _VERIFICATION_ERRORS
from twinseal.directory.statements import (
    MAX_RESPONSE_TTL_SECONDS,
    DirectoryDocument,
    LookupResponse,
    SignerRecord,
)
from twinseal.keys.jose import Statement, StatementType
from twinseal.keys.public import Kind
from twinseal.keys.secret import SecretKey

DICTIONARY = [
    *keys.DICTIONARY,
    *(b"$ALICE", b"$GATEWAY", b"$RECOVERY", b'"owner_key":"$ALICE",', b'"expansion":"x",'),
    *(b"none", b"key", b"withdrawn", b"retired", b'"issued":1,', b'"ended":1,', b"9" * 400),
]
_ADDRESS, _DOMAIN = "alice@a.test", "a.test"
_KEY_NAMES = {b"$ALICE": "alice", b"$GATEWAY": "gateway", b"$RECOVERY": "recovery"}


@cache
def _get_directory_key():
    return SecretKey.generate(_DOMAIN, Kind.DIRECTORY)


def generate_seeds():
    common = {"nonce": "n", "issued": 2_000_000_000, "expires": 2_000_000_300}
    claims = [
        {"address": _ADDRESS, "status": "key", "key": "$ALICE", "recovery": "$RECOVERY"},
        {"address": _ADDRESS, "status": "key", "key": "$GATEWAY", "own": "ab"},
        {"address": _ADDRESS, "status": "withdrawn", "holder": "person", "reason": "expired"},
        {"address": _ADDRESS, "status": "none"},
        {"fingerprint": "ab", "domain": _DOMAIN, "status": "retired", "ended": 5},
        {
            "own": [_DOMAIN],
            "domains": {_DOMAIN: ["ab"]},
            "reader": "https://a.test/",
            "links": True,
        },
    ]
    return [json.dumps(common | each).encode() for each in claims]


def check_input(data, typescript):
    payload, key, now = expand_repeats(data), _get_directory_key(), time.time()
    for placeholder, name in _KEY_NAMES.items():
        payload = payload.replace(placeholder, KEYS[name].public.text.encode(), 4)
    token, outcome = keys.sign_payload(StatementType.DOMAINS, payload, key), "invalid"
    raw = {"first": key.public.text, "successions": [], "domains": token}
    typescript.call_function("parseStatement", json.dumps(raw).encode())
    with suppress(*_VERIFICATION_ERRORS):
        DirectoryDocument.parse(raw)
        outcome = "a directory"
    with suppress(*_VERIFICATION_ERRORS):
        SignerRecord.from_statement(
            Statement.parse(StatementType.DOMAINS, token), "ab", _DOMAIN, now
        )
        outcome = "a signer"
    with suppress(*_VERIFICATION_ERRORS):
        statement = Statement.parse(StatementType.DOMAINS, token)
        response = LookupResponse.from_statement(statement, _ADDRESS, now)
        is_bounded = response.expires <= now + MAX_RESPONSE_TTL_SECONDS
        require_invariant(is_bounded, "a response is cached for too long")
        outcome = "a key" if response.key else "no key"
    return outcome
