"""Statements against joserfc's JWS implementation."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from joserfc import jws
from joserfc.jwk import ECKey
from joserfc.util import urlsafe_b64decode, urlsafe_b64encode

from twinseal.errors import BadStatementError
from twinseal.keys.jose import PARSE_ERRORS, Statement, StatementType, sign_claims

TYPE, CLAIMS = StatementType.ANSWER, {"address": "zoë@a.test", "expires": 1}
HEADER = {"alg": "ES256", "typ": TYPE}
KEY = ECKey.generate_key("P-256")
TOKEN = jws.serialize_compact(HEADER, json.dumps(CLAIMS), KEY)


def is_accepted(token):
    try:
        return Statement.parse(TYPE, token).is_signed_by(KEY.public_key)
    except BadStatementError:
        return False


def is_accepted_by_joserfc(token):
    try:
        return jws.deserialize_compact(token, KEY).protected == HEADER
    except PARSE_ERRORS:
        return False


def test_each_implementation_verifies_the_token_of_the_other():
    verified = jws.deserialize_compact(sign_claims(TYPE, CLAIMS, KEY.private_key), KEY)
    assert (verified.protected, json.loads(verified.payload)) == (HEADER, CLAIMS)
    assert Statement.parse(TYPE, TOKEN).verify_signature(KEY.public_key).claims == CLAIMS


def test_token_of_another_key_is_rejected():
    assert not is_accepted(sign_claims(TYPE, CLAIMS, ECKey.generate_key("P-256").private_key))


@given(st.integers(0, len(TOKEN)), st.integers(0, 2), st.text("AQgw_-+/=. \né", max_size=2))
def test_edited_token_gets_the_same_result_as_from_joserfc(index, removed_count, inserted):
    token = TOKEN[:index] + inserted + TOKEN[index + removed_count :]
    assert is_accepted(token) == is_accepted_by_joserfc(token) == (token == TOKEN)


@pytest.mark.parametrize(
    "alter_signature",
    [
        lambda signature: b"",
        lambda signature: bytes(64),
        lambda signature: signature[:32] + b"\0" + signature[32:],
        lambda signature: signature + b"\0",
    ],
    ids=["empty", "zero", "s with a leading zero", "trailing byte"],
)
def test_malformed_signature_is_rejected(alter_signature):
    signing_input, _, encoded = TOKEN.encode().rpartition(b".")
    signature = alter_signature(urlsafe_b64decode(encoded))
    assert not is_accepted((signing_input + b"." + urlsafe_b64encode(signature)).decode())


@pytest.mark.parametrize("changes", [{"alg": "none"}, {"alg": "HS256"}, {"b64": False}])
def test_other_header_is_rejected_when_parsed(changes):
    header = urlsafe_b64encode(json.dumps(HEADER | changes).encode()).decode()
    with pytest.raises(BadStatementError, match="with the algorithm ES256"):
        Statement.parse(TYPE, header + TOKEN[TOKEN.index(".") :])


def test_payload_past_4_mib_is_rejected():
    assert is_accepted(sign_claims(TYPE, {"text": "a" * 3_000_000}, KEY.private_key))
    assert not is_accepted(sign_claims(TYPE, {"text": "a" * 3_200_000}, KEY.private_key))
