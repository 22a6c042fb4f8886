"""Which of a real provider's answers sign someone in, and with what role."""

from urllib.parse import parse_qsl, urlencode

import pytest

from support.console import get_alert, get_text

FLOW_COOKIE = "__Host-twinseal-oidc"


def fetch_callback_url(client, login="ada"):
    """Log in at the provider, and return the redirect to the console without following it."""
    login_page = client.get_page("/oidc/start")
    response = client.http.post(login_page.url, data={"login": login}, follow_redirects=False)
    return client.http.send(response.next_request, follow_redirects=False).headers["Location"]


def request_callback(client, url, flow):
    return client.http.get(url, headers={"Cookie": f"{FLOW_COOKIE}={urlencode(flow)}"})


def read_flow(client):
    return dict(parse_qsl(client.http.cookies[FLOW_COOKIE].strip('"')))


def test_verified_address_gets_its_grant(provider, connect):
    client = connect()
    account = get_text(
        client.get_page(fetch_callback_url(client, "hugo")), "//form[@class='account']/p"
    )
    assert account == "hugo@a.test Helpdesk, read-only · a.test"


@pytest.mark.parametrize(
    ("login", "cause"),
    [("visitor", "has no role"), ("unverified", "has no role"), ("", "access_denied")],
)
def test_provider_signs_nobody_else_in(provider, connect, login, cause):
    client = connect(local_address="127.0.0.11")
    assert cause in get_alert(client.get_page(fetch_callback_url(client, login)))
    assert client.get_page("/people").url.path == "/sign-in"


def test_callback_works_once_and_only_in_its_browser(provider, connect):
    client = connect(local_address="127.0.0.10")
    url, flow = fetch_callback_url(client), read_flow(client)
    assert "another browser" in get_alert(connect().get_page(url))
    assert request_callback(client, url, flow).url.path == "/"
    assert "invalid_grant" in get_alert(request_callback(client, url, flow))


@pytest.mark.parametrize(
    ("name", "cause"),
    [("state", "another browser"), ("nonce", "not accepted"), ("code_verifier", "invalid_grant")],
)
def test_callback_needs_each_value_of_its_flow(provider, connect, name, cause):
    client = connect(local_address="127.0.0.10")
    url = fetch_callback_url(client)
    response = request_callback(client, url, read_flow(client) | {name: "x" * 48})
    assert (response.status_code, cause in get_alert(response)) == (403, True)
