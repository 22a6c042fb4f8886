"""The faults. Each is a context manager that restores normal operation on exit."""

import os
import random
import signal
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil

from twinseal.directory.links import PART_BYTES
from twinseal_loadtest.faults.accounts import BY_LINK
from twinseal_loadtest.faults.disks import fill_disk
from twinseal_loadtest.faults.environment import (
    DISK_FULL,
    LONG_OUTAGE,
    NETWORK_CUT,
    STALL_TIMEOUT_SECONDS,
    STORE_FULL,
    FaultEnvironment,
)
from twinseal_loadtest.faults.mix import Message
from twinseal_loadtest.faults.next_hop import ProxyMode
from twinseal_loadtest.faults.sandbox import RETRY_SECONDS
from twinseal_loadtest.faults.traffic import Sender
from twinseal_loadtest.testbed.network import LOOPBACK, set_link
from twinseal_sandbox.errors import SandboxError
from twinseal_sandbox.layout import HOME, PARTNER
from twinseal_sandbox.polling import wait_until
from twinseal_sandbox.programs import Daemon

_Fault = Callable[[], AbstractContextManager[object]]
_MIN_FAULT_SECONDS = 0.3
_OUTAGE_SECONDS = 6 * 24 * 3600  # past the five days for which mail is usually retried
_RETRY_WAIT_SECONDS = 2 * RETRY_SECONDS
_UPLOAD_BYTES = 2 * PART_BYTES + 1_000_000


@dataclass(frozen=True)
class FaultPlan:
    interval: int  # in messages
    max_seconds: float
    name_parts: Sequence[str] = ()  # if any, only faults whose name has one of these


