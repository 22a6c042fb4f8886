"""Listing the messages in a Maildir that other programs may modify concurrently."""

import os
from contextlib import suppress
from pathlib import Path

_MESSAGE_DIRECTORIES = ("cur", "new")


def list_message_paths(maildir: Path) -> list[str]:
    """The paths, relative to `maildir`, of the files in `cur` and `new` of every mail folder."""
    paths: list[str] = []
    _list_directory(os.fspath(maildir), "", paths, has_messages=False)
    return sorted(paths)


def list_message_files(maildir: Path) -> list[Path]:
    return [maildir / path for path in list_message_paths(maildir)]


def _list_directory(maildir: str, prefix: str, paths: list[str], *, has_messages: bool) -> None:
    """An unreadable directory raises `PermissionError`, since its mail would be missed."""
    subdirectories = []
    with suppress(FileNotFoundError, NotADirectoryError):
        # Each entry keeps its type from the listing, so a later rename does not drop it.
        for entry in list(os.scandir(os.path.join(maildir, prefix))):
            if entry.is_dir(
                follow_symlinks=entry.name in _MESSAGE_DIRECTORIES and not has_messages
            ):
                subdirectories.append(entry.name)
            elif has_messages and entry.is_file() and not entry.name.startswith("."):
                paths.append(prefix + entry.name)
    # Messages move from `new` to `cur`, so listing `new` first cannot miss one.
    for name in sorted(subdirectories, reverse=True):
        if name != "lost+found":
            has_messages = name in _MESSAGE_DIRECTORIES
            _list_directory(maildir, f"{prefix}{name}/", paths, has_messages=has_messages)


def get_unique_name(relative_path: str) -> str:
    """The folder and unique name, which stay the same when flags change or `new` becomes `cur`."""
    directory, _, name = relative_path.rpartition("/")
    return directory[: -len("cur")] + name.partition(":")[0]


def get_file_id(status: os.stat_result) -> str:
    """A rename or a hard link keeps it, which is how IMAP servers move mail."""
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"
