"""The gateway's client for S/MIME certificates on the key server, which never parses them."""

import base64
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from enum import StrEnum

from twinseal.directory.admin import AdminClient
from twinseal.directory.changes import ChangePage
from twinseal.directory.client import DirectoryClient
from twinseal.directory.owner import sign_request
from twinseal.directory.signed import SignedTransport
from twinseal.keys.jose import Json
from twinseal.keys.secret import SecretKey

TRUSTED_NAME = "*"  # of a CA that is trusted for every domain but the local ones


class Role(StrEnum):
    IMPORTED = "imported"  # a partner's, from an admin
    LEARNED = "learned"  # a partner's, from verified mail
    TRUSTED = "trusted-ca"
    INTERMEDIATE = "intermediate-ca"  # completes paths to a trusted CA
    OWN = "own"  # a local user's or domain's, from an admin
    ISSUED = "issued"  # a local user's, from the site's CA
    RETIRED = "retired"  # a local one that only decrypts
    REQUEST = "request"  # a local key whose certificate has not arrived
    SITE_CA = "site-ca"
    REMOVED = "removed"  # a tombstone, which also stops the certificate being learned again

    @property
    def is_trust_setting(self) -> bool:
        return self in (Role.TRUSTED, Role.INTERMEDIATE)

    @property
    def can_decrypt(self) -> bool:
        return self in (Role.OWN, Role.ISSUED, Role.RETIRED)

    @property
    def has_secret(self) -> bool:
        return self.can_decrypt or self in (Role.REQUEST, Role.SITE_CA)


@dataclass(frozen=True)
class SmimeRecord:
    name: str  # an address or a domain
    fingerprint: str  # SHA-256 of the certificate, or of a request's public key
    role: Role
    public: str = field(default="", repr=False)  # PEM: the certificate, then its issuers
    secret: bytes = field(default=b"", repr=False)  # PKCS#8, sealed to the domain's key
    expires: int = 0  # 0 if mail does not depend on a renewal

    def to_json(self) -> Json:
        return asdict(self) | {"secret": base64.b64encode(self.secret).decode()}

    @classmethod
    def from_json(cls, members: Json) -> SmimeRecord:
        known_members = {name: members[name] for name in cls.__dataclass_fields__}
        converted: Json = {
            "role": Role(members["role"]),
            "secret": base64.b64decode(members["secret"]),
        }
        return cls(**known_members | converted)


def find_last_records(records: Iterable[SmimeRecord]) -> list[SmimeRecord]:
    """Those whose expiry matters, since no other record takes their place."""
    last_records = {}
    for record in sorted(records, key=lambda each: each.expires):
        is_authority = record.role.is_trust_setting or record.role is Role.SITE_CA
        last_records[record.name, record.fingerprint if is_authority else ""] = record
    return [each for each in last_records.values() if each.expires]


def list_records(admin: AdminClient, name: str | None = None) -> Iterator[SmimeRecord]:
    cursor: Json = {}
    while page := admin.list_items("smime", name=name, **cursor):
        yield from map(SmimeRecord.from_json, page)
        cursor = {"after": page[-1]["name"], "after_fingerprint": page[-1]["fingerprint"]}


def offer_record(directory: DirectoryClient, gateway_key: SecretKey, record: SmimeRecord) -> None:
    request = sign_request(gateway_key, "smime-offer", record=record.to_json())
    SignedTransport(directory).post_update("/v1/smime/offers", request)


def fetch_changes(
    directory: DirectoryClient, gateway_key: SecretKey, change: int
) -> ChangePage[SmimeRecord]:
    request = sign_request(gateway_key, "smime-changes", since=change)
    page = SignedTransport(directory).post_query("/v1/smime/changes", request)
    records = list(map(SmimeRecord.from_json, page["records"]))
    return ChangePage(records, page["change"], page["starts_over"], page["is_last"])
