"""Passphrase input from a file or the terminal."""

import os
from functools import cached_property
from pathlib import Path

import click

from twinseal_cli.options import EXISTING_FILE

passphrase_option = click.option(
    "--passphrase-file",
    "passphrase",
    type=EXISTING_FILE,
    envvar="TWINSEAL_PASSPHRASE_FILE",
    callback=lambda _context, _parameter, path: Passphrase(path),
    help="Read the passphrase from the first line of this file.",
)


class Passphrase:
    """A passphrase that is read lazily, and at most once."""

    def __init__(self, file: Path | None, prompt_label: str = "Passphrase") -> None:
        self.file = file
        self._prompt_label = prompt_label
        self.cached_value: str | None = None

    def read_existing_passphrase(self) -> str:
        self.cached_value = (
            self.cached_value
            or self._file_passphrase
            or _prompt_passphrase(self._prompt_label, "", confirm=False)
        )
        return self.cached_value

    def read_new_passphrase(self, *, is_optional: bool = False) -> str:
        alternative = " or --no-passphrase" if is_optional else ""
        return self._file_passphrase or _prompt_passphrase(
            "New passphrase", alternative, confirm=True
        )

    @cached_property
    def _file_passphrase(self) -> str | None:
        if self.file is None:
            return None
        with self.file.open(encoding="utf-8-sig", errors="replace") as lines:
            line = lines.readline(4096).rstrip("\n")
        if not line or "\ufffd" in line:
            raise click.UsageError(
                f"the first line of {self.file} must be the passphrase, in UTF-8"
            )
        return line


def require_terminal(error_message: str) -> None:
    """Raise `error_message` if there is no terminal, as getpass would then consume stdin."""
    try:
        os.close(os.open("CONIN$" if os.name == "nt" else "/dev/tty", os.O_RDONLY))
    except OSError:
        raise click.UsageError(error_message) from None


def _prompt_passphrase(label: str, alternative: str, *, confirm: bool) -> str:
    require_terminal(
        f"there is no terminal to ask for a passphrase: give --passphrase-file{alternative}"
    )
    return str(click.prompt(label, hide_input=True, confirmation_prompt=confirm, err=True))
