"""One listening socket of a worker, served by uvicorn within the limits of `Connections`."""

import asyncio
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from twinseal_keyserver.api.connections import IDLE_SECONDS, Connections, DeadlineMiddleware
from twinseal_keyserver.settings import KeyServerSettings, TlsSettings


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


class Listener:
    def __init__(
        self,
        app: ASGIApp,
        bound_socket: socket.socket,
        settings: KeyServerSettings,
        tls: TlsSettings | None,
        is_behind_proxy: bool,
    ) -> None:
        self._socket = bound_socket
        self._tls = tls
        self._stop_seconds = settings.stop_seconds
        self._connections = Connections(settings.client_timeout_seconds)
        config = uvicorn.Config(
            DeadlineMiddleware(app, self._connections),
            lifespan="off",
            ws="none",
            ssl_certfile=tls.certificate if tls else None,
            ssl_keyfile=tls.key if tls else None,
            proxy_headers=is_behind_proxy,
            forwarded_allow_ips=os.environ.get("FORWARDED_ALLOW_IPS", "127.0.0.0/8,::1"),
            access_log=False,  # it would record who looks up whom
            log_config=None,
            server_header=False,
            timeout_keep_alive=IDLE_SECONDS,
        )
        self._uvicorn = _Uvicorn(config)

    async def start(self) -> None:
        self._server_task = asyncio.create_task(self._uvicorn.serve(sockets=[]))
        while not self._uvicorn.started:
            if (await asyncio.wait([self._server_task], timeout=0.01))[0]:
                self._server_task.result()
        self._socket.listen(self._uvicorn.config.backlog)
        self._accept_task = asyncio.create_task(
            self._connections.serve_socket(self._socket, self._uvicorn)
        )
        self._deadline_task = asyncio.create_task(self._connections.enforce_deadlines())

    def reload_certificate(self) -> None:
        if self._tls and (context := self._uvicorn.config.ssl):
            context.load_cert_chain(self._tls.certificate, self._tls.key)

    async def stop(self) -> None:
        """Drain requests, then abort idle TLS connections, for which uvicorn would wait."""
        self._accept_task.cancel()
        self._uvicorn.should_exit = True
        deadline = time.monotonic() + self._stop_seconds
        await asyncio.sleep(0.15)  # uvicorn polls should_exit every 0.1 s
        while self._uvicorn.server_state.tasks and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        for connection in list(self._uvicorn.server_state.connections):
            connection.transport.abort()
        await asyncio.wait([self._server_task], timeout=1)
