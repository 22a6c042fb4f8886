"""The `[console]` table of keyserver.toml."""

from enum import StrEnum
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from twinseal.config import (
    Address,
    Domain,
    Endpoint,
    HostPort,
    SecretFromFile,
    Settings,
    case_insensitive,
)
from twinseal.directory.settings import CaFile
from twinseal.directory.transport import is_loopback

DEFAULT_ENDPOINT = Endpoint("127.0.0.1", 8444)


class Role(StrEnum):
    ADMIN = "admin"
    HELPDESK = "helpdesk"


def _validate_https_url(url: str) -> str:
    parts = urlsplit(url := url.strip())
    if parts.scheme != "https" or not parts.hostname or parts.query or parts.fragment:
        raise ValueError("must be a URL that starts with https://")
    return url


def _validate_origin(url: str) -> str:
    url = _validate_https_url(url).rstrip("/")
    if urlsplit(url).path:
        raise ValueError("must have no path, like https://mail.example.org:8444")
    return url


class Grant(Settings):
    role: Annotated[Role, case_insensitive]
    domains: Annotated[list[Domain], Field(min_length=1)] | None = None


class TokenGrant(Grant):
    name: str = Field(pattern=r"^\P{C}+$", max_length=100)
    token: SecretFromFile = Field(alias="token_file", repr=False)


class OidcGrant(Grant):
    group: str | None = None
    email: Address | None = None
    subject: str | None = None

    @model_validator(mode="after")
    def _require_one_selector(self) -> Self:
        if sum(map(bool, (self.group, self.email, self.subject))) != 1:
            raise ValueError("give exactly one of group, email and subject")
        return self


class OidcSettings(Settings):
    issuer: Annotated[str, AfterValidator(_validate_https_url)]
    client_id: str = Field(min_length=1)
    client_secret: SecretFromFile = Field(alias="client_secret_file", repr=False)
    ca_file: CaFile | None = None
    scopes: list[str] = Field(default=["email", "profile"])
    groups_claim: str = "groups"
    grants: list[OidcGrant] = Field(alias="grant", min_length=1)


class ConsoleSettings(Settings):
    listen: HostPort = Field(default=str(DEFAULT_ENDPOINT), validate_default=True)
    url: Annotated[str, AfterValidator(_validate_origin)] | None = None
    behind_tls_proxy: bool = False
    idle_seconds: int = Field(default=1800, ge=1, le=86400)
    session_seconds: int = Field(default=8 * 3600, ge=1, le=7 * 86400)
    gateways: list[HostPort] = Field(default=[])
    tokens: list[TokenGrant] = Field(default=[], alias="token")
    oidc: OidcSettings | None = None

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.behind_tls_proxy and not is_loopback(self.listen.host):
            raise ValueError("with behind_tls_proxy, listen must be a loopback address")
        if self.oidc and not self.url:
            raise ValueError("[console.oidc] needs url, to which the provider sends people back")
        return self

    @property
    def grants(self) -> list[Grant]:
        return [*self.tokens, *(self.oidc.grants if self.oidc else ())]
