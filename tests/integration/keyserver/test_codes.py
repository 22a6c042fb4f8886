import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from sqlalchemy import create_engine, inspect

from support.keyserver import run_key_server
from support.sandbox import wait_until
from twinseal.directory.codes import AccessCodeClient, CodeRecord
from twinseal.keys.files import load_keyring
from twinseal_keyserver.server import KeyServer
from twinseal_keyserver.settings import KeyServerSettings
from twinseal_keyserver.storage.database import run_migrations
from twinseal_keyserver.stores.codes import CodeStore

ALICE, ERIN = "alice@a.test", "erin@c.test"
WRITER_COUNT = 30  # twice the SQLite pool's 15 connections


def downgrade_database(path, revision):
    """Rebuild the file at `path` with the schema of `revision`, and the columns that it has."""
    current = path.with_suffix(".current")
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("VACUUM INTO ?", [str(current)])
    path.unlink()
    engine = create_engine(f"sqlite:///{path}")
    with engine.begin() as connection:
        connection.exec_driver_sql("ATTACH ? AS current", (str(current),))
        run_migrations(connection, revision)
        for table in set(inspect(connection).get_table_names()) - {"alembic_version"}:
            names = ", ".join(f'"{c["name"]}"' for c in inspect(connection).get_columns(table))
            connection.exec_driver_sql(
                f"INSERT INTO main.{table} ({names}) SELECT {names} FROM current.{table}"
            )
    engine.dispose()


class CountingLock:
    """Wraps a lock, and records each thread that has tried to acquire it."""

    def __init__(self, lock):
        self._lock, self.release, self.thread_ids = lock, lock.release, set()

    def acquire(self, timeout):
        self.thread_ids.add(threading.get_ident())
        return self._lock.acquire(timeout=timeout)


@contextmanager
def block_writes(server):
    with closing(sqlite3.connect(server.site_directory / "keyserver.db")) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


def build_record(index):
    return CodeRecord(ERIN, f"{index:064x}", "AAAA")


def test_blocked_writers_leave_connections_for_lookups(dedicated_server, monkeypatch, request):
    """Runs in process: over HTTP, the per-route thread limit would protect the pool anyway."""
    key = load_keyring(dedicated_server.site_directory / "gateway.key").current
    node = KeyServer(KeyServerSettings.load(dedicated_server.config))
    request.addfinalizer(node.database.engine.dispose)
    lock = CountingLock(node.database._write_lock)
    monkeypatch.setattr(node.database, "_write_lock", lock)

    def offer_code(index):
        with node.database.begin_write("test") as transaction:
            return CodeStore(node.database).offer_code(transaction, ALICE, build_record(index), "")

    with ThreadPoolExecutor(WRITER_COUNT) as executor, block_writes(dedicated_server):
        offers = [executor.submit(offer_code, index) for index in range(WRITER_COUNT)]
        wait_until(lambda: len(lock.thread_ids) == WRITER_COUNT)
        _, claims = node.lookup.resolve_claims([ALICE])
        assert claims[ALICE]["key"] == key.public.text
        assert not any(offer.done() for offer in offers)
    assert len({offer.result() for offer in offers}) == 1


def test_concurrent_gateway_offers_agree_on_one_code(dedicated_server):
    key = load_keyring(dedicated_server.site_directory / "gateway.key").current
    gateways = [
        AccessCodeClient(dedicated_server.create_client(), key, ALICE) for _ in range(WRITER_COUNT)
    ]

    def offer_code(index):
        return gateways[index].offer_records([build_record(index)], [""])[0]

    with ThreadPoolExecutor(WRITER_COUNT) as executor, block_writes(dedicated_server):
        active_codes = executor.map(offer_code, range(WRITER_COUNT))
        assert dedicated_server.look_up_address(ALICE).key == key.public
    assert len(set(active_codes)) == 1


def test_schema_r0002_is_migrated_to_support_codes(tmp_path):
    with run_key_server(tmp_path / "a") as server:
        person, record = server.enrol_new_key(), CodeRecord(ERIN, "1" * 64, "AAAA")
        server.daemon.stop()
        downgrade_database(server.site_directory / "keyserver.db", "0002")
        server.daemon.start()
        assert server.look_up_address(person.public.name).key == person.public
        key = load_keyring(server.site_directory / "gateway.key").current
        assert AccessCodeClient(server.create_client(), key, "a@a.test").offer_records(
            [record], [""]
        ) == [record]


@pytest.mark.slow
def test_codes_survive_a_move_to_postgresql(postgres, tmp_path):
    first, second = (CodeRecord(ERIN, digit * 64, "AAAA") for digit in "12")
    with run_key_server(tmp_path / "a") as server:
        key = load_keyring(server.site_directory / "gateway.key").current
        codes = AccessCodeClient(server.create_client(), key, ALICE)
        assert codes.offer_records([first], [""]) == [first]
        server.daemon.stop()
        server.update_settings(database=postgres.create_database())
        server.daemon.start()
        codes.mark_sender_notified([first.handle])
        assert codes.offer_records([second], [""]) == [first._replace(told=True)]
        assert (
            codes.offer_records([second], [first.handle])
            == codes.fetch_current_records([ERIN])
            == [second]
        )
        assert server.admin.post_update("codes/resets", name="a.test") == {"count": 1}
        assert codes.fetch_current_records([ERIN]) == []
        assert server.create_client().transport.get_json("/v1/signers")["compromised"] == []
