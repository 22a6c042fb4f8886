"""The console's lists on SQLite and on PostgreSQL, in this process."""

import time

import pytest
from starlette.testclient import TestClient

from support.console import ConsoleClient, find_next_url, get_text, list_column
from support.keyserver import make_fast_key
from twinseal.accounts.model import Account, AccountKind, AccountState
from twinseal.directory.codes import CodeRecord
from twinseal_deploy.site.init import create_site
from twinseal_deploy.site.model import Site
from twinseal_keyserver.console.app import ROUTES, create_console_app
from twinseal_keyserver.console.routing import Page
from twinseal_keyserver.console.settings import ConsoleSettings
from twinseal_keyserver.server import KeyServer
from twinseal_keyserver.settings import KeyServerSettings
from twinseal_keyserver.stores.codes import CodeStore
from twinseal_sandbox.programs import allocate_endpoint

USERS = [f"user{number:03}@a.test" for number in range(120)]
KEY_ONLY, LEAVER = "user050x@a.test", "zed@a.test"


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def key_server(request, tmp_path_factory):
    endpoints = {name: allocate_endpoint() for name in ("submission", "outcomes")}
    site = Site(tmp_path_factory.mktemp("console") / "site", "a.test", "localhost", **endpoints)
    create_site(site, None)
    changes = {"console": ConsoleSettings()}
    if request.param == "postgresql":
        changes["database"] = request.getfixturevalue("postgres").create_database()
    settings = KeyServerSettings.load(site.directory / "keyserver.toml")
    server = KeyServer(settings.model_copy(update=changes))
    accounts = [
        Account(AccountKind.USER, USERS[0], aliases=("first_user@a.test",)),
        *(Account(AccountKind.USER, each) for each in USERS[1:-1]),
        Account(AccountKind.USER, USERS[-1], aliases=("last_user@a.test",)),
        Account(AccountKind.USER, LEAVER, state=AccountState.OFFBOARDED),
        Account(AccountKind.GROUP, "team@a.test", "team"),
    ]
    server.accounts.replace_accounts("test", accounts)
    keys = [make_fast_key(each).public for each in (*USERS[:59], KEY_ONLY)]
    keys.append(make_fast_key(USERS[59], expires=int(time.time()) + 86400).public)
    server.registry.import_keys("importer", keys, replace=False)
    yield server
    server.database.engine.dispose()


@pytest.fixture(scope="module")
def client(key_server):
    return ConsoleClient.start_in_process(key_server)


def list_all_rows(client, path, column=1, **query):
    response = client.get_page(path, **query)
    rows = list_column(response, column)
    while url := find_next_url(response):
        rows += list_column(response := client.get_page(url), column)
    return rows


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({}, [*USERS, KEY_ONLY, LEAVER]),
        ({"view": "enrolled"}, [*USERS[:60], KEY_ONLY]),
        ({"view": "without-key"}, USERS[60:]),
        ({"view": "expiring"}, [USERS[59]]),
        ({"view": "inactive"}, [LEAVER]),
        ({"q": " USER050"}, [USERS[50], KEY_ONLY]),
        ({"q": "_"}, [USERS[0], USERS[-1]]),
    ],
)
def test_people_are_listed_once_across_pages(client, query, expected):
    assert sorted(list_all_rows(client, "/people", **query)) == sorted(expected)


def test_overview_counts_enrolment(client):
    assert "61 enrolled , and 60 without a key" in get_text(client.get_page("/"))


def test_audit_pages_and_export_cover_one_transaction(client):
    expected = [*USERS[:59], KEY_ONLY, USERS[59]]
    assert list_all_rows(client, "/audit", 4, actor="importer") == expected[::-1]
    exported = client.get_page("/audit/export", format="json", actor="importer").json()
    assert [each["name"] for each in exported] == expected
    assert "replace accounts" in get_text(client.get_page("/audit"), "//select")


def test_alias_page_refers_to_its_owners_key(client):
    text = get_text(client.get_page("/people/person", address="first_user@a.test"))
    assert f"An alias of {USERS[0]}" in text and "An alias needs no key" in text


def test_lost_laptop_cancels_the_codes_of_aliases(key_server, client):
    with key_server.database.begin_write("test") as transaction:
        record = CodeRecord("erin@c.test", "0" * 64, "")
        CodeStore(key_server.database).offer_code(transaction, "last_user@a.test", record, "")
    response = client.post_form("/people/lost-device", address=USERS[-1])
    assert "cancelled 1 access code" in get_text(response)


def test_every_page_renders_with_no_gateway(client):
    for path in (each.path for each in ROUTES if isinstance(each, Page)):
        response = client.get_page(path, address=USERS[0], state="conflict", q="x", key="1")
        assert response.status_code == (404 if path == "/messages/message" else 200), path


def test_session_holds_on_another_node_until_its_token_changes(key_server, client):
    def request_from_node(**changes):
        node = KeyServer(key_server.settings.model_copy(update=changes))
        http = TestClient(create_console_app(node), "https://console.test")
        http.cookies = client.http.cookies
        path = http.get("/people").url.path
        node.database.engine.dispose()
        return path

    assert request_from_node() == "/people"
    assert request_from_node(admins={"admin": "a new token for the admin"}) == "/sign-in"
