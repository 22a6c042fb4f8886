"""`twinseal open` on a Maildir that is in use. A journal in the output lets a run resume."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, NamedTuple

import click

from twinseal.errors import TwinsealError
from twinseal.io.output import open_atomic_file
from twinseal.mail.maildir import get_file_id, get_unique_name, list_message_paths
from twinseal_cli.describe import sanitize_text
from twinseal_cli.exit_statuses import FAILED_STATUS, UNVERIFIED_STATUS
from twinseal_cli.opening.credentials import Credentials
from twinseal_cli.opening.stored import Outcome, open_stored_message
from twinseal_cli.process_pool import map_on_all_cores

_JOURNAL_NAME = "twinseal-open.jsonl"
# Dovecot trusts these sizes in a file name, which are wrong for the copy.
_SIZE_FIELDS = re.compile(",[SW]=[0-9]+(?=[^/]*$)")


@dataclass(frozen=True)
class _Entry:
    """One line of the journal, written before its output file is created."""

    source_name: str  # as `get_unique_name` returns it
    source_size: int
    file_id: str  # kept by a rename or a hard link, which is how IMAP servers move mail
    output_path: str
    output_size: int
    outcome: str
    remark: str


class _Task(NamedTuple):
    """A file to copy. Paths are relative to their Maildirs."""

    path: str
    size: int
    earlier_copy: str = ""  # to be replaced
    partly_opened_entry: _Entry | None = None  # stands if this run's keys do not open the file


class _KeepEarlierCopyError(Exception):
    """Discards the new copy."""


def require_messages(maildir: Path) -> None:
    if not (list_message_paths(maildir) or list_message_paths(maildir)):  # a rename can hide one
        raise TwinsealError(f"{maildir} has no messages; give a Maildir, with cur and new in it")


def open_maildir(
    source: Path, output: Path | None, credentials: Credentials, *, opens_attachments: bool = True
) -> int:
    """Copy each message to `output`, opened if possible, and return the exit status."""
    if output is None or output.resolve().is_relative_to(source.resolve()):
        raise click.UsageError("for a Maildir, name a new directory outside it with -o")
    require_messages(source)
    credentials.prompt_for_missing_code()
    credentials.load_keys()
    with _open_journal(source, output) as journal:
        copier = _MaildirCopier(source, output, journal, credentials, opens_attachments)
        counts = copier.copy_messages()
    click.echo(", ".join(f"{counts[each]} {each}" for each in Outcome if counts[each]), err=True)
    if counts[Outcome.FAILED]:
        return FAILED_STATUS
    return UNVERIFIED_STATUS if counts[Outcome.UNVERIFIED] or counts[Outcome.PARTLY_OPENED] else 0


@contextmanager
def _open_journal(source: Path, output: Path) -> Iterator[IO[bytes]]:
    """Yield the journal, positioned after its first line, which names `source`."""
    path, first_line = output / _JOURNAL_NAME, json.dumps(str(source.resolve())).encode() + b"\n"
    if not path.exists():
        output.mkdir(mode=0o700, exist_ok=output.is_dir() and not any(output.iterdir()))
        with open_atomic_file(path, durable=True) as file:
            file.write(first_line)
    with path.open("a+b") as journal:
        journal.seek(0)
        if journal.readline() != first_line:
            raise TwinsealError(f"{output} holds a copy of another Maildir; choose another name")
        yield journal


class _MaildirCopier:
    """`_write_copy` runs in worker processes, which share only the journal file."""

    def __init__(
        self,
        source: Path,
        output: Path,
        journal: IO[bytes],
        credentials: Credentials,
        opens_attachments: bool,
    ) -> None:
        self._source, self._output, self._journal = source, output, journal
        self._credentials, self._opens_attachments = credentials, opens_attachments
        # A mail client may have renamed the copies since the last run.
        self._copies = {get_unique_name(path): path for path in list_message_paths(output)}
        self._entries: dict[tuple[str, int], _Entry] = {}
        self._entries_by_file: dict[str, _Entry] = {}
        self._outcomes: dict[tuple[str, int], str] = {}
        self._source_names: set[str] = set()
        self._created_folders: set[str] = set()
        for line in journal.readlines():
            with suppress(ValueError):  # a line truncated by an interruption
                self._index_entry(_Entry(**json.loads(line)))
        os.write(journal.fileno(), b"\n")

    def copy_messages(self) -> Counter[str]:
        """List the source until two listings in a row add nothing: a rename can hide a file."""
        handled_paths: set[str] = set()
        idle_pass_count = 0
        while idle_pass_count < 2:
            names = {path: get_unique_name(path) for path in list_message_paths(self._source)}
            self._source_names = set(names.values())
            handled_names = {name for name, _ in self._outcomes}
            idle_pass_count = idle_pass_count + 1 if self._source_names <= handled_names else 0
            tasks: dict[tuple[str, int], _Task] = {}
            for path, name in names.items():
                if path not in handled_paths or name not in handled_names:
                    with suppress(FileNotFoundError):  # renamed or deleted after it was listed
                        if task := self._plan_task(path, name):
                            tasks.setdefault((name, task.size), task)
                        handled_paths.add(path)
            self._run_tasks(list(tasks.values()))
        return Counter(self._outcomes.values())

    def _plan_task(self, path: str, name: str) -> _Task | None:
        """None if there is a complete copy, which is moved if its source changed folder."""
        status = os.stat(f"{self._source}/{path}")
        if (key := (name, status.st_size)) in self._outcomes:
            return None
        if not (entry := self._entries.get(key)):
            entry = self._entries_by_file.get(get_file_id(status))
            if not entry or entry.source_name in self._source_names:
                return _Task(path, status.st_size)
            self._outcomes.pop((entry.source_name, entry.source_size), None)
        if not (copy := self._find_copy(entry)):
            return _Task(path, status.st_size)
        # Retry a failure, as the keys may differ, and a copy truncated by a power failure.
        if entry.outcome == Outcome.FAILED or (
            (self._output / copy).stat().st_size != entry.output_size
        ):
            return _Task(path, status.st_size, copy)
        if entry.source_name != name:
            entry = replace(entry, source_name=name, output_path=self._prepare_output_path(path))
            self._append_entry(entry)
            self._index_entry(entry)
            (self._output / copy).rename(self._output / entry.output_path)
            copy = entry.output_path
        if entry.outcome == Outcome.PARTLY_OPENED:
            return _Task(path, status.st_size, copy, entry)
        self._report_outcome(path, entry)
        return None

    def _find_copy(self, entry: _Entry) -> str | None:
        candidates = entry.output_path, self._copies.get(get_unique_name(entry.output_path))
        return next((path for path in candidates if path and (self._output / path).exists()), None)

    def _run_tasks(self, tasks: list[_Task]) -> None:
        entries = map_on_all_cores(self._write_copy, tasks, [task.size for task in tasks])
        for task, entry in zip(tasks, entries, strict=True):
            if entry:
                self._report_outcome(task.path, entry)
                if entry.output_path:
                    self._index_entry(entry)

    def _write_copy(self, task: _Task) -> _Entry | None:
        """None if the file was renamed or deleted after it was listed."""
        name = get_unique_name(task.path)
        try:
            file = open(f"{self._source}/{task.path}", "rb")  # noqa: SIM115
        except FileNotFoundError:
            return None
        except PermissionError as error:
            remark = f"not copied: {error.strerror}"
            return _Entry(name, task.size, "", "", 0, Outcome.FAILED, remark)
        output_path = self._prepare_output_path(task.path)
        target, status = self._output / output_path, os.fstat(file.fileno())
        try:
            with file, open_atomic_file(target) as spool:
                outcome, remark = self._open_or_copy_message(file, spool)
                if outcome is Outcome.FAILED and task.partly_opened_entry:
                    raise _KeepEarlierCopyError
                source = name, status.st_size, get_file_id(status)
                entry = _Entry(*source, output_path, spool.seek(0, os.SEEK_END), outcome, remark)
                if task.earlier_copy:
                    (self._output / task.earlier_copy).unlink(missing_ok=True)
                self._append_entry(entry)
        except _KeepEarlierCopyError:
            return task.partly_opened_entry
        # IMAP servers take the modification time for the time of arrival.
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
        return entry

    def _open_or_copy_message(self, file: IO[bytes], spool: IO[bytes]) -> tuple[Outcome, str]:
        result = open_stored_message(
            self._credentials, file, spool, self._output, opens_attachments=self._opens_attachments
        )
        if result.error:
            return result.outcome, f"Failed, and copied still encrypted: {result.error}"
        return result.outcome, "; ".join(result.format_lines(includes_verified=False))

    def _prepare_output_path(self, path: str) -> str:
        """Create the directories for the copy of `path`, and return the copy's relative path."""
        folder = os.path.dirname(os.path.dirname(path))
        if folder not in self._created_folders:
            for name in ("cur", "new", "tmp"):
                (self._output / folder / name).mkdir(parents=True, exist_ok=True)
            self._created_folders.add(folder)
        return _SIZE_FIELDS.sub("", path)

    def _append_entry(self, entry: _Entry) -> None:
        """One write in append mode, so that the lines of several processes do not interleave."""
        os.write(self._journal.fileno(), json.dumps(vars(entry)).encode() + b"\n")

    def _index_entry(self, entry: _Entry) -> None:
        self._entries[entry.source_name, entry.source_size] = entry
        self._entries_by_file[entry.file_id] = entry

    def _report_outcome(self, path: str, entry: _Entry) -> None:
        self._outcomes[entry.source_name, entry.source_size] = entry.outcome
        if entry.remark:
            click.echo(sanitize_text(f"{path}: {entry.remark}"), err=True)
