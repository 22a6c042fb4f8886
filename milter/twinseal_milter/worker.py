"""One gateway worker process: its listeners and their dispatcher."""

import asyncio
import logging
import socket
from collections.abc import Callable
from functools import partial
from socketserver import BaseServer

from twinseal.errors import LookupFailedError, TwinsealError
from twinseal.limits import CLOCK_SKEW_SECONDS
from twinseal.service.allocator import limit_malloc_arenas
from twinseal.service.workers import Worker
from twinseal_gateway.gateway import Gateway
from twinseal_gateway.metrics import initialize_series
from twinseal_gateway.model import Origin
from twinseal_gateway.tracking.reporter import Reporter
from twinseal_milter.dispatcher import Dispatcher
from twinseal_milter.listeners import lmtp
from twinseal_milter.listeners.milter import Session
from twinseal_milter.listeners.policy_api import serve_policy_api
from twinseal_milter.listeners.transport_map import serve_lookups
from twinseal_milter.settings import MilterSettings, ServiceSettings
from twinseal_milter.smtp.server import BACKLOG

GatewayFactory = Callable[[ServiceSettings], Gateway]
log = logging.getLogger("twinseal.gateway")
_READINESS_REPORT_SECONDS = 30


class GatewayWorker(Worker[ServiceSettings]):
    def __init__(self, sockets: dict[str, socket.socket], create_gateway: GatewayFactory) -> None:
        self._sockets = sockets
        self._create_gateway = create_gateway
        self._servers: list[asyncio.Server] = []
        self._policy_server: BaseServer | None = None

    async def start(self, settings: ServiceSettings) -> None:
        limit_malloc_arenas()
        initialize_series()
        self._settings = settings
        self._reporter = Reporter(settings, lambda: self._dispatcher.gateway.context.keys)
        dispatcher = Dispatcher(settings, self._start_gateway(settings), self._reporter)
        self._dispatcher = dispatcher
        if settings.outcomes:
            loop = asyncio.get_running_loop()
            self._policy_server = serve_policy_api(
                self._sockets["outcomes"],
                settings.outcomes,
                dispatcher,
                lambda: asyncio.run_coroutine_threadsafe(self.get_readiness_error(), loop).result(),
            )
        if settings.milter:
            await self._start_postfix_listeners(settings.milter)
        if settings.lmtp:
            service = lmtp.create_exim_service(settings, settings.lmtp, dispatcher)
            self._servers.append(await service.listen(self._sockets["lmtp"]))
        self._maintenance_task = asyncio.create_task(self._run_maintenance())
        if self._reporter.is_enabled:
            self._reporter.start()
            self._readiness_task = asyncio.create_task(self._report_readiness())

    async def reload(self, settings: ServiceSettings) -> None:
        previous_gateway, self._dispatcher.gateway = (
            self._dispatcher.gateway,
            self._start_gateway(settings),
        )
        self._settings = settings
        previous_gateway.context.stop()

    async def get_readiness_error(self) -> str:
        """Omit an unavailable key server, since much of the mail does not need it."""
        if deferral := self._dispatcher.admission.check_capacity():
            return deferral.reason.partition(";")[0]
        keys = self._dispatcher.gateway.context.keys
        try:
            keys.get_keyrings()
            await asyncio.to_thread(self._dispatcher.gateway.context.check_postfix_tables)
            await asyncio.to_thread(keys.find_keys, [])
            if keys.directory:
                await asyncio.to_thread(keys.directory.get_document)
                if abs(skew := keys.directory.transport.get_clock_skew()) > CLOCK_SKEW_SECONDS:
                    return f"the clock differs from the key server's by {skew:+.0f} s; set both"
            await asyncio.to_thread(self._dispatcher.gateway.context.accounts.ensure_copy)
        except LookupFailedError as error:
            return str(error)
        return ""

    async def stop(self) -> None:
        for server in self._servers:
            server.close()
        if self._policy_server:
            await asyncio.to_thread(self._policy_server.shutdown)
            self._policy_server.server_close()
        if unfinished_count := await self._dispatcher.admission.drain_messages(
            self._settings.stop_seconds
        ):
            log.warning("%d unfinished messages stay with the MTA", unfinished_count)
        self._dispatcher.close_connections()
        await asyncio.to_thread(self._reporter.stop)

    async def _start_postfix_listeners(self, milter: MilterSettings) -> None:
        settings, dispatcher = self._settings, self._dispatcher

        async def serve_connection(
            reader: asyncio.StreamReader, writer: asyncio.StreamWriter
        ) -> None:
            await Session(settings, milter, dispatcher, reader, writer).run_session()

        for origin in (Origin.LOCAL, Origin.FORWARDED):
            service = lmtp.create_postfix_service(settings, origin, dispatcher)
            self._servers.append(await service.listen(self._sockets[origin]))
        for name, serve in (
            ("milter", serve_connection),
            ("transports", partial(serve_lookups, dispatcher)),
        ):
            self._servers.append(
                await asyncio.start_unix_server(serve, sock=self._sockets[name], backlog=BACKLOG)
            )

    async def _run_maintenance(self) -> None:
        while True:
            await asyncio.sleep(1)
            self._dispatcher.admission.update_gauges()
            self._dispatcher.close_stale_connections()

    async def _report_readiness(self) -> None:
        while True:
            await asyncio.sleep(_READINESS_REPORT_SECONDS)
            try:
                self._reporter.readiness_error = await self.get_readiness_error()
            except (TwinsealError, OSError) as error:
                self._reporter.readiness_error = str(error)

    def _start_gateway(self, settings: ServiceSettings) -> Gateway:
        gateway = self._create_gateway(settings)
        gateway.context.start()
        return gateway
