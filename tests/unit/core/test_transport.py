import socket
import ssl
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from twinseal.directory.transport import Transport
from twinseal.errors import LookupFailedError
from twinseal.service.http_server import HttpResponse, start_http_server


def write_certificate(path, host):
    """Write a self-signed certificate for `host` with its key, and return the certificate."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string(f"CN={host}"), timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), False)
    pem = builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)
    path.write_bytes(pem + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    return pem.decode()


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """The port and certificate of keys.test. One of its two addresses refuses connections."""
    certificate = write_certificate(tmp_path / "server.pem", "keys.test")
    tls_context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls_context.load_cert_chain(tmp_path / "server.pem")
    resolve_address = socket.getaddrinfo

    def resolve_test_hosts(host, *arguments, **options):
        hosts = ["127.0.0.2", "127.0.0.1"] if host.endswith(".test") else [host]
        return [info for each in hosts for info in resolve_address(each, *arguments, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", resolve_test_hosts)
    with socket.socket() as live_socket, socket.socket() as refusing_socket:
        live_socket.bind(("127.0.0.1", 0))
        port = live_socket.getsockname()[1]
        refusing_socket.bind(("127.0.0.2", port))
        server = start_http_server(
            live_socket,
            handle_get=lambda request: HttpResponse.from_json({"path": request.path}),
            tls_context=tls_context,
        )
        yield port, certificate
        server.shutdown()


def test_transport_fails_over_to_the_listening_address(cluster):
    port, certificate = cluster
    for _ in range(20):  # the addresses are tried in random order
        assert Transport(f"https://keys.test:{port}", certificate).get_json("/a") == {"path": "/a"}


def test_transport_rejects_certificate_for_another_host(cluster):
    port, certificate = cluster
    with pytest.raises(LookupFailedError, match="Hostname mismatch"):
        Transport(f"https://other.test:{port}", certificate).get_json("/a")
