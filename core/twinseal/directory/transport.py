"""JSON over HTTPS with persistent connections. `http.client` has the lowest import time."""

import http.client
import ipaddress
import json
import os
import socket
import ssl
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cached_property, partial
from urllib.parse import urlsplit

from twinseal import limits
from twinseal.errors import LookupFailedError, TwinsealError
from twinseal.io.remote_calls import CALLS_PER_HOST, RemoteCalls
from twinseal.io.streams import Piece
from twinseal.keys.jose import Json

type _Body = bytes | Sequence[Piece] | None

_MAX_RESPONSE_BYTES = 32 * limits.MIB  # 1,000 lookup results with the largest ordinary keys
_FAILOVER_TIMEOUT_SECONDS = 2
_remote_calls = RemoteCalls()


class UrlError(TwinsealError):
    """Invalid key server URL."""


class RefusedError(LookupFailedError):
    """The server returned an error status. The message includes its detail."""

    status = 0


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return False


class Transport:
    """A thread-safe JSON client for the server at `url`."""

    def __init__(
        self, url: str, ca: str | ssl.SSLContext | None, token: str = "", timeout: float = 10
    ) -> None:
        self.url = url.strip().rstrip("/")
        try:
            parts = urlsplit(self.url)
            self._host, self._port, self._prefix = parts.hostname or "", parts.port, parts.path
            self._is_plain = parts.scheme == "http" and is_loopback(self._host)
            if not (self._is_plain or (parts.scheme == "https" and self._host)):
                raise ValueError
        except ValueError:
            raise UrlError(f"{url[:80]!r} is not a URL like https://keys.example.org") from None
        self._ca = ca
        self._timeout = timeout
        self._headers = {"Content-Type": "application/json"}
        self._headers |= {"Authorization": f"Bearer {token}"} if token else {}
        self.credential: Callable[[], dict[str, str]] = dict  # returns further request headers
        self._last_date = ("", 0.0)
        self._idle_connections: deque[http.client.HTTPConnection] = deque(maxlen=CALLS_PER_HOST)

    def get_json(self, path: str) -> Json:
        return self._run_request("GET", path, None, is_idempotent=True)

    def post_query(self, path: str, body: Json) -> Json:
        """Send an idempotent POST, which is retried if a pooled connection is stale."""
        return self._run_request("POST", path, body, is_idempotent=True)

    def post_update(self, path: str, body: Json) -> Json:
        """Send a non-idempotent POST, on a new connection so that it never needs a retry."""
        return self._run_request("POST", path, body, is_idempotent=False)

    def put_pieces(self, path: str, pieces: Sequence[Piece], token: str) -> None:
        """Send binary data in the calling thread, as its duration is no sign of a stalled host."""
        headers = {
            "Authorization": f"Bearer {token}",
            "Content-Type": "application/octet-stream",
            "Content-Length": str(sum(map(len, pieces))),
        }
        self._send_request("PUT", path, pieces, headers, is_idempotent=True)

    def get_clock_skew(self) -> float:
        """Seconds that this clock is ahead of the last response's Date. For diagnosis only."""
        date, received_at = self._last_date
        with suppress(ValueError):
            return received_at - parsedate_to_datetime(date).timestamp()
        return 0

    def _run_request(
        self, method: str, path: str, body: Json | None, *, is_idempotent: bool
    ) -> Json:
        # One route can stall alone (a locked database), and so can one domain (a partner's server).
        host = " ".join([self.url + path.partition("?")[0], *_get_domains(body or {})])
        content = None if body is None else json.dumps(body).encode()
        return _remote_calls.run_call(
            host, partial(self._send_request, method, path, content, self._headers, is_idempotent)
        )

    def _send_request(
        self, method: str, path: str, body: _Body, headers: dict[str, str], is_idempotent: bool
    ) -> Json:
        request = (method, self._prefix + path, body, headers)
        try:
            if is_idempotent:
                with suppress(IndexError, ConnectionError, ssl.SSLEOFError):
                    return self._exchange_json(self._idle_connections.pop(), *request)
            return self._exchange_json(self._build_connection(), *request)
        except ssl.SSLCertVerificationError as error:
            reason = f"has a TLS certificate that is not trusted ({error.verify_message})"
        except (OSError, ValueError, RecursionError, http.client.HTTPException) as error:
            reason = f"did not answer ({getattr(error, 'strerror', None) or type(error).__name__})"
        raise LookupFailedError(f"the key server at {self.url} {reason}")

    def _exchange_json(
        self,
        connection: http.client.HTTPConnection,
        method: str,
        path: str,
        body: _Body,
        headers: dict[str, str],
    ) -> Json:
        try:
            connection.request(method, path, body, headers | self.credential())
            response = connection.getresponse()
            self._last_date = response.headers.get("Date", ""), time.time()
            content = response.read(_MAX_RESPONSE_BYTES)
            is_json = response.headers.get_content_type() == "application/json"
            reply = json.loads(content) if content and is_json else {}
            if not (response.isclosed() and isinstance(reply, dict)):
                raise ValueError
        except BaseException:
            connection.close()
            raise
        self._idle_connections.append(connection)
        if response.status // 100 != 2:
            detail = str(reply.get("detail", f"{response.status} {response.reason}"))[:500]
            error = RefusedError("".join(filter(str.isprintable, f"the key server says: {detail}")))
            error.status = response.status
            raise error
        return reply

    def _build_connection(self) -> http.client.HTTPConnection:
        if self._is_plain:
            return http.client.HTTPConnection(self._host, self._port, self._timeout)
        return _FailoverConnection(self._host, self._port, self._timeout, self._tls_context)

    @cached_property
    def _tls_context(self) -> ssl.SSLContext:
        if isinstance(self._ca, ssl.SSLContext):
            return self._ca
        return ssl.create_default_context(cadata=self._ca)


class _FailoverConnection(http.client.HTTPSConnection):
    def __init__(
        self, host: str, port: int | None, timeout: float, tls_context: ssl.SSLContext
    ) -> None:
        super().__init__(host, port, timeout=timeout, context=tls_context)
        self._timeout = timeout
        self._tls_context = tls_context

    def connect(self) -> None:
        self.sock = _connect_with_failover((self.host, self.port), self._timeout)
        self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # as the base class does
        self.sock = self._tls_context.wrap_socket(self.sock, server_hostname=self.host)


def _get_domains(body: Json) -> list[str]:
    """The domains that a request asks about."""
    names = [*body.get("addresses", ()), body.get("domain", "")]
    return sorted({str(name).rpartition("@")[2] for name in names if name})


def _connect_with_failover(address: tuple[str, int], timeout: float) -> socket.socket:
    """Try the host's IP addresses in random order, with a short timeout on all but the last."""
    address_infos = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)
    preferred_family = address_infos[0][0]
    address_infos.sort(key=lambda info: (info[0] != preferred_family, os.urandom(2)))
    *others, last = [(str(info[4][0]), address[1]) for info in address_infos]
    for node in others:
        with suppress(OSError):
            connected_socket = socket.create_connection(
                node, min(timeout, _FAILOVER_TIMEOUT_SECONDS)
            )
            connected_socket.settimeout(timeout)
            return connected_socket
    return socket.create_connection(last, timeout)
