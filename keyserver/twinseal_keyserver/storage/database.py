"""Connections and serialized write transactions, for SQLite and PostgreSQL."""

import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import (
    Connection,
    Executable,
    Row,
    create_engine,
    event,
    func,
    inspect,
    make_url,
    select,
)
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError

from twinseal.config import ConfigError
from twinseal_keyserver.errors import (
    RequestError,
    UnavailableError,
)
from twinseal_keyserver.storage import schema

_MIGRATION_LOCK = 0x7477696E  # any number that other programs on the database do not use
_LOCK_TIMEOUT_SECONDS = 30
_READINESS_TIMEOUT_SECONDS = 2  # a writer that waits longer makes the server unready
_INCREMENT_CHANGES = (
    schema.directory.update()
    .values(changes=schema.directory.c.changes + 1)
    .returning(schema.directory.c.changes)
)


@dataclass
class WriteTransaction:
    """A write transaction. They are serialized across all nodes."""

    connection: Connection
    actor: str
    number: int
    now: int
    _audit_entry_count: int = 0

    def execute_statement(self, statement: Executable) -> int:
        return self.connection.execute(statement).rowcount

    def fetch_first(self, statement: Executable) -> Row[Any] | None:
        return self.connection.execute(statement).first()

    def add_audit_entry(self, action: str, name: str, detail: str = "") -> None:
        self._audit_entry_count += 1
        position = {"change": self.number, "position": self._audit_entry_count, "time": self.now}
        fields = {"actor": self.actor, "action": action, "name": name, "detail": detail}
        self.connection.execute(schema.audit.insert(), position | fields)

    def count_marks(self, name: str) -> int:
        marks = schema.marks
        self.execute_statement(marks.delete().where(marks.c.expires <= self.now))
        return self.connection.scalar(select(func.count()).where(marks.c.name == name)) or 0

    def add_mark(self, name: str, seconds: int) -> None:
        self.execute_statement(schema.marks.insert().values(name=name, expires=self.now + seconds))


class Database:
    def __init__(self, url: str, pool_size: int = 5) -> None:
        try:
            parsed = make_url(url.strip().replace("postgres://", "postgresql://", 1))
            self.is_sqlite = parsed.get_backend_name() == "sqlite"
            if not (self.is_sqlite or parsed.get_backend_name() == "postgresql"):
                raise ArgumentError
        except ArgumentError, ValueError:
            raise ConfigError("database must be a URL like postgresql://USER@HOST/NAME") from None
        self.name = parsed.render_as_string(hide_password=True)
        options: dict[str, Any] = {"connect_args": {"timeout": _LOCK_TIMEOUT_SECONDS}}
        if not self.is_sqlite:
            options = {"connect_args": {"connect_timeout": 5}, "pool_pre_ping": True}
            options |= {"pool_size": pool_size, "max_overflow": 0}
        self.engine = create_engine(parsed, hide_parameters=True, **options)
        self._read_engine = self.engine.execution_options(isolation_level="AUTOCOMMIT")
        self._write_lock = threading.Lock()
        self._blocked_since = math.inf  # monotonic time of the first failed lock attempt
        if self.is_sqlite:
            _create_private_file(Path(parsed.database or ""))
            event.listen(self.engine, "connect", _make_sqlite_durable)

    def connect_for_reads(self) -> Connection:
        """No transaction: psycopg's BEGIN and ROLLBACK cost two round trips and its query plans."""
        return self._read_engine.connect()

    def fetch_all(self, statement: Executable) -> list[Row[Any]]:
        with self.connect_for_reads() as connection:
            return list(connection.execute(statement))

    def fetch_first(self, statement: Executable) -> Row[Any] | None:
        return next(iter(self.fetch_all(statement)), None)

    @contextmanager
    def begin_write(self, actor: str) -> Iterator[WriteTransaction]:
        """Begin a write transaction audited as `actor`."""
        with self._begin_serialized_write(_LOCK_TIMEOUT_SECONDS) as (connection, number):
            yield WriteTransaction(connection, actor, number, int(time.time()))

    def is_locked(self) -> bool:
        """Whether writes are blocked. Raises DBAPIError if the database is unavailable."""
        self.fetch_all(select(schema.directory.c.id))
        if not (self._write_lock.locked() and self._is_blocked()):
            with (
                suppress(OperationalError, RequestError),
                self._begin_serialized_write(_READINESS_TIMEOUT_SECONDS) as (connection, _),
            ):
                connection.rollback()
        return self._is_blocked()

    def _is_blocked(self) -> bool:
        return time.monotonic() - self._blocked_since >= 0.9 * _READINESS_TIMEOUT_SECONDS

    @contextmanager
    def _begin_serialized_write(self, timeout: int) -> Iterator[tuple[Connection, int]]:
        """The lock is acquired before the connection, so blocked writers cannot use up the pool."""
        if not self._write_lock.acquire(timeout=timeout):
            raise UnavailableError("the database is busy; retry later")
        try:
            with self.engine.begin() as connection:
                setting = "PRAGMA busy_timeout" if self.is_sqlite else "SET LOCAL lock_timeout"
                connection.exec_driver_sql(f"{setting} = {timeout * 1000}")
                self._blocked_since = min(self._blocked_since, time.monotonic())
                number = connection.scalar(_INCREMENT_CHANGES) or 0
                self._blocked_since = math.inf
                yield connection, number
        finally:
            self._write_lock.release()

    @contextmanager
    def begin_exclusive(self) -> Iterator[Connection]:
        """Begin a transaction for schema changes, exclusive across all nodes."""
        try:
            with self.engine.begin() as connection:
                if self.is_sqlite:
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                else:
                    connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
                yield connection
        except DBAPIError as error:
            cause = " ".join(str(error.orig).split())
            raise ConfigError(f"cannot use the database {self.name}: {cause}") from None

    @contextmanager
    def begin_snapshot(self) -> Iterator[Connection]:
        """Begin a read transaction with snapshot isolation."""
        with self.engine.connect() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection


def get_revision(connection: Connection) -> str | None:
    """Return the schema revision, or None for an empty database."""
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def run_migrations(connection: Connection, revision: str = "head") -> None:
    scripts = Path(__file__).with_name("migrations")
    # Importing Alembic takes 0.2 s, so skip it if the last script's name has the current revision.
    if max(scripts.glob("versions/r*.py")).name.startswith(f"r{get_revision(connection)}_"):
        return
    run_alembic_upgrade(connection, scripts, revision)


def run_alembic_upgrade(connection: Connection, scripts: Path, revision: str = "head") -> None:
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(scripts).replace("%", "%%"))
    try:
        command.upgrade(config, revision)
    except CommandError:
        raise ConfigError("the data is from a newer Twinseal; upgrade this one") from None


def _create_private_file(path: Path) -> None:
    """Create `path` with mode 0600 and its directory's owner, as root may run a restore."""
    # Closing any descriptor of a file in use would drop this process's locks on it.
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
        with suppress(PermissionError):
            directory_status = path.parent.stat()
            os.chown(path, directory_status.st_uid, directory_status.st_gid, follow_symlinks=False)


def _make_sqlite_durable(connection: Any, _record: object) -> None:
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")
