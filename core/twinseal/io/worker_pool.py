"""A bounded pool whose tasks release their slots while they wait for another host."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

# A task that resumes with a lock held would deadlock with running tasks that need the lock.
_RESUME_TIMEOUT_SECONDS = 30


class _ThreadState(threading.local):
    pool: WorkerPool | None = None


_thread_state = _ThreadState()


class WorkerPool:
    """Runs `slot_count` tasks at once. `max_threads` also covers the suspended tasks."""

    def __init__(self, slot_count: int, max_threads: int) -> None:
        self.suspended_count = 0
        self._free_slots = slot_count
        self._executor = ThreadPoolExecutor(max_threads)
        self._queued: deque[Callable[[], None]] = deque()
        self._resuming: deque[threading.Event] = deque()
        self._lock = threading.Lock()
        self._max_threads = max_threads
        self._started_count = 0

    def submit_task[Result](self, function: Callable[[], Result]) -> Future[Result]:
        future = Future[Result]()
        future.set_running_or_notify_cancel()  # never cancelled: `function` may own a file
        with self._lock:
            self._queued.append(partial(self._run_task, function, future))
            self._assign_slots()
        return future

    @contextmanager
    def suspend_task(self) -> Iterator[None]:
        with self._lock:
            self.suspended_count += 1
            self._free_slots += 1
            self._assign_slots()
        try:
            yield
        finally:
            resumed = threading.Event()
            with self._lock:
                self.suspended_count -= 1
                self._resuming.append(resumed)
                self._assign_slots()
            resumed.wait(_RESUME_TIMEOUT_SECONDS)
            with self._lock:
                if not resumed.is_set():
                    self._resuming.remove(resumed)
                    self._free_slots -= 1

    def _run_task[Result](self, function: Callable[[], Result], future: Future[Result]) -> None:
        _thread_state.pool = self
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)
        finally:
            with self._lock:
                self._started_count -= 1
                self._free_slots += 1
                self._assign_slots()

    def _assign_slots(self) -> None:
        """Resuming tasks have priority, since they already hold memory."""
        while self._free_slots > 0:
            if self._resuming:
                self._resuming.popleft().set()
            elif self._queued and self._started_count < self._max_threads:
                self._started_count += 1
                self._executor.submit(self._queued.popleft())
            else:
                return
            self._free_slots -= 1


@contextmanager
def release_worker_slot() -> Iterator[None]:
    """Let another task run during the block. Outside a `WorkerPool` task this does nothing."""
    if not (pool := _thread_state.pool):
        yield
        return
    _thread_state.pool = None
    try:
        with pool.suspend_task():
            yield
    finally:
        _thread_state.pool = pool


@contextmanager
def acquire_without_slot(lock: threading.Lock) -> Iterator[None]:
    """Replaces `with lock` for a lock that is held across a call to another host."""
    with release_worker_slot(), lock:
        yield
