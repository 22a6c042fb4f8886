"""The key server with stalled clients, a locked database, a silent partner and a wrong clock."""

import http.client
import json
import os
import signal
import socket
import sqlite3
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import psycopg
import pytest

from support.keyserver import make_fast_key, run_key_server
from support.postgres import run_postgres
from support.sandbox import wait_until
from twinseal.directory.statements import LookupResponse, generate_nonce
from twinseal.errors import LookupFailedError
from twinseal_keyserver.api.connections import MAX_CONNECTIONS
from twinseal_keyserver.settings import KeyServerSettings
from twinseal_sandbox.programs import create_site_daemon

POST = b"POST /v1/lookup HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\n"
DOWNLOAD = b"GET /twinseal.xpi HTTP/1.1\r\nHost: a\r\n\r\n"
ADDON_BYTES = 3_000_000


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with run_key_server(tmp_path_factory.mktemp("load"), client_timeout_seconds=1) as running:
        (running.site_directory / "twinseal.xpi").write_bytes(bytes(ADDON_BYTES))
        yield running
        assert "Traceback" not in running.daemon.log.read_text()


@pytest.fixture(scope="module")
def postgres():
    with run_postgres() as running:
        yield running


def connect_tls(server):
    raw = socket.socket()
    raw.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
    raw.settimeout(30)
    raw.connect(server.site.keyserver)
    context = ssl.create_default_context(cadata=server.pin.ca)
    return context.wrap_socket(raw, server_hostname="127.0.0.1")


def read_until_closed(connection):
    byte_count = 0
    with connection, suppress(ConnectionError, ssl.SSLError):
        while data := connection.recv(65536):
            byte_count += len(data)
    return byte_count


def get_readiness(endpoint):
    with closing(http.client.HTTPConnection(*endpoint, timeout=30)) as connection:
        connection.request("GET", "/readyz")
        return connection.getresponse().read().decode().strip()


def count_descriptors(server):
    return server.daemon.get_resource_usage()[1]


def test_stalled_connections_are_closed_at_every_stage(server):
    connections = [socket.create_connection(server.site.keyserver, 30) for _ in range(2)]
    connections[1].sendall(b"\x16\x03\x01")
    for data in (b"", POST, POST + b"Content-Length: 900000\r\n\r\n" + b" " * 800_000):
        connections.append(connect_tls(server))
        connections[-1].sendall(data)
    assert [read_until_closed(each) for each in connections] == [0] * 5


@pytest.mark.parametrize("start", [POST + b"X: ", POST + b"Content-Length: 9999\r\n\r\n"])
def test_slowly_sent_request_is_closed(server, start):
    with connect_tls(server) as connection, pytest.raises((ConnectionError, ssl.SSLError)):
        connection.sendall(start)
        for _ in range(150):
            time.sleep(0.1)
            connection.sendall(b" ")


@pytest.mark.parametrize("start", [POST, POST + b"Transfer-Encoding: chunked\r\n\r\n0\r\n"])
def test_unbounded_header_or_trailer_is_closed(server, start):
    with connect_tls(server) as connection, pytest.raises((ConnectionError, ssl.SSLError)):
        connection.sendall(start + b"X: " + b"x" * 200_000_000)
    assert server.daemon.get_peak_memory_bytes() < 200_000_000


