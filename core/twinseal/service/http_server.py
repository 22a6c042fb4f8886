"""The threaded HTTP server behind the health checks, /metrics and the small internal APIs."""

import json
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http import HTTPStatus
from http.server import ThreadingHTTPServer
from io import BufferedIOBase
from urllib.parse import parse_qsl

from prometheus_client import CollectorRegistry, MetricsHandler

_SHUTDOWN_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class HttpRequest:
    path: str
    query: dict[str, str]
    headers: Message
    _stream: BufferedIOBase

    def read_body(self, max_bytes: int) -> bytes:
        """Read at most `max_bytes`. Raises `ValueError` if Content-Length is not a number."""
        length = int(self.headers.get("Content-Length", 0))
        return self._stream.read(min(max(length, 0), max_bytes))


@dataclass(frozen=True)
class HttpResponse:
    status: int
    body: bytes = b""
    content_type: str = "text/plain; charset=utf-8"

    @classmethod
    def from_json(cls, value: object) -> HttpResponse:
        return cls(HTTPStatus.OK, json.dumps(value).encode(), "application/json")


type RequestHandler = Callable[[HttpRequest], HttpResponse | None]


def start_http_server(
    bound_socket: socket.socket,
    *,
    handle_get: RequestHandler = lambda _request: None,
    handle_post: RequestHandler = lambda _request: None,
    metrics_registry: CollectorRegistry | None = None,
    tls_context: ssl.SSLContext | None = None,
    timeout: float | None = 10,
) -> ThreadingHTTPServer:
    """Serve in daemon threads on `bound_socket`, which other processes may accept from too.

    If a handler returns None, a GET is answered from `metrics_registry`, if given, and any other
    request with 501. `timeout` applies to each socket operation. Requests are not logged.
    """

    class Handler(MetricsHandler):
        def setup(self) -> None:
            if tls_context:  # the handshake runs in the first read, under `timeout`
                self.request = tls_context.wrap_socket(
                    self.request, server_side=True, do_handshake_on_connect=False
                )
            super().setup()
            self.connection.settimeout(timeout)

        def handle(self) -> None:
            with suppress(OSError):  # the client disconnected, or the handshake failed
                super().handle()

        def do_GET(self) -> None:
            self._dispatch_request(handle_get)

        def do_POST(self) -> None:  # noqa: N802
            self._dispatch_request(handle_post)

        def _dispatch_request(self, handle_request: RequestHandler) -> None:
            path, _, query = self.path.partition("?")
            request = HttpRequest(path, dict(parse_qsl(query)), self.headers, self.rfile)
            if response := handle_request(request):
                self.send_response(response.status)
                self.send_header("Content-Type", response.content_type)
                self.send_header("Content-Length", str(len(response.body)))
                self.end_headers()
                self.wfile.write(response.body)
            elif metrics_registry and self.command == "GET":
                self.registry = metrics_registry
                super().do_GET()
            else:
                self.send_error(HTTPStatus.NOT_IMPLEMENTED)

    server = ThreadingHTTPServer(("", 0), Handler, bind_and_activate=False)
    server.socket.close()
    server.socket = bound_socket
    bound_socket.setblocking(False)
    bound_socket.listen()
    args = [_SHUTDOWN_POLL_SECONDS]
    threading.Thread(target=server.serve_forever, args=args, daemon=True).start()
    return server
