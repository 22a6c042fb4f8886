"""Tracking routes: reports from gateways and trackers, and queries for admins."""

import hmac
from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import Field

from twinseal.tracking.events import QUEUE_ID_PATTERN, REPORT_ACTION, REPORT_PATH
from twinseal.tracking.model import MAX_PAGE_SIZE, Node, TraceQuery, TraceResult
from twinseal_keyserver.api.authentication import create_admin_dependency
from twinseal_keyserver.api.schemas import Body, Page
from twinseal_keyserver.api.signing import create_signing_route
from twinseal_keyserver.server import KeyServer
from twinseal_keyserver.tracking.reports import Report, ReportResponse

_ADMIN_PATH = "/v1/admin/tracking"
_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


class RetryRequest(Body):
    queue_ids: list[Annotated[str, Field(pattern=QUEUE_ID_PATTERN)]] = Field(
        max_length=MAX_PAGE_SIZE
    )


def create_router(server: KeyServer) -> APIRouter:
    router = APIRouter(route_class=create_signing_route(server))
    admin_actor = create_admin_dependency(server)

    @router.post(REPORT_PATH)
    def add_report(body: Report, bearer: _Bearer) -> ReportResponse:
        """Events and health, from a gateway's process or a mail server's tracker. Idempotent."""
        secret = server.settings.tracking.secret
        if body.proof:
            server.owners.verify_gateway_request(body.proof, REPORT_ACTION)
        elif not (
            secret and bearer and hmac.compare_digest(bearer.credentials.encode(), secret.encode())
        ):
            cause = "the token does not match tracking.secret_file in keyserver.toml"
            raise HTTPException(HTTPStatus.UNAUTHORIZED, cause, {"WWW-Authenticate": "Bearer"})
        return server.tracking.add_report(body)

    @router.post(f"{_ADMIN_PATH}/searches", dependencies=[admin_actor])
    def search_stories(body: TraceQuery) -> TraceResult:
        """A page of recipients' stories, newest first."""
        return server.tracking.search_stories(body)

    @router.post(f"{_ADMIN_PATH}/queue", dependencies=[admin_actor])
    def list_queue(body: TraceQuery) -> TraceResult:
        """The same, for what is in a mail server's queue."""
        return server.tracking.list_queue(body)

    @router.get(f"{_ADMIN_PATH}/nodes", dependencies=[admin_actor])
    def list_nodes() -> Page[Node]:
        return Page(items=server.tracking.list_nodes())

    @router.post(f"{_ADMIN_PATH}/retries")
    def request_retries(body: RetryRequest, actor: str = admin_actor) -> Page[str]:
        """Have the mail servers retry these messages now. Returns those that are in a queue."""
        return Page(items=server.tracking.request_retries(body.queue_ids, actor))

    return router
