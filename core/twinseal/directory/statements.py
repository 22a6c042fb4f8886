"""Parsing and verifying the directory's signed statements. No I/O and no clock access."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import accumulate

from twinseal.address import get_domain, strip_subaddress
from twinseal.container.stanzas import Recipient
from twinseal.errors import BadStatementError
from twinseal.keys.jose import Json, Statement, StatementType
from twinseal.keys.public import Kind, PublicKey
from twinseal.keys.secret import SecretKey

MAX_RESPONSE_TTL_SECONDS = 10 * 60
DOCUMENT_TTL_SECONDS = 7 * 86400


class KeyStatus(StrEnum):
    CURRENT = "current"
    RETIRED = "retired"
    COMPROMISED = "compromised"
    UNKNOWN = "unknown"


class Delivery(StrEnum):
    END_TO_END = "end-to-end"
    GATEWAY = "gateway"


class Expansion(StrEnum):
    """How an address with no key of its own stands for other addresses."""

    MEMBERS = "members"  # a group or a leaver: each member gets a copy
    DELEGATES = "delegates"  # a shared mailbox: one copy is sealed to all delegates


def generate_nonce() -> str:
    return os.urandom(16).hex()


def sign_succession(old: SecretKey, new: PublicKey) -> str:
    return old.sign_statement(
        StatementType.SUCCESSION, {"old": old.public.fingerprint, "new": new.token}
    )


def verify_succession(old: PublicKey, token: str) -> PublicKey:
    """Verify the succession `token` against `old`, and return the new key."""
    statement = Statement.parse(StatementType.SUCCESSION, token).verify_signature(old.identity)
    new = PublicKey.parse(statement.get_claim("new", str))
    if (statement.get_claim("old", str), new.kind, new.name) != (
        old.fingerprint,
        old.kind,
        old.name,
    ):
        raise BadStatementError("a key can be succeeded only by one of the same name and kind")
    return new


def verify_chain(first: str, successions: Iterable[str]) -> list[PublicKey]:
    return list(accumulate(successions, verify_succession, initial=PublicKey.parse(first)))


@dataclass(frozen=True)
class DirectoryDocument:
    """The directory's key chain, and the domains that it serves."""

    raw: Json
    chain: tuple[PublicKey, ...]
    own: frozenset[str]
    certifiers: Mapping[str, list[str]]
    nonce: str
    expires: int
    reader: str | None  # the browser reader's URL, if the server has one
    has_link_store: bool
    takes_replies: bool

    @classmethod
    def parse(cls, raw: Json) -> DirectoryDocument:
        """Verify internal consistency only. The caller must find its pinned key in `chain`."""
        chain = verify_chain(raw["first"], raw["successions"])
        if chain[0].kind is not Kind.DIRECTORY:
            raise BadStatementError("the directory's key is of another kind")
        listing = Statement.parse(StatementType.DOMAINS, raw["domains"]).verify_signature(
            chain[-1].identity
        )
        own, certifiers = (
            frozenset(listing.get_claim("own", list)),
            listing.get_claim("domains", dict),
        )
        nonce, expires = listing.get_claim("nonce", str), listing.get_claim("expires", int)
        reader = listing.get_optional_claim("reader", str)
        has_link_store = listing.claims.get("links") is True
        takes_replies = listing.claims.get("replies") is True
        return cls(
            raw,
            tuple(chain),
            own,
            certifiers,
            nonce,
            expires,
            reader,
            has_link_store,
            takes_replies,
        )

    @property
    def key(self) -> PublicKey:
        return self.chain[-1]

    def contains_key(self, fingerprint: str) -> bool:
        return any(key.fingerprint == fingerprint for key in self.chain)

    def certifies_key(self, key: PublicKey) -> bool:
        """Whether the key's own certificate is from a directory of the key's domain."""
        return self._read_certificate(key, get_domain(key.name)) is not None

    def find_author_end(self, key: PublicKey, author: str) -> int | None:
        """The latest Date for which the key's certificate lets it sign for `author`, if it does."""
        claims = self._read_certificate(key, get_domain(author)) or {}
        end = claims.get("author_until")
        return end if claims.get("author") == author and isinstance(end, int) else None

    def _read_certificate(self, key: PublicKey, domain: str) -> Json | None:
        """The claims of the key's certificate, if a directory of `domain` has signed it."""
        try:
            certificate = Statement.parse(StatementType.CERTIFICATE, key.certificate or "")
        except BadStatementError:
            return None
        issuers = map(PublicKey.parse, self.certifiers.get(domain, ()))
        is_valid = certificate.claims.get("fingerprint") == key.fingerprint and any(
            certificate.is_signed_by(issuer.identity) for issuer in issuers
        )
        return certificate.claims if is_valid else None


