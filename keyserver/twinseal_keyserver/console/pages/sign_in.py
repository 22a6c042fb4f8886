"""Signing in, by a token or by OpenID Connect, and signing out."""

import re
import secrets
from urllib.parse import parse_qsl, urlencode

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from twinseal_keyserver.console.context import (
    SESSION_COOKIE,
    Console,
    PageRequest,
    build_url,
    redirect_with_notice,
    set_cookie,
)
from twinseal_keyserver.console.principals import is_same_secret
from twinseal_keyserver.console.routing import (
    Access,
    Action,
    Page,
    capture_error,
    render_error_page,
)
from twinseal_keyserver.errors import ForbiddenError

_CALLBACK_PATH = "/oidc/callback"
_CSRF_COOKIE = "__Host-twinseal-sign-in"
_OIDC_COOKIE = "__Host-twinseal-oidc"
_OIDC_SECONDS = 600
# A path of this site. A browser would read "//host" and "/\host" as another site.
_LOCAL_TARGET = re.compile(r"(?:/|(?:/[a-z-]+)+)(?:\?[!-~]{0,2000})?")


def _get_target(text: str) -> str:
    return text if _LOCAL_TARGET.fullmatch(text) else "/"


def _start_session(cookie: str, target: str) -> Response:
    response = redirect_with_notice(_get_target(target))
    set_cookie(response, SESSION_COOKIE, cookie)
    return response


def render_sign_in(request: PageRequest) -> Response:
    settings, target = request.console.settings, _get_target(request.get_field("next"))
    token = request.http.cookies.get(_CSRF_COOKIE) or secrets.token_urlsafe()
    # The provider returns to `url`, so the flow's cookie must be set on that host.
    oidc_url = settings.oidc and build_url(f"{settings.url}/oidc/start", next=target)
    response = request.render_page("sign_in", sign_in_token=token, target=target, oidc_url=oidc_url)
    set_cookie(response, _CSRF_COOKIE, token)
    return response


def sign_in(request: PageRequest) -> Response:
    expected = request.http.cookies.get(_CSRF_COOKIE)
    if not (expected and is_same_secret(expected, request.get_field("csrf_token"))):
        raise ForbiddenError("the form was out of date, or cookies are blocked; try again")
    cookie = request.console.sessions.sign_in_with_token(request.get_field("token"), request.client)
    return _start_session(cookie, request.get_field("next"))


def sign_out(request: PageRequest) -> Response:
    assert request.session
    request.console.sessions.end_session(request.session)
    response = redirect_with_notice("/sign-in", "You are signed out.")
    set_cookie(response, SESSION_COOKIE, "", max_age=0)
    return response


def build_oidc_routes(console: Console) -> list[Route]:
    if not console.settings.oidc:
        return []
    from twinseal_keyserver.console.oidc import OidcClient  # slow to import

    client = OidcClient(console.settings.oidc, f"{console.settings.url}{_CALLBACK_PATH}")
    sessions = console.sessions

    async def start_flow(http: Request) -> Response:
        request = PageRequest(console, http, fields=http.query_params)
        with capture_error(request):
            await run_in_threadpool(sessions.check_attempt_allowed, request.client)
            flow = await client.create_authorization()
            response = redirect_with_notice(flow.pop("url"))
            flow["next"] = _get_target(request.get_field("next"))
            set_cookie(response, _OIDC_COOKIE, urlencode(flow), _OIDC_SECONDS)
            return response
        return render_sign_in(request)

    async def redeem_code(request: PageRequest) -> Response:
        flow = dict(parse_qsl(request.http.cookies.get(_OIDC_COOKIE, "")))
        is_complete = {"state", "nonce", "code_verifier", "next"} <= flow.keys()
        if not (is_complete and is_same_secret(flow["state"], request.get_field("state"))):
            raise ForbiddenError("that sign-in has expired, or began in another browser; try again")
        if error := request.get_field("error"):
            raise ForbiddenError(f"the provider did not sign you in ({error[:60]})")
        await run_in_threadpool(sessions.check_attempt_allowed, request.client)
        try:
            identity = await client.fetch_identity(
                request.get_field("code"), flow["nonce"], flow["code_verifier"]
            )
        except ForbiddenError:
            cause = "the provider's answer was not accepted"
            await run_in_threadpool(sessions.record_failure, request.client, cause)
            raise
        cookie = await run_in_threadpool(sessions.sign_in_with_oidc, identity, request.client)
        return _start_session(cookie, flow["next"])

    async def finish_flow(http: Request) -> Response:
        request, response = PageRequest(console, http, fields=http.query_params), None
        with capture_error(request):
            response = await redeem_code(request)
        response = response or render_sign_in(request)
        set_cookie(response, _OIDC_COOKIE, "", max_age=0)
        return response

    return [Route("/oidc/start", start_flow), Route(_CALLBACK_PATH, finish_flow)]


ROUTES: list[Page | Action] = [
    Page("/sign-in", render_sign_in, Access.PUBLIC),
    Action("/sign-in", sign_in, render_sign_in, Access.PUBLIC),
    Action("/sign-out", sign_out, render_error_page, Access.READER),
]
