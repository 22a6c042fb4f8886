"""The gateway's client for OpenPGP keys on the key server, which stores them as opaque bytes."""

import base64
import hashlib
from dataclasses import asdict, dataclass, field
from enum import StrEnum

from twinseal.address import canonicalize_address, canonicalize_domain, get_domain
from twinseal.directory.changes import ChangePage
from twinseal.directory.client import DirectoryClient
from twinseal.directory.owner import sign_request
from twinseal.directory.signed import SignedTransport
from twinseal.directory.statements import generate_nonce
from twinseal.errors import AddressError
from twinseal.keys.jose import Json, Statement, StatementType
from twinseal.keys.secret import SecretKey

_Z_BASE_32 = bytes.maketrans(
    b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567", b"ybndrfg8ejkmcpqxot1uwisza345h769"
)
_BINARY_FIELDS = ("public", "secret")


class Source(StrEnum):
    ADMIN = "admin"
    WKD = "wkd"
    AUTOCRYPT = "autocrypt"
    OWN = "own"


@dataclass(frozen=True)
class OpenPgpRecord:
    address: str
    fingerprint: str  # empty once the record has been removed
    source: Source
    public: bytes = field(repr=False)
    # A container, sealed to the domain's key: all of the user's secret keys, concatenated.
    secret: bytes = field(default=b"", repr=False)
    mutual: bool = False
    seen: int = 0  # the date of the Autocrypt header that `mutual` is from
    digest: str = ""  # of the key as last received, to skip unchanged keys
    expires: int = 0  # when a partner's key can no longer be encrypted to; 0 if never or unknown

    def to_json(self) -> Json:
        return asdict(self) | {
            name: base64.b64encode(getattr(self, name)).decode() for name in _BINARY_FIELDS
        }

    @classmethod
    def from_json(cls, members: Json) -> OpenPgpRecord:
        known_members = {
            name: members[name] for name in cls.__dataclass_fields__ if name in members
        }
        known_members["source"] = Source(members["source"])
        binary: Json = {name: base64.b64decode(members[name]) for name in _BINARY_FIELDS}
        return cls(**known_members | binary)


def get_domain_pattern(name: str) -> str:
    """The address under which the key of the whole domain of `name` is stored."""
    return f"*@{get_domain(name)}"


def parse_record_name(text: str) -> str:
    """Return a canonical address, or `*@DOMAIN` for a domain."""
    text = text.strip()
    local_part, _, domain = text.rpartition("@")
    return (
        canonicalize_address(text)
        if local_part
        else get_domain_pattern(canonicalize_domain(domain))
    )


def parse_import_name(text: str) -> str:
    """Keys are looked up by address and then by domain, so any other pattern would never match."""
    name = None if "*" in text.strip().removeprefix("*@") else parse_record_name(text)
    if name is None or ("@" not in text and "." not in name):
        raise AddressError(
            f"{text[:80]!r} is neither one address nor one domain;"
            " write name@example.org, or example.org or '*@example.org' for a whole domain"
        )
    return name


def compute_wkd_hash(address: str) -> str:
    """Hash a canonical `address` as in draft-koch-openpgp-webkey-service section 3.1."""
    digest = hashlib.sha1(address.rpartition("@")[0].encode(), usedforsecurity=False).digest()
    return base64.b32encode(digest).translate(_Z_BASE_32).decode()


def offer_record(directory: DirectoryClient, gateway_key: SecretKey, record: OpenPgpRecord) -> None:
    request = sign_request(gateway_key, "openpgp-offer", record=record.to_json())
    SignedTransport(directory).post_update("/v1/openpgp/offers", request)


def fetch_changes(
    directory: DirectoryClient, gateway_key: SecretKey, change: int
) -> ChangePage[OpenPgpRecord]:
    def parse_page(statement: Statement) -> ChangePage[OpenPgpRecord]:
        records = list(map(OpenPgpRecord.from_json, statement.get_claim("records", list)))
        flags = (statement.get_claim(name, bool) for name in ("starts_over", "is_last"))
        return ChangePage(records, statement.get_claim("change", int), *flags)

    nonce = generate_nonce()
    request = sign_request(gateway_key, "openpgp-changes", since=change, nonce=nonce)
    return directory.verify_response(
        StatementType.OPENPGP,
        directory.transport.post_query("/v1/openpgp/changes", request),
        nonce,
        parse_page,
    )
