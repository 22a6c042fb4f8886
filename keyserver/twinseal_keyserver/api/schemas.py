"""Field types, bodies and errors that the routes share."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from twinseal import limits
from twinseal.address import canonicalize_address, canonicalize_domain, canonicalize_name
from twinseal_keyserver.auth.proofs import NONCE

_MAX_ADDRESS_LENGTH = 320


_BoundedName = Annotated[str, Field(max_length=_MAX_ADDRESS_LENGTH)]
Address = Annotated[
    _BoundedName, AfterValidator(canonicalize_address), Field(examples=["alice@a.test"])
]
Domain = Annotated[_BoundedName, AfterValidator(canonicalize_domain), Field(examples=["a.test"])]
Name = Annotated[
    _BoundedName, AfterValidator(canonicalize_name), Field(description="Address or domain.")
]
Fingerprint = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Nonce = Annotated[str, Field(pattern=NONCE, examples=["Zm9yIGV4YW1wbGUgb25seQ"])]
KeyText = Annotated[str, Field(max_length=limits.KEY_BYTES, description="A public key's text.")]
Token = Annotated[str, Field(max_length=2 * limits.KEY_BYTES, description="A compact JWS.")]
Base64 = Annotated[
    str,
    Field(
        max_length=68 * limits.KIB,
        pattern="^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$",
    ),
]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Proof(Body):
    proof: Token


class Document(BaseModel):
    first: str
    successions: list[str]
    domains: str


class Signed(BaseModel):
    answer: str


class Revoked(BaseModel):
    successors: list[str] = Field(description="The later keys that were revoked with it.")


class Page[Item](BaseModel):
    items: list[Item]


class Error(BaseModel):
    detail: str


ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Error, "description": "Refused; `detail` names the cause."},
    503: {"model": Error, "description": "The database, a partner or the MTA is unavailable."},
}
