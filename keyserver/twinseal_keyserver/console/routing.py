"""The checks before every handler: session, role, CSRF token and size; and the error pages."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from http import HTTPStatus

from anyio import CapacityLimiter, to_thread
from pydantic import ValidationError
from starlette.datastructures import UploadFile
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from twinseal import limits
from twinseal.errors import TwinsealError
from twinseal_keyserver.api.errors import DATABASE_ERRORS, describe_error
from twinseal_keyserver.console.context import (
    SESSION_COOKIE,
    Console,
    PageRequest,
    Upload,
    build_url,
    redirect_with_notice,
)
from twinseal_keyserver.console.formatting import format_size
from twinseal_keyserver.console.principals import is_same_secret
from twinseal_keyserver.errors import ForbiddenError, InvalidRequestError

_MAX_FORM_BYTES = 64 * limits.KIB  # without an upload
_MAX_FIELDS = 32
_MAX_THREADS = 8

type Handler = Callable[[PageRequest], Response]


class Access(Enum):
    PUBLIC = auto()
    READER = auto()  # any role
    ADMIN = auto()
    SITE_ADMIN = auto()  # an admin of every domain


@dataclass(frozen=True)
class Page:
    """A GET route, which changes nothing."""

    path: str
    handler: Handler
    access: Access = Access.READER


@dataclass(frozen=True)
class Action:
    """A POST route. If it is refused, `form_page` shows the cause with the submitted values."""

    path: str
    handler: Handler
    form_page: Handler
    access: Access = Access.ADMIN
    has_upload: bool = False


def render_error_page(request: PageRequest) -> Response:
    return request.render_page("error", title=HTTPStatus(request.status).phrase.capitalize())


@contextmanager
def capture_error(request: PageRequest) -> Iterator[None]:
    """Store an expected error in `request`, for the page that is rendered next."""
    try:
        yield
    except (TwinsealError, ValidationError, *DATABASE_ERRORS) as error:
        request.status, request.error = describe_error(error)


class Router:
    def __init__(self, console: Console) -> None:
        self._console = console
        # Threads of their own, so that the console cannot take those of look-ups.
        self._limiter = CapacityLimiter(_MAX_THREADS)

    def build_route(self, route: Page | Action) -> Route:
        async def handle_request(http: Request) -> Response:
            request = PageRequest(self._console, http, fields=dict(http.query_params))
            with capture_error(request):
                if route.access is not Access.PUBLIC:
                    if not await to_thread.run_sync(_authenticate, request, limiter=self._limiter):
                        return _redirect_to_sign_in(http)
                    _check_access(request, route.access)
                if isinstance(route, Action):
                    await _read_form(request, route)
                _check_fields(request)
                return await to_thread.run_sync(_run_handler, request, route, limiter=self._limiter)
            return render_error_page(request)

        method = "POST" if isinstance(route, Action) else "GET"
        return Route(route.path, handle_request, methods=[method])


def _authenticate(request: PageRequest) -> bool:
    if cookie := request.http.cookies.get(SESSION_COOKIE):
        request.session = request.console.sessions.resume_session(cookie)
    return bool(request.session)


def _redirect_to_sign_in(http: Request) -> Response:
    if http.method == "POST":
        return redirect_with_notice("/sign-in", "Your session has ended, so nothing was changed.")
    target = http.url.path + (f"?{http.url.query}" if http.url.query else "")
    notice = "Your session has ended." if SESSION_COOKIE in http.cookies else ""
    return redirect_with_notice(build_url("/sign-in", next=target != "/" and target), notice)


def _check_access(request: PageRequest, access: Access) -> None:
    if access is not Access.READER and not request.principal.is_admin:
        raise ForbiddenError("the helpdesk role is read-only; ask an admin to do this")
    if access is Access.SITE_ADMIN and not request.principal.is_site_admin:
        raise ForbiddenError("this affects every domain; ask an admin of all domains to do it")


async def _read_form(request: PageRequest, action: Action) -> None:
    http = request.http
    if http.headers.get("sec-fetch-site", "same-origin") not in ("same-origin", "none"):
        raise ForbiddenError("another site sent this form, so nothing was changed")
    max_bytes = limits.CONSOLE_UPLOAD_BYTES if action.has_upload else _MAX_FORM_BYTES
    # The HTTP parser has validated the header, and reads no more than it says.
    if int(http.headers.get("content-length", max_bytes + 1)) > max_bytes:
        raise InvalidRequestError(f"the form is past the limit of {format_size(max_bytes)}")
    fields, uploads = dict(request.fields), {}
    async with http.form(max_files=2, max_fields=_MAX_FIELDS) as form:
        csrf_token = form.get("csrf_token")
        for name, value in form.items():
            if not isinstance(value, UploadFile):
                fields[name] = value
            elif value.filename:
                uploads[name] = Upload(value.filename[:200], await value.read())
    if request.session and not is_same_secret(str(csrf_token), request.session.csrf_token):
        raise ForbiddenError("the form is out of date, so nothing was changed; reload the page")
    request.fields, request.uploads = fields, uploads


def _check_fields(request: PageRequest) -> None:
    if any("\0" in value for value in request.fields.values()):  # PostgreSQL cannot store it
        raise InvalidRequestError("a field contains a NUL character")


def _run_handler(request: PageRequest, route: Page | Action) -> Response:
    if isinstance(route, Page):
        return route.handler(request)
    with capture_error(request):
        return route.handler(request)
    return route.form_page(request)
