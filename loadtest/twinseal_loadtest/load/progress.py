"""Test progress: a bar on a terminal, otherwise a periodic log line."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich import progress
from rich.console import Console

from twinseal_loadtest.load.ledger import Entry, count_statuses

_BAR_SECONDS, _LINE_SECONDS = 0.5, 10


class Progress:
    def __init__(self) -> None:
        self._console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)

    def print_message(self, text: str) -> None:
        self._console.print("".join(filter(str.isprintable, text)))

    @contextmanager
    def track_entries(
        self, total: int, get_entries: Callable[[], Sequence[Entry]]
    ) -> Iterator[None]:
        columns = progress.BarColumn(20), progress.TimeElapsedColumn(), "{task.description}"
        is_live, done, start = self._console.is_terminal, threading.Event(), time.monotonic()
        bar = progress.Progress(
            *columns, console=self._console, auto_refresh=False, transient=True, disable=not is_live
        )
        task, counted, statuses = bar.add_task("", total=total), set[int](), count_statuses([])

        def report_progress() -> None:
            while not done.wait(_BAR_SECONDS if is_live else _LINE_SECONDS):
                uncounted = [each for each in get_entries() if each.number not in counted]
                completed = [each for each in uncounted if each.is_complete]
                counted.update(each.number for each in completed)
                statuses.update(count_statuses(completed))
                parts = [f"{len(counted):,} of {total:,} messages"]
                parts += [f"{len(uncounted) - len(completed):,} on their way"]
                line = ", ".join([*parts, *(f"{n:,} {status}" for status, n in statuses.items())])
                bar.update(task, completed=len(counted), description=line, refresh=True)
                if not is_live:
                    self.print_message(f"{time.monotonic() - start:4.0f} s: {line}")

        with bar:
            (thread := threading.Thread(target=report_progress, daemon=True)).start()
            try:
                yield
            finally:
                done.set()
                thread.join()
