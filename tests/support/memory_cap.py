"""A memory limit for subprocesses, and inputs far larger than it."""

from support.programs import require_program
from twinseal_sandbox.programs import TWINSEAL

KIB, MIB = 1 << 10, 1 << 20
MEMORY_LIMIT_BYTES = 384 * MIB
OVERSIZED_BYTES = 8 << 30


def get_memory_limit_prefix():
    """RLIMIT_DATA counts all private writable memory, including thread stacks."""
    return [require_program("prlimit"), f"--data={MEMORY_LIMIT_BYTES}"]


def limit_command_memory(monkeypatch, module):
    monkeypatch.setattr(f"{module}.TWINSEAL", [*get_memory_limit_prefix(), *TWINSEAL])


def write_oversized_file(path, start):
    with path.open("wb") as sparse_file:
        sparse_file.write(start)
        sparse_file.truncate(OVERSIZED_BYTES)
    return path


def pad_to_size(start, filler, size, end=b"\r\n\r\n"):
    filler_bytes = size - len(start + end)
    return start + (filler * (filler_bytes // len(filler))).ljust(filler_bytes) + end
