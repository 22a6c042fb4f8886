"""Client connections, with a deadline for each wait on the client and bounds on their total.

uvicorn has a timeout only between requests, and does not see a connection until after TLS.
"""

import asyncio
import logging
import math
import socket
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from twinseal import limits
from twinseal.directory.links import CONTENT_PATH, PARTS_PATH
from twinseal_keyserver.auth.rate_limit import Network, get_client_network

log = logging.getLogger("twinseal.keyserver")
MAX_CONNECTIONS = 512
IDLE_SECONDS = 75
# The routes under these prefixes stream their bodies, and bound their own size and concurrency.
STREAMING_PATHS = (PARTS_PATH, CONTENT_PATH, "/v1/replies/uploads")
_MAX_BUFFERED_BYTES = 32 * limits.MIB
_MAX_HEADER_BYTES = 64 * limits.KIB
_MAX_PIPELINED_REQUESTS = 16
_MIN_UPLOAD_BYTES_PER_SECOND = limits.KIB
_CHUNK_BYTES = 16 * limits.KIB
_STREAMING_CHUNK_BYTES = 256 * limits.KIB
# From linux/tcp.h. Python builds that were made with old kernel headers lack the name.
_TCP_NOTSENT_LOWAT = getattr(socket, "TCP_NOTSENT_LOWAT", 25)


@dataclass(eq=False)
class _Connection:
    network: Network
    handshake: asyncio.Task[None] | None = None
    transport: asyncio.Transport | None = None
    active_at: float = 0
    deadline: float = math.inf  # infinite while the client waits for the server
    buffered_bytes: int = 0
    request_count: int = 0

    def set_timeout(self, seconds: float = math.inf) -> None:
        self.active_at = time.monotonic()
        self.deadline = self.active_at + seconds


