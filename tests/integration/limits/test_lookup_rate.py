"""The lookup rate limit for unauthenticated clients, on a real key server with two workers."""

import http.client
import itertools
import json
import re
import ssl
from contextlib import closing

import pytest

from support.keyserver import make_fast_key, run_key_server
from twinseal.directory.credential import LookupCredential
from twinseal.directory.owner import sign_request
from twinseal.directory.statements import LookupResponse, generate_nonce
from twinseal.keys.files import load_keyring
from twinseal_gateway.keys.resolver import KeyResolver
from twinseal_milter.settings import ServiceSettings
from twinseal_sandbox.programs import allocate_endpoint

LOOKUP_LIMIT = 1000
_numbers = itertools.count()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("rate")
    with run_key_server(directory, workers=2, lookups_per_client_hour=LOOKUP_LIMIT) as running:
        yield running


@pytest.fixture(scope="module")
def create_proxied_client(server):
    """A factory of clients of a second node behind a proxy, which accepts any client address."""
    endpoint, config = allocate_endpoint(), server.site_directory / "proxied.toml"
    text = server.config.read_text().replace(str(server.site.keyserver), str(endpoint))
    text = re.sub(r"(?m)^(metrics|workers|mails_per_client_hour) = .*\n", "", text)
    options = 'workers = 1\nbehind_tls_proxy = true\nunlimited_networks = ["203.0.113.0/24"]\n'
    config.write_text(options + text)
    daemon = server.create_daemon(config, endpoint)
    daemon.start()
    yield lambda client: Client(server, endpoint, headers={"X-Forwarded-For": client})
    daemon.stop()


def create_addresses(count, domain="a.test"):
    return [f"guess{next(_numbers)}@{domain}" for _ in range(count)]


class Client:
    """Each request has a new connection, so any worker may get it."""

    def __init__(self, server, endpoint=None, source="127.0.0.1", headers=None):
        self.endpoint, self.source = endpoint or server.site.keyserver, source
        self.headers = {"Content-Type": "application/json"} | (headers or {})
        self.context = ssl.create_default_context(cadata=server.pin.ca)

    def send_request(self, path, body=None):
        options = {"context": self.context, "source_address": (self.source, 0), "timeout": 30}
        with closing(http.client.HTTPSConnection(*self.endpoint, **options)) as connection:
            method = "POST" if body else "GET"
            connection.request(method, path, body and json.dumps(body), self.headers)
            self.response = connection.getresponse()
            self.response.read()
            return self.response.status

    def look_up_addresses(self, addresses):
        return self.send_request("/v1/lookup", {"nonce": generate_nonce(), "addresses": addresses})

    def exhaust_limit(self):
        assert self.look_up_addresses(create_addresses(LOOKUP_LIMIT)) == 200
        assert self.look_up_addresses(create_addresses(100)) == 429


