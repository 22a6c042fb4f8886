"""A public key: a name and its JWKs, in a JWS signed by the key itself."""

import re
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import lru_cache
from itertools import combinations
from typing import cast

from cryptography.hazmat.primitives.asymmetric import ec

from twinseal import limits
from twinseal.address import canonicalize_address, canonicalize_domain
from twinseal.digest import compute_sha256
from twinseal.errors import AddressError, BadKeyError, BadStatementError
from twinseal.keys.jose import Statement, StatementType
from twinseal.keys.material import Algorithm, PublicMaterial, load_public_material

_MAX_TIMESTAMP = 253402300799  # the end of the year 9999
_KEY_TEXT = re.compile(r"[\w.-]+(?:~[!-~]+)?", re.ASCII)


class Kind(StrEnum):
    PERSON = "person"
    GATEWAY = "gateway"
    RECOVERY = "recovery"
    DIRECTORY = "directory"
    ANONYMOUS = "anonymous"

    @property
    def signs_mail(self) -> bool:
        return self in (Kind.PERSON, Kind.GATEWAY, Kind.ANONYMOUS)

    @property
    def receives_mail(self) -> bool:
        return self in (Kind.PERSON, Kind.GATEWAY, Kind.RECOVERY)

    def canonicalize_name(self, text: str) -> str:
        if self is Kind.ANONYMOUS:
            return ""
        return canonicalize_address(text) if self is Kind.PERSON else canonicalize_domain(text)


class Scheme(StrEnum):
    HYBRID = "hybrid"
    POST_QUANTUM = "post-quantum"
    ECC = "ecc"
    RSA = "rsa"

    @property
    def is_baseline(self) -> bool:
        """Whether this is a single-layer scheme, which exists only for comparison."""
        return len(LAYERS[self]) == 1


class Role(StrEnum):
    """The purpose of each JWK in a key."""

    IDENTITY = "identity"
    SIGN = "sign"
    KEM = "kem"
    RSA = "rsa"


LAYERS = {
    Scheme.HYBRID: {Role.KEM: Algorithm.P256, Role.RSA: Algorithm.RSA},
    Scheme.POST_QUANTUM: {Role.KEM: Algorithm.MLKEM768_X25519, Role.RSA: Algorithm.RSA},
    Scheme.ECC: {Role.KEM: Algorithm.P256},
    Scheme.RSA: {Role.RSA: Algorithm.RSA},
}


def get_roles(kind: Kind, scheme: Scheme | None) -> dict[Role, tuple[Algorithm, ...]]:
    """Return the JWK roles for `kind` and `scheme`, with the allowed algorithms of each."""
    roles: dict[Role, tuple[Algorithm, ...]] = {Role.IDENTITY: (Algorithm.P256,)}
    if kind.signs_mail:
        roles[Role.SIGN] = (Algorithm.P256, Algorithm.RSA)
    if scheme:
        roles |= {role: (algorithm,) for role, algorithm in LAYERS[scheme].items()}
    return roles


@dataclass(frozen=True)
class PublicKey:
    """Equality is by `fingerprint`. This class does not verify `certificate`."""

    fingerprint: str
    kind: Kind = field(compare=False)
    name: str = field(compare=False)
    scheme: Scheme | None = field(compare=False)
    created: int = field(compare=False)
    expires: int | None = field(compare=False)
    token: str = field(compare=False, repr=False)
    identity: ec.EllipticCurvePublicKey = field(compare=False, repr=False)
    material: dict[Role, PublicMaterial] = field(compare=False, repr=False)
    certificate: str | None = field(compare=False, repr=False, default=None)

    @classmethod
    def parse(cls, text: str) -> PublicKey:
        """Parse `KEY` or `KEY~CERTIFICATE`, and validate the key and its self-signature."""
        if len(text) > limits.KEY_BYTES:
            raise BadKeyError("a public key is limited to 64 KiB")
        if not _KEY_TEXT.fullmatch(text):
            raise BadKeyError("not a Twinseal public key: it is not a well-formed JWS")
        token, _, certificate = text.partition("~")
        try:
            key = _parse_token(token)
        except (BadStatementError, AddressError) as error:
            raise BadKeyError(f"not a Twinseal public key: {error}") from None
        return key.with_certificate(certificate) if certificate else key

    @property
    def text(self) -> str:
        return f"{self.token}~{self.certificate}" if self.certificate else self.token

    def with_certificate(self, certificate: str) -> PublicKey:
        certified = replace(self, certificate=certificate)
        if len(certified.text) > limits.KEY_BYTES:
            raise BadKeyError("a public key is limited to 64 KiB, with its certificate")
        return certified

    def has_expired(self, now: float) -> bool:
        return self.expires is not None and now >= self.expires


def format_fingerprint(fingerprint: str) -> str:
    """Format `fingerprint` in groups of eight digits, for visual comparison."""
    return " ".join(fingerprint[offset : offset + 8] for offset in range(0, len(fingerprint), 8))


@lru_cache(maxsize=256)
def _parse_token(token: str) -> PublicKey:
    statement = Statement.parse(StatementType.KEY, token)
    if statement.payload.count(b"[") + statement.payload.count(b"{") > limits.KEY_BRACKETS:
        raise BadKeyError("a public key is limited to 512 opening brackets")
    kind = statement.get_enum_claim("kind", Kind)
    scheme = statement.get_enum_claim("scheme", Scheme) if kind.receives_mail else None
    name = statement.get_claim("name", str)
    if name != kind.canonicalize_name(name):
        raise BadKeyError(f"the name in the key must be spelt {kind.canonicalize_name(name)!r}")
    created, expires = (
        statement.get_claim("created", int),
        statement.get_optional_claim("expires", int),
    )
    if not all(0 <= time <= _MAX_TIMESTAMP for time in (created, expires or 0)):
        raise BadKeyError("a date in the key is out of range")

    roles = get_roles(kind, scheme)
    if any(role in statement.claims and role not in roles for role in Role):
        raise BadKeyError("the key holds a JWK that its kind or scheme has no use for")
    material = {
        role: load_public_material(role, statement.get_claim(role, dict), roles[role])
        for role in roles
    }
    if any(one == other for one, other in combinations(material.values(), 2)):
        raise BadKeyError("the key uses one JWK for two purposes")
    identity = cast(ec.EllipticCurvePublicKey, material[Role.IDENTITY])
    statement.verify_signature(identity)
    fingerprint = compute_sha256(statement.payload).hex()
    return PublicKey(fingerprint, kind, name, scheme, created, expires, token, identity, material)
