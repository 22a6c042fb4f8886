"""Mapping a function over items on all cores. Workers are forked, so they inherit loaded keys."""

import gc
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from twinseal import limits
from twinseal.errors import TwinsealError

# Below both, starting the workers takes longer than the work.
_MIN_ITEM_COUNT, _MIN_BYTES = 32, 16 * limits.MIB
_MAX_CHUNK_LENGTH, _CHUNK_BYTES = 64, 4 * limits.MIB
_worker_function: Callable[[Any], Any]


def map_on_all_cores[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], sizes: Sequence[int]
) -> Iterator[Result]:
    """Yield the results in order. `sizes` are the items' byte counts, which balance the load."""
    worker_count = min(os.process_cpu_count() or 1, len(items))
    is_small = len(items) < _MIN_ITEM_COUNT and sum(sizes) < _MIN_BYTES
    if worker_count < 2 or is_small or not hasattr(os, "fork"):
        yield from map(function, items)
        return
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
    from multiprocessing import get_context

    gc.freeze()  # otherwise each worker's collector copies the inherited pages
    chunk_length = min(_MAX_CHUNK_LENGTH, len(items) // (4 * worker_count))
    pool = ProcessPoolExecutor(worker_count, get_context("fork"), _initialize_worker, (function,))
    try:
        for results in pool.map(_process_chunk, _split_chunks(items, sizes, chunk_length)):
            yield from results
    except BrokenProcessPool:
        raise TwinsealError("a worker process was killed; run the command again") from None
    except BaseException:
        pool.kill_workers()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _split_chunks[Item](
    items: Sequence[Item], sizes: Sequence[int], max_length: int
) -> Iterator[Sequence[Item]]:
    start = chunk_bytes = 0
    for stop, size in enumerate(sizes, 1):
        chunk_bytes += size
        if chunk_bytes >= _CHUNK_BYTES or stop - start >= max_length or stop == len(sizes):
            yield items[start:stop]
            start, chunk_bytes = stop, 0


def _initialize_worker(function: Callable[[Any], Any]) -> None:
    global _worker_function
    _worker_function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles it
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    from multiprocessing import parent_process

    if parent := parent_process():
        parent.join()
    os._exit(1)


def _process_chunk(items: Sequence[Any]) -> list[Any]:
    return list(map(_worker_function, items))
