"""Sign-in, sessions, roles, CSRF, rate limits and headers."""

import sqlite3
from contextlib import closing

import pytest

from support.console import get_alert, get_text, list_column
from twinseal_keyserver.console.app import ROUTES
from twinseal_keyserver.console.context import SESSION_COOKIE
from twinseal_keyserver.console.routing import Action, Page
from twinseal_keyserver.console.sessions import MAX_FAILURES

PAGES = [r.path for r in ROUTES if isinstance(r, Page) and r.path != "/sign-in"]
ACTIONS = [r.path for r in ROUTES if isinstance(r, Action) and r.path != "/sign-in"]
CHANGES = [each for each in ACTIONS if each not in ("/sign-out", "/policy/preview")]


def age_latest_session(sandbox, column, seconds):
    path = sandbox.home.directory / sandbox.home.database_file
    with closing(sqlite3.connect(path, timeout=60)) as database, database:
        database.execute(
            f"UPDATE console_sessions SET {column} = {column} - ?"
            " WHERE rowid = (SELECT max(rowid) FROM console_sessions)",
            [seconds],
        )


def test_sandbox_description_gives_console_and_token(sandbox, connect):
    description = sandbox.read_description()
    assert description["console"] == sandbox.url
    assert get_text(connect().sign_in(description["console_token"], "/"), "//h1") == "Overview"


def test_every_route_needs_a_session(connect):
    client = connect()
    assert {client.get_page(path).url.path for path in PAGES} == {"/sign-in"}
    assert {client.post_form(path).url.path for path in ACTIONS} == {"/sign-in"}


def test_console_and_public_api_share_no_route_and_no_cors(sandbox, admin):
    headers = {"Origin": "https://other.test"}
    api_response = admin.http.get(f"{sandbox.get_pin().url}/people", headers=headers)
    assert api_response.status_code == 404
    assert api_response.headers["Access-Control-Allow-Origin"] == "*"
    paths = ("/people", "/v1/directory", "/static/console.css", "/audit/export")
    responses = [admin.http.get(path, headers=headers) for path in paths]
    preflight = headers | {"Access-Control-Request-Method": "POST"}
    responses.append(admin.http.options("/sign-out", headers=preflight))
    assert [each.status_code for each in responses] == [200, 404, 200, 200, 405]
    for response in responses:
        assert not [name for name in response.headers if name.startswith("access-control")]
        policy = response.headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'") and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy and "script" not in policy
    assert responses[0].headers["Cache-Control"] == "no-store"


def test_session_cookie_is_secure_and_not_stored(sandbox, connect):
    client = connect()
    header = client.sign_in(sandbox.tokens["admin"]).history[0].headers["Set-Cookie"]
    assert {"HttpOnly", "Secure", "SameSite=lax"} <= set(header.split("; "))
    with closing(sqlite3.connect(sandbox.home.directory / sandbox.home.database_file)) as database:
        stored = str(database.execute("SELECT * FROM console_sessions").fetchall())
    assert client.http.cookies[SESSION_COOKIE] not in stored
    assert sandbox.tokens["admin"] not in stored


def test_changes_need_the_sessions_own_csrf_token(sandbox, admin, connect):
    key, other_token = sandbox.import_person(), connect("admin").csrf_token
    for path in ACTIONS:
        for token in ("", other_token):
            response = admin.post_form(path, csrf_token=token, address=key.name)
            assert (response.status_code, "out of date" in get_alert(response)) == (403, True), path
    fields = {"csrf_token": admin.csrf_token, "address": key.name}
    headers = {"Sec-Fetch-Site": "same-site"}
    assert admin.http.post("/people/lost-device", data=fields, headers=headers).status_code == 403
    assert sandbox.list_actions(key.name) == [("admin admin", "import")]
    assert connect().post_form("/sign-in", token=sandbox.tokens["admin"]).status_code == 403


@pytest.mark.parametrize(("column", "seconds"), [("used", 1800), ("created", 8 * 3600)])
def test_session_expires(sandbox, admin, column, seconds):
    age_latest_session(sandbox, column, seconds)
    response = admin.get_page("/audit", name="a.test")
    assert "Your session has ended" in get_text(response)
    assert response.url.params["next"] == "/audit?name=a.test"


def test_requests_restart_the_idle_timeout(sandbox, admin):
    for _ in range(3):
        age_latest_session(sandbox, "used", 1000)
        assert admin.get_page("/people").url.path == "/people"


def test_sign_out_ends_the_session_on_the_server(sandbox, admin, connect):
    copy = connect()
    copy.http.cookies = admin.http.cookies
    assert copy.get_page("/people").url.path == "/people"
    assert "You are signed out" in get_text(admin.post_form("/sign-out"))
    assert copy.get_page("/people").url.path == "/sign-in"
    assert sandbox.list_actions(action="sign out")[-1] == ("admin admin", "sign out")


