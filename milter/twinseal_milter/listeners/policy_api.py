"""The HTTP API by which the key server queries the gateway, for mail clients and the console."""

import hmac
import json
import socket
from http import HTTPStatus
from socketserver import BaseServer

from twinseal import limits
from twinseal.errors import TwinsealError
from twinseal.keys.jose import Json
from twinseal.service.health import Probe
from twinseal.service.hops import ListeningHop
from twinseal.service.http_server import HttpRequest, HttpResponse, start_http_server
from twinseal_gateway.console_queries import QUERIES
from twinseal_gateway.errors import get_error_reply
from twinseal_gateway.policy.explain import build_outcome_results
from twinseal_milter.dispatcher import Dispatcher

_MAX_REQUEST_BYTES = 2 * limits.CONSOLE_UPLOAD_BYTES  # an upload is in base64


def serve_policy_api(
    listener: socket.socket, hop: ListeningHop, dispatcher: Dispatcher, get_readiness_error: Probe
) -> BaseServer:
    def run_query(path: str, query: Json) -> Json:
        if path == "/outcomes":
            return {"results": build_outcome_results(dispatcher.gateway, **query)}
        if path == "/status":
            host = dispatcher.gateway.context.settings.tracking.name or socket.gethostname()
            return {"host": host, "readiness_error": get_readiness_error()}
        try:
            return QUERIES[path](dispatcher.gateway, **query)
        except TwinsealError as error:
            return {"error": str(error)}

    def handle_request(request: HttpRequest) -> HttpResponse:
        authorization = request.headers.get("Authorization", "").encode()
        if not hmac.compare_digest(authorization, f"Bearer {hop.secret}".encode()):
            return HttpResponse(HTTPStatus.UNAUTHORIZED)
        try:
            query = json.loads(request.read_body(_MAX_REQUEST_BYTES))
            return HttpResponse.from_json(run_query(request.path, query))
        except Exception as error:
            return HttpResponse(
                HTTPStatus.SERVICE_UNAVAILABLE, get_error_reply(error).text.encode()
            )

    return start_http_server(
        listener, handle_post=handle_request, tls_context=hop.create_server_tls_context()
    )
