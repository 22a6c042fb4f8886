"""The health of each part of the site. Probes run in threads, so a silent host delays no page."""

import math
import smtplib
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from enum import StrEnum
from typing import NamedTuple

from twinseal.keys.secret import DAY_SECONDS
from twinseal.tracking.events import Role
from twinseal.tracking.model import Node
from twinseal_keyserver.console.formatting import format_age
from twinseal_keyserver.console.gateways import Gateways
from twinseal_keyserver.errors import UnavailableError
from twinseal_keyserver.server import KeyServer

_REUSE_SECONDS = 5
_MAX_RESULT_AGE_SECONDS = 60
_SMTP_TIMEOUT_SECONDS = 3


class Severity(StrEnum):
    GOOD = "good"
    WARNING = "warning"
    ERROR = "error"
    PENDING = "pending"


class PartHealth(NamedTuple):
    name: str
    severity: Severity
    detail: str


type _Probe = Callable[[], Iterator[PartHealth]]


class HealthMonitor:
    def __init__(self, server: KeyServer, gateways: Gateways) -> None:
        self._server = server
        self._gateways = gateways
        self._probes: dict[str, _Probe] = {
            "Key server": self._probe_database,
            "Gateway": self._probe_gateways,
            "Mail server": self._probe_mail_server,
            "Mail tracker": self._probe_trackers,
            "Company directory": self._probe_directory,
        }
        self._executor = ThreadPoolExecutor(len(self._probes))
        self._lock = threading.Lock()
        self._futures: dict[str, Future[None]] = {}
        self._results: dict[str, tuple[float, list[PartHealth]]] = {}
        self._started_at = 0.0

    def start_probes(self) -> None:
        """Start those that are not running, unless the last results are recent."""
        with self._lock:
            if not self._futures or time.monotonic() - self._started_at > _REUSE_SECONDS:
                self._started_at = time.monotonic()
                for name in self._probes:
                    if name not in self._futures or self._futures[name].done():
                        self._futures[name] = self._executor.submit(self._run_probe, name)

    def collect_results(self, timeout: float) -> Iterator[PartHealth]:
        """A probe that still runs `timeout` seconds after its start gives its previous result."""
        wait(list(self._futures.values()), max(self._started_at + timeout - time.monotonic(), 0))
        for name in self._probes:
            if (future := self._futures[name]).done():
                future.result()  # raises what the probe raised
            finished_at, parts = self._results.get(name, (-math.inf, []))
            if time.monotonic() - finished_at < _MAX_RESULT_AGE_SECONDS:
                yield from parts
            else:
                yield PartHealth(name, Severity.PENDING, "No answer yet; reload this page")

    def _run_probe(self, name: str) -> None:
        parts = list(self._probes[name]())
        self._results[name] = time.monotonic(), parts

    def _list_nodes(self, role: Role) -> list[Node]:
        """Those that have reported to tracking in the last day."""
        try:
            nodes = self._server.tracking.list_nodes()
        except UnavailableError:  # the page shows that in place of its chart
            return []
        return [
            each
            for each in nodes
            if each.role is role and each.last_seen > time.time() - DAY_SECONDS
        ]

    def _probe_database(self) -> Iterator[PartHealth]:
        database = self._server.database
        if database.is_locked():
            detail = "The database is locked: look-ups work, but changes wait"
            yield PartHealth("Key server", Severity.ERROR, detail)
        else:
            detail = f"Running on {'SQLite' if database.is_sqlite else 'PostgreSQL'}"
            yield PartHealth("Key server", Severity.GOOD, detail)

    def _probe_gateways(self) -> Iterator[PartHealth]:
        if not (replies := self._gateways.query_all("/status")):
            yield PartHealth("Gateway", Severity.WARNING, "keyserver.toml has no [gateway] table")
        for reply in replies:
            if reply.error:
                yield PartHealth("Gateway", Severity.ERROR, f"{reply.address} {reply.error}")
            elif cause := reply.body["readiness_error"]:
                yield PartHealth("Gateway", Severity.ERROR, f"{reply.body['host']}: {cause}")
            else:
                yield PartHealth("Gateway", Severity.GOOD, f"Ready on {reply.body['host']}")
        # Under Compose, a gateway that has stopped leaves DNS, and so gets no query.
        if not any(each.error for each in replies):
            hosts = {each.body["host"] for each in replies}
            for node in self._list_nodes(Role.GATEWAY):
                if node.name not in hosts:
                    yield _describe_node("Gateway", node)

    def _probe_trackers(self) -> Iterator[PartHealth]:
        for node in self._list_nodes(Role.MAIL_SERVER):
            yield _describe_node("Mail tracker", node)

    def _probe_mail_server(self) -> Iterator[PartHealth]:
        endpoint = self._server.settings.mail.server
        try:
            with smtplib.SMTP(*endpoint, "localhost", timeout=_SMTP_TIMEOUT_SECONDS):
                pass
        except OSError as error:
            cause = error.strerror or type(error).__name__
            yield PartHealth("Mail server", Severity.ERROR, f"{endpoint} did not answer ({cause})")
        else:
            yield PartHealth("Mail server", Severity.GOOD, f"Answers on {endpoint}")

    def _probe_directory(self) -> Iterator[PartHealth]:
        if not self._server.settings.ldap:
            return
        status = self._server.accounts.get_status()
        if status.error:
            yield PartHealth("Company directory", Severity.ERROR, status.error)
        elif status.succeeded:
            detail = f"Synchronized {format_age(status.succeeded)}"
            yield PartHealth("Company directory", Severity.GOOD, detail)
        else:
            yield PartHealth("Company directory", Severity.WARNING, "Not yet synchronized")


def _describe_node(name: str, node: Node) -> PartHealth:
    if node.state == "ready":
        return PartHealth(name, Severity.GOOD, f"Reporting from {node.name}")
    if node.state == "unready":
        return PartHealth(name, Severity.ERROR, f"{node.name}: {node.error}")
    severity = Severity.WARNING if node.state == "stopped" else Severity.ERROR
    detail = f"{node.name} is {node.state}; it last reported {format_age(node.last_seen)}"
    return PartHealth(name, severity, detail)
