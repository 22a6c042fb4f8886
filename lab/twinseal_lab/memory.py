"""Peak memory of paper 2's cryptosystems, measured by running this module as a subprocess."""

import multiprocessing
import pickle
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from twinseal.errors import TwinsealError
from twinseal_lab.systems.hybrids import HybridCryptosystem

_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def measure_peak_memory(name: str, path: Path, run_count: int) -> tuple[list[float], list[float]]:
    """Return the peak RSS growth in bytes to encrypt and to decrypt `path`, for each run.

    A subprocess is required because this process would reuse freed memory.
    """
    with tempfile.NamedTemporaryFile(prefix="twinseal-lab-") as ciphertext_file:
        command = [
            sys.executable,
            "-P",
            "-m",
            __name__,
            name,
            str(path),
            ciphertext_file.name,
            str(run_count),
        ]
        process = subprocess.run(command, capture_output=True, text=True)
    peaks = [float(line) for line in process.stdout.split()]
    if len(peaks) != 2 * run_count:
        cause = process.stderr.strip().rpartition("\n")[2] or "the subprocess was killed"
        raise TwinsealError(f"could not measure the memory of {name} on {path}: {cause}")
    return peaks[::2], peaks[1::2]


def _print_peaks(name: str, path: Path, ciphertext_path: Path, run_count: int) -> None:
    hybrid = HybridCryptosystem(name)

    def write_ciphertext() -> None:
        with ciphertext_path.open("wb") as file:
            pickle.dump(encrypt_file(), file)

    def encrypt_file() -> object:
        return hybrid.encrypt(path.read_bytes())

    def decrypt_file() -> object:
        with ciphertext_path.open("rb") as file:
            return hybrid.decrypt(pickle.load(file))

    def print_rss_growth(step: Callable[[], object]) -> None:
        hybrid.decrypt(hybrid.encrypt(b""))  # page in the library code first
        initial_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        step()
        print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - initial_peak) * _RSS_UNIT)

    steps: list[Callable[[], None]] = [
        partial(print_rss_growth, s) for s in (encrypt_file, decrypt_file)
    ]
    for step in [write_ciphertext, *steps * run_count]:
        # A forked child has its own ru_maxrss.
        child = multiprocessing.get_context("fork").Process(target=step)
        child.start()
        child.join()


if __name__ == "__main__":
    _print_peaks(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), int(sys.argv[4]))
