"""Blocking calls to other hosts, isolated so that a slow host delays only its own callers.

Calls run in background threads while the caller waits without its `WorkerPool` slot. A waiting
caller also holds one of the MTA's connections, so only `max_stalled` callers may wait for hosts
that have stopped responding.
"""

import copy
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Mapping, MutableMapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, ClassVar

from cachetools import TTLCache

from twinseal.errors import LookupFailedError
from twinseal.io.worker_pool import release_worker_slot

CALLS_PER_HOST = 16
_CALLS_PER_CALLER = 16
_MAX_THREADS = 512
_MAX_FAILURES = 4096
_FAILURE_TTL_SECONDS = 60
_SLOT_RELEASE_SECONDS = 0.005  # a faster call costs less than a change of task
_POLL_SECONDS = 0.1
_STALL_SECONDS = 0.5
_MAX_WAIT_SECONDS = 120


class LookupPendingError(LookupFailedError):
    """The caller stopped waiting. The host has not failed, and may still return a key."""


@dataclass(eq=False)
class _Host:
    name: str
    responsive_at: float  # when it became busy, or last ended a call within _STALL_SECONDS
    calls: dict[Hashable, _Call] = field(default_factory=dict)
    queue: deque[_Call] = field(default_factory=deque)
    thread_count: int = 0


@dataclass(eq=False)
class _Call:
    host: _Host
    key: Hashable
    function: Callable[[], Any]
    future: Future[Any] = field(default_factory=Future)  # its result may be a LookupFailedError
    started_at: float = float("inf")
    caller_count: int = 0

    @property
    def blocked_since(self) -> float:
        return min(self.started_at, self.host.responsive_at)


@dataclass(eq=False)
class _Caller:
    arrived_at: float
    calls: dict[Future[Any], _Call] = field(default_factory=dict)
    blocked_since: float = 0
    is_evicted: bool = False


