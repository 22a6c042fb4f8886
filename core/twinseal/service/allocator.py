"""Settings of glibc's malloc that keep a service's memory flat. See mallopt(3)."""

import ctypes

from twinseal import limits

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def limit_malloc_arenas() -> None:
    """Use one arena; per-thread arenas would each retain their peak size."""
    _set_malloc_option(_M_ARENA_MAX, 1)


def fix_malloc_thresholds() -> None:
    """Unmap each freed block of over 1 MiB. By default such blocks move to the heap, and stay."""
    _set_malloc_option(_M_MMAP_THRESHOLD, limits.MIB)
    _set_malloc_option(_M_TRIM_THRESHOLD, 2 * limits.MIB)


def trim_heap() -> None:
    """Return the free pages within the heap to the system. `free` returns only those at its end."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)


def _set_malloc_option(option: int, value: int) -> None:
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(option, value)
