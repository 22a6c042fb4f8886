"""The key server's supervisor and worker processes."""

import asyncio
import logging
import socket
import ssl
import threading
import time
from collections.abc import Callable, Sequence

import uvloop
from anyio.to_thread import current_default_thread_limiter
from prometheus_client.registry import Collector
from sqlalchemy.exc import DBAPIError

from twinseal.config import ConfigError
from twinseal.service.allocator import fix_malloc_thresholds, limit_malloc_arenas, trim_heap
from twinseal.service.supervisor import Supervisor
from twinseal.service.workers import Worker
from twinseal_keyserver.api.app import create_app
from twinseal_keyserver.api.listener import Listener
from twinseal_keyserver.api.throttling import MAX_THREADS
from twinseal_keyserver.auth.rate_limit import RateLimiter
from twinseal_keyserver.links.maintenance import LinkMaintenance
from twinseal_keyserver.links.metrics import LinkStoreCollector
from twinseal_keyserver.links.store import LinkStore
from twinseal_keyserver.metrics import LdapSyncCollector, create_key_expiry_collector
from twinseal_keyserver.server import KeyServer, open_database
from twinseal_keyserver.settings import KeyServerSettings

log = logging.getLogger("twinseal.keyserver")
_MAINTENANCE_SECONDS = 600
_TRACKING_SECONDS = 60
_TRIM_SECONDS = 10
_POLL_SECONDS = 1
_ERROR_BACKOFF_SECONDS = 30


class KeyServerService(Supervisor[KeyServerSettings]):
    create_event_loop = staticmethod(uvloop.new_event_loop)

    def __init__(self, settings: KeyServerSettings) -> None:
        super().__init__(settings)
        self._database = open_database(settings)  # migrate once, before any worker starts
        # A worker in this process opens and closes the SQLite file, which would drop our locks.
        self._database.engine.dispose()
        self._rate_limiter = RateLimiter(settings.lookups_per_client_hour)

    def bind_sockets(self) -> dict[str, socket.socket]:
        log.info("starting on %s, for %s", self.settings.listen, ", ".join(self.settings.domains))
        sockets = {"api": self.settings.listen.bind_socket()}
        if console := self.settings.console:
            try:
                console_socket = console.listen.bind_socket()
                console_socket.listen()  # with SO_REUSEADDR, a conflict may show only here
                sockets["console"] = console_socket
            except (ConfigError, OSError) as error:  # mail needs the key server, not its console
                log.error("the console is off: %s", error)
        return sockets

    def create_worker(self, sockets: dict[str, socket.socket]) -> Worker[KeyServerSettings]:
        return _KeyServerWorker(sockets, self._rate_limiter)

    def load_settings(self) -> KeyServerSettings:
        """Keep the settings: a reload re-reads only the TLS certificate."""
        return self.settings

    def create_collectors(self) -> Sequence[Collector]:
        collectors: list[Collector] = [create_key_expiry_collector(self._database)]
        if ldap := self.settings.ldap:
            collectors.append(LdapSyncCollector(self._database, ldap.interval_seconds))
        if links := self.settings.links:
            collectors.append(LinkStoreCollector(LinkStore(self._database, links)))
        return collectors


class _KeyServerWorker(Worker[KeyServerSettings]):
    def __init__(self, sockets: dict[str, socket.socket], rate_limiter: RateLimiter) -> None:
        self._rate_limiter = rate_limiter
        self._sockets = sockets

    async def start(self, settings: KeyServerSettings) -> None:
        # Otherwise the buffers of links' parts fragment the heap, which then only grows.
        limit_malloc_arenas()
        fix_malloc_thresholds()
        self._server = KeyServer(settings, self._rate_limiter)
        _check_certificate(settings)
        # Unlocking takes 0.2 s, which would delay this worker's first request.
        with self._server.database.begin_snapshot() as connection:
            self._server.registry.authority.get_keys(connection)
        current_default_thread_limiter().total_tokens = MAX_THREADS
        self._listeners = [
            Listener(
                create_app(self._server),
                self._sockets["api"],
                settings,
                settings.tls,
                settings.behind_tls_proxy,
            )
        ]
        if (console := settings.console) and "console" in self._sockets:
            from twinseal_keyserver.console.app import create_console_app  # slow to import

            tls = None if console.behind_tls_proxy else settings.tls
            app = create_console_app(self._server)
            self._listeners.append(Listener(app, self._sockets["console"], settings, tls, not tls))
        for listener in self._listeners:
            await listener.start()
        _start_periodic_task("maintenance", self._server.run_maintenance, _MAINTENANCE_SECONDS)
        # Each TLS connection has a buffer of 256 KiB, and a closed one leaves a gap in the heap.
        _start_periodic_task("trimming the heap", trim_heap, _TRIM_SECONDS)
        if settings.links and settings.reader_url:
            links = LinkMaintenance(self._server.links, self._server.mailer, settings.reader_url)
            _start_periodic_task("link maintenance", links.run_due_tasks, _POLL_SECONDS)
        _start_periodic_task(
            "tracking's maintenance", self._server.tracking.run_maintenance, _TRACKING_SECONDS
        )
        if settings.ldap:
            _start_periodic_task("the LDAP schedule", self._server.ldap.run_due_sync, _POLL_SECONDS)

    async def reload(self, settings: KeyServerSettings) -> None:
        _check_certificate(settings)  # a failed load would leave the context with no key
        for listener in self._listeners:
            listener.reload_certificate()

    async def get_readiness_error(self) -> str:
        try:
            if await asyncio.to_thread(self._server.database.is_locked):
                return "the database is locked: look-ups work, but changes wait"
        except DBAPIError:
            return "the database is unavailable"
        return ""

    async def stop(self) -> None:
        await asyncio.gather(*(each.stop() for each in self._listeners))


def _check_certificate(settings: KeyServerSettings) -> None:
    if tls := settings.tls:
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tls.certificate, tls.key, password="")
        except OSError:
            cause = "[tls] must name a PEM certificate and its own key, which this account can read"
            raise ConfigError(cause) from None


def _start_periodic_task(name: str, run_task: Callable[[], None], interval: float) -> None:
    def run_loop() -> None:
        while True:
            try:
                run_task()
            except Exception:
                log.exception("%s failed and will be retried", name)
                time.sleep(_ERROR_BACKOFF_SECONDS)
            time.sleep(interval)

    threading.Thread(target=run_loop, daemon=True).start()
