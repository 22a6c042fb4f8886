"""The mail servers' account. They refuse to deliver as root, so root uses `nobody`."""

import os
from pathlib import Path
from typing import Any

_NOBODY = 65534


def get_server_account() -> tuple[int, int]:
    return (os.getuid(), os.getgid()) if os.getuid() else (_NOBODY, _NOBODY)


def get_subprocess_options() -> dict[str, Any]:
    """Return the `subprocess` options that run a program as the servers' account."""
    return {} if os.getuid() else {"user": _NOBODY, "group": _NOBODY, "extra_groups": []}


def is_accessible_to_servers(path: Path) -> bool:
    return os.getuid() != 0 or all(parent.stat().st_mode & 0o001 for parent in path.parents)


def chown_to_server_account(directory: Path) -> None:
    if os.getuid() == 0:
        for path in [directory, *directory.rglob("*")]:
            os.chown(path, _NOBODY, _NOBODY, follow_symlinks=False)
