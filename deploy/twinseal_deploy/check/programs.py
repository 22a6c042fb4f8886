"""Runs the mail server's programs. Unparsable output raises `ConfigError`."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

from twinseal.config import ConfigError

_TIMEOUT_SECONDS = 60


def find_executable(*names: str, extra_directory: Path | None = None) -> str | None:
    path = os.pathsep.join(
        [*([str(extra_directory)] if extra_directory else []), *os.get_exec_path(), "/usr/sbin"]
    )
    return next(filter(None, (shutil.which(name, path=path) for name in names)), None)


def run_command(*command: str, **account: Any) -> str:
    """Return stdout. A non-zero status with output is no error: Exim's means "unrouteable"."""
    try:
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            cwd="/",
            timeout=_TIMEOUT_SECONDS,
            **account,
        )
    except subprocess.TimeoutExpired:
        raise ConfigError(
            f"`{' '.join(command)}` timed out after {_TIMEOUT_SECONDS} seconds"
        ) from None
    if result.returncode and not result.stdout:
        cause = " ".join(result.stderr.split()) or f"status {result.returncode}"
        raise ConfigError(f"`{' '.join(command)}` failed: {cause}")
    return str(result.stdout)


class Options(dict[str, str]):
    """Parsed `name = value` lines. An Exim boolean is "yes" if set and "" if unset."""

    def __init__(self, program: str, text: str) -> None:
        self._program = program
        for name, equals, value in re.findall(r"(?m)^\s*(\S+)( =)? ?(.*)$", text):
            is_off = not equals and name.startswith("no_")
            self[name[3:] if is_off else name] = value if equals or is_off else "yes"

    def __missing__(self, name: str) -> str:
        raise ConfigError(f"{self._program} did not report {name}")

    def get_int(self, name: str) -> int:
        if not self[name].isdecimal():
            raise ConfigError(f"{self._program} gives {name} as {self[name]!r}, not an integer")
        return int(self[name])
