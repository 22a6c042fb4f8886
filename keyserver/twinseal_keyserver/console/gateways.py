"""Queries to the running gateways, over the hop that `[gateway]` configures."""

import socket
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from twinseal.config import Endpoint
from twinseal.directory.transport import RefusedError, Transport
from twinseal.errors import LookupFailedError, TwinsealError
from twinseal.keys.jose import Json
from twinseal_keyserver.errors import InvalidRequestError, UnavailableError
from twinseal_keyserver.settings import KeyServerSettings

_STATUS_TIMEOUT_SECONDS = 3
_QUERY_TIMEOUT_SECONDS = 60  # a content scan or a Web Key Directory can be slow


class GatewayReply(NamedTuple):
    address: str
    body: Json
    error: str = ""  # why there is no `body`


class Gateways:
    def __init__(self, settings: KeyServerSettings) -> None:
        assert settings.console
        self._hop = hop = settings.gateway
        self._endpoints = (settings.console.gateways or [hop.address]) if hop else []
        self._tls_context = hop.create_client_tls_context() if hop else None

    def query_all(self, path: str) -> list[GatewayReply]:
        """Ask every gateway concurrently."""

        def query_gateway(endpoint: Endpoint) -> GatewayReply:
            try:
                return GatewayReply(
                    str(endpoint), self._post_query(endpoint, path, {}, _STATUS_TIMEOUT_SECONDS)
                )
            except TwinsealError as error:
                return GatewayReply(str(endpoint), {}, str(error))

        with ThreadPoolExecutor(len(endpoints := self._resolve_endpoints()) or 1) as executor:
            return list(executor.map(query_gateway, endpoints))

    def query_one(self, path: str, query: Json, address: str = "") -> Json:
        """Ask the gateway at `address`, or by default the first one that answers."""
        error = UnavailableError("no gateway is configured; see [gateway] in keyserver.toml")
        if address:
            error = UnavailableError(f"there is no gateway at {address} now; reload the page")
        for endpoint in self._resolve_endpoints():
            try:
                if address in ("", str(endpoint)):
                    return self._post_query(endpoint, path, query, _QUERY_TIMEOUT_SECONDS)
            except UnavailableError as cause:
                error = UnavailableError(f"the gateway at {endpoint} {cause}")
        raise error

    def _resolve_endpoints(self) -> list[Endpoint]:
        """A name stands for a gateway at each of its addresses, as `gateways` does in Compose."""
        resolved = set()
        for endpoint in self._endpoints:
            try:
                infos = socket.getaddrinfo(*endpoint, type=socket.SOCK_STREAM)
            except OSError:
                resolved.add(endpoint)  # its query fails, and so it is reported
                continue
            hosts = (str(each[4][0]) for each in infos if each[0] == infos[0][0])
            resolved |= {Endpoint(host, endpoint.port) for host in hosts}
        return sorted(resolved)

    def _post_query(self, endpoint: Endpoint, path: str, query: Json, timeout: float) -> Json:
        assert self._hop
        url = f"{'https' if self._tls_context else 'http'}://{endpoint}"
        try:
            transport = Transport(url, self._tls_context, self._hop.secret, timeout)
            reply = transport.post_query(path, query)
        except RefusedError as error:
            if error.status == 401:
                raise UnavailableError("refuses the secret in [gateway]") from None
            raise UnavailableError("could not answer; see its log, or upgrade it") from None
        except LookupFailedError as error:
            raise UnavailableError(str(error).removeprefix(f"the key server at {url} ")) from None
        if "error" in reply:
            raise InvalidRequestError(reply["error"])
        return reply