@dataclass(frozen=True)
class LookupResponse:
    """The result for `address`: `key`, a `withdrawn` reason, or neither if it never had a key."""

    address: str
    expires: float = 0
    key: PublicKey | None = None
    recovery: PublicKey | None = None
    holder: Kind | None = None  # the kind of the current or withdrawn key
    withdrawn: str | None = None
    own: str | None = None  # the fingerprint of the person's own key
    expansion: Expansion | None = None
    direct: LookupResponse | None = None  # for an alias: the result without its owner's key
    delegates: tuple[LookupResponse, ...] = ()  # further readers of the same copy

    @classmethod
    def from_statement(cls, statement: Statement, address: str, now: float) -> LookupResponse:
        direct = cls._parse_direct_claims(statement, address, now)
        if "expansion" in statement.claims:
            return replace(direct, expansion=statement.get_enum_claim("expansion", Expansion))
        if not (owner_text := statement.get_optional_claim("owner_key", str)):
            return direct
        key = PublicKey.parse(owner_text)
        if key.kind is not Kind.PERSON:
            raise BadStatementError("`owner_key` is not a person's key")
        recovery = _parse_recovery_key(statement, "owner_recovery", get_domain(key.name))
        return cls(
            address, direct.expires, key, recovery, key.kind, own=key.fingerprint, direct=direct
        )

    @classmethod
    def _parse_direct_claims(cls, statement: Statement, address: str, now: float) -> LookupResponse:
        expires, own = (
            _compute_expiry(statement, now, address=address),
            statement.get_optional_claim("own", str),
        )
        status = statement.get_claim("status", str)
        if status == "none":
            return cls(address, expires)
        if status == "withdrawn":
            holder, reason = (
                statement.get_enum_claim("holder", Kind),
                statement.get_claim("reason", str),
            )
            if reason not in ("retired", "compromised", "expired"):
                raise BadStatementError("the answer gives an unknown reason")
            return cls(address, expires, holder=holder, withdrawn=reason, own=own)
        key = PublicKey.parse(statement.get_claim("key", str))
        domain = get_domain(address)
        recovery = _parse_recovery_key(statement, "recovery", domain)
        names = {Kind.PERSON: (address, strip_subaddress(address)), Kind.GATEWAY: (domain,)}
        if status != "key" or key.name not in names.get(key.kind, ()):
            raise BadStatementError("the response holds a key for another address or domain")
        return cls(address, expires, key, recovery, key.kind, own=own)

    def to_claims(self) -> Json:
        """The inverse of `from_statement`, without `expansion`, which partners cannot use."""
        if self.direct:
            owner_claims = {"owner_key": self.key, "owner_recovery": self.recovery}
            return self.direct.to_claims() | {n: key.text for n, key in owner_claims.items() if key}
        claims: Json = {"status": "none"}
        if self.key:
            claims = {"status": "key", "key": self.key.text}
            claims |= {"recovery": self.recovery.text} if self.recovery else {}
        elif self.withdrawn:
            claims = {"status": "withdrawn", "holder": self.holder, "reason": self.withdrawn}
        return claims | ({"own": self.own} if self.own else {})

    @property
    def no_key_reason(self) -> str:
        if not self.withdrawn:
            return f"{self.address} has no encryption key; ask them for one"
        owner = self.address if self.holder is Kind.PERSON else get_domain(self.address)
        state = "has expired" if self.withdrawn == "expired" else f"was revoked as {self.withdrawn}"
        return f"the key of {owner} {state}; they need a new one"

    @property
    def public_keys(self) -> list[PublicKey]:
        keys = (key for each in (self, *self.delegates) for key in (each.key, each.recovery))
        return list(dict.fromkeys(filter(None, keys)))

    def build_recipients(self) -> list[Recipient]:
        return [Recipient.of(key, self.address) for key in self.public_keys]


@dataclass(frozen=True)
class SignerRecord:
    status: KeyStatus
    expires: float = 0
    certificate: str | None = None
    succession: str | None = None
    ended: int | None = None  # a retired key is trusted for mail dated up to this time

    @classmethod
    def from_statement(
        cls, statement: Statement, fingerprint: str, domain: str, now: float
    ) -> SignerRecord:
        status, ended = (
            statement.get_enum_claim("status", KeyStatus),
            statement.get_optional_claim("ended", int),
        )
        if status is KeyStatus.RETIRED and ended is None:
            ended = int(now)  # the upper bound
        return cls(
            status,
            _compute_expiry(statement, now, fingerprint=fingerprint, domain=domain),
            statement.get_optional_claim("certificate", str),
            statement.get_optional_claim("succession", str),
            ended,
        )

    def to_claims(self) -> Json:
        optional = {
            "certificate": self.certificate,
            "succession": self.succession,
            "ended": self.ended,
        }
        return {"status": self.status} | {name: value for name, value in optional.items() if value}


def _parse_recovery_key(statement: Statement, claim: str, domain: str) -> PublicKey | None:
    key = PublicKey.parse(text) if (text := statement.get_optional_claim(claim, str)) else None
    if key and (key.kind, key.name) != (Kind.RECOVERY, domain):
        raise BadStatementError("the response holds a key for another address or domain")
    return key


def _compute_expiry(statement: Statement, now: float, **expected_claims: str) -> float:
    if any(statement.claims.get(name) != value for name, value in expected_claims.items()):
        raise BadStatementError("the response does not match the request")
    # The nonce proves freshness. The lifetime only bounds caching, independent of clock skew.
    lifetime = statement.get_claim("expires", int) - (
        statement.get_optional_claim("issued", int) or now
    )
    return now + min(max(lifetime, 0), MAX_RESPONSE_TTL_SECONDS)