def test_unauthenticated_client_is_limited_across_workers(server):
    client, batches = Client(server, source="127.0.0.2"), []
    for _ in range(10):
        batches.append(create_addresses(LOOKUP_LIMIT // 10))
        assert client.look_up_addresses(batches[-1]) == 200
    assert {client.look_up_addresses(create_addresses(100)) for _ in range(10)} == {429}
    assert int(client.response.headers["Retry-After"]) > 0
    assert Client(server, source="127.0.0.3").look_up_addresses(create_addresses(100)) == 200
    body = {"nonce": generate_nonce(), "addresses": create_addresses(100)}
    assert 200 not in (client.send_request(f"/v1/lookup{end}", body) for end in ("%0A", "/", "?a"))
    client.headers["X-Forwarded-For"] = "192.0.2.1"  # ignored without behind_tls_proxy
    assert client.look_up_addresses(create_addresses(100)) == 429


def test_repeated_addresses_do_not_count_against_limit(server):
    client, addresses = Client(server, source="127.0.0.4"), create_addresses(LOOKUP_LIMIT // 2)
    assert [client.look_up_addresses(addresses) for _ in range(4)] == [200] * 4


@pytest.mark.parametrize("route", ["page", "wkd", "enrolment"])
def test_every_route_that_reveals_an_address_is_limited(create_proxied_client, route):
    def query_address(address):
        if route == "enrolment":
            return client.send_request(
                "/v1/enrolments", {"key": make_fast_key(address).public.token}
            )
        wkd_path = f"/.well-known/openpgpkey/a.test/hu/{address.partition('@')[0]}"
        return client.send_request(wkd_path if route == "wkd" else f"/?address={address}")

    client = create_proxied_client(f"192.0.2.{10 + len(route)}")
    client.exhaust_limit()
    assert 429 in map(query_address, create_addresses(20))
    assert (
        client.send_request("/")
        == client.send_request(f"/v1/directory?nonce={generate_nonce()}")
        == 200
    )


def test_ipv6_prefix_is_one_client_and_forged_forwarded_address_is_ignored(create_proxied_client):
    create_proxied_client("2001:db8:1:1::1").exhaust_limit()
    assert (
        create_proxied_client("2001:db8:1:ffff::2").look_up_addresses(create_addresses(100)) == 429
    )
    assert (
        create_proxied_client("203.0.113.9, 2001:db8:1::3").look_up_addresses(create_addresses(100))
        == 429
    )
    assert create_proxied_client("2001:db8:2::1").look_up_addresses(create_addresses(100)) == 200


def test_unlimited_networks_have_no_limit(create_proxied_client):
    client = create_proxied_client("203.0.113.9")
    assert [client.look_up_addresses(create_addresses(LOOKUP_LIMIT)) for _ in range(2)] == [200] * 2


@pytest.mark.parametrize("holder", ["person", "gateway"])
def test_released_client_with_enrolled_key_raises_network_limit(
    server, create_proxied_client, holder
):
    client = create_proxied_client(f"198.51.100.{len(holder)}")
    client.exhaust_limit()
    if holder == "person":
        key, path, action, claims = server.enrol_new_key(), "timings", "timings", {"samples": []}
    else:
        key = load_keyring(server.site_directory / "gateway.key").current
        path, action, claims = "openpgp/changes", "openpgp-changes", {"since": 0}
    assert (
        client.send_request(
            f"/v1/{path}", sign_request(make_fast_key("x@a.test"), action, **claims)
        )
        == 404
    )
    assert client.look_up_addresses(create_addresses(100)) == 429
    assert client.send_request(f"/v1/{path}", sign_request(key, action, **claims)) in (200, 204)
    assert [client.look_up_addresses(create_addresses(LOOKUP_LIMIT)) for _ in range(3)] == [200] * 3


def test_over_100_people_can_start_enrolment_from_one_address(server, create_proxied_client):
    client = create_proxied_client("198.51.100.99")
    keys = [make_fast_key(f"postmaster+{index}@a.test") for index in range(110)]
    statuses = {client.send_request("/v1/enrolments", {"key": key.public.token}) for key in keys}
    assert 429 not in statuses


def test_gateways_and_partners_are_exempt_and_other_keys_are_not(server, tmp_path):
    person = server.enrol_new_key()
    with run_key_server(tmp_path / "partner", "b.test") as partner:
        partner.admin.add_partner("a.test", server.pin)
        server.admin.add_partner("b.test", partner.pin)
        client = Client(server)
        assert 429 in [
            client.look_up_addresses(create_addresses(LOOKUP_LIMIT // 2)) for _ in range(3)
        ]
        client.headers |= LookupCredential(lambda: person, "a.test")()
        assert client.look_up_addresses(create_addresses(LOOKUP_LIMIT)) == 429

        gateway_keys = KeyResolver(ServiceSettings.load(server.site_directory / "gateway.toml"))
        for look_up in (gateway_keys.find_keys, partner.create_client().look_up_addresses):
            answers = look_up(create_addresses(LOOKUP_LIMIT)).values()
            assert {type(answer) for answer in answers} == {LookupResponse}
