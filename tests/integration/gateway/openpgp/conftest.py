import itertools
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.dkim import create_dkim_harness
from support.keyserver import run_key_server
from support.openpgp import create_correspondent_gpg
from support.programs import run_twinseal
from twinseal_deploy.tls.certificates import make_authority, make_server_certificate
from twinseal_sandbox.programs import allocate_endpoint

_address_numbers = itertools.count()


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with run_key_server(tmp_path_factory.mktemp("openpgp") / "site") as running:
        yield running


@pytest.fixture(scope="package")
def gpg():
    with create_correspondent_gpg() as running:
        yield running


@pytest.fixture(scope="package")
def gpg_2_5():
    with create_correspondent_gpg("2.5") as running:
        yield running


@pytest.fixture
def external_address():
    return f"external{next(_address_numbers)}@c.test"


@pytest.fixture
def without_wkd_records(server):
    """Remove the WKD keys that earlier tests fetched, so that no WKD has served the site a key."""
    for record in server.admin.list_items("openpgp"):
        if record["source"] == "wkd":
            server.admin.post_update("openpgp/removals", address=record["address"])


@pytest.fixture
def wkd_server(tmp_path, nameserver, without_wkd_records):
    """The web server of c.test. A page is a (status, body) pair, or a function that returns one."""
    pages, endpoint, authority = {}, allocate_endpoint(), make_authority(["c.test"])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            page = pages.get((self.headers["Host"], self.path.partition("?")[0]), (404, b""))
            status, body = page(self) if callable(page) else page
            self.send_response(status)
            self.send_header(
                "Location" if status == 302 else "Content-Length",
                body if status == 302 else len(body),
            )
            self.end_headers()
            self.wfile.write(b"" if status == 302 else body)

        def log_message(self, *_arguments):
            pass

    def create_tls_context(name):
        certificate = make_server_certificate(authority, name)
        (tmp_path / name).write_text(certificate.certificate_pem + certificate.key_pem)
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(tmp_path / name)
        return context

    tls, advanced_tls = create_tls_context("c.test"), create_tls_context("openpgpkey.c.test")
    tls.sni_callback = lambda sock, name, _: (
        setattr(sock, "context", advanced_tls) if "pgp" in name else None
    )
    (tmp_path / "web-ca").write_text(authority.certificate_pem)
    server = ThreadingHTTPServer(endpoint, Handler)
    server.handle_error = lambda *_arguments: None
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    server.pages, server.requests = pages, []
    server.settings = {
        "wkd_port": endpoint.port,
        "wkd_ca_file": tmp_path / "web-ca",
        "wkd_seconds": 60,
    }
    server.settings["wkd_private_addresses"] = True
    nameserver.records["c.test", "A"] = endpoint.host
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def create_harness(server, nameserver, tmp_path_factory):
    """A factory; each call creates another gateway of the same site."""

    def create_gateway_harness(without_key="refuse", cache=None, **openpgp):
        directory = tmp_path_factory.mktemp("gateway")
        return create_dkim_harness(
            directory,
            nameserver,
            domain_keys=[server.site_directory / "gateway.key"],
            keyserver=server.get_pin_settings(),
            cache=cache or directory / "cache",
            openpgp=openpgp,
            max_message_bytes=20_000_000,
            rule=[{"without_key": without_key}],
        )

    return create_gateway_harness


@pytest.fixture
def run_admin_command(server, tmp_path):
    """Run `twinseal keys openpgp`. A bytes argument is replaced by a file with that content."""

    def run_command(*arguments, **options):
        for argument in arguments:
            if isinstance(argument, bytes):
                (tmp_path / "key").write_bytes(argument)
        command_arguments = [
            tmp_path / "key" if isinstance(each, bytes) else each for each in arguments
        ]
        return run_twinseal(
            "keys",
            "openpgp",
            *command_arguments,
            "--admin",
            server.site_directory / "admin.toml",
            **options,
        )

    return run_command
