"""Edits a site's files while services under other accounts read them."""

import os
import stat
from contextlib import suppress
from pathlib import Path

import tomlkit
from tomlkit.exceptions import TOMLKitError

from twinseal.config import ConfigError
from twinseal.io.output import open_atomic_file


def read_site_file(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: not UTF-8; save it as UTF-8") from None


def parse_toml(path: Path) -> tomlkit.TOMLDocument:
    try:
        return tomlkit.parse(read_site_file(path))
    except TOMLKitError as error:
        raise ConfigError(f"{path}: {error}") from None


def copy_ownership(path: Path, reference: os.stat_result) -> None:
    with suppress(PermissionError):
        os.chown(path, reference.st_uid, reference.st_gid)


def rewrite_file(path: Path, text: str) -> None:
    """Replace `path` atomically, preserving its owner and mode."""
    original_stat = path.stat()
    with open_atomic_file(path, durable=True) as file:
        file.write(text.encode())
        with suppress(PermissionError):
            os.fchown(file.fileno(), original_stat.st_uid, original_stat.st_gid)
        os.fchmod(file.fileno(), stat.S_IMODE(original_stat.st_mode))
    # Without O_TMPFILE the file was copied, which loses the owner and mode.
    copy_ownership(path, original_stat)
    path.chmod(stat.S_IMODE(original_stat.st_mode))
