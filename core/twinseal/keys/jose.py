"""Statements: compact JWS, always ES256, each kind under a `typ` of its own.

A statement has one legal header, so nothing is negotiated. `joserfc.jws` is not used, because
importing it and `cryptography.x509` is a quarter of the command's start-up time.
"""

import json
from collections.abc import Iterable
from enum import StrEnum
from typing import Any, NamedTuple

from cryptography.hazmat.primitives.asymmetric import ec
from joserfc.errors import JoseError
from joserfc.util import json_b64encode, urlsafe_b64decode, urlsafe_b64encode

from twinseal import limits
from twinseal.errors import BadStatementError
from twinseal.keys import es256

Json = dict[str, Any]

# joserfc raises built-in exceptions when a member has an unexpected JSON type.
PARSE_ERRORS = (JoseError, ValueError, TypeError, KeyError, AttributeError, RecursionError)

# Encoded lengths. The longest payload is a list of domains with thousands of partners.
_MAX_HEADER_BYTES, _MAX_PAYLOAD_BYTES, _MAX_SIGNATURE_BYTES = 512, 4 * limits.MIB, 1024


class StatementType(StrEnum):
    KEY = "twinseal-key-v1"
    CERTIFICATE = "twinseal-certificate-v1"
    REPLY_CERTIFICATE = "twinseal-reply-certificate-v1"
    SUCCESSION = "twinseal-succession-v1"
    DOMAINS = "twinseal-domains-v1"
    ANSWER = "twinseal-answer-v1"
    SIGNER = "twinseal-signer-v1"
    OPENPGP = "twinseal-openpgp-v1"
    REQUEST = "twinseal-request-v1"
    RESPONSE = "twinseal-response-v1"


def sign_claims(typ: StatementType, claims: Json, key: ec.EllipticCurvePrivateKey) -> str:
    signing_input = json_b64encode(_build_header(typ)) + b"." + json_b64encode(claims)
    return (signing_input + b"." + urlsafe_b64encode(es256.sign_data(signing_input, key))).decode()


def _build_header(typ: StatementType) -> Json:
    return {"alg": "ES256", "typ": typ}


class DuplicateMemberError(ValueError):
    """A JSON object names a member twice, and parsers differ on which value counts."""


def build_object(members: list[tuple[str, Any]]) -> Json:
    """An `object_pairs_hook` that refuses duplicates (RFC 7493 section 2.3)."""
    json_object = dict(members)
    if len(json_object) < len(members):
        raise DuplicateMemberError
    return json_object


def parse_json(data: bytes) -> Any:
    """Parse `data` as JavaScript does: 1.0 equals 1, and NaN is an error (`int` raises on it)."""
    return json.loads(
        data.decode(),
        object_pairs_hook=build_object,
        parse_int=_parse_number,
        parse_float=_parse_number,
        parse_constant=int,
    )


def _parse_number(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


class Statement(NamedTuple):
    """A parsed JWS. `claims` are unauthenticated until `verify_signature` has returned."""

    typ: StatementType
    claims: Json
    payload: bytes
    token: bytes

    @classmethod
    def parse(cls, typ: StatementType, token: str) -> Statement:
        try:
            encoded_token = token.encode("ascii")
            encoded_header, encoded_payload, encoded_signature = encoded_token.split(b".", 3)
            if (
                len(encoded_header) > _MAX_HEADER_BYTES
                or len(encoded_payload) > _MAX_PAYLOAD_BYTES
                or len(encoded_signature) > _MAX_SIGNATURE_BYTES
            ):
                raise ValueError
            payload = urlsafe_b64decode(encoded_payload)
            header, claims = parse_json(urlsafe_b64decode(encoded_header)), parse_json(payload)
        except DuplicateMemberError:
            raise BadStatementError(f"the {typ} JWS has a duplicate JSON member") from None
        except PARSE_ERRORS:
            raise BadStatementError(f"not a well-formed {typ} JWS") from None
        if header != _build_header(typ) or not isinstance(claims, dict):
            raise BadStatementError(f"expected a JWS of type {typ} with the algorithm ES256")
        return cls(typ, claims, payload, encoded_token)

    def is_signed_by(self, key: ec.EllipticCurvePublicKey) -> bool:
        signing_input, _, encoded_signature = self.token.rpartition(b".")  # RFC 7515 section 5.2
        try:
            signature = urlsafe_b64decode(encoded_signature)
        except ValueError:
            return False
        return es256.is_signature_valid(signature, signing_input, key)

    def verify_signature(self, key: ec.EllipticCurvePublicKey) -> Statement:
        if not self.is_signed_by(key):
            raise BadStatementError(f"the signature of the {self.typ} JWS is wrong")
        return self

    def get_claim[Value](self, name: str, json_type: type[Value]) -> Value:
        value = self.claims.get(name)
        if type(value) is not json_type:
            raise BadStatementError(f"{name!r} is missing or malformed in the {self.typ} JWS")
        return value

    def get_enum_claim[Choice: StrEnum](self, name: str, choices: Iterable[Choice]) -> Choice:
        for choice in choices:
            if self.claims.get(name) == choice:
                return choice
        raise BadStatementError(f"{name!r} must be one of {', '.join(choices)}")

    def get_optional_claim[Value](self, name: str, json_type: type[Value]) -> Value | None:
        return self.get_claim(name, json_type) if name in self.claims else None
