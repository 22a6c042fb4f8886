"""Atomic file creation and replacement."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from twinseal.io.streams import read_blocks


def create_spool(directory: Path | None = None, memory_bytes: int = 0) -> IO[bytes]:
    """Return an anonymous file in `directory`, which stays in memory up to `memory_bytes`."""
    import tempfile  # slow to import, and most commands write only a named file

    if memory_bytes:
        parent = str(directory) if directory else None
        return tempfile.SpooledTemporaryFile(memory_bytes, dir=parent)
    return tempfile.TemporaryFile(dir=directory)


def copy_spool(spool: IO[bytes], target: IO[bytes]) -> None:
    spool.seek(0)
    for block in read_blocks(spool):
        target.write(block)
    target.flush()


@contextmanager
def open_atomic_file(
    path: Path, *, mode: int = 0o600, replace: bool = True, durable: bool = False
) -> Iterator[IO[bytes]]:
    """Yield an unnamed file that is linked to `path` only if the block succeeds.

    A crash leaves no partial file. `durable` calls fsync before linking.
    """
    if replace and path.exists() and not path.is_file():
        # A pipe or device must be written to, not replaced.
        with path.open("wb") as target, create_spool() as spool:
            yield spool
            copy_spool(spool, target)
        return

    path = path.resolve() if replace and path.is_symlink() else path
    try:
        spool = open(os.open(path.parent, os.O_TMPFILE | os.O_RDWR, mode), "w+b")  # noqa: SIM115
        can_link = True
    except FileNotFoundError:
        raise
    except AttributeError, OSError:  # O_TMPFILE is Linux's, and not every file system has it
        spool, can_link = create_spool(path.parent), False
    with spool:
        yield spool
        _commit_file(spool, path, mode, can_link=can_link, replace=replace, durable=durable)


def write_file(path: Path, text: str, *, mode: int = 0o644, replace: bool = False) -> None:
    """Write `text` to `path` atomically, and fsync both the file and its directory."""
    with open_atomic_file(path, mode=mode, replace=replace, durable=True) as file:
        file.write(text.encode())
    with suppress(PermissionError):  # Windows cannot open a directory, and needs no fsync of it
        directory_fd = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(directory_fd)
        finally:
            os.close(directory_fd)


def _commit_file(
    spool: IO[bytes], path: Path, mode: int, *, can_link: bool, replace: bool, durable: bool
) -> None:
    spool.flush()
    if can_link and durable:
        os.fsync(spool.fileno())
    if can_link and replace:
        with suppress(FileExistsError):  # a new file needs no rename
            _link_file(spool, path)
            return
    link_path = path.with_name(f".twinseal-{os.urandom(8).hex()}") if replace else path
    if can_link:
        _link_file(spool, link_path)
    else:
        with open(link_path, "xb", opener=lambda file, flags: os.open(file, flags, mode)) as copy:
            try:
                copy_spool(spool, copy)
                os.fsync(copy.fileno())
            except BaseException:
                link_path.unlink()
                raise
    if replace:
        try:
            link_path.replace(path)
        finally:
            link_path.unlink(missing_ok=True)


def _link_file(spool: IO[bytes], path: Path) -> None:
    # Python passes AT_SYMLINK_FOLLOW to linkat(2) only if a directory descriptor is given.
    os.link(f"/proc/self/fd/{spool.fileno()}", path, src_dir_fd=spool.fileno())
