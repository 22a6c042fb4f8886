"""A second thread per message, which writes the output and hashes segments when it is idle.

Neither thread blocks on the other, which on two cores is 20% faster than one thread per task type.
A message smaller than one batch starts no thread.
"""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from queue import Queue, ShutDown

from twinseal import limits
from twinseal.io.streams import BLOCK_BYTES, Piece

WriteFunction = Callable[[list[Piece]], object]

_BUSY_QUEUE_LENGTH = 2
_MAX_QUEUE_LENGTH = 5


@cache
def raise_malloc_thresholds() -> None:
    """Stop glibc from returning each freed block to the kernel and page-faulting it in again.

    Freeing one large mapping raises the mmap and trim thresholds: see mallopt(3).
    """
    bytes(8 * limits.MIB)


class BackgroundWriter:
    """A context manager. An exception in a task is re-raised in the calling thread."""

    def __init__(self) -> None:
        self._tasks: Queue[Callable[[], object]] = Queue(_MAX_QUEUE_LENGTH)
        self._thread: threading.Thread | None = None
        self._error: BaseException | None = None

    def __enter__(self) -> BackgroundWriter:
        return self

    def __exit__(self, *_error: object) -> None:
        if self._thread:
            self._tasks.shutdown(immediate=True)  # discards the queued tasks
            self._thread.join()

    def submit_task(self, task: Callable[[], object]) -> None:
        """Queue `task`, or run it inline if the queue is busy. Tasks may run in any order."""
        if self._tasks.qsize() >= _BUSY_QUEUE_LENGTH:
            task()
        else:
            self.submit_ordered_task(task)

    def wait_for_tasks(self) -> None:
        self._tasks.join()
        if self._error:
            raise self._error

    def write_all(self, pieces: Iterable[Piece], write: WriteFunction) -> None:
        """Pass `pieces` to `write` in ordered batches, concurrently with producing them."""
        write(self.write_full_batches(pieces, write))

    def write_full_batches(self, pieces: Iterable[Piece], write: WriteFunction) -> list[Piece]:
        """Like `write_all`, but return the last batch instead of writing it."""
        batch: list[Piece] = []
        batch_bytes = 0
        for piece in pieces:
            batch.append(piece)
            batch_bytes += len(piece)
            if batch_bytes >= BLOCK_BYTES // 2:
                self.submit_ordered_task(partial(write, batch))
                batch, batch_bytes = [], 0
        self.wait_for_tasks()
        return batch

    def submit_ordered_task(self, task: Callable[[], object]) -> None:
        """Queue `task` after all earlier ones, waiting if the queue is full."""
        if self._error:
            raise self._error
        if not self._thread:
            raise_malloc_thresholds()
            self._thread = threading.Thread(target=self._run_tasks, daemon=True)
            self._thread.start()
        self._tasks.put(task)

    def _run_tasks(self) -> None:
        with suppress(ShutDown):
            while True:
                task = self._tasks.get()
                try:
                    if not self._error:
                        task()
                except BaseException as error:
                    self._error = error
                self._tasks.task_done()
