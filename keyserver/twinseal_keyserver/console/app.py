"""The console's ASGI application. It shares no route and no CORS policy with the public API."""

from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from twinseal_keyserver.console.context import Console, PageRequest
from twinseal_keyserver.console.pages import (
    audit,
    messages,
    overview,
    partners,
    people,
    person,
    policy,
    sign_in,
)
from twinseal_keyserver.console.routing import Action, Page, Router, render_error_page
from twinseal_keyserver.server import KeyServer

ROUTES: list[Page | Action] = [
    route
    for module in (sign_in, overview, messages, people, person, partners, policy, audit)
    for route in module.ROUTES
]
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self';"
    " form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_ERROR_MESSAGES = {404: "there is no such page", 500: "the console failed; its log has the cause"}


def create_console_app(server: KeyServer) -> ASGIApp:
    console = Console(server)
    routes: list[BaseRoute] = [*map(Router(console).build_route, ROUTES)]
    routes += sign_in.build_oidc_routes(console)
    routes.append(
        Mount("/static", StaticFiles(packages=[("twinseal_keyserver.console", "static")]))
    )

    def handle_error(http: Request, error: Exception) -> Response:
        status = error.status_code if isinstance(error, HTTPException) else 500
        message = _ERROR_MESSAGES.get(status, "the request is not one that this console sends")
        return render_error_page(PageRequest(console, http, error=message, status=status))

    handlers = {HTTPException: handle_error, Exception: handle_error}
    return _SecurityHeaders(Starlette(routes=routes, exception_handlers=handlers))


class _SecurityHeaders:
    """Outside Starlette's own error middleware, so that every response has them."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        cache_control = "no-cache" if scope["path"].startswith("/static/") else "no-store"

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_SECURITY_HEADERS | {"Cache-Control": cache_control})
            await send(message)

        await self._app(scope, receive, send_with_headers)
