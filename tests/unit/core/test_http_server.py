import http.client
import json
import socket
from contextlib import closing

import pytest
from prometheus_client import CollectorRegistry, Counter

from twinseal.service.http_server import HttpResponse, start_http_server


def echo_request(request):
    if request.path != "/echo":
        return None
    return HttpResponse.from_json([request.query, request.read_body(4).decode()])


@pytest.fixture(scope="module")
def server_address():
    registry = CollectorRegistry()
    Counter("example", "An example.", registry=registry)
    bound_socket = socket.socket()
    bound_socket.bind(("127.0.0.1", 0))
    with start_http_server(
        bound_socket, handle_get=echo_request, handle_post=echo_request, metrics_registry=registry
    ) as server:
        yield bound_socket.getsockname()
        server.shutdown()


def send_request(address, *request):
    with closing(http.client.HTTPConnection(*address)) as connection:
        connection.request(*request)
        response = connection.getresponse()
        return response.status, response.read()


def test_handler_receives_query_and_body_up_to_max_bytes(server_address):
    status, body = send_request(server_address, "POST", "/echo?a=b+c", b"123456")
    assert (status, json.loads(body)) == (200, [{"a": "b c"}, "1234"])


def test_unhandled_get_returns_metrics(server_address):
    status, body = send_request(server_address, "GET", "/metrics")
    assert status == 200
    assert b"example_total 0.0" in body


def test_unhandled_post_returns_501(server_address):
    assert send_request(server_address, "POST", "/metrics")[0] == 501
