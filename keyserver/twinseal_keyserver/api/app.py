"""The FastAPI application: routers, middleware and error handlers."""

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse
from pydantic import ValidationError

from twinseal.errors import TwinsealError
from twinseal_keyserver.api import (
    accounts,
    admin,
    codes,
    disclosures,
    expiries,
    link_transfers,
    links,
    openpgp,
    page,
    public,
    reader,
    replies,
    smime,
    sync,
    tracking,
)
from twinseal_keyserver.api.errors import DATABASE_ERRORS, describe_error
from twinseal_keyserver.api.schemas import ERRORS
from twinseal_keyserver.api.throttling import ThrottleMiddleware
from twinseal_keyserver.server import KeyServer


def create_app(server: KeyServer) -> FastAPI:
    # Swagger UI and ReDoc load third-party scripts, so only openapi.json is served.
    app = FastAPI(
        title="Twinseal key server",
        version="1",
        docs_url=None,
        redoc_url=None,
        # Otherwise each request checks for OpenTelemetry providers. Metrics go to Prometheus.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    for module in (
        public,
        admin,
        tracking,
        accounts,
        openpgp,
        smime,
        expiries,
        codes,
        disclosures,
        sync,
        links,
        link_transfers,
        replies,
        page,
        reader,
    ):
        app.include_router(module.create_router(server), responses=ERRORS)
    for error_type in (TwinsealError, RequestValidationError, ValidationError, *DATABASE_ERRORS):
        app.add_exception_handler(error_type, _build_error_response)
    app.add_middleware(ThrottleMiddleware, server)
    # No route authenticates by cookie, so allowing every origin grants no extra access.
    app.add_middleware(CORSMiddleware, allow_origins=["*"], allow_methods=["GET", "POST"])
    return app


async def _build_error_response(_request: Request, error: Exception) -> JSONResponse:
    status, detail = describe_error(error)
    return JSONResponse({"detail": detail}, status)
