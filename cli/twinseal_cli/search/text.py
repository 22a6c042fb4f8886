"""Finding phrases in a message's header, bodies and attachments."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click
import re2

from twinseal.mail.file_entity import FileEntity
from twinseal_gateway.content.errors import UnreadableError
from twinseal_gateway.content.extraction import Extractor
from twinseal_gateway.content.patterns import compile_pattern
from twinseal_gateway.content.text import normalize_text, split_windows
from twinseal_gateway.policy.content import decode_field

_MAX_PHRASE_CHARACTERS = 500  # with its white space, a match stays within MAX_MATCH_BYTES


class PhraseMatcher:
    def __init__(self, phrases: Sequence[str]) -> None:
        self._patterns = list(map(_compile_phrase, phrases))

    def match_message(self, message: FileEntity, spool_directory: Path | None) -> tuple[bool, str]:
        """Return whether every phrase occurs. If not, also the cause of any unreadable part."""
        scan = _PhraseScan(self._patterns)
        values = message.headers.get_values("from", "to", "cc", "message-id")
        scan.add_text(["\n".join(decode_field(each) or each for each in values)])
        if not scan.is_complete:
            Extractor(scan, spool_directory).scan_message(message.read_blocks())
        return scan.is_complete, "" if scan.is_complete else scan.unreadable_cause


class _PhraseScan:
    """The `Sink` for one message."""

    def __init__(self, patterns: Sequence[Any]) -> None:
        self._unmatched = patterns
        self.unreadable_cause = ""

    @property
    def needs_text(self) -> bool:
        return bool(self._unmatched)

    @property
    def is_complete(self) -> bool:
        return not self._unmatched

    def add_file(self, name: str, content_type: str) -> None:
        self.add_text([name])

    def add_text(self, pieces: Iterable[str]) -> None:
        for window in filter(None, split_windows(pieces)):
            self._unmatched = [each for each in self._unmatched if not each.search(window)]
            if self.is_complete:
                return

    def add_unreadable_part(self, error: UnreadableError) -> None:
        self.unreadable_cause = self.unreadable_cause or str(error)


def _compile_phrase(phrase: str) -> Any:
    """Its words may be wrapped over lines, in quoted text too."""
    words = normalize_text(phrase).encode(errors="replace").decode().split()
    if not words or len(phrase) > _MAX_PHRASE_CHARACTERS:
        raise click.UsageError(f"--text takes 1 to {_MAX_PHRASE_CHARACTERS} characters")
    return compile_pattern(r"\s[\s>]*".join(map(re2.escape, words)))
