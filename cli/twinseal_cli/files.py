"""The input and output of `seal` and `open`: files or pipes, with progress on a terminal."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO

import click

from twinseal.io.output import copy_spool, create_spool, open_atomic_file
from twinseal.io.streams import read_blocks
from twinseal_cli.startup import start_preallocation, suspend_gc

_STANDARD_STREAM = Path("-")
_BLOCKS_BEFORE_PROGRESS = 8

input_argument = click.argument(
    "source",
    metavar="[IN.eml]",
    required=False,
    type=click.Path(exists=True, allow_dash=True, path_type=Path),
)
output_option = click.option(
    "-o",
    "--output",
    type=click.Path(allow_dash=True, readable=False, path_type=Path),
    help="Write here instead of to standard output.",
)


def read_file_blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from read_blocks(file)


def read_input_blocks(source: Path | None, activity: str) -> Iterator[bytes]:
    if source and source != _STANDARD_STREAM:
        return track_progress(read_file_blocks(source), activity, source.stat().st_size)
    if sys.stdin.isatty():
        raise click.UsageError("name a message file, or pipe one in")
    return track_progress(read_blocks(sys.stdin.buffer), activity, os.fstat(0).st_size)


def track_progress(blocks: Iterator[bytes], activity: str, total_bytes: int) -> Iterator[bytes]:
    """Wrap `blocks` in a progress bar, shown only on a terminal and for a large input."""
    if not sys.stderr.isatty():
        return blocks
    return chain(
        islice(blocks, _BLOCKS_BEFORE_PROGRESS),
        _iterate_with_progress_bar(blocks, activity, total_bytes),
    )


def _iterate_with_progress_bar(
    blocks: Iterator[bytes], activity: str, total_bytes: int
) -> Iterator[bytes]:
    if not (first_block := next(blocks, b"")):
        return
    from rich import console, progress

    columns = ("{task.description}", progress.BarColumn(), progress.DownloadColumn())
    terminal = console.Console(stderr=True)
    bar = progress.Progress(*columns, console=terminal, transient=True, redirect_stdout=False)
    click.get_current_context().with_resource(bar)  # restores the cursor on any exit path
    completed_bytes = len(first_block) * _BLOCKS_BEFORE_PROGRESS
    task = bar.add_task(activity, total=total_bytes or None, completed=completed_bytes)
    for block in chain([first_block], blocks):
        yield block
        bar.advance(task, len(block))
    bar.stop()


@contextmanager
def preallocate_output(
    output: Path | None, file: IO[bytes], sources: Iterable[Path | None]
) -> Iterator[int]:
    """Yield the total size of `sources`, and preallocate `file` to it during slow imports."""
    total_bytes = sum(path.stat().st_size for path in sources if path and path.is_file())
    is_named = output and output != _STANDARD_STREAM
    with start_preallocation(file, total_bytes if is_named else 0), suspend_gc():
        yield total_bytes


@contextmanager
def open_output(
    output: Path | None, inputs: Iterable[Path | None], *, secret: bool
) -> Iterator[IO[bytes]]:
    """Yield the output stream. A named file or `secret` output appears only on success."""
    if output and output != _STANDARD_STREAM:
        for path in inputs:
            if path and path.is_file() and output.exists() and output.samefile(path):
                raise click.UsageError(f"the output would overwrite {path}: choose another name")
        with open_atomic_file(output, mode=0o600 if secret else 0o666) as file:
            yield file
            file.truncate()
    elif secret:
        with create_spool() as spool:
            yield spool
            copy_spool(spool, sys.stdout.buffer)
    else:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()


def get_spool_directory(output: Path | None) -> Path | None:
    """Where plaintext waits: beside a named file, else in the temporary directory."""
    if output and output != _STANDARD_STREAM and (output.is_file() or not output.exists()):
        return output.resolve().parent
    return None
