"""A value that is reloaded when its files change, so that new keys need no restart."""

import os
import threading
from collections.abc import Callable, Iterable
from pathlib import Path

from twinseal.errors import LookupFailedError, TwinsealError


class ReloadingFileCache[Value]:
    """While a file is unreadable, `get` fails: a stale or partial value could send plaintext."""

    def __init__(
        self, list_files: Callable[[], Iterable[Path]], load: Callable[[list[Path]], Value]
    ) -> None:
        self._list_files = list_files
        self._load = load
        self._lock = threading.Lock()
        paths, self._version = self._stat_files()
        self._value = load(paths)

    def get(self) -> Value:
        try:
            with self._lock:
                paths, version = self._stat_files()
                if version != self._version:
                    self._value, self._version = self._load(paths), version
                return self._value
        except (OSError, TwinsealError) as error:
            raise LookupFailedError(str(error)) from None

    def _stat_files(self) -> tuple[list[Path], object]:
        paths = list(self._list_files())
        return paths, [(s.st_ino, s.st_ctime_ns, s.st_size) for s in map(os.stat, paths)]