def test_failed_sign_ins_are_limited_by_client_and_audited(sandbox, connect):
    client = connect(local_address="127.0.0.9")
    statuses = [client.sign_in("a wrong tökën").status_code for _ in range(MAX_FAILURES + 1)]
    assert statuses == [403] * MAX_FAILURES + [429]
    assert "wait 5 minutes" in get_alert(client.sign_in(sandbox.tokens["admin"]))
    assert len(sandbox.list_actions(actor="127.0.0.9", action="fail to sign in")) == MAX_FAILURES
    assert connect("admin").get_page("/people").status_code == 200


@pytest.mark.parametrize("target", ["//other.test", "/\\other.test", "https://other.test/"])
def test_sign_in_returns_only_to_the_console(sandbox, connect, target):
    client = connect()
    client.csrf_token = client.get_page("/sign-in").cookies["__Host-twinseal-sign-in"]
    fields = {"csrf_token": client.csrf_token, "token": sandbox.tokens["admin"], "next": target}
    response = client.http.post("/sign-in", data=fields, follow_redirects=False)
    assert response.headers["Location"] == "/"


def test_helpdesk_reads_but_changes_nothing(sandbox, connect):
    helpdesk, key = connect("helpdesk"), sandbox.import_person()
    for path in CHANGES:
        response = helpdesk.post_form(path, address=key.name)
        assert (response.status_code, "read-only" in get_alert(response)) == (403, True), path
    for path in ("/people/person", "/partners", "/partners/openpgp", "/partners/smime"):
        response = helpdesk.get_page(path, address=key.name)
        assert (response.status_code, response.text.count('method="post"')) == (200, 1)
    headers = {"Authorization": f"Bearer {sandbox.tokens['helpdesk']}"}
    url = f"{sandbox.get_pin().url}/v1/admin/keys"
    assert helpdesk.http.get(url, headers=headers).status_code == 401


def test_helpdesk_sees_only_its_domains(sandbox, admin, connect):
    helpdesk, hidden = connect("a-helpdesk"), sandbox.import_person("d.test", expires=2**31).name
    for path, query in (("/people", {"q": "d.test"}), ("/audit", {}), ("/audit/export", {})):
        assert hidden in admin.get_page(path, **query).text
        assert hidden not in helpdesk.get_page(path, **query).text
    assert "subsidiary" in get_text(admin.get_page("/policy"))
    assert "subsidiary" not in get_text(helpdesk.get_page("/policy"))
    assert "alice@a.test" in list_column(helpdesk.get_page("/people", q="alice"))
    assert helpdesk.get_page("/people/person", address=hidden).status_code == 403
    preview = helpdesk.post_form("/policy/preview", sender="bob@a.test", recipients=hidden)
    assert f"{hidden} Encrypted" in get_text(preview)
    fields = {"sender": hidden, "recipients": "bob@a.test", "origin": "local"}
    preview = helpdesk.post_form("/policy/preview", **fields)
    assert get_alert(preview) == f"{hidden} is not in your domains, a.test."


def test_domain_admin_changes_only_its_own_people(sandbox, connect):
    client, own, other = (
        connect("d-admin"),
        sandbox.import_person("d.test"),
        sandbox.import_person(),
    )
    for path in CHANGES:
        response = client.post_form(path, address=other.name, key="1")
        assert response.status_code == (404 if path == "/messages/retry" else 403), path
    fields = {"address": own.name, "old_key": "retired"}
    response = client.post_form("/people/revoke", fingerprint=other.fingerprint, **fields)
    assert response.status_code == 404
    client.post_form("/people/revoke", fingerprint=own.fingerprint, **fields)
    assert sandbox.list_actions(own.name)[-1] == ("admin d-admin", "mark retired")
    assert len(sandbox.list_actions(other.name)) == 1


def test_bad_fields_get_a_message(admin):
    names = ("q", "view", "cursor", "since", "name", "address", "key", "sender", "status", "format")
    for path in PAGES:
        for value in ("\0", "%'\"<script>", "9" * 30, "²"):
            for name in ("q", "cursor", None):
                query = {name: value} if name else dict.fromkeys(names, value)
                response = admin.get_page(path, **query)
                assert response.status_code in (200, 404, 422), (path, query)
                assert response.status_code == 200 or get_alert(response)
                assert "<script" not in response.text
    response = admin.post_form("/people/revoke", address="x" * 70_000)
    assert get_alert(response) == "The form is past the limit of 64 KiB."
