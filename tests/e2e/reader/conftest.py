import http.server
import threading

import pytest

from support.keyserver import run_key_server
from support.reader import READER_URL, build_reader, launch_browser, visit_reader
from twinseal.keys.files import load_keyring


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    build_reader()
    with run_key_server(tmp_path_factory.mktemp("site") / "a", reader_url=READER_URL) as server:
        yield server


@pytest.fixture(scope="package")
def context():
    with launch_browser() as context:
        yield context


@pytest.fixture
def visitor(server, context):
    with visit_reader(context, f"{server.pin.url}/read") as visitor:
        yield visitor


@pytest.fixture(scope="package")
def gateway_key(server):
    return load_keyring(server.site_directory / "gateway.key").current


@pytest.fixture
def write_file(tmp_path):
    def write_message_file(data, name="message.eml"):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return write_message_file


@pytest.fixture
def canary_server():
    """The URL of a server that must get no connections, and the list of those that it got."""
    connections = []

    class Server(http.server.HTTPServer):
        def verify_request(self, request, address):
            connections.append(address)
            return False

    with Server(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", connections
        server.shutdown()