class FaultInjector:
    """`seed` fixes the faults' order and durations.

    The faults of the link store send messages of their own, and append them to `messages`.
    """

    def __init__(
        self,
        environment: FaultEnvironment,
        sender: Sender,
        messages: list[Message],
        seed: int,
        plan: FaultPlan,
    ) -> None:
        interval, self._max_seconds = plan.interval, plan.max_seconds
        self.fault_counts = Counter[str]()
        self._environment, self._rng = environment, random.Random(seed)
        self._sender, self._messages = sender, messages
        self._fault_count, self._interval = len(messages) // interval, interval
        self._sent, self._send_permits = threading.Semaphore(0), threading.Semaphore(interval)
        self._stop = threading.Event()
        gateways, keyservers = environment.sandbox.gateways, environment.sandbox.keyservers
        faults: dict[str, _Fault] = {
            "the sender's gateway is killed": partial(_stop_daemon, gateways[HOME]),
            "the partner's gateway is killed": partial(_stop_daemon, gateways[PARTNER]),
            "one worker is killed": self._kill_worker,
            "a gateway is stopped": partial(_stop_daemon, gateways[HOME], signal.SIGTERM),
            "the key server is killed": partial(_stop_daemon, keyservers[HOME]),
            "the partner's key server is killed": partial(_stop_daemon, keyservers[PARTNER]),
            "the key server hangs": partial(_suspend_daemon, keyservers[HOME]),
            "the key server's database is locked": self._lock_database,
            "DNS does not answer": self._drop_dns_queries,
            LONG_OUTAGE: self._simulate_long_outage,
            "the precheck relays are killed": self._kill_relays,
            "the tracker is killed": partial(_stop_daemon, environment.sandbox.tracker, wait=False),
            DISK_FULL: self._fill_spool_disk,
            NETWORK_CUT: _disable_network,
            "the next hop stalls": partial(self._set_proxy_mode, ProxyMode.STALL),
            "the next hop drops connections": partial(self._set_proxy_mode, ProxyMode.DROP),
            "the next hop answers 4xx": partial(self._set_proxy_mode, ProxyMode.DEFER),
        }
        upload_faults: dict[str, _Fault] = {
            "the key server is killed during an upload": partial(_stop_daemon, keyservers[HOME]),
            "a gateway is killed during an upload": partial(_stop_daemon, gateways[HOME]),
            STORE_FULL: partial(fill_disk, environment.sandbox.link_store),
        }
        for name, fault in upload_faults.items() if BY_LINK not in environment.skipped else ():
            faults[name] = partial(self._interrupt_upload, fault)
        names = [name for name in faults if name not in environment.skipped]
        self._faults = {name: faults[name] for name in _select_names(names, plan.name_parts)}

    def record_sent(self) -> None:
        """Block a sender that is ahead of the faults, so that each fault hits mail in flight."""
        self._sent.release()
        while not (self._send_permits.acquire(timeout=0.2) or self._stop.is_set()):
            pass

    def stop(self) -> None:
        self._stop.set()
        self._sent.release(self._interval)

    def inject_faults(self) -> None:
        names: list[str] = []
        try:
            for _ in range(self._fault_count):
                names = names or self._rng.sample(list(self._faults), len(self._faults))
                name, seconds = (
                    names.pop(),
                    self._rng.uniform(_MIN_FAULT_SECONDS, self._max_seconds),
                )
                for _ in range(self._interval):
                    self._sent.acquire()
                if self._stop.is_set():
                    return
                self._send_permits.release(self._interval // 2)
                with self._faults[name]():
                    self._stop.wait(seconds)
                self._send_permits.release(self._interval - self._interval // 2)
                self.fault_counts[name] += 1
        finally:
            self._stop.set()

    @contextmanager
    def _kill_worker(self) -> Iterator[None]:
        with suppress(OSError, IndexError, psutil.Error):  # the worker has already exited
            os.kill(self._environment.sandbox.gateways[HOME].list_worker_pids()[-1], signal.SIGKILL)
        yield

    @contextmanager
    def _kill_relays(self) -> Iterator[None]:
        """Exim starts a relay again for its next precheck."""
        for domain in (HOME, PARTNER):
            for relay in self._environment.find_relays(domain):
                with suppress(psutil.Error):
                    relay.kill()
        yield

    def _fill_spool_disk(self) -> AbstractContextManager[None]:
        return fill_disk(self._rng.choice(self._environment.sandbox.spool_disks))

    @contextmanager
    def _interrupt_upload(self, fault: _Fault) -> Iterator[None]:
        """Send a message of several parts as a link, and begin `fault` once the first is stored."""
        store = self._environment.sandbox.link_store
        known_blobs = set(store.iterdir())

        def has_first_part() -> bool:
            parts = (blob / "0" for blob in set(store.iterdir()) - known_blobs)
            return self._stop.is_set() or any(map(_is_full_part, parts))

        message = Message(len(self._messages), [BY_LINK], _UPLOAD_BYTES)
        self._messages.append(message)
        with ThreadPoolExecutor(1) as thread:
            sending = thread.submit(self._sender.send_message, message)
            wait_until(has_first_part, "a link's first part", STALL_TIMEOUT_SECONDS, interval=0.005)
            with fault():
                yield
            sending.result()

    @contextmanager
    def _lock_database(self) -> Iterator[None]:
        site = self._environment.sandbox.home
        with closing(sqlite3.connect(site.directory / site.database_file, timeout=60)) as database:
            database.execute("BEGIN EXCLUSIVE")
            yield

    @contextmanager
    def _drop_dns_queries(self) -> Iterator[None]:
        self._environment.sandbox.dns.is_silent = True
        try:
            yield
        finally:
            self._environment.sandbox.dns.is_silent = False

    @contextmanager
    def _simulate_long_outage(self) -> Iterator[None]:
        """Backdate the mail queued during the outage, and let Exim's retry fail."""
        sandbox = self._environment.sandbox

        def backdate_queue(seconds: int) -> None:
            for path in sandbox.home.directory.glob("spool/input/*-H"):
                _backdate_arrival(path, seconds)

        with _stop_daemon(sandbox.gateways[HOME]):
            yield
            backdate_queue(_OUTAGE_SECONDS)
            self._stop.wait(_RETRY_WAIT_SECONDS)
            # A running gateway's deferral would rightly bounce mail of that age.
            backdate_queue(0)
        backdate_queue(0)  # a delivery in progress may have written the old time back

    @contextmanager
    def _set_proxy_mode(self, mode: ProxyMode) -> Iterator[None]:
        self._environment.sandbox.smtp_proxy.mode = mode
        try:
            yield
        finally:
            self._environment.sandbox.smtp_proxy.mode = ProxyMode.NORMAL


def _select_names(names: list[str], parts: Sequence[str]) -> list[str]:
    for part in parts:
        if not any(part in name for name in names):
            raise SandboxError(f"no fault has {part!r} in its name; there are: {'; '.join(names)}")
    return [name for name in names if not parts or any(part in name for part in parts)]


@contextmanager
def _stop_daemon(
    daemon: Daemon, signal_number: int = signal.SIGKILL, *, wait: bool = True
) -> Iterator[None]:
    daemon.stop(signal_number)
    try:
        yield
    finally:
        daemon.start(wait=False)
        if wait:
            daemon.wait_until_ready(STALL_TIMEOUT_SECONDS)


def _is_full_part(path: Path) -> bool:
    with suppress(FileNotFoundError):
        return path.stat().st_size == PART_BYTES
    return False


@contextmanager
def _suspend_daemon(daemon: Daemon) -> Iterator[None]:
    os.killpg(daemon.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.killpg(daemon.pid, signal.SIGCONT)


def _backdate_arrival(header_file: Path, seconds: int) -> None:
    """Line 4 starts with the arrival time. It is overwritten in place, as Exim may be reading."""
    with suppress(FileNotFoundError), header_file.open("r+b") as file:
        file.seek(sum(len(file.readline()) for _ in range(3)))
        file.write(b"%d" % (time.time() - seconds))


@contextmanager
def _disable_network() -> Iterator[None]:
    """Runs only in a private network namespace; without one, this fault is skipped."""
    set_link(LOOPBACK, up=False, device="lo")
    try:
        yield
    finally:
        set_link(LOOPBACK, up=True, device="lo")
