"""A service's monitoring port: /metrics, /healthz for liveness and /readyz for readiness."""

from collections.abc import Callable, Mapping

from prometheus_client import CollectorRegistry

from twinseal.config import Endpoint
from twinseal.service.http_server import HttpRequest, HttpResponse, start_http_server

# Returns an error message, or "" if the check passes.
Probe = Callable[[], str]


def start_health_server(
    endpoint: Endpoint, metrics: CollectorRegistry, probes: Mapping[str, Probe]
) -> None:
    """Serve `probes`, keyed by URL path, and `metrics` on any other path."""

    def run_probe(request: HttpRequest) -> HttpResponse | None:
        if not (probe := probes.get(request.path.rstrip("/"))):
            return None
        error = probe()
        return HttpResponse(503 if error else 200, f"{error or 'ok'}\n".encode())

    start_http_server(endpoint.bind_socket(), handle_get=run_probe, metrics_registry=metrics)
