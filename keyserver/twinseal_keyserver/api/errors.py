"""The HTTP status and the message for each expected error, in the API and in the console."""

import logging
from http import HTTPStatus

from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from sqlalchemy.exc import OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from twinseal.config import format_validation_errors
from twinseal.errors import LookupFailedError
from twinseal_keyserver.errors import (
    ConflictError,
    ForbiddenError,
    GoneError,
    InvalidRequestError,
    NotFoundError,
    RateLimitError,
    StoreFullError,
    UnavailableError,
)

log = logging.getLogger("twinseal.keyserver")
DATABASE_ERRORS = (OperationalError, PoolTimeoutError)
_ERROR_STATUSES: dict[type[Exception], HTTPStatus] = {
    InvalidRequestError: HTTPStatus.UNPROCESSABLE_ENTITY,
    ForbiddenError: HTTPStatus.FORBIDDEN,
    NotFoundError: HTTPStatus.NOT_FOUND,
    ConflictError: HTTPStatus.CONFLICT,
    GoneError: HTTPStatus.GONE,
    StoreFullError: HTTPStatus.INSUFFICIENT_STORAGE,
    RateLimitError: HTTPStatus.TOO_MANY_REQUESTS,
    UnavailableError: HTTPStatus.SERVICE_UNAVAILABLE,
}


def describe_error(error: Exception) -> tuple[HTTPStatus, str]:
    status, detail = _ERROR_STATUSES.get(type(error), HTTPStatus.UNPROCESSABLE_ENTITY), str(error)
    if isinstance(error, RequestValidationError | ValidationError):
        detail = "; ".join(format_validation_errors(error.errors()[:5]))
    elif isinstance(error, DATABASE_ERRORS):
        log.warning("the database is unavailable: %s", getattr(error, "orig", error))
        status, detail = HTTPStatus.SERVICE_UNAVAILABLE, "database unavailable; retry later"
    elif isinstance(error, LookupFailedError):
        status = HTTPStatus.SERVICE_UNAVAILABLE
    return status, detail[:1000].encode(errors="replace").decode()
