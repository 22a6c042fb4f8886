"""Requests to a key server in this process: a route's name, a line end, and the query or body."""

import atexit
import json
import tempfile
import time
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch
from urllib.parse import parse_qsl

from starlette.testclient import TestClient

from fuzz.inputs import expand_repeats, require_invariant
from support.console import ConsoleClient
from support.keyserver import make_fast_key
from support.replies import seal_reply
from twinseal.access_code import AccessCode
from twinseal.container.stanzas import Recipient
from twinseal.directory.links import CONTENT_PATH, PARTS_PATH
from twinseal.directory.owner import sign_request
from twinseal.directory.replies import GRANT_ACTION
from twinseal.mail.outer import find_container
from twinseal.tracking.events import REPORT_PATH, EventKind
from twinseal_deploy.site.init import create_site
from twinseal_deploy.site.model import Site
from twinseal_keyserver.api.app import create_app
from twinseal_keyserver.console.app import ROUTES
from twinseal_keyserver.console.routing import Action
from twinseal_keyserver.console.settings import ConsoleSettings
from twinseal_keyserver.links.uploads import Uploads
from twinseal_keyserver.replies.submission import ReplySubmitter
from twinseal_keyserver.server import KeyServer
from twinseal_keyserver.settings import KeyServerSettings

_MARKUP = "<i>injected"
DICTIONARY = [
    *(bytes([each]) for each in b'&=%+@<>"\\,;:.-_*[]{}\0\n\r\t \xff'),
    *(b"%00", b"%0a", b"%ff", b"%E2%80%A8", b"%C2%B2", b"%D9%A3", b"\\ud800", b"\\u0000"),
    *(b"0", b"-1", b"1e999", b"9" * 19, b"9999-12-31T23:59-23:59", b"0001-01-01", b"null"),
    *(b"&cursor=", b"&since=", b"&until=", b"&status=", b"&view=", b"&key=", b"a.test"),
    *(each.encode() for each in (_MARKUP, *EventKind)),
]
# Signing in or out would end the session.
_CONSOLE_ROUTES = {
    f"{'POST' if isinstance(each, Action) else 'GET'} {each.path}": each
    for each in ROUTES
    if not (isinstance(each, Action) and each.path.startswith("/sign-"))
}
_CONSOLE_FIELDS = (
    "address=bob@a.test&q=bob&since=2h&until=2099-01-08 14:00&sender=alice@a.test&key=1"
    '&recipient=b.test&message_id=<1@a.test>&name=a.test&partner=b.test&from=alice@a.test&to="B, '
    'b" <bob@a.test>; c@b.test&fingerprint=00&reason=retired&reference=00&url=https://b.test'
)
_CODE = AccessCode.parse("0125-68MA-CFHK-RWXY-3479-0A1M")
_LINK_ID = "1" * 32
_REPLY_ID = f"<{'0' * 32}.twinseal-reply@a.test>"


def generate_seeds():
    for name in _CONSOLE_ROUTES:
        yield f"{name}\n{_CONSOLE_FIELDS}".encode()
    envelope = {"token": _CODE.token, "to": ["alice@a.test"], "message_id": _REPLY_ID}
    line = json.dumps(envelope | {"cc": [], "references": ["<1@a.test>"]})
    grant, recipients = (
        {"message_id": _REPLY_ID, "certificate": ""},
        [Recipient.of(_get_key().public)],
    )
    sealed = seal_reply(_get_key(), grant, "erin@c.test", [], recipients=recipients)
    yield f"reply\n{line}\n".encode() + b"".join(find_container([sealed])[1])[:600]
    links = [{"id": _LINK_ID, "recipient": "erin@c.test", "expires": 4_000_000_000}]
    for count in (2, 1):
        yield b"link\n0\n" + json.dumps({"size": 4, "links": links * count}).encode()
    yield b"download\nbytes=1-2"
    events = [
        ["received", 1, "AAAAAA", "", "", "", "", "", "", "alice@a.test", "1@a.test", "submitted"],
        ["processed", 2, "AAAAAA", "", "bob@a.test", "250 OK", "", "team@a.test", "BBBBBB"],
        ["deferred", 3, "BBBBBB", "", "bob@a.test", "451 later", "mx [192.0.2.1]"],
        ["delivered", 4, "BBBBBB", "", "bob@a.test", "250 OK"],
        ["completed", 5, "BBBBBB"],
    ]
    report = {"reporter_id": "mx", "node": "mx", "events": events, "lost": [[1, 2, "rotated"]]}
    yield b"report\n" + json.dumps(report).encode()
    yield b'search\n{"address": "a.test", "status": "deferred", "since": 1, "cursor": "1-1"}'


@cache
def _get_key():
    return make_fast_key("alice@a.test")


