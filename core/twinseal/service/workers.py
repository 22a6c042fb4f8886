"""Service workers, run in this process or in a child that is controlled over a pipe."""

import asyncio
import logging
import multiprocessing
import os
import signal
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from twinseal.errors import TwinsealError
from twinseal.service.logs import configure_logging

LoopFactory = Callable[[], asyncio.AbstractEventLoop]
SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
log = logging.getLogger("twinseal")


class WorkerError(TwinsealError):
    """A worker command failed."""


class Worker[SettingsT](ABC):
    @abstractmethod
    async def start(self, settings: SettingsT) -> None:
        """Return once the worker accepts requests."""

    @abstractmethod
    async def reload(self, settings: SettingsT) -> None: ...

    @abstractmethod
    async def get_readiness_error(self) -> str:
        """Return why the worker is not ready, or "" if it is."""

    @abstractmethod
    async def stop(self) -> None:
        """Stop accepting requests, and finish or defer those in flight."""

    async def ping_worker(self) -> None:  # noqa: B027
        """Return if the worker's event loop is responsive."""


class ChildWorker[SettingsT](Worker[SettingsT]):
    """Runs a pickled copy of the unstarted `worker` in a spawned process."""

    def __init__(self, name: str, worker: Worker[SettingsT], loop_factory: LoopFactory) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, child_pipe = context.Pipe()
        self._pipe_lock = asyncio.Lock()
        self.process = context.Process(
            target=_run_command_loop, args=[child_pipe, worker, loop_factory], name=name
        )
        self.process.start()
        child_pipe.close()

    async def start(self, settings: SettingsT) -> None:
        await self._call_method("start", settings)

    async def reload(self, settings: SettingsT) -> None:
        await self._call_method("reload", settings)

    async def get_readiness_error(self) -> str:
        return str(await self._call_method("get_readiness_error"))

    async def ping_worker(self) -> None:
        await self._call_method("ping_worker")

    async def stop(self) -> None:
        with suppress(WorkerError):
            await self._call_method("stop")
        await self.wait_for_exit()

    async def wait_for_exit(self) -> None:
        await _wait_until_readable(self.process.sentinel)

    def kill(self) -> None:
        self.process.kill()
        self.process.join()

    async def _call_method(self, method: str, *arguments: object) -> object:
        # Shielded: an unread response would be mistaken for the response to the next call.
        exchange = asyncio.ensure_future(self._exchange_messages(method, arguments))
        result, error_message = await asyncio.shield(exchange)
        if error_message:
            raise WorkerError(error_message)
        return result

    async def _exchange_messages(self, *request: object) -> Any:
        try:
            async with self._pipe_lock:
                self._pipe.send(request)
                await _wait_until_readable(self._pipe.fileno())
                return self._pipe.recv()
        except EOFError, OSError:
            return None, f"{self.process.name} has ended"


async def _wait_until_readable(descriptor: int) -> None:
    # Duplicate the descriptor, because an event loop allows one reader per descriptor.
    loop, ready, duplicate = asyncio.get_running_loop(), asyncio.Event(), os.dup(descriptor)
    loop.add_reader(duplicate, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(duplicate)
        os.close(duplicate)
        os.set_blocking(descriptor, True)  # uvloop changes this


def _run_command_loop(pipe: Connection, worker: Worker[Any], loop_factory: LoopFactory) -> None:
    async def serve_commands() -> None:
        method = ""
        while method != "stop":
            await _wait_until_readable(pipe.fileno())
            try:
                method, arguments = pipe.recv()
            except EOFError, OSError:  # the parent was killed
                method, arguments = "stop", ()
            try:
                response = await getattr(worker, method)(*arguments), ""
            except (TwinsealError, OSError) as error:
                response = None, str(error)
            with suppress(OSError):
                pipe.send(response)

    for signal_number in SIGNALS:  # a terminal signals the whole group; only the parent reacts
        signal.signal(signal_number, lambda *_: None)
    configure_logging()
    with asyncio.Runner(loop_factory=loop_factory) as runner:
        runner.run(serve_commands())
