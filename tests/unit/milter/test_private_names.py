"""The private names of aiosmtpd and asyncio that `twinseal_milter.smtp.server` depends on."""

import asyncio
import inspect
import socket

import pytest
from aiosmtpd.smtp import SMTP


@pytest.fixture(scope="module")
def connection():
    """An unmodified aiosmtpd connection, so that no override can hide a removed name."""

    async def connect(server_socket):
        _transport, protocol = await asyncio.get_running_loop().connect_accepted_socket(
            lambda: SMTP(object(), hostname="test", loop=runner.get_loop()), server_socket
        )
        return protocol

    server_socket, client_socket = socket.socketpair()
    with server_socket, client_socket, asyncio.Runner() as runner:
        yield runner.run(connect(server_socket))


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("_create_envelope", []),
        ("_getaddr", ["arg"]),
        ("_reset_timeout", ["duration"]),
        ("_set_post_data_state", []),
    ],
)
def test_aiosmtpd_has_private_method(connection, name, parameters):
    assert list(inspect.signature(getattr(connection, name)).parameters) == parameters


def test_aiosmtpd_has_private_dispatch_tables(connection):
    assert {"EHLO", "HELO"} <= connection._smtp_methods.keys()
    assert "PLAIN" in connection._auth_methods


def test_aiosmtpd_has_private_streams(connection):
    assert isinstance(connection._reader, asyncio.StreamReader)
    assert isinstance(connection._writer, asyncio.StreamWriter)


def test_stream_reader_returns_bytes_prepended_to_private_buffer():
    async def read_after_prepending():
        reader = asyncio.StreamReader()
        reader.feed_data(b"QUIT\r\n")
        reader.feed_eof()
        reader._buffer[:0] = b"NOOP\r\n"
        return await reader.read()

    assert asyncio.run(read_after_prepending()) == b"NOOP\r\nQUIT\r\n"
