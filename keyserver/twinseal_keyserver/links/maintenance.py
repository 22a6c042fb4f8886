"""Background work on links: expiry, deletion of ciphertext, and mail to senders."""

import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Row, Table, exists, select

from twinseal.directory.links import Link, LinkState, format_size, format_time
from twinseal.keys.secret import DAY_SECONDS
from twinseal_keyserver.directory.mailer import Mailer
from twinseal_keyserver.errors import InvalidRequestError, RequestError
from twinseal_keyserver.links.store import (
    SELECT_LINKS,
    BlobState,
    LinkStore,
    parse_link,
    release_unused_blobs,
)
from twinseal_keyserver.storage.schema import link_blobs as blobs
from twinseal_keyserver.storage.schema import links

log = logging.getLogger("twinseal.keyserver")
SENDER_PAGE_PATH = "/links/"
RECORD_RETENTION_SECONDS = 90 * DAY_SECONDS
_MAIL_RETRY_SECONDS = 60
_BACKOFF_SECONDS = 10
_BATCH_SIZE = 100
_SENT_TEXT = """\
Your message of {created} ({size}) went as a link to:

{recipients}

They open the link and type their access code. To see whether they have
fetched it, or to withdraw it:

{url}

Keep that address to yourself: whoever has it can withdraw the message.
You will be told if the link expires before it is fetched.
"""
_EXPIRED_TEXT = """\
Your message of {created} ({size}) went as a link, which has now
expired. It was never fetched by:

{recipients}

If they still need it, send it again, and check that they have their
access code.
"""


