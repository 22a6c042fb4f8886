"""The options that give `open` and `search` their keys."""

from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import NamedTuple

import click

from twinseal_cli.options import EXISTING_FILE


class KeyOptions(NamedTuple):
    key_paths: Sequence[Path] = ()
    code: str | None = None
    trusted_paths: Sequence[Path] = ()
    allows_private_responders: bool = False
    passphrase_paths: Sequence[Path] = ()


_OPTIONS = (
    click.option(
        "--key",
        "key_paths",
        multiple=True,
        type=EXISTING_FILE,
        help="A secret key file; for S/MIME, a .p12 or PEM file. May be repeated.",
    ),
    click.option("--code", envvar="TWINSEAL_CODE", show_envvar=True, help="An access code."),
    click.option(
        "--trust",
        "trusted_paths",
        multiple=True,
        type=EXISTING_FILE,
        help="A signer's KEY.pub to trust; for S/MIME, a CA's certificate. May be repeated.",
    ),
    click.option(
        "--private-responders",
        "allows_private_responders",
        is_flag=True,
        help="For S/MIME, fetch CRLs, OCSP responses and issuers from private addresses too.",
    ),
    click.option(
        "--passphrase-file",
        "passphrase_paths",
        multiple=True,
        type=EXISTING_FILE,
        envvar="TWINSEAL_PASSPHRASE_FILE",
        help="Read a key's passphrase from the first line of this file. May be repeated.",
    ),
)


def add_key_options(function: Callable[..., int]) -> Callable[..., int]:
    """`function` gets their values as `key_options`."""

    @wraps(function)
    def run_command(**arguments: object) -> int:
        key_options = KeyOptions._make(map(arguments.pop, KeyOptions._fields))
        return function(key_options=key_options, **arguments)

    command: Callable[..., int] = run_command
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
