"""Private file systems that a fault can fill."""

import shutil
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_SIZE_BYTES = 16 << 30  # a tmpfs takes memory only for its contents
_MARGIN_BYTES = 4 << 20


@contextmanager
def mount_disk(directory: Path) -> Iterator[Path]:
    """Mount an empty tmpfs on `directory`. Call only in a private mount namespace."""
    directory.mkdir(parents=True, exist_ok=True)
    options = f"size={_SIZE_BYTES},mode={directory.stat().st_mode & 0o7777:o}"
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", directory], check=True)
    try:
        yield directory
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


@contextmanager
def fill_disk(directory: Path) -> Iterator[None]:
    """Shrink the disk to its contents, and keep consuming any space that is freed."""
    filler, is_full, stop = directory / "filler", threading.Event(), threading.Event()

    def write_filler() -> None:
        with filler.open("ab", buffering=0) as file:
            while not stop.is_set():
                try:
                    file.write(bytes(1 << 20))
                except OSError:
                    is_full.set()
                    time.sleep(0.005)

    for attempt in range(10):  # the kernel refuses a size that the contents have outgrown
        size = shutil.disk_usage(directory).used + (_MARGIN_BYTES << attempt)
        if _resize_disk(directory, size).returncode == 0:
            break
    else:
        _resize_disk(directory, size).check_returncode()
    thread = threading.Thread(target=write_filler)
    thread.start()
    try:
        is_full.wait()
        yield
    finally:
        stop.set()
        thread.join()
        filler.unlink()
        _resize_disk(directory, _SIZE_BYTES).check_returncode()


def _resize_disk(directory: Path, size: int) -> subprocess.CompletedProcess[bytes]:
    command = ["mount", "--options-mode", "ignore", "-o", f"remount,size={size}", str(directory)]
    return subprocess.run(command, capture_output=True)
