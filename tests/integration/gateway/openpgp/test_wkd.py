"""The effect of a failing Web Key Directory on mail to its domain."""

import socket
import time
from contextlib import ExitStack, suppress

import pytest

from support.mail import build_sample_message
from support.openpgp import get_direct_wkd_page, get_outcome
from twinseal_gateway.model import Origin

SENSITIVE = b"Sensitivity: private\r\n"
DEFERRED = "4.4.3 Encryption keys cannot be looked up now; try again later"
FAILURES = ["429", "503", "521", "hang", "drip", "reset", "dns"]
OTHER_LOOPBACK = "127.0.0.2"


def send_slowly(handler):
    with suppress(OSError):
        for _ in range(20):
            handler.wfile.write(b"H")
            time.sleep(0.1)
    return 200, b""


def send_nothing(handler):
    handler.rfile.read(1)  # until the client closes
    return 200, b""


def close_connection(_handler):
    raise ConnectionResetError


@pytest.fixture
def inject_wkd_failure(wkd_server, nameserver):
    """A function that makes the WKD fail for an address, and returns the gateway's settings."""

    def apply_failure(address, failure):
        handlers = {"hang": send_nothing, "drip": send_slowly, "reset": close_connection}
        if failure == "dns":
            nameserver.records["openpgpkey.c.test", "A"] = None
        elif failure == "refused":
            nameserver.records["c.test", "A"] = OTHER_LOOPBACK
        elif failure == "certificate":
            return wkd_server.settings | {"wkd_ca_file": None}
        else:
            wkd_server.pages[get_direct_wkd_page(address)] = handlers.get(failure) or (
                int(failure),
                b"",
            )
        return wkd_server.settings | ({"wkd_seconds": 0.2} if failure in ("hang", "drip") else {})

    return apply_failure


@pytest.mark.parametrize("failure", FAILURES)
def test_failing_wkd_that_never_served_a_key_counts_as_no_key(
    create_harness, inject_wkd_failure, external_address, failure
):
    settings = inject_wkd_failure(external_address, failure)
    harness = create_harness("plain", **settings)
    assert get_outcome(harness, external_address) == "plain"
    assert get_outcome(harness, external_address, SENSITIVE) == DEFERRED
    assert get_outcome(create_harness("tls", **settings), external_address) == "tls"
    assert get_outcome(create_harness("refuse", **settings), external_address) == DEFERRED


def test_failing_wkd_defers_where_access_code_would_be_rejected(
    create_harness, inject_wkd_failure, external_address
):
    harness = create_harness("code", **inject_wkd_failure(external_address, "503"))
    assert harness.send_message(build_sample_message(), external_address, origin=Origin.LOCAL) == [
        451
    ]


def test_deferred_mail_is_encrypted_once_the_wkd_recovers(
    create_harness, wkd_server, inject_wkd_failure, gpg, external_address
):
    harness = create_harness("plain", **inject_wkd_failure(external_address, "503"))
    assert get_outcome(harness, external_address, SENSITIVE) == DEFERRED
    wkd_server.pages[get_direct_wkd_page(external_address)] = (
        200,
        gpg.export_public_key(gpg.generate_key(external_address)),
    )
    assert get_outcome(harness, external_address) == "openpgp"


@pytest.mark.parametrize("failure", ["503", "hang", "dns", "refused", "certificate"])
def test_failing_wkd_that_has_served_a_key_defers_on_every_gateway(
    create_harness, wkd_server, inject_wkd_failure, gpg, external_address, failure
):
    wkd_server.pages[get_direct_wkd_page(external_address)] = (
        200,
        gpg.export_public_key(gpg.generate_key(external_address)),
    )
    assert get_outcome(create_harness(**wkd_server.settings), external_address) == "openpgp"
    inject_wkd_failure(external_address, failure)
    harness = create_harness("plain", **inject_wkd_failure("colleague@c.test", failure))
    assert get_outcome(harness, external_address) == "openpgp"
    assert get_outcome(harness, "colleague@c.test") == DEFERRED


def test_unusable_wkd_key_counts_as_served(create_harness, wkd_server, gpg, external_address):
    harness = create_harness("plain", **wkd_server.settings)
    wkd_server.pages[get_direct_wkd_page(external_address)] = (
        200,
        gpg.export_public_key(gpg.generate_key("other@c.test")),
    )
    wkd_server.pages[get_direct_wkd_page("colleague@c.test")] = 503, b""
    assert "unusable" in get_outcome(harness, external_address)
    assert get_outcome(harness, "colleague@c.test") == DEFERRED


def test_domain_without_web_server_is_rejected_without_deferral(
    create_harness, inject_wkd_failure, external_address
):
    harness = create_harness(**inject_wkd_failure(external_address, "refused"))
    assert "has no encryption key" in get_outcome(harness, external_address)


@pytest.mark.parametrize("failure", ["refuses", "drops packets"])
def test_wkd_fails_over_to_second_ip_address(
    create_harness, wkd_server, nameserver, gpg, external_address, failure
):
    wkd_server.pages[get_direct_wkd_page(external_address)] = (
        200,
        gpg.export_public_key(gpg.generate_key(external_address)),
    )
    nameserver.records["c.test", "A"] = OTHER_LOOPBACK
    nameserver.records["c.test", "AAAA"] = "::ffff:127.0.0.1"
    with ExitStack() as stack:
        if failure == "drops packets":  # as Linux does once the accept queue is full
            endpoint = OTHER_LOOPBACK, wkd_server.settings["wkd_port"]
            stack.enter_context(socket.create_server(endpoint, backlog=0))
            stack.enter_context(socket.create_connection(endpoint))
        harness = create_harness("plain", **wkd_server.settings | {"wkd_seconds": 4})
        assert get_outcome(harness, external_address) == "openpgp"
