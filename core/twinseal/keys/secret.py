"""A secret key: a public key with the private members of each of its JWKs."""

import time
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

from cryptography.hazmat.primitives.asymmetric import ec

from twinseal.errors import BadKeyError
from twinseal.keys import jose
from twinseal.keys.jose import Json, Statement, StatementType
from twinseal.keys.material import (
    Algorithm,
    PrivateMaterial,
    extract_public_jwk,
    generate_jwk,
    load_private_material,
    require_private_members,
)
from twinseal.keys.public import Kind, PublicKey, Role, Scheme, get_roles

DAY_SECONDS = 86400
DEFAULT_LIFETIME_DAYS = 3 * 365


@dataclass(frozen=True)
class SecretKey:
    public: PublicKey
    jwks: dict[Role, Json] = field(repr=False)

    @classmethod
    def generate(
        cls,
        name: str,
        kind: Kind = Kind.PERSON,
        scheme: Scheme = Scheme.HYBRID,
        signing: Algorithm = Algorithm.P256,
        lifetime_days: float | None = DEFAULT_LIFETIME_DAYS,
    ) -> SecretKey:
        now = int(time.time())
        claims: Json = {"kind": kind, "name": kind.canonicalize_name(name), "created": now}
        if lifetime_days is not None:
            claims["expires"] = now + int(lifetime_days * DAY_SECONDS)
        if kind.receives_mail:
            claims["scheme"] = scheme
        jwks = {
            role: generate_jwk(signing if role is Role.SIGN else algorithms[0])
            for role, algorithms in get_roles(kind, claims.get("scheme")).items()
        }
        claims |= {role: extract_public_jwk(jwk) for role, jwk in jwks.items()}
        identity = load_private_material(Role.IDENTITY, jwks[Role.IDENTITY])
        token = _sign_claims(StatementType.KEY, claims, identity)
        return cls(PublicKey.parse(token), jwks)

    @classmethod
    def from_json(cls, entry: Json) -> SecretKey:
        public = PublicKey.parse(entry["public"])
        published = Statement.parse(StatementType.KEY, public.token).claims
        jwks = {role: entry[role] for role in public.material}
        for role, jwk in jwks.items():
            if extract_public_jwk(jwk) != extract_public_jwk(published[role]):
                raise BadKeyError(f"the secret {role} key does not belong to its public key")
            require_private_members(role, jwk)
        return cls(public, jwks)

    def to_json(self) -> Json:
        return {"public": self.public.text} | {role.value: jwk for role, jwk in self.jwks.items()}

    @cached_property
    def material(self) -> dict[Role, PrivateMaterial]:
        return {role: load_private_material(role, jwk) for role, jwk in self.jwks.items()}

    def sign_statement(self, typ: StatementType, claims: Json) -> str:
        return _sign_claims(typ, claims, self.material[Role.IDENTITY])


def _sign_claims(typ: StatementType, claims: Json, identity: PrivateMaterial) -> str:
    return jose.sign_claims(typ, claims, cast(ec.EllipticCurvePrivateKey, identity))
