"""Opening and testing each message of a Maildir that may be in use."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING

from twinseal.errors import LimitError
from twinseal.io.output import open_atomic_file
from twinseal.keys.jose import Json
from twinseal.mail.file_entity import FileEntity
from twinseal.mail.headers import Headers
from twinseal.mail.journal_copy import JournalCopy, parse_journal_copy
from twinseal.mail.maildir import get_file_id, get_unique_name, list_message_paths
from twinseal_cli.opening.credentials import Credentials
from twinseal_cli.opening.nested import create_message_spool
from twinseal_cli.opening.stored import OpeningResult, Outcome, open_stored_message
from twinseal_cli.process_pool import map_on_all_cores
from twinseal_cli.search.query import MessageFields, Query
from twinseal_gateway.policy.content import decode_field

if TYPE_CHECKING:
    from twinseal_cli.search.text import PhraseMatcher


@dataclass
class ScanResult:
    source: str  # the path in the Maildir
    gap: str = ""  # why the message, or a part of it, was not searched
    match: Json = field(default_factory=dict)  # its entry in the manifest, if it matches


class MaildirScanner:
    """With `output_directory`, each match is written there, under the name in its "file"."""

    def __init__(
        self, maildir: Path, credentials: Credentials, query: Query, output_directory: Path | None
    ) -> None:
        self._maildir, self._credentials, self._query = maildir, credentials, query
        self._output_directory = output_directory
        self._matcher: PhraseMatcher | None = None
        if query.phrases:
            from twinseal_cli.search import text

            self._matcher = text.PhraseMatcher(query.phrases)

    def scan_messages(self) -> Iterator[ScanResult]:
        """List the Maildir until two listings in a row add nothing: a rename can hide a file."""
        scanned_names: set[str] = set()
        scanned_files: set[str] = set()
        idle_pass_count = 0
        while idle_pass_count < 2:
            pending: dict[str, tuple[str, os.stat_result]] = {}
            is_idle = True
            for path in list_message_paths(self._maildir):
                if (name := get_unique_name(path)) not in scanned_names:
                    is_idle = False
                    with suppress(FileNotFoundError):
                        status = os.stat(f"{self._maildir}/{path}")
                        if get_file_id(status) in scanned_files:  # moved to another folder
                            scanned_names.add(name)
                        else:
                            pending[name] = path, status
            idle_pass_count = idle_pass_count + 1 if is_idle else 0
            paths = [path for path, _ in pending.values()]
            sizes = [status.st_size for _, status in pending.values()]
            results = map_on_all_cores(self._scan_file, paths, sizes)
            for (name, (_, status)), result in zip(pending.items(), results, strict=True):
                if result:
                    scanned_names.add(name)
                    scanned_files.add(get_file_id(status))
                    yield result

    def _scan_file(self, path: str) -> ScanResult | None:
        """None if the file was renamed or deleted after it was listed."""
        try:
            file = open(f"{self._maildir}/{path}", "rb")  # noqa: SIM115
        except FileNotFoundError:
            return None
        except PermissionError as error:
            return ScanResult(path, str(error.strerror))
        with file, create_message_spool(self._output_directory) as spool:
            opening = open_stored_message(
                self._credentials, file, spool, self._output_directory, unwraps_opaque=True
            )
            try:
                return self._test_message(path, file, FileEntity(spool), opening)
            except LimitError as error:
                return ScanResult(path, str(error))

    def _test_message(
        self, path: str, file: IO[bytes], message: FileEntity, opening: OpeningResult
    ) -> ScanResult:
        journal = parse_journal_copy(message) if opening.is_journal_copy else None
        arrival = os.fstat(file.fileno()).st_mtime
        if journal:
            arrival = MessageFields.read(message.headers, None, arrival).date.timestamp()
            message = journal.message
        fields = MessageFields.read(message.headers, journal, arrival)
        # The outer fields of an unopened message omit blind recipients, and a journal copy's all.
        result = ScanResult(path, opening.error)
        if not self._query.match_fields(fields):
            return result
        result.gap = result.gap or next((e.cause for e in opening.attachments if e.cause), "")
        if self._matcher:
            is_match, cause = self._matcher.match_message(message, self._output_directory)
            result.gap = result.gap or cause
            if not is_match:
                return result
        result.match = _describe_match(path, message.headers, fields, journal, opening)
        if self._output_directory:
            result.match["source_sha256"] = _hash_blocks(FileEntity(file).read_blocks())
            result.match |= _write_message(self._output_directory, message)
        return result


def _describe_match(
    path: str,
    headers: Headers,
    fields: MessageFields,
    journal: JournalCopy | None,
    opening: OpeningResult,
) -> Json:
    subject, message_id = ("".join(headers.get_values(n)[:1]) for n in ("subject", "message-id"))
    outcome = "still encrypted" if opening.outcome is Outcome.FAILED else str(opening.outcome)
    if journal and opening.outcome is Outcome.VERIFIED:
        outcome = "journalled"  # the gateway signed the copy, which says nothing of its author
    match: Json = {
        "source": path,
        "date": fields.date.isoformat(timespec="seconds"),
        "from": fields.senders,
        "to": fields.recipients,
        "subject": _replace_surrogates(decode_field(subject) or subject),
        "message_id": _replace_surrogates(message_id),
        "outcome": outcome,
        "verdicts": opening.format_lines(),
    }
    if journal:
        match["envelope"] = {k: v for k, v in journal._asdict().items() if k != "message"}
    return match


def _write_message(directory: Path, message: FileEntity) -> Json:
    """The name is temporary: the export numbers the matches once it has them all."""
    name, digest = f"unsorted-{os.urandom(8).hex()}.eml", hashlib.sha256()
    with open_atomic_file(directory / name, replace=False) as target:
        for block in message.read_blocks():
            digest.update(block)
            target.write(block)
    return {"file": name, "size": message.stop - message.start, "sha256": digest.hexdigest()}


def _hash_blocks(blocks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for block in blocks:
        digest.update(block)
    return digest.hexdigest()


def _replace_surrogates(text: str) -> str:
    return text.encode(errors="replace").decode()
