"""A site's tracker, in a thread: a process would add to the start-up of every sandbox."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from twinseal_milter.tracker.exim import Exim
from twinseal_milter.tracker.mta import Mta, QueueEntry
from twinseal_milter.tracker.service import Tracker
from twinseal_milter.tracker.settings import TrackerSettings


class _StubMtaLog(Exim):
    """The stub writes Exim's log format, and has no queue."""

    def list_queue(self) -> list[QueueEntry]:
        return []


@contextmanager
def run_tracker(site_directory: Path, mta: Mta | None) -> Iterator[None]:
    """With no `mta`, it follows the stub."""
    settings, stopped = TrackerSettings.load(site_directory / "tracker.toml"), threading.Event()
    tracker = Tracker(settings, mta or _StubMtaLog([], site_directory / "log/mainlog"))
    thread = threading.Thread(target=tracker.run, args=[stopped], daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join(1)  # a test may have suspended the key server