class Connections:
    """One worker's connections. `timeout` bounds each wait for a client."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self._open: set[_Connection] = set()
        self._buffered_bytes = 0

    async def serve_socket(self, listener: socket.socket, server: uvicorn.Server) -> None:
        """Accept connections for `server` until cancelled."""
        loop = asyncio.get_running_loop()
        with listener:
            listener.setblocking(False)
            while True:
                try:
                    client, address = await loop.sock_accept(listener)
                except OSError as error:
                    log.warning("accept failed: %s", error.strerror)
                    await asyncio.sleep(0.1)
                    continue
                if len(self._open) >= MAX_CONNECTIONS:
                    self._evict_connection(self._open)
                connection = _Connection(get_client_network(address[0]))
                connection.set_timeout(self.timeout)
                self._open.add(connection)
                connection.handshake = loop.create_task(
                    self._start_http(client, connection, server)
                )

    async def enforce_deadlines(self) -> None:
        while True:
            await asyncio.sleep(min(1, self.timeout / 4))
            now = time.monotonic()
            for connection in [each for each in self._open if each.deadline < now]:
                self.close_connection(connection)

    def close_connection(self, connection: _Connection) -> None:
        self.remove_connection(connection)
        if connection.transport:
            connection.transport.abort()
        elif connection.handshake:
            connection.handshake.cancel()

    def remove_connection(self, connection: _Connection) -> None:
        self.set_buffered_bytes(connection, 0)
        self._open.discard(connection)

    def set_buffered_bytes(self, connection: _Connection, byte_count: int) -> None:
        if connection in self._open:
            self._buffered_bytes += byte_count - connection.buffered_bytes
            connection.buffered_bytes = byte_count
        while byte_count and self._buffered_bytes > _MAX_BUFFERED_BYTES:
            buffering = {each for each in self._open if each.buffered_bytes > _CHUNK_BYTES}
            self._evict_connection(buffering or {connection})

    def _evict_connection(self, candidates: set[_Connection]) -> None:
        """Close a connection of the network with the most `candidates`: idle and oldest first."""
        counts = Counter(each.network for each in candidates)
        self.close_connection(
            min(
                candidates,
                key=lambda each: (-counts[each.network], each.deadline == math.inf, each.active_at),
            )
        )

    async def _start_http(
        self, client: socket.socket, connection: _Connection, server: uvicorn.Server
    ) -> None:
        options: dict[str, Any] = {}
        if context := server.config.ssl:
            options = {"ssl": context, "ssl_shutdown_timeout": IDLE_SECONDS}
        try:
            # Otherwise the kernel buffers megabytes, which hides a slow reader's progress.
            client.setsockopt(socket.IPPROTO_TCP, _TCP_NOTSENT_LOWAT, _CHUNK_BYTES)
            create_protocol = partial(_HttpProtocol, self, connection, server)
            loop = asyncio.get_running_loop()
            await loop.connect_accepted_socket(create_protocol, client, **options)
        except OSError:
            self.remove_connection(connection)
            with suppress(OSError):
                client.close()
        finally:
            connection.handshake = None


class _HttpProtocol(HttpToolsProtocol):
    def __init__(
        self, connections: Connections, connection: _Connection, server: uvicorn.Server
    ) -> None:
        super().__init__(server.config, server.server_state, {"connection": connection})
        self._connections = connections
        self._connection = connection
        self._header_bytes: int | None = None  # None outside a request's headers

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        transport.set_write_buffer_limits(_CHUNK_BYTES)
        self._connection.transport = transport

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.remove_connection(self._connection)
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(data)
        if self._header_bytes is not None:
            self._header_bytes += len(data)
            if self._header_bytes > _MAX_HEADER_BYTES:
                self._connections.close_connection(self._connection)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._header_bytes = 0
        if not self._connection.request_count:
            self._connection.set_timeout(self._connections.timeout)

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(self.headers) > limits.KIB:  # trailer fields come here too
            raise OverflowError("too many header fields")  # uvicorn answers 400
        super().on_header(name, value)

    def on_chunk_header(self) -> None:
        """The last chunk has no data, and trailer fields follow it (RFC 9112 section 7.1.2)."""
        self._header_bytes = 0

    def on_body(self, body: bytes) -> None:
        self._header_bytes = None
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._header_bytes = None
        super().on_message_complete()

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        if len(self.pipeline) >= _MAX_PIPELINED_REQUESTS:
            raise OverflowError("too many pipelined requests")
        super().on_headers_complete()


class DeadlineMiddleware:
    """Report each request's client deadline and buffered bytes to `Connections`."""

    def __init__(self, app: ASGIApp, connections: Connections) -> None:
        self._app = app
        self._connections = connections

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connections, connection = self._connections, scope["state"]["connection"]
        started_at, received_bytes, has_more_body = time.monotonic(), 0, True
        is_streaming = scope["path"].startswith(STREAMING_PATHS)
        chunk_bytes = _STREAMING_CHUNK_BYTES if is_streaming else _CHUNK_BYTES

        async def receive_with_deadline() -> Message:
            nonlocal received_bytes, has_more_body
            if not has_more_body:  # the caller is waiting for a disconnect
                return await receive()
            lag = time.monotonic() - started_at - received_bytes / _MIN_UPLOAD_BYTES_PER_SECOND
            connection.set_timeout(connections.timeout - max(lag, 0))
            message = await receive()
            connection.set_timeout()
            received_bytes += len(message.get("body", b""))
            has_more_body = message.get("more_body", False)
            if not is_streaming:
                connections.set_buffered_bytes(connection, received_bytes)
            return message

        async def send_with_deadline(message: Message) -> None:
            body, offset = message.get("body", b""), 0
            buffered_bytes = 0 if is_streaming else received_bytes
            connections.set_buffered_bytes(connection, buffered_bytes + len(body))
            while len(body) - offset > chunk_bytes:
                if connection.transport.is_closing():
                    await asyncio.sleep(0)  # uvicorn detects the close in the next iteration
                chunk = body[offset : (offset := offset + chunk_bytes)]
                await send_chunk({**message, "body": chunk, "more_body": True})
            await send_chunk({**message, "body": body[offset:]} if offset else message)

        async def send_chunk(message: Message) -> None:
            # Buffers drain in bursts, so a slow reader can show no progress for some time.
            connection.set_timeout(3 * connections.timeout)
            await send(message)

        connection.request_count += 1
        connection.set_timeout()
        try:
            await self._app(scope, receive_with_deadline, send_with_deadline)
        finally:
            connection.request_count -= 1
            if not connection.request_count:
                connections.set_buffered_bytes(connection, 0)
                connection.set_timeout(IDLE_SECONDS)