def test_slow_download_completes_and_stalled_download_is_closed(server):
    stalled, slow = connect_tls(server), connect_tls(server)
    with slow:
        for connection in (stalled, slow):
            connection.sendall(DOWNLOAD)
        response = http.client.HTTPResponse(slow)
        response.begin()
        byte_count = 0
        while data := response.read(ADDON_BYTES // 60):  # 6 s: twice the timeout for a download
            byte_count += len(data)
            time.sleep(0.1)
    assert byte_count == ADDON_BYTES
    assert read_until_closed(stalled) < ADDON_BYTES


def test_connections_and_buffered_bodies_are_bounded(tmp_path):
    with run_key_server(tmp_path / "site") as server, ExitStack() as stack:
        server.look_up_address("bob@a.test")
        idle_bytes, idle_descriptors = server.daemon.get_resource_usage()
        for _ in range(150):
            with suppress(ConnectionError, ssl.SSLError):
                connection = stack.enter_context(connect_tls(server))
                connection.sendall(POST + b"Content-Length: 999999\r\n\r\n" + b" " * 900_000)
        for _ in range(MAX_CONNECTIONS + 100):
            stack.enter_context(socket.create_connection(server.site.keyserver))
        assert isinstance(server.look_up_address("carol@a.test"), LookupResponse)
        assert count_descriptors(server) <= idle_descriptors + MAX_CONNECTIONS + 5
        assert server.daemon.get_peak_memory_bytes() < idle_bytes + 120_000_000


@pytest.mark.parametrize("backend", ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def test_blocked_writers_do_not_block_lookups_and_readyz_reports_them(backend, tmp_path, request):
    settings = {}
    if backend == "postgresql":
        settings["database"] = request.getfixturevalue("postgres").create_database()
    with run_key_server(tmp_path / "site", **settings) as server, ThreadPoolExecutor(60) as pool:
        key, metrics = server.enrol_new_key(), server.site.keyserver_metrics
        assert wait_until(lambda: '"ready"' in server.daemon.log.read_text())
        assert get_readiness(metrics) == "ok"
        if settings:
            locker = psycopg.connect(settings["database"])
        else:
            locker = sqlite3.connect(server.site_directory / "keyserver.db")
        with closing(locker):
            locker.execute("UPDATE directory SET changes = changes")
            assert "locked" in get_readiness(metrics)
            writers = [connect_tls(server) for _ in range(60)]
            for index, connection in enumerate(writers):
                body = json.dumps({"key": make_fast_key(f"w{index}@a.test").public.token}).encode()
                head = POST.replace(b"lookup", b"enrolments") + b"Content-Length: %d" % len(body)
                connection.sendall(head + b"\r\n\r\n" + body)
            responses = [pool.submit(connection.recv, 12) for connection in writers]
            assert "locked" in get_readiness(metrics)
            directory = server.create_client()
            answers = directory.look_up_addresses([key.public.name, "nobody@a.test"])
            assert answers[key.public.name].key == key.public
            assert directory.look_up_signer(key.public.fingerprint, "a.test").status == "current"
            assert not any(response.done() for response in responses)
        assert not any(response.result().startswith(b"HTTP/1.1 5") for response in responses)
        for connection in writers:
            connection.close()
        wait_until(lambda: get_readiness(metrics) == "ok")


@pytest.mark.parametrize("core_count", [1, 2, 3, 7, 8, 64, 256])
def test_six_nodes_fit_in_the_default_postgres_connections(server, monkeypatch, core_count):
    monkeypatch.setattr(os, "process_cpu_count", lambda: core_count)
    changes = {"database": "postgresql://db/twinseal", "workers": None}
    settings = KeyServerSettings.load(server.config).model_copy(update=changes)
    assert settings.pool_size >= 2
    assert (
        6 * (settings.worker_count * (settings.pool_size + settings.tracking_pool_size) + 1) <= 97
    )


@pytest.mark.slow
def test_node_opens_at_most_16_postgres_connections(postgres, tmp_path):
    url = postgres.create_database()
    with run_key_server(tmp_path / "site", database=url, workers=2) as server:

        def send_lookup(_index):
            with connect_tls(server) as connection:
                body = json.dumps({"nonce": generate_nonce(), "addresses": ["bob@a.test"]}).encode()
                connection.sendall(POST + b"Content-Length: %d\r\n\r\n" % len(body) + body)
                return connection.recv(12)

        count_sessions = "SELECT count(*) - 2 FROM pg_stat_activity WHERE datname = %s"
        with (
            ThreadPoolExecutor(80) as pool,
            psycopg.connect(url, autocommit=True) as observer,
            psycopg.connect(url) as locker,
        ):
            locker.execute("LOCK TABLE holders")
            responses = pool.map(send_lookup, range(80))

            def count_connections():
                return observer.execute(count_sessions, [url.rpartition("/")[2]]).fetchone()[0]

            wait_until(lambda: count_connections() >= 7 and count_descriptors(server) > 80)
            time.sleep(1)
            assert count_connections() <= 16
            locker.rollback()
            assert set(responses) == {b"HTTP/1.1 200"}


def test_stopped_partner_does_not_block_lookups_in_own_domain(server, tmp_path):
    key, directory = server.enrol_new_key(), server.create_client()
    with run_key_server(tmp_path / "partner", "b.test") as partner, ThreadPoolExecutor(30) as pool:
        server.admin.add_partner("b.test", partner.pin)
        directory.refresh_document()
        os.killpg(partner.daemon.pid, signal.SIGSTOP)
        try:
            waiting = [
                pool.submit(directory.look_up_addresses, [f"u{n}@b.test"]) for n in range(30)
            ]
            time.sleep(0.6)
            assert directory.look_up_addresses([key.public.name])[key.public.name].key == key.public
            assert not any(future.done() for future in waiting)
            results = [result for future in waiting for result in future.result().values()]
            assert all(isinstance(result, LookupFailedError) for result in results)
        finally:
            os.killpg(partner.daemon.pid, signal.SIGCONT)


@pytest.mark.parametrize("skew", [-35, 35, 280])
def test_clock_skew_does_not_fail_a_lookup(server, monkeypatch, skew):
    real_time = time.time
    monkeypatch.setattr(time, "time", lambda: real_time() + skew)
    assert isinstance(server.look_up_address("nobody@a.test"), LookupResponse)


def test_gateway_readyz_reports_clock_skew_that_fails_signed_requests(server):
    gateway = create_site_daemon("gateway", server.site, server.site.metrics)
    program = (
        "import runpy, time; real_time = time.time; time.time = lambda: real_time() + 400;"
        " runpy.run_module('twinseal_cli', run_name='__main__')"
    )
    gateway.command = [gateway.command[0], "-c", program, *gateway.command[3:]]
    gateway.start()
    try:
        wait_until(lambda: "clock differs" in get_readiness(server.site.metrics))
    finally:
        gateway.stop()
