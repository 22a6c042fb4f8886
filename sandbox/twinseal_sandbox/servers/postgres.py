"""A private PostgreSQL on loopback."""

import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg

from twinseal_sandbox.account import chown_to_server_account, get_subprocess_options
from twinseal_sandbox.errors import SandboxError
from twinseal_sandbox.polling import wait_until
from twinseal_sandbox.programs import DEBIAN_ROOT, Daemon, allocate_endpoint

BIN_GLOB = "usr/lib/postgresql/*/bin"
_INITDB_GLOB = f"{BIN_GLOB}/initdb"


def has_postgres() -> bool:
    return any(any(root.glob(_INITDB_GLOB)) for root in (Path("/"), DEBIAN_ROOT))


class Postgres:
    def __init__(self, daemon: Daemon, url: str) -> None:
        self.daemon, self.url, self.database_count = daemon, url, 0

    def is_up(self) -> bool:
        try:
            psycopg.connect(f"{self.url}/postgres").close()
        except psycopg.OperationalError:
            return False
        return True

    def create_database(self) -> str:
        self.database_count += 1
        with psycopg.connect(f"{self.url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE test{self.database_count}".encode())
        return f"{self.url}/test{self.database_count}"


@contextmanager
def start_postgres(data_directory: Path | None = None) -> Iterator[Postgres]:
    """`data_directory` is created if it is missing, and kept. By default it is temporary."""
    if not has_postgres():
        raise SandboxError("PostgreSQL is missing; run `make tools` in the checkout")
    with tempfile.TemporaryDirectory(prefix="twinseal-pg-") as name:
        directory, endpoint, root = Path(name), allocate_endpoint(), Path("/")
        if not any(root.glob(_INITDB_GLOB)):  # its account may not reach the checkout
            root = directory / "root"
            shutil.copytree(DEBIAN_ROOT / "usr", root / "usr", symlinks=True)
        initdb = max(root.glob(_INITDB_GLOB))
        libraries = ":".join(map(str, root.glob("usr/lib/*-linux-*")))
        options: dict[str, Any] = {"cwd": directory, "env": {"LD_LIBRARY_PATH": libraries}}
        process_options = options | get_subprocess_options()
        chown_to_server_account(directory)
        data = data_directory or directory / "data"
        if not data.exists():
            data.mkdir(mode=0o700)
            chown_to_server_account(data)
            arguments = ["-D", str(data), "-U", "twinseal", "-A", "trust", "-E", "UTF8", "-N"]
            subprocess.run([initdb, *arguments], check=True, capture_output=True, **process_options)
        listen_options = ["-h", endpoint.host, "-p", str(endpoint.port), "-k", ""]
        command = [str(initdb.with_name("postgres")), "-D", str(data), *listen_options]
        daemon = Daemon(command, endpoint, directory / "postgres.log", **process_options)
        postgres = Postgres(daemon, f"postgresql://twinseal@{endpoint}")
        daemon.start()
        try:
            wait_until(postgres.is_up, "PostgreSQL", 300)
            yield postgres
        finally:
            daemon.stop(signal.SIGINT if data_directory else signal.SIGQUIT)
