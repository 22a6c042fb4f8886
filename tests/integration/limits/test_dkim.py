"""DKIM's limits, on a gateway process under the memory limit."""

import re
import smtplib

import pytest

from support.dkim import sign_with_dkimpy
from support.lmtp import begin_transaction, create_gateway_process, send_bdat
from support.mail import build_sample_message
from support.memory_cap import KIB, MIB, get_memory_limit_prefix
from twinseal.io.streams import BlockReader
from twinseal.mail.headers import Headers
from twinseal_sandbox.programs import allocate_endpoint
from twinseal_sandbox.servers.nameserver import NameServer

MESSAGE = build_sample_message("erin@c.test")


@pytest.fixture(scope="module")
def nameserver():
    server = NameServer(allocate_endpoint())
    yield server
    server.stop()


@pytest.fixture(scope="module")
def get_dkim_results(tmp_path_factory, nameserver, bob):
    settings = f'workers = 1\ndkim = {{}}\nnameserver = "{nameserver.endpoint}"\n'
    hop, endpoint, daemon = create_gateway_process(
        tmp_path_factory.mktemp("dkim"), bob, settings, get_memory_limit_prefix()
    )

    def send_and_get_results(message, expected_code=250):
        with smtplib.LMTP(*endpoint, timeout=60) as lmtp:
            begin_transaction(lmtp, "lee@a.test", options="AUTH=inbound:")
            assert send_bdat(lmtp, message) == [expected_code]
        if expected_code != 250:
            return hop.received
        delivered = hop.received.pop()[2]
        assert delivered.endswith(message)
        return re.findall(r"dkim=(\w+)", delivered.removesuffix(message).decode())

    daemon.start()
    yield send_and_get_results
    daemon.stop()


@pytest.fixture(scope="module")
def signature(nameserver):
    return sign_with_dkimpy(MESSAGE, nameserver).removesuffix(MESSAGE)


def pad_signature(signature, size):
    """Pad to `size` with spaces, which `relaxed` header canonicalization ignores."""
    return signature.replace(b"v=1;", b"v=1;" + b" " * (size - len(signature)))


def test_verifier_checks_at_most_five_signatures(get_dkim_results, signature):
    for count in (5, 1500):
        assert get_dkim_results(signature * count + MESSAGE) == ["pass"] * 5


def test_verifier_enforces_signature_size_limit(get_dkim_results, signature):
    sizes = (4 * KIB, 4 * KIB + 1, MIB - 16 * KIB)
    message = b"".join(pad_signature(signature, size) for size in sizes) + MESSAGE
    assert get_dkim_results(message) == ["pass", "policy", "policy"]


def test_long_signature_is_not_verified_after_five_with_space_before_colon(
    get_dkim_results, signature
):
    slow = signature.replace(b"h=from", b"h=from" + b" " * 900_000 + b"x")
    assert get_dkim_results(b"DKIM-Signature : x\r\n" * 5 + slow + MESSAGE) == ["permerror"] * 5


def test_verifier_enforces_field_count_limit(get_dkim_results, signature):
    remaining_count = 2000 - Headers.read(BlockReader([signature + MESSAGE])).field_count
    for count, result in (
        (remaining_count, "pass"),
        (remaining_count + 1, "policy"),
        (remaining_count + 3000, "policy"),  # the gateway's limit of 5,000
    ):
        assert get_dkim_results(b"x:\r\n" * count + signature + MESSAGE) == [result]
    assert get_dkim_results(b"x:\r\n" * 250_000 + signature + MESSAGE, expected_code=552) == []


@pytest.mark.parametrize(("size", "result"), [(1500, "pass"), (1501, "policy"), (60_000, "policy")])
def test_verifier_enforces_key_record_size_limit(get_dkim_results, nameserver, size, result):
    signed = sign_with_dkimpy(MESSAGE, nameserver, f"{size}.test")
    name = f"test._domainkey.{size}.test", "TXT"
    nameserver.records[name] = f"{nameserver.records[name]}; n=".ljust(size, "x")
    assert get_dkim_results(signed) == [result]
