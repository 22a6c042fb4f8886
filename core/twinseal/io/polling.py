"""Polling for a condition that has no event to wait on."""

import time
from collections.abc import Callable


def poll_until[T](
    condition: Callable[[], T | None], timeout: float, interval: float, max_interval: float = 0
) -> T | None:
    """Call `condition` every `interval` seconds, and return its first truthy result.

    The interval grows to a quarter of the elapsed time, up to `max_interval`. Return None after
    `timeout` seconds.
    """
    start = time.monotonic()
    while not (result := condition()):
        if (elapsed := time.monotonic() - start) >= timeout:
            return None
        time.sleep(max(interval, min(elapsed / 4, max_interval)))
    return result
