"""The precheck's request parser, and the relay against a stub gateway."""

import socket
import threading
from base64 import b64encode

import pytest

from twinseal_milter.precheck import relay
from twinseal_milter.precheck.protocol import PrecheckRequest

HEADER = b"From: a@a.test\nCc: b@b.test\nAuthentication-Results: b.test; none\n"


def parse_request(acl_fields=b"", body=b"", body_size=b"2"):
    fields = [b"secret", b"inbound/1:", b"a@a.test", b"b@a.test", body_size, HEADER]
    return PrecheckRequest.parse(b",".join(map(b64encode, [*fields, acl_fields, body])))


@pytest.mark.parametrize("fields", [b"Reply-To: c@c.test", b"Authentication-Results: mx; none"])
def test_an_acl_field_is_appended_if_its_position_does_not_matter(fields):
    assert parse_request(fields).header == HEADER + fields + b"\n\n"


@pytest.mark.parametrize("fields", [b"cc: c@c.test", b"Sender: c@c.test\nSender: d@c.test"])
def test_an_acl_field_with_a_repeated_name_requires_the_hop(fields):
    with pytest.raises(ValueError, match="already in the header"):
        parse_request(fields)


def test_an_inline_body_must_have_the_stated_size():
    assert parse_request(body=b"a\n").body == b"a\n"
    with pytest.raises(ValueError, match="body size"):
        parse_request(body=b"a\n", body_size=b"3")


@pytest.fixture
def gateway():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


def send_request(exim, tmp_path, gateway):
    (tmp_path / "id-D").write_bytes(b"id-D\nbody\n")
    exim.sendall(f"{tmp_path}/id-D\n\n{gateway.getsockname()[1]} 127.0.0.1\nrequest".encode())
    exim.shutdown(socket.SHUT_WR)


def test_relay_drops_a_request_that_exim_has_abandoned(tmp_path, gateway):
    exim, accepted = socket.socketpair()
    with exim:
        send_request(exim, tmp_path, gateway)
    relay._serve_client(accepted)
    gateway.setblocking(False)
    with pytest.raises(BlockingIOError):
        gateway.accept()


def test_relay_sends_a_small_body_with_the_request(tmp_path, gateway, monkeypatch):
    monkeypatch.setattr(relay, "_RESPONSE_TIMEOUT_SECONDS", 60)
    exim, accepted = socket.socketpair()
    send_request(exim, tmp_path, gateway)
    threading.Thread(target=relay._serve_client, args=[accepted]).start()
    with exim, gateway.accept()[0] as connection, connection.makefile("rb") as reader:
        connection.sendall(b"220 stub\r\n")
        assert reader.readline() == b"XPRECHECK\r\n"
        assert reader.readline() == b"request,%s\r\n" % b64encode(b"body\n")
        connection.sendall(b"535 No\r\n")
        assert exim.recv(100) == b"535 No\r\n"
