"""The Messages page: search, the queue, and one message's timeline."""

from starlette.responses import Response

from twinseal.tracking.model import Status, TraceQuery
from twinseal_keyserver.console.chart import describe_treatment
from twinseal_keyserver.console.context import (
    PAGE_ROWS,
    PageRequest,
    build_url,
    redirect_with_notice,
)
from twinseal_keyserver.console.routing import Action, Page, capture_error
from twinseal_keyserver.errors import NotFoundError

_TEXT_FILTERS = ("sender", "recipient", "message_id", "status", "treatment")
_WAITING = "waiting"
_TREATMENTS = (
    "end-to-end",
    "sealed",
    "openpgp",
    "smime",
    "code",
    "opened",
    "tls",
    "plain",
    "relayed",
    "journal",
)
_TREATMENT_OPTIONS = [("", "Any"), *((each, describe_treatment(each)) for each in _TREATMENTS)]


def render_messages(request: PageRequest) -> Response:
    filters = {name: request.get_field(name) for name in (*_TEXT_FILTERS, "since", "until")}
    tracking, is_queue, result = request.server.tracking, filters["status"] == _WAITING, None
    with capture_error(request):
        since, until = request.get_time_range()
        query = TraceQuery.model_validate(
            filters
            | {"status": None if is_queue else filters["status"] or None}
            | {"since": since, "until": until}
            | {"cursor": request.get_field("cursor"), "limit": PAGE_ROWS}
        )
        search = tracking.list_queue if is_queue else tracking.search_stories
        result = search(query, request.principal.domains)
    return request.render_page(
        "messages",
        filters=filters,
        result=result,
        statuses=list(Status),
        treatments=_TREATMENT_OPTIONS,
    )


def _get_message_key(request: PageRequest) -> int:
    text = request.get_field("key")
    if not (text.removeprefix("-").isdecimal() and len(text) <= 20 and abs(int(text)) < 2**63):
        raise NotFoundError("this link is damaged; search again")
    return int(text)


def render_message(request: PageRequest) -> Response:
    key = _get_message_key(request)
    result = request.server.tracking.get_message(key, request.principal.domains)
    return request.render_page("message", result=result, key=key)


def retry_message(request: PageRequest) -> Response:
    key, tracking = _get_message_key(request), request.server.tracking
    stories = tracking.get_message(key, request.principal.domains).stories
    queue_ids = sorted({each.queue_id for each in stories if each.mail_server})
    if not (queue_ids and tracking.request_retries(queue_ids, request.principal.actor)):
        raise NotFoundError("this message is no longer in a queue")
    notice = "The mail server will try again within seconds. Reload this page for the result."
    return redirect_with_notice(build_url("/messages/message", key=key), notice)


ROUTES: list[Page | Action] = [
    Page("/messages", render_messages),
    Page("/messages/message", render_message),
    Action("/messages/retry", retry_message, render_message),
]
