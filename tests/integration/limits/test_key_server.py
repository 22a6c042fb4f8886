"""The limits of docs/reference/keyserver-api.md, over HTTPS."""

import http.client
import json
import ssl
from contextlib import closing, suppress

import pytest

from support.keyserver import expect_refusal, make_fast_key, run_key_server
from support.memory_cap import (
    KIB,
    MEMORY_LIMIT_BYTES,
    MIB,
    limit_command_memory,
    write_oversized_file,
)
from support.programs import run_expecting_error
from twinseal.directory.owner import sign_request
from twinseal.directory.statements import generate_nonce

SAMPLE = {"step": "sign", "scheme": "hybrid", "size": "small", "seconds": 1}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        limit_command_memory(patch, "support.keyserver")
        limit_command_memory(patch, "support.programs")
        with run_key_server(tmp_path_factory.mktemp("limits"), workers=1) as running:
            yield running


def test_key_server_enforces_request_size_limit(server):
    def post_request(blocks):
        tls = ssl.create_default_context(cadata=server.pin.ca)
        host = server.pin.url.removeprefix("https://")
        with closing(http.client.HTTPSConnection(host, context=tls, timeout=60)) as connection:
            with suppress(OSError):  # the server may close before reading the whole body
                connection.request(
                    "POST", "/v1/lookup", blocks, {"Content-Type": "application/json"}
                )
            return connection.getresponse().status

    request_body = (
        json.dumps({"nonce": generate_nonce(), "addresses": ["bob@a.test"]}).encode().ljust(MIB)
    )
    assert (
        post_request([request_body, b" "])
        == post_request([request_body] * (MEMORY_LIMIT_BYTES // MIB + 1))
        == 413
    )
    assert post_request([request_body]) == 200


def test_lookup_enforces_address_count_limit(server):
    def look_up_addresses(count):
        addresses = [f"{number}@a.test" for number in range(count)]
        return send_request("/v1/lookup", {"nonce": generate_nonce(), "addresses": addresses})[
            "results"
        ]

    send_request = server.create_client().transport.post_query
    assert len(look_up_addresses(1000)) == 1000
    with expect_refusal("at most 1000"):
        look_up_addresses(50_000)


@pytest.mark.parametrize(
    ("path", "action", "member", "item", "max_count"),
    [
        ("timings", "timings", "samples", SAMPLE, 100),
        ("codes/checks", "code-check", "handles", "a" * 64, 1000),
    ],
)
def test_signed_request_enforces_item_count_limit(server, path, action, member, item, max_count):
    def post_request(count):
        request = sign_request(key, action, **{member: [item] * count})
        return server.create_client().transport.post_update(f"/v1/{path}", request)

    key = server.enrol_new_key()
    post_request(max_count)
    with expect_refusal(f"at most {max_count} "):
        post_request(max_count + 1)
    with expect_refusal("at most"):
        post_request(10 * max_count)


def test_import_rejects_key_too_long_to_hold_its_certificate(server):
    def create_key_of_size(size):
        key = make_fast_key(address := server.create_mailbox(), padding="")
        return make_fast_key(address, padding="x" * ((size - len(key.public.token)) * 3 // 4))

    server.admin.post_update("imports", keys=[(key := create_key_of_size(62 * KIB)).public.token])
    assert server.look_up_address(key.public.name).key == key.public
    with expect_refusal("64 KiB"):
        server.admin.post_update("imports", keys=[create_key_of_size(64 * KIB - 4).public.token])


def test_openpgp_import_rejects_oversized_key_file(server, tmp_path):
    command = (
        "keys",
        "openpgp",
        "import",
        "dave@c.test",
        write_oversized_file(tmp_path / "key", b"\x99"),
    )
    assert "1 MiB" in run_expecting_error(*command, "--admin", server.site_directory / "admin.toml")