class RemoteCalls:
    """One instance for each kind of host, so that one kind cannot use up another's limits."""

    max_stalled: ClassVar[int] = 32

    def __init__(self) -> None:
        self._hosts: dict[str, _Host] = {}
        self._failures: MutableMapping[str, LookupFailedError] = TTLCache(
            _MAX_FAILURES, _FAILURE_TTL_SECONDS
        )
        self._stalled: set[_Caller] = set()
        self._thread_count = 0
        self._lock = threading.Lock()

    def run_call[Result](
        self, host: str, function: Callable[[], Result], key: Hashable = None
    ) -> Result:
        """Return `function()`. Concurrent calls with the same `host` and `key` share one run.

        `function` needs a timeout of its own, and goes on running after a `LookupPendingError`.
        """
        key = object() if key is None else key
        result = self.run_calls({key: (host, function)})[key]
        if isinstance(result, LookupFailedError):
            raise result
        return result

    def run_calls[Key: Hashable, Result](
        self, requests: Mapping[Key, tuple[str, Callable[[], Result]]]
    ) -> dict[Key, Result | LookupFailedError]:
        """Like `run` for each key's (host, function), in parallel. Errors are returned."""
        results: dict[Any, Any] = {}
        unsent, caller = deque(requests), _Caller(time.monotonic())
        with ExitStack() as stack:
            stack.callback(self._remove_caller, caller)
            timeout = _SLOT_RELEASE_SECONDS
            while unsent or caller.calls:
                with self._lock:
                    while unsent and len(caller.calls) < _CALLS_PER_CALLER:
                        key = unsent.popleft()
                        call = self._add_call(key, *requests[key])
                        caller.calls[call.future] = call
                    results |= self._abandon_stalled_calls(caller)
                if caller.is_evicted:
                    results |= {key: _create_pending_error(requests[key][0]) for key in unsent}
                    break
                for future in wait(caller.calls, timeout, FIRST_COMPLETED).done:
                    results[caller.calls.pop(future).key] = future.result()
                is_slow = time.monotonic() - caller.arrived_at >= _SLOT_RELEASE_SECONDS
                if is_slow and timeout != _POLL_SECONDS and (unsent or caller.calls):
                    timeout = _POLL_SECONDS
                    stack.enter_context(release_worker_slot())
                    stack.callback(self._remove_caller, caller)  # before it waits for a slot
        # Raising a shared exception would add each caller's frames to its traceback.
        return {
            key: copy.copy(result) if isinstance(result, LookupFailedError) else result
            for key, result in results.items()
        }

    def _add_call(self, key: Hashable, name: str, function: Callable[[], Any]) -> _Call:
        host = self._hosts.get(name) or _Host(name, time.monotonic())
        if not (call := host.calls.get(key)):
            call = _Call(host, key, function)
            if host.thread_count < CALLS_PER_HOST and self._thread_count < _MAX_THREADS:
                threading.Thread(target=self._run_queue, args=[host], daemon=True).start()
                host.thread_count += 1
                self._thread_count += 1
            if host.thread_count:
                self._hosts[name], host.calls[key] = host, call
                host.queue.append(call)
            else:
                call.future.set_result(_create_pending_error(name))
        call.caller_count += 1
        return call

    def _abandon_stalled_calls(self, caller: _Caller) -> dict[Hashable, LookupFailedError]:
        """The errors of the calls that `caller` must stop waiting for."""
        now, errors = time.monotonic(), {}
        unfinished = [call for call in caller.calls.values() if not call.future.done()]
        stalled = [call for call in unfinished if now - call.blocked_since > _STALL_SECONDS]
        for call in stalled:
            if error := self._failures.get(call.host.name):
                errors[call] = error
        if remaining := [call.blocked_since for call in stalled if call not in errors]:
            caller.blocked_since = min(remaining)
            caller.is_evicted |= now - caller.arrived_at > _MAX_WAIT_SECONDS
            if not caller.is_evicted:
                self._add_stalled_caller(caller)
        else:
            self._stalled.discard(caller)
            caller.is_evicted = False
        if caller.is_evicted:
            for call in caller.calls.values():
                errors.setdefault(call, _create_pending_error(call.host.name))
        for call in errors:
            self._detach_call(caller, call)
        return {call.key: error for call, error in errors.items()}

    def _add_stalled_caller(self, caller: _Caller) -> None:
        """Past `max_stalled`, evict the newest caller of the host that has stalled longest."""
        self._stalled.add(caller)
        if len(self._stalled) > self.max_stalled:
            evicted = min(self._stalled, key=lambda each: (each.blocked_since, -each.arrived_at))
            evicted.is_evicted = True
            self._stalled.remove(evicted)

    def _remove_caller(self, caller: _Caller) -> None:
        with self._lock:
            self._stalled.discard(caller)
            for call in list(caller.calls.values()):
                self._detach_call(caller, call)

    def _detach_call(self, caller: _Caller, call: _Call) -> None:
        del caller.calls[call.future]
        call.caller_count -= 1
        if not call.caller_count and call in call.host.queue:
            call.host.queue.remove(call)
            del call.host.calls[call.key]

    def _run_queue(self, host: _Host) -> None:
        while call := self._take_call(host):
            try:
                result = call.function()
            except LookupFailedError as error:
                result = copy.copy(error)  # without its traceback, which holds the frames
            except BaseException as error:
                with self._lock:
                    del host.calls[call.key]
                    call.future.set_exception(error)
                continue
            with self._lock:
                self._finish_call(call, result)

    def _take_call(self, host: _Host) -> _Call | None:
        with self._lock:
            if host.queue:
                call = host.queue.popleft()
                call.started_at = time.monotonic()
                return call
            host.thread_count -= 1
            self._thread_count -= 1
            if not host.thread_count:
                del self._hosts[host.name]
            return None

    def _finish_call(self, call: _Call, result: object) -> None:
        """Only slow failures are cached: a fast one is cheap to repeat, and recovers at once."""
        host, now, finished = call.host, time.monotonic(), [call]
        self._failures.pop(host.name, None)
        if now - call.started_at <= _STALL_SECONDS:
            host.responsive_at = now
        elif isinstance(result, LookupFailedError) and host.responsive_at <= call.started_at:
            self._failures[host.name] = result
            finished += host.queue
            host.queue.clear()
        for each in finished:
            del host.calls[each.key]
            each.future.set_result(result)


def _create_pending_error(host: str) -> LookupPendingError:
    return LookupPendingError(f"no response yet from {host}, and too many requests are waiting")
