"""The Audit page, and its export."""

import re
from collections.abc import Iterator
from itertools import batched, chain

from starlette.responses import Response, StreamingResponse

from twinseal.address import canonicalize_name
from twinseal.directory.audit import generate_csv, generate_json
from twinseal.keys.jose import Json
from twinseal_keyserver.console.context import PAGE_ROWS, PageRequest
from twinseal_keyserver.console.routing import Action, Page, capture_error
from twinseal_keyserver.errors import InvalidRequestError
from twinseal_keyserver.stores.audit import AuditCursor, AuditFilter, get_audit_cursor

_FILTER_FIELDS = ("name", "actor", "action", "since", "until")
_EXPORT_FORMATS = {"csv": (generate_csv, "text/csv"), "json": (generate_json, "application/json")}
_CHUNK_LINES = 1000


def _parse_filter(request: PageRequest) -> AuditFilter:
    name, since, until = request.get_field("name"), *request.get_time_range()
    return AuditFilter(
        name and canonicalize_name(name),
        request.get_field("actor"),
        request.get_field("action"),
        None if since is None else int(since),
        None if until is None else int(until),
        request.principal.domains,
    )


def _parse_cursor(text: str) -> AuditCursor | None:
    if not text:
        return None
    if not (match := re.fullmatch("([0-9]{1,18})-([0-9]{1,18})-([0-9]{1,9})", text)):
        raise InvalidRequestError("this link is damaged; search again")
    return int(match[1]), int(match[2]), int(match[3])


def render_audit(request: PageRequest) -> Response:
    audit_log, rows = request.console.audit_log, []
    with capture_error(request):
        cursor = _parse_cursor(request.get_field("cursor"))
        rows = audit_log.list_latest_entries(_parse_filter(request), cursor, PAGE_ROWS + 1)
    return request.render_page(
        "audit",
        entries=rows[:PAGE_ROWS],
        actions=audit_log.list_actions(),
        filters={name: request.get_field(name) for name in _FILTER_FIELDS},
        next_cursor=rows[PAGE_ROWS:] and "-".join(map(str, get_audit_cursor(rows[PAGE_ROWS - 1]))),
    )


def export_audit(request: PageRequest) -> Response:
    extension = request.get_choice("format", _EXPORT_FORMATS)
    generate_lines, media_type = _EXPORT_FORMATS[extension]
    batches = request.console.audit_log.iterate_batches(_parse_filter(request))
    entries: Iterator[Json] = (row._asdict() for row in chain.from_iterable(batches))
    return StreamingResponse(
        map("".join, batched(generate_lines(entries), _CHUNK_LINES, strict=False)),
        media_type=media_type,
        headers={"Content-Disposition": f'attachment; filename="twinseal-audit.{extension}"'},
    )


ROUTES: list[Page | Action] = [Page("/audit", render_audit), Page("/audit/export", export_audit)]
