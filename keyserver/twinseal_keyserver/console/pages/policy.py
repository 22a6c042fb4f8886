"""The Policy page. All of it comes from the running gateways, never from a file on this host."""

import base64
import json
import re
from collections.abc import Iterator, Sequence

from starlette.responses import Response

from twinseal.address import canonicalize_address, parse_single_mailbox
from twinseal.keys.jose import Json
from twinseal.mail.compose import Attachment, compose_message
from twinseal_keyserver.console.context import PAGE_ROWS, PageRequest
from twinseal_keyserver.console.principals import Principal
from twinseal_keyserver.console.routing import Access, Action, Page
from twinseal_keyserver.errors import InvalidRequestError

_ORIGINS = {
    "submitted": "A user who logged in",
    "local": "A program on the mail server",
    "forwarded": "An alias or a forward",
    "bounce": "An automatic reply or a bounce",
}
_MAX_RECIPIENTS = 100
_DIRECTORY_LABELS = ("Directory", "To is in", "Member")  # of a preview's rows


def _list_visible_rules(rules: Sequence[Json], principal: Principal, text: str) -> Iterator[Json]:
    """Number `rules` as the gateway does, and leave out what concerns only hidden domains."""
    for number, rule in enumerate(rules, 1):
        patterns = {
            name: list(filter(principal.can_see, rule[name]))
            for name in ("from", "to")
            if name in rule
        }
        visible = rule | patterns
        if all(patterns.values()) and text in json.dumps(visible, ensure_ascii=False).lower():
            yield visible | {"number": number}


def render_policy(request: PageRequest) -> Response:
    replies, principal = request.console.gateways.query_all("/policy"), request.principal
    answered = [each for each in replies if not each.error]
    matching = (each for each in answered if each.address == request.get_field("gateway"))
    selected = next(matching, answered[0] if answered else None)
    policy, text = selected.body if selected else {}, request.get_field("q").lower()
    rules = {
        kind: list(_list_visible_rules(policy.get(kind, []), principal, text))
        for kind in ("rule", "default_rule", "content_rule")
    }
    offset = request.get_offset()
    return request.render_page(
        "policy",
        replies=replies,
        selected=selected,
        is_consistent=len({each.body["digest"] for each in answered}) <= 1,
        policy=policy,
        rules={kind: each[offset : offset + PAGE_ROWS] for kind, each in rules.items()},
        next_cursor=any(each[offset + PAGE_ROWS :] for each in rules.values())
        and offset + PAGE_ROWS,
        coverage=list(filter(principal.can_see, policy.get("coverage", []))),
        senders={
            login: visible
            for login, patterns in policy.get("senders", {}).items()
            if principal.can_see(login) and (visible := list(filter(principal.can_see, patterns)))
        },
    )


def render_preview(request: PageRequest, **template_context: object) -> Response:
    return request.render_page("policy_preview", origins=_ORIGINS, **template_context)


def _parse_addresses(text: str) -> list[str]:
    """Accept what people paste: bare addresses or `Name <address>`, with any usual separator."""
    addresses = []
    for item in re.findall(r'(?:"[^"]*"|[^,;\n])+', text):
        if "<" in item and (mailbox := parse_single_mailbox(item)):
            addresses.append(mailbox)
        else:
            addresses += map(canonicalize_address, item.split())
    return addresses


def preview_message(request: PageRequest) -> Response:
    senders = _parse_addresses(request.get_field("sender"))
    recipients = _parse_addresses(request.get_field("recipients"))
    if len(senders) > 1 or len(recipients) > _MAX_RECIPIENTS:
        raise InvalidRequestError(f"give one sender, and up to {_MAX_RECIPIENTS} recipients")
    subject, text = request.get_field("subject"), request.get_field("text")
    upload = request.uploads.get("attachment")
    attachments = [Attachment(upload.name, [upload.content])] if upload else []
    if saved_message := request.uploads.get("message"):
        if subject or text or attachments:
            raise InvalidRequestError("give either a saved message or new content, not both")
        content = saved_message.content
    elif senders and recipients:
        content = b"".join(compose_message(senders[0], recipients, subject, text, attachments))
    else:
        raise InvalidRequestError("give a sender and at least one recipient, or a saved message")
    query = {
        "origin": request.get_choice("origin", _ORIGINS),
        "sender": "".join(senders),
        "recipients": recipients,
        "is_sensitive": bool(request.get_field("is_sensitive")),
        "content": base64.b64encode(content).decode(),
    }
    reply = request.console.gateways.query_one("/previews", query, request.get_field("gateway"))
    request.principal.check_visible(reply["sender"])  # a saved message may supply it
    for address, rows in reply["recipients"].items():
        if not request.principal.can_see(address):
            rows[:] = [each for each in rows if each[0] not in _DIRECTORY_LABELS]
    return render_preview(request, result=reply)


ROUTES: list[Page | Action] = [
    Page("/policy", render_policy),
    Page("/policy/preview", render_preview),
    Action("/policy/preview", preview_message, render_preview, Access.READER, has_upload=True),
]
