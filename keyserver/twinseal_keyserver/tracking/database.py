"""Connections for tracking. It is opened on first use, so that its failure stops nothing else."""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Table, inspect
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from twinseal.config import ConfigError
from twinseal_keyserver.errors import UnavailableError
from twinseal_keyserver.storage.database import Database, run_alembic_upgrade
from twinseal_keyserver.tracking import schema

_LOCK_TIMEOUT_SECONDS = 5
MIGRATIONS = Path(__file__).with_name("migrations")
_ACQUIRE_LOCK = schema.state.update().values(id=schema.state.c.id)


class TrackingDatabase:
    """SQLite has one writer for a file, so `url` is never the directory's own SQLite file."""

    def __init__(self, url: str, pool_size: int = 1) -> None:
        self._url = url
        self._pool_size = pool_size
        self._database: Database | None = None
        self._open_lock = threading.Lock()
        self._write_lock = threading.Lock()

    @contextmanager
    def begin_read(self) -> Iterator[Connection]:
        with _translate_errors(), self._open_database().begin_snapshot() as connection:
            yield connection

    @contextmanager
    def begin_write(self) -> Iterator[Connection]:
        """Begin a transaction that is serialized with the other tracking writes of all nodes."""
        if not self._write_lock.acquire(timeout=_LOCK_TIMEOUT_SECONDS):
            raise UnavailableError("the tracking database is busy; retry later")
        try:
            with _translate_errors(), self._open_database().engine.begin() as connection:
                is_sqlite = connection.dialect.name == "sqlite"
                setting = "PRAGMA busy_timeout" if is_sqlite else "SET LOCAL lock_timeout"
                connection.exec_driver_sql(f"{setting} = {_LOCK_TIMEOUT_SECONDS * 1000}")
                connection.execute(_ACQUIRE_LOCK)
                yield connection
        finally:
            self._write_lock.release()

    def close(self) -> None:
        if self._database:
            self._database.engine.dispose()

    def _open_database(self) -> Database:
        with self._open_lock:
            if not self._database:
                database = Database(self._url, self._pool_size)
                try:
                    with database.begin_exclusive() as connection:
                        _upgrade_schema(connection)
                except BaseException:
                    database.engine.dispose()
                    raise
                self._database = database
            return self._database


def _upgrade_schema(connection: Connection) -> None:
    """Importing Alembic takes 0.2 s, so it runs only for a database of an earlier revision."""
    head = max(MIGRATIONS.glob("versions/t*.py")).name.partition("_")[0]
    if not inspect(connection).has_table(schema.version.name):
        schema.metadata.create_all(connection)
        schema.version.create(connection)
        connection.execute(schema.version.insert().values(version_num=head))
        connection.execute(
            schema.state.insert().values(id=1, created=time.time(), last_message_key=0)
        )
    elif connection.scalar(schema.version.select()) != head:
        run_alembic_upgrade(connection, MIGRATIONS)


def upsert_rows(
    connection: Connection,
    table: Table,
    rows: Sequence[Mapping[str, Any]],
    *,
    sum_column: str = "",
) -> None:
    """Insert or replace `rows`. In an existing row, `sum_column` grows by the new value."""
    if not rows:
        return
    insert = (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)
    values = {
        name: table.c[name] + insert.excluded[name] if name == sum_column else insert.excluded[name]
        for name in rows[0]
        if not table.c[name].primary_key
    }
    if values:
        insert = insert.on_conflict_do_update(index_elements=table.primary_key, set_=values)
    else:
        insert = insert.on_conflict_do_nothing()
    connection.execute(insert, rows)


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (DBAPIError, PoolTimeoutError, ConfigError, OSError) as error:
        cause = " ".join(str(getattr(error, "orig", error)).split())
        raise UnavailableError(f"the tracking database is unavailable: {cause}") from None
