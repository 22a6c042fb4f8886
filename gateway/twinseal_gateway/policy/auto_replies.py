"""Recognizing automatic replies to opened mail, which may quote its subject or its body."""

import hashlib
import re
import sqlite3
import threading
import time
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from twinseal.mail.headers import Headers
from twinseal_gateway.model import Envelope, Origin

_RETENTION_SECONDS = 7 * 86400  # longer than an MTA queues the message and then its reply
_MAX_ITEMS = 32
_MESSAGE_ID = re.compile(r"<[^<>\s]+>")
_REPLY_ADDRESS_FIELDS = ("reply-to", "from", "sender", "disposition-notification-to")
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS opened (digest BLOB PRIMARY KEY, expires INTEGER) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS opened_expires ON opened (expires);
"""


class OpenedMessageIndex:
    """Digests of Message-IDs and reply addresses. Safe to share between threads and processes."""

    def __init__(self, cache_directory: Path) -> None:
        self._path = cache_directory / "opened.db"
        self._lock = threading.Lock()

    def add_message(self, headers: Headers, return_path: str) -> None:
        addresses = [return_path.lower(), *headers.get_addresses(*_REPLY_ADDRESS_FIELDS)]
        items = [*_find_message_ids(headers, "message-id")[:1], *addresses[:_MAX_ITEMS]]
        now = int(time.time())
        rows = [(_hash_text(item), now + _RETENTION_SECONDS) for item in set(items)]
        with self._lock, self._connection as connection:
            connection.execute("DELETE FROM opened WHERE expires < ?", [now])
            connection.executemany("REPLACE INTO opened VALUES (?, ?)", rows)

    def is_automatic_reply(self, envelope: Envelope, headers: Headers) -> bool:
        """RFC 3834 sections 3.1.6 and 3.1.7. A responder that names no message is judged by To."""
        markers = " ".join(headers.get_values("auto-submitted", "precedence")).lower()
        report_type = headers.parse_mime_field("content-type").parameters.get("report-type", "")
        is_reply = (
            not envelope.sender
            or report_type.lower() == "disposition-notification"  # RFC 8098
            or bool(re.search("auto.repl", markers))
            or (envelope.origin is not Origin.SUBMITTED and bool(re.search("bulk|junk", markers)))
        )
        if not (is_reply or re.search("auto|bulk|junk", markers)):
            return False
        message_ids = _find_message_ids(headers, "in-reply-to", "references")
        recipients = [each.lower() for each in envelope.recipients] if is_reply else []
        return self._contains_any(message_ids[:_MAX_ITEMS] + message_ids[-1:] or recipients)

    def _contains_any(self, items: Iterable[str]) -> bool:
        query = "SELECT 1 FROM opened WHERE digest = ?"
        with self._lock:
            return self._path.exists() and any(
                self._connection.execute(query, [_hash_text(item)]).fetchall() for item in items
            )

    @cached_property
    def _connection(self) -> sqlite3.Connection:
        self._path.parent.mkdir(mode=0o700, exist_ok=True)
        connection = sqlite3.connect(self._path, check_same_thread=False)
        connection.executescript(_SCHEMA)
        return connection


def _find_message_ids(headers: Headers, *names: str) -> list[str]:
    return _MESSAGE_ID.findall(" ".join(headers.get_values(*names)))


def _hash_text(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogateescape")).digest()[:16]