@cache
def _start_server():
    directory = tempfile.TemporaryDirectory(prefix="twinseal-fuzz-")
    atexit.register(directory.cleanup)
    site = Site(Path(directory.name, "site"), "a.test", "localhost", stores_links=True)
    create_site(site, None)
    settings = KeyServerSettings.load(site.directory / "keyserver.toml")
    replies = settings.replies.model_copy(update={"per_code_hour": 10**9})
    changes = {"console": ConsoleSettings(), "replies": replies}
    server = KeyServer(settings.model_copy(update=changes))
    keys = [_get_key().public, make_fast_key("bob@a.test").public]
    server.registry.import_keys("importer", keys, replace=False)
    api = TestClient(create_app(server), "https://keys.test")
    check = sign_request(_get_key(), "code-check", handles=[_CODE.handle])
    holders = {_CODE.handle: "erin@c.test"}
    grant = sign_request(_get_key(), GRANT_ACTION, holders=holders, addresses=[])
    for path, proof in (("/v1/codes/checks", check), ("/v1/replies/grants", grant)):
        api.post(path, json=proof).raise_for_status()
    return SimpleNamespace(server=server, api=api, console=ConsoleClient.start_in_process(server))


def _request_console(site, name, body):
    route, fields = _CONSOLE_ROUTES[name], dict(parse_qsl(body[:8000].decode(errors="replace")))
    if isinstance(route, Action):
        files = {"file": ("upload", body)} if route.has_upload else None
        form = fields | {"csrf_token": site.console.csrf_token}
        response = site.console.http.post(route.path, data=form, files=files)
    else:
        response = site.console.http.get(route.path, params=fields)
    if response.headers.get("content-type", "").startswith("text/html"):
        require_invariant(_MARKUP not in response.text, "a field becomes markup")
    return response


def _upload_reply(site, body):
    def check_fields(_submitter, _holder, _recipients, fields, _container):
        unfolded = "".join(fields.values()).replace("\r\n ", "")
        require_invariant({"\r", "\n"}.isdisjoint(unfolded), "an envelope adds a header field")
        return []

    with patch.object(ReplySubmitter, "submit_reply", check_fields):
        return site.api.post("/v1/replies/uploads", content=body)


def _upload_link(site, body):
    """`body` is a part's index, a line end, and the commit request without its token."""
    index, _, commit = body.partition(b"\n")
    uploads = Uploads(site.server.links)
    with site.server.database.begin_write("fuzz") as transaction:
        token = uploads.start_upload(transaction, "alice@a.test", "alice@a.test", "", 0)
    path, headers = PARTS_PATH + _quote(index), {"Authorization": f"Bearer {token}"}
    site.api.put(path, content=b"part", headers=headers)
    content = commit.replace(b"{", b'{"token": "%s", ' % token.encode(), 1)
    return _post_json(site, "/v1/links/commits", content)


def _quote(data):
    return "".join(f"%{each:02x}" for each in data[:100])


def _post_json(site, path, body, token=""):
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {token}"}
    return site.api.post(path, content=body, headers=headers)


def _search_stories(site, body):
    token = site.server.settings.admins["admin"]
    return _post_json(site, "/v1/admin/tracking/searches", body, token)


def _add_report(site, body):
    """Each input gets new queue ids, so that no message's history grows without bound."""
    suffix = b"%X" % time.monotonic_ns()
    for queue_id in (b"AAAAAA", b"BBBBBB"):
        body = body.replace(queue_id, queue_id + suffix)
    for second in range(1, 6):  # older events would have expired
        body = body.replace(b'", %d, "' % second, b'", %d, "' % (time.time() - 10 + second))
    response = _post_json(site, REPORT_PATH, body, site.server.settings.tracking.secret)
    stories = _search_stories(site, b'{"limit": 3}')
    require_invariant(stories.is_success, "a stored report breaks searches")
    return response


def _download_link(site, body):
    headers = {"Range": body[:100].translate(None, b"\r\n\0")}
    return site.api.get(CONTENT_PATH + _LINK_ID, headers=headers)


_API_ROUTES = {
    "reply": _upload_reply,
    "link": _upload_link,
    "download": _download_link,
    "report": _add_report,
    "search": _search_stories,
}


def check_input(data, _typescript):
    """An unexpected exception in the server reaches this caller."""
    line, _, body = data.partition(b"\n")
    name, body = line.decode(errors="replace"), expand_repeats(body)
    # No name or address resolves, so no input can make the server connect to a host.
    with patch("socket.getaddrinfo", side_effect=OSError("the fuzz target has no network")):
        if name in _CONSOLE_ROUTES:
            response = _request_console(_start_server(), name, body)
        elif name in _API_ROUTES:
            response = _API_ROUTES[name](_start_server(), body)
        else:
            return "no such route"
    require_invariant(response.status_code != 500, "an internal error", name)
    return f"{name.partition(' ')[0]}: {response.status_code}"
