"""Sign-in by OpenID Connect: the code flow with PKCE and a nonce. Authlib validates the tokens."""

import logging
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth

from twinseal.address import canonicalize_address
from twinseal.errors import AddressError
from twinseal.keys.jose import Json
from twinseal_keyserver.console.settings import OidcSettings
from twinseal_keyserver.errors import ForbiddenError, UnavailableError

log = logging.getLogger("twinseal.keyserver")
_TIMEOUT_SECONDS = 10
_MAX_NAME_LENGTH = 320


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except AuthlibBaseError as error:
        log.warning("OpenID Connect sign-in failed: %r", str(error))
        raise ForbiddenError(f"the provider's answer was not accepted ({error.error})") from None
    except (httpx2.HTTPError, ValueError, KeyError) as error:
        log.warning("the OpenID Connect provider is unavailable: %r", error)
        cause = "the identity provider cannot be reached; the key server's log has the cause"
        raise UnavailableError(cause) from None


class OidcClient:
    def __init__(self, settings: OidcSettings, redirect_uri: str) -> None:
        self._settings = settings
        self._redirect_uri = redirect_uri
        self._client = OAuth().register(
            "provider",
            client_id=settings.client_id,
            client_secret=settings.client_secret,
            server_metadata_url=f"{settings.issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={
                "scope": " ".join(dict.fromkeys(["openid", *settings.scopes])),
                "code_challenge_method": "S256",
                "verify": ssl.create_default_context(cafile=settings.ca_file),
                "timeout": _TIMEOUT_SECONDS,
            },
        )

    async def create_authorization(self) -> Json:
        """Return the provider's `url`, and the `state`, `nonce` and `code_verifier` to keep."""
        with _translate_errors():
            issuer = (await self._client.load_server_metadata())["issuer"]
            if issuer != self._settings.issuer:  # OpenID Connect Discovery section 4.3
                raise UnavailableError(f"the provider's issuer is {issuer}; correct [console.oidc]")
            return dict(await self._client.create_authorization_url(self._redirect_uri))

    async def fetch_identity(self, code: str, nonce: str, code_verifier: str) -> Json:
        """Redeem `code`, and return what `find_oidc_principal` needs."""
        settings = self._settings
        with _translate_errors():
            token = await self._client.fetch_access_token(
                self._redirect_uri, code=code, code_verifier=code_verifier
            )
            required_claims: Json = {
                "iss": {"essential": True, "value": settings.issuer},
                "aud": {"essential": True, "value": settings.client_id},
            }
            claims = await self._client.parse_id_token(token, nonce, required_claims)
            if not claims:
                raise ForbiddenError("the provider sent no ID token")
            # A provider may give a scope's claims only here (OpenID Connect Core section 5.4).
            is_complete = "email" in claims and settings.groups_claim in claims
            if not is_complete and "userinfo_endpoint" in self._client.server_metadata:
                token["userinfo"] = claims  # Authlib then requires the same subject
                claims = await self._client.userinfo(token=token) | claims
        return _build_identity(settings, claims)


def _build_identity(settings: OidcSettings, claims: Json) -> Json:
    email = ""
    if claims.get("email_verified") is True:
        with suppress(AddressError):
            email = canonicalize_address(str(claims.get("email")))
    # Users can often choose their own unverified names, so the subject goes with one.
    label = claims.get("preferred_username") or claims.get("email")
    name = email or (f"{str(label)[:64]} ({claims['sub']})" if label else str(claims["sub"]))
    groups = claims.get(settings.groups_claim)
    groups = groups if isinstance(groups, list) else [groups]
    return {
        "issuer": settings.issuer,
        "subject": str(claims["sub"]),
        "email": email,
        "name": "".join(filter(str.isprintable, name))[:_MAX_NAME_LENGTH],
        "groups": [each for each in groups if isinstance(each, str)],
    }
