"""Finds external programs and runs them as stoppable services."""

import errno
import os
import random
import shutil
import signal
import socket
import socketserver
import subprocess
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from twinseal.config import Endpoint
from twinseal.service.metrics import read_peak_memory_bytes
from twinseal_sandbox.errors import SandboxError
from twinseal_sandbox.polling import wait_until

if TYPE_CHECKING:  # it imports the key server, which would inflate a sender's memory
    from twinseal_deploy.site.model import Site
    from twinseal_milter.tracker.mta import Mta

# Where `make tools` unpacks programs, beside the virtual environment's own.
DEBIAN_ROOT = Path(sys.prefix, "debian")
TWINSEAL = (sys.executable, "-m", "twinseal_cli")
_PROGRAM_DIRECTORIES = (
    *(Path(sys.prefix, name, "bin") for name in ("conda", "compose", "minio")),
    *(DEBIAN_ROOT / "usr" / name for name in ("sbin", "bin")),
)
_PORTS_PER_BLOCK = 50
_PORT_RELEASE_TIMEOUT_SECONDS = 5


def find_program(*names: str) -> Path | None:
    search_path = os.pathsep.join(
        [*map(str, _PROGRAM_DIRECTORIES), *os.get_exec_path(), "/usr/sbin"]
    )
    return next(
        (Path(found) for name in names if (found := shutil.which(name, path=search_path))), None
    )


def allocate_endpoint() -> Endpoint:
    """Return a loopback port below the ephemeral range, so no client socket can take it."""
    with _port_lock:
        return Endpoint("127.0.0.1", next(_free_ports))


def _generate_free_ports() -> Iterator[int]:
    """Yield free ports block by block. Binding a block's first port reserves the block."""
    with ExitStack() as reservations:
        while True:
            first = random.SystemRandom().randrange(15000, 32000, _PORTS_PER_BLOCK)
            if reservation := _try_bind_port(first):
                reservations.enter_context(reservation)
                for port in range(first + 1, first + _PORTS_PER_BLOCK):
                    if probe := _try_bind_port(port):
                        probe.close()
                        yield port


_port_lock, _free_ports = threading.Lock(), _generate_free_ports()


def _try_bind_port(port: int) -> socket.socket | None:
    listener = socket.socket()
    try:
        listener.bind(("127.0.0.1", port))
    except OSError as error:
        listener.close()
        if error.errno != errno.EADDRINUSE:
            raise
        return None
    return listener


@contextmanager
def run_threaded_server(endpoint: Endpoint, handler: Callable[..., Any]) -> Iterator[None]:
    with socketserver.ThreadingTCPServer(endpoint, handler) as server:
        server.daemon_threads = True
        server.socket.listen(512)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


class Daemon:
    """A child process in a process group of its own, so that stopping it stops its children."""

    def __init__(
        self,
        command: Sequence[str | Path],
        endpoint: Endpoint | None,
        log: Path,
        start_seconds: float = 60,
        **options: Any,
    ) -> None:
        self.command = command
        self.log = log
        self._endpoint = endpoint
        self._start_timeout = start_seconds
        self._options = options
        self._process: subprocess.Popen[bytes] | None = None
        self._was_stopped = False

    @property
    def pid(self) -> int:
        assert self._process
        return self._process.pid

    def get_peak_memory_bytes(self) -> int:
        """Return the highest peak resident size among the daemon's processes."""
        return max(read_peak_memory_bytes(process.pid) for process in self._list_processes())

    def get_cpu_seconds(self) -> float:
        cpu_times = (process.cpu_times() for process in self._list_processes())
        return sum(each.user + each.system for each in cpu_times)

    def get_resource_usage(self) -> tuple[int, int]:
        """Return resident bytes and open descriptor count, summed over the process tree."""
        processes = self._list_processes()
        resident_bytes = sum(process.memory_info().rss for process in processes)
        return resident_bytes, sum(process.num_fds() for process in processes)

    def list_worker_pids(self) -> list[int]:
        return [process.pid for process in self._list_processes()[1:]]

    def start(self, *, wait: bool = True) -> None:
        if self._was_stopped:
            self._wait_for_port_release()
        setpriv = find_program("setpriv")  # terminates the child if this process is killed
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                [setpriv, "--pdeathsig", "TERM", *self.command] if setpriv else self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
                **self._options,
            )
        if wait:
            self.wait_until_ready()

    def wait_until_ready(self, timeout: float | None = None) -> None:
        timeout = timeout or self._start_timeout

        def has_exited() -> bool:
            return not self._process or self._process.poll() is not None

        with suppress(SandboxError):
            wait_until(lambda: has_exited() or self._is_listening(), "startup", timeout)
            if not has_exited():
                return
        log_tail = " ".join(self.log.read_text(errors="replace").splitlines()[-2:])
        raise SandboxError(f"{self.log.stem} did not start: {log_tail}")

    def stop(self, signal_number: int = signal.SIGTERM) -> None:
        if process := self._process:
            self._process, self._was_stopped = None, True
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal_number)
                process.wait(10)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def _wait_for_port_release(self) -> None:
        """A killed child can hold the port briefly, which would look like readiness."""
        with suppress(SandboxError):
            wait_until(lambda: not self._is_listening(), "the port", _PORT_RELEASE_TIMEOUT_SECONDS)

    def _list_processes(self) -> list[psutil.Process]:
        """Return the daemon's process, followed by its descendants."""
        process = psutil.Process(self.pid)
        return [process, *process.children(recursive=True)]

    def _is_listening(self) -> bool:
        if self._endpoint:
            with suppress(OSError), socket.create_connection(self._endpoint, timeout=1):
                return True
        return False


def start_daemons(stack: ExitStack, daemons: Sequence[Daemon]) -> None:
    """Start `daemons` concurrently, and stop them when `stack` closes."""
    for daemon in daemons:
        stack.callback(daemon.stop)
        daemon.start(wait=False)
    for daemon in daemons:
        daemon.wait_until_ready()


class MailServer(Daemon, ABC):
    @abstractmethod
    def get_queue_length(self) -> int: ...

    @abstractmethod
    def run_sendmail(self, *arguments: str, message: bytes) -> None:
        """Submit a message as a local program would."""

    @abstractmethod
    def create_tracked_mta(self) -> Mta:
        """How the site's tracker reaches this server."""

    def reload(self) -> None:
        """Load new mailboxes and aliases, if the server does not do so automatically."""

    def wait_until_idle(self, timeout: float = 60) -> None:
        wait_until(lambda: not self.get_queue_length(), "an empty mail queue", timeout)


def create_site_daemon(name: str, site: Site, endpoint: Endpoint) -> Daemon:
    """Return an unstarted daemon for `name`, "gateway" or "keyserver"."""
    command = [*TWINSEAL, name, "--config", str(site.directory / f"{name}.toml")]
    return Daemon(command, endpoint, site.directory / "log" / f"{name}.log")
