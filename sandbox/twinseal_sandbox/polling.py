"""Polling for a condition, with a timeout."""

from collections.abc import Callable

from twinseal.io.polling import poll_until
from twinseal_sandbox.errors import SandboxError


def wait_until[T](
    condition: Callable[[], T | None],
    description: str,
    timeout: float = 30,
    *,
    interval: float = 0.02,
    max_interval: float = 0,
    retry_on: tuple[type[Exception], ...] = (),
) -> T:
    """Poll `condition` as `poll_until` does, and return its first truthy result.

    An exception in `retry_on` counts as a falsy result. Raise `SandboxError` after `timeout`.
    """
    last_error = ""

    def check_condition() -> T | None:
        nonlocal last_error
        try:
            return condition()
        except retry_on as error:
            last_error = f" ({error})"
            return None

    if result := poll_until(check_condition, timeout, interval, max_interval):
        return result
    raise SandboxError(
        f"timed out after {timeout:.0f} seconds waiting for {description}{last_error}"
    )
