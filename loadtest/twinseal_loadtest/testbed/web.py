"""Read-only JSON over HTTP between the testbed's nodes, served on their metrics ports."""

import http.client
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import urlencode

from twinseal.config import Endpoint
from twinseal.service import metrics
from twinseal.service.http_server import HttpRequest, HttpResponse, start_http_server
from twinseal_sandbox.errors import SandboxError

Route = Callable[[Mapping[str, str]], object]
_TIMEOUT_SECONDS = 30


@contextmanager
def serve_routes(endpoint: Endpoint, routes: Mapping[str, Route]) -> Iterator[None]:
    """Serve `routes` as JSON, and the metrics at every other path."""

    def handle_request(request: HttpRequest) -> HttpResponse | None:
        route = routes.get(request.path)
        return HttpResponse.from_json(route(request.query)) if route else None

    with start_http_server(
        endpoint.bind_socket(),
        handle_get=handle_request,
        metrics_registry=metrics.create_registry(),
        timeout=None,
    ) as server:
        try:
            yield
        finally:
            server.shutdown()


def fetch_json(service_name: str, endpoint: Endpoint, path: str, **query: object) -> Any:
    """GET `path` from `endpoint`. It uses http.client because urllib honours proxy settings."""
    try:
        with closing(http.client.HTTPConnection(*endpoint, _TIMEOUT_SECONDS)) as connection:
            connection.request("GET", f"{path}?{urlencode(query)}")
            return json.load(connection.getresponse())
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise SandboxError(
            f"{service_name} at {endpoint} did not answer GET {path} ({cause}); start it"
        ) from None
