"""Turning a search's matches into numbered .eml files or an mbox, with a manifest."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import IO

import click

from twinseal.io.base64_lines import CRLF, LF
from twinseal.io.output import open_atomic_file, write_file
from twinseal.io.streams import read_blocks, split_line_blocks
from twinseal.keys.jose import Json

_MANIFEST_NAME, _MBOX_NAME = "manifest.json", "messages.mbox"
_FROM_LINE = re.compile(rb"\n(?=>*From )")
_SAVED_PREFIX = re.compile(rb"\A(?:\xef\xbb\xbf)?(?:From (?![ \t]*:)[^\n]*\n)?")


@contextmanager
def create_export_directory(directory: Path, maildir: Path) -> Iterator[None]:
    """The plaintext of a failed export is deleted."""
    if directory.resolve().is_relative_to(maildir.resolve()):
        raise click.UsageError("name a new directory outside the Maildir with -o")
    is_existing = directory.is_dir() and not any(directory.iterdir())
    directory.mkdir(mode=0o700, exist_ok=is_existing)
    try:
        yield
    except BaseException:
        for path in list(directory.iterdir()):
            path.unlink()
        if not is_existing:
            directory.rmdir()
        raise


def number_files(directory: Path, matches: Sequence[Json]) -> None:
    for number, match in enumerate(matches, 1):
        match["file"] = (directory / match["file"]).rename(directory / f"{number:06}.eml").name


def merge_into_mbox(directory: Path, matches: Sequence[Json]) -> None:
    """In the mboxrd format. A match's size and digest become those of its bytes in the mbox."""
    with open_atomic_file(directory / _MBOX_NAME) as mbox:
        for match in matches:
            offset, digest = mbox.tell(), hashlib.sha256()
            with (path := directory / match["file"]).open("rb") as file:
                for block in _encode_mbox_entry(file, datetime.fromisoformat(match["date"])):
                    digest.update(block)
                    mbox.write(block)
            path.unlink()
            match |= {"file": _MBOX_NAME, "offset": offset, "size": mbox.tell() - offset}
            match["sha256"] = digest.hexdigest()


def write_manifest(directory: Path, manifest: Json) -> None:
    """It is written last, so an export that has one is complete."""
    write_file(directory / _MANIFEST_NAME, json.dumps(manifest, indent=1) + "\n", mode=0o600)


def _encode_mbox_entry(file: IO[bytes], date: datetime) -> Iterator[bytes]:
    """RFC 4155: a separator line, the message with LF line ends, and an empty line."""
    yield f"From MAILER-DAEMON {date.ctime()}\n".encode()
    last_byte = LF
    for index, block in enumerate(split_line_blocks(read_blocks(file))):
        block = (block if index else _SAVED_PREFIX.sub(b"", block)).replace(CRLF, LF)
        if b"From " in block:
            block = _FROM_LINE.sub(b"\n>", last_byte + block)[1:]
        last_byte = block[-1:] or last_byte
        yield block
    yield LF if last_byte == LF else LF + LF
