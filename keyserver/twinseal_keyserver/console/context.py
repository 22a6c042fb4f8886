"""What a page's handler works with: the console's components, the request, and the responses."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import quote, unquote, urlencode

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from twinseal.keys.public import format_fingerprint
from twinseal.tracking.model import format_time, parse_time
from twinseal_keyserver.api.authentication import get_client_host
from twinseal_keyserver.console import formatting
from twinseal_keyserver.console.chart import describe_treatment
from twinseal_keyserver.console.gateways import Gateways
from twinseal_keyserver.console.health import HealthMonitor
from twinseal_keyserver.console.principals import Principal
from twinseal_keyserver.console.sessions import Session, SessionStore
from twinseal_keyserver.directory.expiry import format_date
from twinseal_keyserver.errors import InvalidRequestError
from twinseal_keyserver.server import KeyServer
from twinseal_keyserver.stores.audit import AuditLog
from twinseal_keyserver.stores.people import PeopleStore, get_expiry_horizon

PAGE_ROWS = 50
SESSION_COOKIE = "__Host-twinseal-session"
_NOTICE_COOKIE = "__Host-twinseal-notice"
_MAX_NOTICE_LENGTH = 300


def build_url(path: str, /, **query: object) -> str:
    """Parameters with no value are left out."""
    encoded = urlencode({name: value for name, value in query.items() if value}, safe="@")
    return f"{path}?{encoded}" if encoded else path


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("twinseal_keyserver.console"),
    autoescape=True,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals |= {
    "build_url": build_url,
    "get_time": time.time,
    "get_expiry_horizon": get_expiry_horizon,
}
_TEMPLATES.filters |= {
    "describe_treatment": describe_treatment,
    "format_age": formatting.format_age,
    "format_count": formatting.format_count,
    "format_date": format_date,
    "format_fingerprint": format_fingerprint,
    "format_number": "{:,}".format,
    "format_sentence": formatting.format_sentence,
    "format_size": formatting.format_size,
    "format_time": format_time,
}


def set_cookie(response: Response, name: str, value: str, max_age: int | None = None) -> None:
    """Lax, since the provider's redirect and a link in a ticket must arrive with the cookie."""
    response.set_cookie(name, value, max_age, secure=True, httponly=True, samesite="lax")


def redirect_with_notice(url: str, notice: str = "") -> Response:
    response = RedirectResponse(url, HTTPStatus.SEE_OTHER)
    if notice:
        set_cookie(response, _NOTICE_COOKIE, quote(notice[:_MAX_NOTICE_LENGTH]), max_age=60)
    return response


class Console:
    """The components of one worker."""

    def __init__(self, server: KeyServer) -> None:
        assert server.settings.console
        self.server = server
        self.settings = server.settings.console
        self.sessions = SessionStore(server.settings, server.database)
        self.gateways = Gateways(server.settings)
        self.health = HealthMonitor(server, self.gateways)
        self.people = PeopleStore(server.registry)
        self.audit_log = AuditLog(server.database)


class Upload(NamedTuple):
    name: str
    content: bytes


@dataclass
class PageRequest:
    console: Console
    http: Request
    session: Session | None = None
    fields: Mapping[str, str] = field(default_factory=dict)  # of the query and the form
    uploads: Mapping[str, Upload] = field(default_factory=dict)
    error: str = ""  # shown above the page
    status: int = HTTPStatus.OK

    @property
    def server(self) -> KeyServer:
        return self.console.server

    @property
    def client(self) -> str:
        return get_client_host(self.http)

    @property
    def principal(self) -> Principal:
        assert self.session
        return self.session.principal

    def get_field(self, name: str, default: str = "") -> str:
        return self.fields.get(name, "").strip() or default

    def get_choice(self, name: str, choices: Mapping[str, object] | tuple[str, ...]) -> str:
        """Return the field, which must be one of `choices`; by default, the first."""
        if (value := self.get_field(name, next(iter(choices)))) not in choices:
            raise InvalidRequestError(f"{name} must be one of {', '.join(filter(None, choices))}")
        return value

    def get_offset(self) -> int:
        if not re.fullmatch("[0-9]{1,9}", text := self.get_field("cursor", "0")):
            raise InvalidRequestError("this link is damaged; search again")
        return int(text)

    def get_time_range(self) -> tuple[float | None, float | None]:
        """The fields `since` and `until`, in the forms that the commands' --since takes."""
        try:
            since, until = (self.get_field(name) for name in ("since", "until"))
            return parse_time(since) if since else None, parse_time(until) if until else None
        except ValueError as error:
            raise InvalidRequestError(str(error)) from None

    def require_upload(self, name: str) -> Upload:
        if name not in self.uploads:
            raise InvalidRequestError("choose a file")
        return self.uploads[name]

    def render_page(self, template: str, /, **template_context: object) -> Response:
        notice = unquote(self.http.cookies.get(_NOTICE_COOKIE, ""))
        html = _TEMPLATES.get_template(f"{template}.html").render(
            principal=self.session and self.session.principal,
            csrf_token=self.session and self.session.csrf_token,
            site_domains=self.server.settings.domains,
            fields=self.fields,
            error=self.error,
            notice=notice,
            **template_context,
        )
        response = HTMLResponse(html, self.status)
        if notice:
            set_cookie(response, _NOTICE_COOKIE, "", max_age=0)
        return response
