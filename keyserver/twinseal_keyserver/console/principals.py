"""Who is signed in and what they may do. Grants are read from the settings on every request."""

import hmac
from collections.abc import Callable
from dataclasses import dataclass

from twinseal.address import get_domain
from twinseal.keys.jose import Json
from twinseal_keyserver.console.settings import Grant, OidcSettings, Role
from twinseal_keyserver.errors import ForbiddenError
from twinseal_keyserver.settings import KeyServerSettings


@dataclass(frozen=True)
class Principal:
    name: str
    role: Role
    domains: list[str] | None  # None is every domain
    hidden_domains: frozenset[str]  # the server's other domains

    @property
    def actor(self) -> str:
        """The name in the audit log. An admin's token has the same one in `twinseal keys`."""
        return f"{self.role} {self.name}"

    @property
    def is_admin(self) -> bool:
        return self.role is Role.ADMIN

    @property
    def is_site_admin(self) -> bool:
        """Whether they may change what all domains share."""
        return self.is_admin and not self.hidden_domains

    def can_see(self, name: str) -> bool:
        return get_domain(name) not in self.hidden_domains

    def check_visible(self, name: str) -> None:
        if not self.can_see(name):
            raise ForbiddenError(f"{name} is not in your domains, {', '.join(self.domains or ())}")


def find_token_principal(
    settings: KeyServerSettings, is_match: Callable[[str], bool]
) -> Principal | None:
    """Return the holder of the first configured token for which `is_match` is true."""
    assert settings.console
    for name, token in settings.admins.items():
        if is_match(token):
            return _build_principal(settings, name, Grant(role=Role.ADMIN))
    for grant in settings.console.tokens:
        if is_match(grant.token):
            return _build_principal(settings, grant.name, grant)
    return None


def is_same_secret(first: str, second: str) -> bool:
    return hmac.compare_digest(first.encode(), second.encode())


def find_oidc_principal(settings: KeyServerSettings, identity: Json) -> Principal | None:
    """Apply the first grant that matches `identity`, which `OidcClient` returned."""
    oidc: OidcSettings | None = settings.console.oidc if settings.console else None
    for grant in oidc.grants if oidc and oidc.issuer == identity["issuer"] else ():
        if (
            grant.group in identity["groups"]
            or grant.subject == identity["subject"]
            or (grant.email and grant.email == identity["email"])
        ):
            return _build_principal(settings, identity["name"], grant)
    return None


def _build_principal(settings: KeyServerSettings, name: str, grant: Grant) -> Principal:
    hidden_domains = frozenset(settings.domains) - set(grant.domains or settings.domains)
    return Principal(name, grant.role, grant.domains, hidden_domains)
