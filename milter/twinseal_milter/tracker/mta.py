"""What the tracker needs of an MTA."""

import hashlib
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from twinseal.errors import TwinsealError
from twinseal.tracking.events import Event
from twinseal_milter.tracker.logs import LogSource

GATEWAY_HOST = "the gateway"
NO_GATEWAY_PREFIX = "No gateway took it: "
QUOTED_STRING = r'"(?:[^"\\]|\\.)*+"'
_COMMAND_TIMEOUT_SECONDS = 120


class MtaCommandError(TwinsealError):
    """One of the MTA's commands failed."""


class QueueEntry(NamedTuple):
    queue_id: str
    sender: str
    is_held: bool
    reasons: dict[str, str]  # for each recipient that waits; "" if the listing has none


class Mta(ABC):
    def __init__(self, command: Sequence[str], **subprocess_options: Any) -> None:
        self._command = command
        self._subprocess_options = subprocess_options

    @abstractmethod
    def get_log(self) -> LogSource: ...

    @abstractmethod
    def parse_line(self, line: str, now: float) -> Iterator[Event]:
        """The events in one line of the log. Only named fields are kept, so never a Subject."""

    @abstractmethod
    def list_queue(self) -> list[QueueEntry]: ...

    @abstractmethod
    def retry_message(self, queue_id: str) -> None:
        """Make a delivery attempt now, whatever the retry times say. It may block until its end."""

    def _run_command(
        self, command: Sequence[str], timeout: float | None = _COMMAND_TIMEOUT_SECONDS
    ) -> str:
        try:
            result = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=timeout,
                check=False,
                **self._subprocess_options,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise MtaCommandError(f"cannot run {command[0]}: {error}") from None
        if result.returncode:
            cause = " ".join(result.stderr.decode(errors="replace").split())
            raise MtaCommandError(f"`{' '.join(command)}` failed: {cause or result.returncode}")
        return str(result.stdout.decode(errors="replace"))


def derive_queue_id(line: str) -> str:
    """For a refusal that has no queue id. It is the same each time that `line` is read."""
    return f"noqueue-{hashlib.sha256(line.encode(errors='replace')).hexdigest()[:16]}"
