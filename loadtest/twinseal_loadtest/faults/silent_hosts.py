"""A DNS server and a web server that accept requests and never respond."""

import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import dns.exception
import dns.message
import dns.name
import dns.query

from twinseal.config import Endpoint
from twinseal_sandbox.programs import run_threaded_server

SILENT_DOMAIN = "silent.test"
_UPSTREAM_TIMEOUT_SECONDS = 5


class DnsProxy:
    """Drops queries under SILENT_DOMAIN, and all queries while `is_silent`."""

    def __init__(self, upstream: Endpoint) -> None:
        self.is_silent = False
        self._upstream = upstream

    @contextmanager
    def listen(self, endpoint: Endpoint) -> Iterator[None]:
        with socketserver.ThreadingUDPServer(endpoint, self._forward_query) as server:  # type: ignore[arg-type]
            server.daemon_threads = True
            threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
            try:
                yield
            finally:
                server.shutdown()

    def _forward_query(
        self, request: tuple[bytes, socket.socket], client: tuple[str, int], _server: object
    ) -> None:
        query = dns.message.from_wire(request[0])
        if self.is_silent or query.question[0].name.is_subdomain(dns.name.from_text(SILENT_DOMAIN)):
            return
        host, port = self._upstream
        with suppress(OSError, dns.exception.Timeout):  # the network may be cut
            response = dns.query.udp(query, host, _UPSTREAM_TIMEOUT_SECONDS, port)
            request[1].sendto(response.to_wire(), client)


def serve_without_response(endpoint: Endpoint) -> AbstractContextManager[None]:
    def discard_input(client: socket.socket, *_rest: object) -> None:
        with suppress(OSError):
            while client.recv(1 << 16):
                pass

    return run_threaded_server(endpoint, discard_input)