class LinkMaintenance:
    """Safe to run on several nodes at once."""

    def __init__(self, store: LinkStore, mailer: Mailer, reader_url: str) -> None:
        self._store = store
        self._database = store.database
        self._mailer = mailer
        self._base_url = reader_url.rpartition("/")[0]
        self._retry_times: dict[Callable[[], None], float] = {}

    def run_due_tasks(self) -> None:
        self._expire_links()
        self._abort_idle_uploads()
        self._delete_old_records()
        for task in (self._delete_released_blobs, self._send_due_notices):
            if time.monotonic() >= self._retry_times.get(task, 0):
                try:
                    task()
                except RequestError:  # one failing host must not delay the other task
                    self._retry_times[task] = time.monotonic() + _BACKOFF_SECONDS

    def _send_due_notices(self) -> None:
        for token in {row.sender_token for row in self._list_due_notices(blobs)}:
            self._send_notice(
                blobs, blobs.c.sender_token == token, token, self._mail_status_address
            )
        for blob_id in {row.blob_id for row in self._list_due_notices(links)}:
            self._send_notice(links, links.c.blob_id == blob_id, blob_id, self._mail_expiry)

    def _expire_links(self) -> None:
        is_overdue = (links.c.state == LinkState.ACTIVE, links.c.expires <= int(time.time()))
        query = select(links.c.blob_id).where(*is_overdue).distinct().limit(_BATCH_SIZE)
        if not (blob_ids := [row.blob_id for row in self._database.fetch_all(query)]):
            return
        with self._database.begin_write("key server") as transaction:
            update = links.update().where(links.c.blob_id.in_(blob_ids), *is_overdue)
            transaction.execute_statement(
                update.values(
                    state=LinkState.EXPIRED, ended=links.c.expires, notice_due=transaction.now
                )
            )
            release_unused_blobs(transaction, blob_ids)

    def _abort_idle_uploads(self) -> None:
        is_idle = (blobs.c.state == BlobState.UPLOADING, blobs.c.deadline <= int(time.time()))
        if self._database.fetch_first(select(blobs.c.id).where(*is_idle)):
            with self._database.begin_write("key server") as transaction:
                update = blobs.update().where(*is_idle)
                transaction.execute_statement(update.values(state=BlobState.RELEASED))

    def _delete_released_blobs(self) -> None:
        for blob_id in self._store.list_blob_sizes(BlobState.RELEASED):
            try:
                self._store.storage.delete_blob(blob_id)
            except RequestError as error:
                log.warning("%s", error)
                raise
            with self._database.begin_write("key server") as transaction:
                has_links = transaction.fetch_first(select(links).where(links.c.blob_id == blob_id))
                deadline = transaction.now + RECORD_RETENTION_SECONDS * bool(has_links)
                update = blobs.update().where(blobs.c.id == blob_id)
                transaction.execute_statement(
                    update.values(state=BlobState.DELETED, deadline=deadline)
                )

    def _delete_old_records(self) -> None:
        is_old = (blobs.c.state == BlobState.DELETED, blobs.c.deadline <= int(time.time()))
        rows = self._database.fetch_all(select(blobs.c.id).where(*is_old).limit(_BATCH_SIZE))
        if blob_ids := [row.id for row in rows]:
            with self._database.begin_write("key server") as transaction:
                transaction.execute_statement(links.delete().where(links.c.blob_id.in_(blob_ids)))
                transaction.execute_statement(blobs.delete().where(blobs.c.id.in_(blob_ids)))

    def _list_due_notices(self, table: Table) -> list[Row[Any]]:
        is_due = table.c.notice_due <= int(time.time())
        return self._database.fetch_all(select(table).where(is_due).limit(_BATCH_SIZE))

    def _send_notice(
        self,
        table: Table,
        condition: ColumnElement[bool],
        key: str,
        send_mail: Callable[[str], None],
    ) -> None:
        """Call `send_mail(key)` once for the rows that match `condition`.

        They are claimed by postponing them, so that a failure or a crash leads to a retry.
        """
        with self._database.begin_write("key server") as transaction:
            retry_time = transaction.now + _MAIL_RETRY_SECONDS
            is_due = table.c.notice_due <= transaction.now
            if not transaction.fetch_first(select(table).where(condition, is_due)):
                return
            claim = table.update().where(condition, table.c.notice_due.is_not(None))
            transaction.execute_statement(claim.values(notice_due=retry_time))
        try:
            send_mail(key)
        except InvalidRequestError as error:  # the sender has no mailbox
            log.warning("a link's sender cannot be notified: %s", error)
        with self._database.begin_write("key server") as transaction:
            update = table.update().where(condition, table.c.notice_due == retry_time)
            transaction.execute_statement(update.values(notice_due=None))

    def _mail_status_address(self, sender_token: str) -> None:
        oldest_first = reversed(self._store.list_managed_links(sender_token))
        latest = {each.recipient: each for each in oldest_first}
        if sent := [latest[recipient] for recipient in sorted(latest)]:
            lines = [f"{each.recipient}, until {format_time(each.expires)}" for each in sent]
            url = f"{self._base_url}{SENDER_PAGE_PATH}{sender_token}"
            self._mail_sender(sent, "Link sent to", _SENT_TEXT, lines, url)

    def _mail_expiry(self, blob_id: str) -> None:
        # A gateway that was killed may have sent the same message twice.
        other_link, other_blob = links.alias(), blobs.alias()
        is_fetched = exists().where(
            other_link.c.blob_id == other_blob.c.id,
            other_link.c.recipient == links.c.recipient,
            other_link.c.fetched.is_not(None),
            *(other_blob.c[name] == blobs.c[name] for name in ("sender", "message_id", "size")),
        )
        query = SELECT_LINKS.where(
            blobs.c.id == blob_id, links.c.notice_due.is_not(None), ~is_fetched
        )
        if rows := self._database.fetch_all(query.order_by(links.c.recipient)):
            lines = [row.recipient for row in rows]
            expired = list(map(parse_link, rows))
            self._mail_sender(expired, "Link expired, not fetched by", _EXPIRED_TEXT, lines)

    def _mail_sender(
        self,
        message_links: Sequence[Link],
        subject: str,
        template: str,
        recipient_lines: Sequence[str],
        url: str = "",
    ) -> None:
        """The gateway seals it if the sender has a key. It is threaded under their message."""
        first, count = message_links[0], len(message_links)
        text = template.format(
            created=format_time(first.created),
            size=format_size(first.size),
            recipients="\n".join(f"    {line}" for line in recipient_lines),
            url=url,
        )
        # If an alias forwards it, Sensitivity stops it from leaving unencrypted.
        fields = {"Sensitivity": "Company-Confidential"}
        if first.message_id:
            fields |= dict.fromkeys(("In-Reply-To", "References"), first.message_id)
        subject += f" {count} people" if count > 1 else f" {first.recipient}"
        self._mailer.send_mail(first.sender, subject, text, fields=fields)
