"""Checks of the host: disk space, clock synchronisation and permissions of secrets."""

import ctypes
import shutil
from collections.abc import Iterable
from pathlib import Path

from twinseal_deploy.check.findings import Finding, Findings, build_finding, format_megabytes

_TIME_ERROR = 5


def check_disk_space(subject: str, directory: Path, max_message_size: int) -> Finding:
    """Require 3 x `max_message_size`: the received, opened and re-injected copies."""
    free_bytes = shutil.disk_usage(directory).free
    text = f"{subject} has {format_megabytes(free_bytes)} free"
    fix = f"free {format_megabytes(3 * max_message_size)} in {directory}, or lower the size limit"
    return build_finding(
        free_bytes >= 3 * max_message_size,
        text,
        text,
        fix,
        is_warning=free_bytes >= max_message_size,
    )


def check_clock() -> Finding:
    adjtimex = getattr(ctypes.CDLL(None), "adjtimex", None)
    # With every field zero, the call changes nothing.
    state = adjtimex(ctypes.create_string_buffer(512)) if adjtimex else -1
    success_text, failure_text = (
        "the clock is synchronised",
        "the clock is not known to be synchronised",
    )
    return build_finding(
        0 <= state < _TIME_ERROR, success_text, failure_text, "run an NTP client", is_warning=True
    )


def check_secret_permissions(paths: Iterable[Path]) -> Findings:
    def is_secret_file(path: Path) -> bool:
        return path.suffix in (".key", ".secret", ".token") or path.name == "passwords"

    def is_world_readable(path: Path) -> bool:
        resolved = path.resolve()
        return bool(
            resolved.stat().st_mode & 0o004 and all(p.stat().st_mode & 1 for p in resolved.parents)
        )

    exposed = [
        path
        for path in paths
        if is_secret_file(path) and path.is_file() and is_world_readable(path)
    ]
    for path in exposed:
        yield Finding("FAIL", f"every account can read {path}", f"chmod o= {path}")
    if not exposed:
        yield Finding("ok", "no secret is readable by every account")
