"""Where containers are stored: one file or object for each part, so any node can take any part."""

import errno
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from twinseal import limits
from twinseal.io.output import open_atomic_file
from twinseal_keyserver.errors import StoreFullError, UnavailableError
from twinseal_keyserver.links.settings import LinkSettings

READ_BYTES = 256 * limits.KIB
# The database and the mail queue are usually on the same file system.
MIN_FREE_BYTES = 256 * limits.MIB


class Storage(ABC):
    """Methods raise `UnavailableError`, or `StoreFullError` if there is no space."""

    name: str

    @abstractmethod
    def write_part(self, blob_id: str, index: int, data: bytes | bytearray) -> None:
        """Atomic, and durable on return."""

    @abstractmethod
    def read_part(self, blob_id: str, index: int, start: int, stop: int) -> Generator[bytes]:
        """Yield the bytes from offset `start` to `stop`, in blocks of at most `READ_BYTES`."""

    @abstractmethod
    def list_part_sizes(self, blob_id: str) -> dict[int, int]: ...

    @abstractmethod
    def list_blob_ids(self) -> list[str]: ...

    @abstractmethod
    def delete_blob(self, blob_id: str) -> None: ...

    def get_free_bytes(self) -> int | None:
        """The space that parts may use, or None if the backend does not report it."""
        return None


class DirectoryStorage(Storage):
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.name = str(directory)

    def write_part(self, blob_id: str, index: int, data: bytes | bytearray) -> None:
        with self._translate_errors():
            _create_directory(blob_directory := self._directory / blob_id)
            with open_atomic_file(blob_directory / str(index), durable=True) as file:
                file.write(data)
            _sync_directory(blob_directory)

    def read_part(self, blob_id: str, index: int, start: int, stop: int) -> Generator[bytes]:
        with self._translate_errors(), open(self._directory / blob_id / str(index), "rb") as file:
            for offset in range(start, stop, READ_BYTES):
                yield os.pread(file.fileno(), min(READ_BYTES, stop - offset), offset)

    def list_part_sizes(self, blob_id: str) -> dict[int, int]:
        with self._translate_errors(), suppress(FileNotFoundError):
            paths = (self._directory / blob_id).iterdir()
            return {int(path.name): path.stat().st_size for path in paths if path.name.isdecimal()}
        return {}

    def list_blob_ids(self) -> list[str]:
        with self._translate_errors(), suppress(FileNotFoundError):
            return [path.name for path in self._directory.iterdir()]
        return []

    def delete_blob(self, blob_id: str) -> None:
        with self._translate_errors():
            # Another node may be deleting the same files.
            shutil.rmtree(self._directory / blob_id, onexc=_ignore_missing_file)

    def get_free_bytes(self) -> int:
        with self._translate_errors():
            existing = next(p for p in (self._directory, *self._directory.parents) if p.exists())
            return max(shutil.disk_usage(existing).free - MIN_FREE_BYTES, 0)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            error_type = StoreFullError if is_full else UnavailableError
            raise error_type(f"the link store {self.name} failed: {error.strerror}") from None


def open_storage(settings: LinkSettings) -> Storage:
    if settings.directory:
        return DirectoryStorage(settings.directory)
    from twinseal_keyserver.links.s3 import S3Storage  # botocore is slow to import

    assert settings.s3
    return S3Storage(settings.s3)


def _create_directory(directory: Path) -> None:
    """Create `directory` and its missing parents durably."""
    if not directory.exists():
        _create_directory(directory.parent)
        directory.mkdir(0o700, exist_ok=True)
        _sync_directory(directory.parent)


def _sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _ignore_missing_file(_function: object, _path: str, error: BaseException) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error
