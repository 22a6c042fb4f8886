"""The settings in keyserver.toml."""

import ipaddress
import smtplib
import ssl
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import quote

from pydantic import AfterValidator, Field, IPvAnyNetwork, model_validator

from twinseal import limits
from twinseal.address import get_domain
from twinseal.config import (
    Address,
    Domain,
    HostPort,
    ProcessSettings,
    RelativePath,
    SecretFromFile,
    Settings,
)
from twinseal.directory.transport import is_loopback
from twinseal.service.hops import Hop
from twinseal.service.smtp_login import authenticate_smtp
from twinseal_keyserver.accounts.ldap.settings import LdapSettings
from twinseal_keyserver.console.settings import ConsoleSettings
from twinseal_keyserver.links.settings import LinkSettings
from twinseal_keyserver.replies.settings import ReplySettings
from twinseal_keyserver.web.reader import validate_reader_url as validate_url

# A node's share of PostgreSQL's default of 100 connections, of which 3 are reserved: six nodes fit.
_POSTGRES_CONNECTIONS = 16
_WORKER_CONNECTIONS = _POSTGRES_CONNECTIONS - 1  # the supervisor has one, for metrics
_MIN_POOL_SIZE = 2  # a blocked writer may occupy one connection


class MailSettings(Settings):
    """A login on the site's mail server."""

    server: HostPort
    sender: Address
    password: SecretFromFile = Field(alias="password_file", repr=False)
    ca_file: RelativePath | None = None
    starttls: bool = True

    @model_validator(mode="after")
    def _check_starttls(self) -> Self:
        if not (self.starttls or is_loopback(self.server.host)):
            raise ValueError("starttls can be off only for a loopback address")
        return self

    def log_in(self, smtp: smtplib.SMTP) -> None:
        if self.starttls:
            smtp.starttls(context=ssl.create_default_context(cafile=self.ca_file))
        authenticate_smtp(smtp, self.sender, self.password)


class TlsSettings(Settings):
    certificate: RelativePath
    key: RelativePath


class TrackingSettings(Settings):
    enabled: bool = True
    retention_days: float = Field(default=30, gt=0, le=3650)
    secret: SecretFromFile | None = Field(default=None, alias="secret_file", repr=False)


class KeyServerSettings(ProcessSettings):
    domains: list[Domain] = Field(min_length=1)
    listen: HostPort
    tls: TlsSettings | None = None
    behind_tls_proxy: bool = False
    database: str | None = Field(default=None, repr=False)
    sqlite_file: RelativePath = Field(default=Path("keyserver.db"), validate_default=True)
    directory_secret: SecretFromFile = Field(alias="directory_secret_file", repr=False)
    admins: dict[str, SecretFromFile] = Field(default={}, repr=False)
    mail: MailSettings
    gateway: Hop | None = None
    replies: ReplySettings | None = None
    ldap: LdapSettings | None = None
    console: ConsoleSettings | None = None
    tracking: TrackingSettings = Field(default_factory=TrackingSettings)
    addon: RelativePath | None = None
    reader_url: Annotated[str, AfterValidator(validate_url)] | None = None
    reader_page: RelativePath | None = None
    links: LinkSettings | None = None
    answer_seconds: int = Field(default=300, ge=2, le=600)
    code_seconds: int = Field(default=3600, ge=1, le=86400)
    mails_per_address_hour: int = Field(default=5, ge=1)
    mails_per_client_hour: int = Field(default=1000, ge=1)
    lookups_per_client_hour: int = Field(default=3000, ge=limits.RECIPIENTS)
    unlimited_networks: list[IPvAnyNetwork] = Field(default=[])
    client_timeout_seconds: float = Field(default=20, ge=1, le=60)
    allow_baseline_schemes: bool = False

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if not self.tls and not (self.behind_tls_proxy and is_loopback(self.listen.host)):
            raise ValueError("give [tls], or listen on loopback with behind_tls_proxy = true")
        if get_domain(self.mail.sender) not in self.domains:
            raise ValueError("mail.sender must be in one of the domains")
        if self.links and not self.reader_url:
            raise ValueError("[links] needs reader_url, the page that a link opens")
        return self

    @model_validator(mode="after")
    def _check_console(self) -> Self:
        if not (console := self.console):
            return self
        if not (self.tls or is_loopback(console.listen.host)):
            raise ValueError("console.listen must be a loopback address, unless there is [tls]")
        granted = {domain for each in console.grants for domain in each.domains or ()}
        if unknown := sorted(granted - set(self.domains)):
            raise ValueError(f"[console] grants {unknown[0]}, which is not one of the domains")
        tokens = [each.token for each in console.tokens]
        if len(set(tokens) - set(self.admins.values())) < len(tokens):
            raise ValueError("each [[console.token]] needs a token of its own")
        return self

    def is_unlimited_client(self, host: str) -> bool:
        if self.unlimited_networks:
            with suppress(ValueError):
                address = ipaddress.ip_address(host)
                address = getattr(address, "ipv4_mapped", None) or address
                return any(address in network for network in self.unlimited_networks)
        return False

    @property
    def worker_count(self) -> int:
        if self.workers or self.database_url.strip().startswith("sqlite"):
            return super().worker_count
        return min(super().worker_count, _WORKER_CONNECTIONS // (_MIN_POOL_SIZE + 1))

    @property
    def pool_size(self) -> int:
        """The size of each worker's PostgreSQL connection pool."""
        share = _WORKER_CONNECTIONS // self.worker_count
        return max(share - self.tracking_pool_size, _MIN_POOL_SIZE)

    @property
    def tracking_pool_size(self) -> int:
        """Tracking has a pool of its own, so that it cannot use up the connections of look-ups."""
        return min(max(_WORKER_CONNECTIONS // self.worker_count // 3, 1), 3)

    @property
    def tracking_file(self) -> Path:
        return self.sqlite_file.with_name(f"{self.sqlite_file.name}.tracking")

    @property
    def tracking_sqlite_url(self) -> str:
        return f"sqlite:///{quote(str(self.tracking_file))}"

    @property
    def tracking_url(self) -> str:
        is_sqlite = self.database_url.strip().startswith("sqlite")
        return self.tracking_sqlite_url if is_sqlite else self.database_url

    @property
    def database_url(self) -> str:
        return self.database or self.sqlite_url

    @property
    def sqlite_url(self) -> str:
        return f"sqlite:///{quote(str(self.sqlite_file))}"
