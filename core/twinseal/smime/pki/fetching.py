"""Downloading CRLs, OCSP responses and issuers' certificates, through a cache on disk."""

import hashlib
import http.client
import ipaddress
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import SplitResult, urljoin, urlsplit

from twinseal import limits
from twinseal.errors import LookupFailedError
from twinseal.io.output import open_atomic_file
from twinseal.io.remote_calls import RemoteCalls
from twinseal.io.untrusted_http import Response, is_public_address, send_request

MAX_RESPONSE_BYTES = 16 * limits.MIB
MAX_CACHE_AGE_SECONDS = 3600
_MAX_REDIRECTS = 3
_MAX_CACHED_RESPONSES = 4096
_MAX_CACHE_BYTES = 256 * limits.MIB


class PrivateAddressError(LookupFailedError):
    """The host has only private addresses, so it was not contacted."""


def resolve_with_system(host: str) -> list[str]:
    try:
        return [str(each[4][0]) for each in socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)]
    except OSError, UnicodeError:
        raise LookupFailedError(f"the name {host} does not resolve") from None


class Fetcher:
    """A silent host delays only the callers that need it. The caller verifies each response."""

    def __init__(
        self,
        cache_directory: Path,
        *,
        allows_private_addresses: bool = False,
        timeout_seconds: float = 10,
        resolve_host: Callable[[str], Sequence[str]] = resolve_with_system,
    ) -> None:
        self._responses_directory = cache_directory / "responses"
        self._allows_private_addresses = allows_private_addresses
        self._timeout_seconds = timeout_seconds
        self._resolve_host = resolve_host
        self._calls = RemoteCalls()

    def fetch_response(
        self, url: str, get_expiry: Callable[[bytes], float], ocsp_request: bytes | None = None
    ) -> bytes:
        """Return the body of `url`, cached until `get_expiry(body)`, and for an hour at most.

        `get_expiry` raises LookupFailedError for an unusable body. If the host fails, an older
        body serves until it expires.
        """
        name = hashlib.sha256(url.encode() + b"\0" + (ocsp_request or b"")).hexdigest()
        path, cached = self._responses_directory / name, None
        with suppress(OSError, LookupFailedError):
            age, content = time.time() - path.stat().st_mtime, path.read_bytes()
            cached = content if time.time() < get_expiry(content) else None
            if cached and age < MAX_CACHE_AGE_SECONDS:
                return cached
        try:
            host = _parse_url(url).hostname or ""
            content = self._calls.run_call(host, partial(self._download, url, ocsp_request), name)
            get_expiry(content)
        except LookupFailedError:
            if cached:
                return cached
            raise
        self._store_response(path, content)
        return content

    def _store_response(self, path: Path, content: bytes) -> None:
        with suppress(OSError):  # the cache is optional, and another process may be pruning it
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open_atomic_file(path) as file:
                file.write(content)
            entries = [(each.stat(), each) for each in path.parent.iterdir()]
            entries.sort(key=lambda entry: entry[0].st_mtime, reverse=True)
            total_bytes = 0
            for index, (status, each) in enumerate(entries):
                total_bytes += status.st_size
                if index >= _MAX_CACHED_RESPONSES or total_bytes > _MAX_CACHE_BYTES:
                    each.unlink()

    def _download(self, url: str, ocsp_request: bytes | None) -> bytes:
        deadline = time.monotonic() + self._timeout_seconds
        for _ in range(1 + _MAX_REDIRECTS):
            parts = _parse_url(url)
            status, location, content = self._send_with_failover(parts, ocsp_request, deadline)
            if status // 100 != 3:
                break
            with suppress(ValueError):
                url = urljoin(url, location)
        if status != 200:
            raise LookupFailedError(f"{parts.hostname} answered {status}")
        if len(content) > MAX_RESPONSE_BYTES:
            raise LookupFailedError(f"the response of {parts.hostname} is past the limit of 16 MiB")
        return content

    def _send_with_failover(
        self, url: SplitResult, ocsp_request: bytes | None, deadline: float
    ) -> Response:
        host = url.hostname or ""
        try:
            resolved: Sequence[str] = [str(ipaddress.ip_address(host))]
        except ValueError:
            resolved = self._resolve_host(host)
        allowed = [
            each for each in resolved if self._allows_private_addresses or is_public_address(each)
        ]
        if resolved and not allowed:
            raise PrivateAddressError(f"{host} has a private address")
        headers = {"Content-Type": "application/ocsp-request"} if ocsp_request else {}
        failure = "has no address"
        for index, ip_address in enumerate(allowed):
            # An address that drops packets must leave time for the others.
            timeout = max((deadline - time.monotonic()) / (len(allowed) - index), 0.01)
            try:
                with socket.create_connection((ip_address, url.port or 80), timeout) as connected:
                    return send_request(
                        url,
                        connected,
                        deadline,
                        MAX_RESPONSE_BYTES,
                        body=ocsp_request,
                        headers=headers,
                    )
            except TimeoutError:
                failure = f"did not answer within {self._timeout_seconds:g} s"
            except OSError as error:
                failure = f"failed: {error.strerror or 'the connection was closed'}"
            except http.client.HTTPException:
                failure = "sent a malformed HTTP response"
        raise LookupFailedError(f"{host} {failure}")


def is_http_url(url: str | None) -> bool:
    """The responses are signed, and are published without TLS (RFC 5280 section 8)."""
    return bool(url and url.lower().startswith("http://"))


def _parse_url(url: str) -> SplitResult:
    with suppress(ValueError):
        parts = urlsplit(url)
        if is_http_url(url) and url.isascii() and parts.hostname and parts.port != 0:
            return parts
    raise LookupFailedError("a URL or redirect is not a valid http URL")
