"""Backup of the database as one file, which restores to SQLite or PostgreSQL.

The format is gzipped JSON lines: a header with the schema revision, then [table, row] for each row.
gzip's checksum detects corruption and truncation.
"""

import gzip
import json
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, islice
from pathlib import Path

from sqlalchemy import Connection, MetaData, Table

from twinseal.errors import TwinsealError
from twinseal.io.output import open_atomic_file
from twinseal.keys.jose import PARSE_ERRORS, Json
from twinseal.keys.keyring import Keyring
from twinseal_keyserver.directory.authority import decrypt_keyring
from twinseal_keyserver.settings import KeyServerSettings
from twinseal_keyserver.storage import schema
from twinseal_keyserver.storage.database import Database, get_revision, run_migrations

_FORMAT = "twinseal-keyserver-backup-v1"
_BATCH_ROWS = 1000
_Rows = Iterable[tuple[str, Json]]


class BackupError(TwinsealError):
    """A backup cannot be made or restored."""


def back_up_database(settings: KeyServerSettings, path: Path, passphrase: str | None) -> None:
    """Write a backup to `path`.

    Its directory keys are re-encrypted with `passphrase`, so that a restore needs no other file.
    """

    def reencrypt_keys(text: str) -> str:
        return decrypt_keyring(text, settings.directory_secret).dump(passphrase)

    with (
        Database(settings.database_url).begin_snapshot() as source,
        open_atomic_file(path, replace=False, durable=True) as file,
        gzip.open(file, "wt", compresslevel=1, encoding="utf-8") as lines,
    ):
        if not (revision := get_revision(source)):
            raise BackupError("the database is empty; check `database` in the configuration")
        lines.write(json.dumps({"format": _FORMAT, "revision": revision}) + "\n")
        lines.writelines(
            json.dumps(row) + "\n" for row in _reencrypt_rows(_iterate_rows(source), reencrypt_keys)
        )


def restore_database(
    settings: KeyServerSettings, path: Path, ask_passphrase: Callable[[], str]
) -> None:
    def reencrypt_keys(text: str) -> str:
        return Keyring.parse(text, ask_passphrase).dump(settings.directory_secret)

    with Database(settings.database_url).begin_exclusive() as target, gzip.open(path) as lines:
        if get_revision(target):
            raise BackupError(
                "the database is not empty; stop the server and move it aside, or name an empty one"
            )
        try:
            header = json.loads(next(lines))
            if header["format"] != _FORMAT:
                raise ValueError
            _load_rows(
                target, header["revision"], _reencrypt_rows(map(json.loads, lines), reencrypt_keys)
            )
        except (gzip.BadGzipFile, zlib.error, EOFError, StopIteration, *PARSE_ERRORS):
            raise BackupError(f"{path} is damaged, or not a key server's backup") from None


def copy_database(source: Connection, target: Connection) -> None:
    _load_rows(target, get_revision(source) or "head", _iterate_rows(source))


def _reflect_tables(connection: Connection) -> dict[str, Table]:
    """Reflect the tables from `connection`, whose schema may be an older revision."""
    metadata = MetaData()
    metadata.reflect(connection, only=lambda name, _: name in schema.metadata.tables)
    return dict(metadata.tables)


def _iterate_rows(connection: Connection) -> Iterator[tuple[str, Json]]:
    for name, table in _reflect_tables(connection).items():
        rows = connection.execute(table.select().execution_options(yield_per=_BATCH_ROWS))
        yield from ((name, dict(row)) for row in rows.mappings())


def _reencrypt_rows(rows: _Rows, reencrypt_keys: Callable[[str], str]) -> _Rows:
    for name, row in rows:
        if name == schema.directory.name:
            row["secret_keys"] = reencrypt_keys(row["secret_keys"])
        yield name, row


def _load_rows(target: Connection, revision: str, rows: _Rows) -> None:
    run_migrations(target, revision)
    tables = _reflect_tables(target)
    for name, group in groupby(rows, key=lambda row: row[0]):
        while batch := [row for _, row in islice(group, _BATCH_ROWS)]:
            target.execute(tables[name].insert(), batch)
    run_migrations(target)
