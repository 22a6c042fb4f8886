"""Startup optimizations for the command, whose imports take longer than most messages."""

import gc
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, NoReturn

from twinseal import limits

_MIN_BYTES, _STEP_BYTES = limits.MIB, 8 * limits.MIB


@contextmanager
def suspend_gc() -> Iterator[None]:
    """Disable the garbage collector, then freeze the new objects: imports create no garbage."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def exit_without_finalization(status: int) -> NoReturn:
    """Skip unloading the modules, which takes 10 ms. Every other file must be closed."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    os._exit(status)


@contextmanager
def start_preallocation(file: IO[bytes], size: int) -> Iterator[None]:
    """Preallocate `size` bytes of `file` in a thread while the block runs.

    Allocation is half the cost of writing. The caller must truncate `file` to its final length.
    """
    stop_event = threading.Event()

    def allocate_blocks() -> None:
        with suppress(AttributeError, OSError):  # optional, and not available on every system
            for offset in range(0, size - _MIN_BYTES, _STEP_BYTES):
                if not stop_event.is_set():
                    os.posix_fallocate(file.fileno(), offset, min(_STEP_BYTES, size - offset))

    thread = threading.Thread(target=allocate_blocks)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
