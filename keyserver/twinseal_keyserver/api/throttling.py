"""Middleware for every route: limits on the body size, address rate and concurrency."""

import asyncio
import json
from contextlib import nullcontext, suppress
from http import HTTPStatus
from weakref import WeakValueDictionary

from cachetools import TTLCache
from fastapi import HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from sqlalchemy.exc import SQLAlchemyError
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from twinseal import limits
from twinseal.accounts.admin import ADMIN_PATH, MAX_CSV_BYTES
from twinseal.directory.credential import (
    CREDENTIAL_ACTION,
    CREDENTIAL_HEADER,
    CREDENTIAL_REUSE_SECONDS,
)
from twinseal.errors import TwinsealError
from twinseal_keyserver import metrics
from twinseal_keyserver.api.authentication import find_admin_actor, get_client_host
from twinseal_keyserver.api.connections import STREAMING_PATHS
from twinseal_keyserver.auth.rate_limit import get_client_network
from twinseal_keyserver.server import KeyServer

# Each route has its own threads, so writers that wait for the database cannot starve look-ups.
MAX_THREADS = 1024
_THREADS_PER_ROUTE = 8
# These wait for other hosts, and `RemoteCalls` bounds how many of them stall.
_FORWARDING_ROUTES = ("/v1/lookup", "/v1/signer", "/v1/send-as", "/v1/outcomes", "/")
_THREADS_PER_FORWARDING_ROUTE = 128
_QUEUE_TIMEOUT_SECONDS = 30
_MAX_CACHED_CREDENTIALS = 1024
_IMPORT_PATH = f"{ADMIN_PATH}/imports"
# These succeed only for an enrolled key, so they identify clients that send no credential.
_AUTHENTICATED_ROUTES = frozenset(
    {
        *("/v1/enrolments/confirm", "/v1/outcomes", "/v1/timings", "/v1/delivery"),
        *("/v1/codes/checks", "/v1/codes/questions", "/v1/openpgp/changes", "/v1/members"),
        "/v1/smime/changes",
    }
)


class ThrottleMiddleware:
    """Not a FastAPI dependency, which would add a quarter to the time of a look-up."""

    def __init__(self, app: ASGIApp, server: KeyServer) -> None:
        self._app = app
        self._server = server
        self._valid_credentials: TTLCache[str, bool] = TTLCache(
            _MAX_CACHED_CREDENTIALS, CREDENTIAL_REUSE_SECONDS
        )
        self._forwarding_semaphores = {
            path: asyncio.Semaphore(_THREADS_PER_FORWARDING_ROUTE) for path in _FORWARDING_ROUTES
        }
        self._semaphores = WeakValueDictionary[str, asyncio.Semaphore]()  # of paths in use

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, path = Request(scope, receive), scope["path"]
        if path.startswith(STREAMING_PATHS):
            return await self._app(scope, receive, send)
        host = get_client_host(request)
        semaphore = self._forwarding_semaphores.get(path) or self._semaphores.setdefault(
            path, asyncio.Semaphore(_THREADS_PER_ROUTE)
        )
        try:
            # First, so that a slow client holds no semaphore.
            body = await _read_body(receive, self._get_max_body_bytes(request))
            addresses = _get_addresses(request, body)
            if addresses and not await self._has_valid_credential(request):
                self._consume_address_quota(host, addresses)
            await _acquire_semaphore(semaphore)
        except HTTPException as error:
            response = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
            return await response(scope, receive, send)
        except ClientDisconnect:
            return None
        pending_messages, is_acquired = [{"type": "http.request", "body": body}], True

        async def replay_body() -> Message:
            return pending_messages.pop() if pending_messages else await receive()

        async def release_and_send(message: Message) -> None:
            nonlocal is_acquired
            if is_acquired:
                is_acquired = False
                semaphore.release()
                if path in _AUTHENTICATED_ROUTES and HTTPStatus(message["status"]).is_success:
                    self._server.rate_limiter.mark_client_known(get_client_network(host))
            await send(message)

        try:
            await self._app(scope, replay_body, release_and_send)
        finally:
            if is_acquired:
                semaphore.release()

    def _get_max_body_bytes(self, request: Request) -> int:
        if request.scope["path"] == _IMPORT_PATH:
            token = request.headers.get("authorization", "").removeprefix("Bearer ")
            if find_admin_actor(self._server, token):
                return 2 * MAX_CSV_BYTES  # JSON escapes quotes and line ends
        return limits.MIB

    def _consume_address_quota(self, host: str, addresses: list[str]) -> None:
        if self._server.settings.is_unlimited_client(host):
            return
        network = get_client_network(host)
        if seconds := self._server.rate_limiter.consume_address_quota(network, addresses):
            metrics.get_response_counter("limited").inc(len(addresses))
            detail = (
                f"too many different addresses were looked up from {network}"
                f" (lookups_per_client_hour); retry in {seconds} s"
            )
            raise HTTPException(HTTPStatus.TOO_MANY_REQUESTS, detail, {"Retry-After": str(seconds)})

    async def _has_valid_credential(self, request: Request) -> bool:
        if not (token := request.headers.get(CREDENTIAL_HEADER)):
            return False
        if token in self._valid_credentials:
            return True
        if not await run_in_threadpool(self._verify_credential, token):
            return False
        self._valid_credentials[token] = True
        return True

    def _verify_credential(self, token: str) -> bool:
        with suppress(TwinsealError, SQLAlchemyError):
            self._server.owners.verify_gateway_request(token, CREDENTIAL_ACTION)
            return True
        with suppress(TwinsealError, SQLAlchemyError):
            return self._server.partners.verify_credential(token)
        return False


async def _read_body(receive: Receive, max_bytes: int) -> bytes:
    """FastAPI's own 413 response is plain text and omits the limit."""
    body = bytearray()
    while (message := await receive())["type"] == "http.request":
        body += message.get("body", b"")
        if len(body) > max_bytes:
            raise HTTPException(413, f"the request is past the limit of {max_bytes >> 20} MiB")
        if not message.get("more_body"):
            return bytes(body)
    raise ClientDisconnect


async def _acquire_semaphore(semaphore: asyncio.Semaphore) -> None:
    try:
        async with asyncio.timeout(_QUEUE_TIMEOUT_SECONDS) if semaphore.locked() else nullcontext():
            await semaphore.acquire()
    except TimeoutError:
        raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, "busy; retry later") from None


def _get_addresses(request: Request, body: bytes) -> list[str]:
    """Return the addresses whose existence `request` would reveal. `body` is unvalidated."""
    # A route's pattern ends in $, which also matches before a final line feed.
    path: str = request.scope["path"].removesuffix("\n")
    if path in ("/v1/lookup", "/v1/enrolments", "/v1/send-as"):
        with suppress(ValueError, RecursionError):
            match json.loads(body):
                case {"signer": str(signer), "addresses": list(authors)} if path == "/v1/send-as":
                    return [f"{signer} {each}" for each in authors[: limits.RECIPIENTS]]
                case {"addresses": list(addresses)} if len(addresses) <= limits.RECIPIENTS:
                    return [each for each in addresses if isinstance(each, str)]
                case {"key": str(key)}:
                    return [key]
    elif path == "/":
        return [each for each in request.query_params.getlist("address") if each]
    elif "/hu/" in path.lower():
        return [request.headers.get("host", "") + path]
    return []
