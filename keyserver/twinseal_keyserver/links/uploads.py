"""An upload's steps: reserve quota, store the parts, commit the links, and finish."""

import secrets
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Row, Select, select
from sqlalchemy.exc import IntegrityError

from twinseal.address import get_domain, strip_subaddress
from twinseal.directory.links import MAX_LINK_DAYS, PART_BYTES, LinkState, format_size
from twinseal.keys.secret import DAY_SECONDS
from twinseal_keyserver.errors import ConflictError, NotFoundError, StoreFullError
from twinseal_keyserver.links.store import (
    BlobState,
    LinkStore,
    derive_identifier,
    release_unused_blobs,
)
from twinseal_keyserver.storage.database import WriteTransaction
from twinseal_keyserver.storage.schema import link_blobs as blobs
from twinseal_keyserver.storage.schema import links

UPLOAD_IDLE_SECONDS = 3600
_DEADLINE_REFRESH_SECONDS = 600
# The sender is notified even if the gateway is killed before it finishes the upload.
_FINISH_TIMEOUT_SECONDS = 900


class NewLink(NamedTuple):
    id: str
    recipient: str
    expires: int


def compute_part_sizes(size: int) -> dict[int, int]:
    offsets = range(0, size, PART_BYTES)
    return {index: min(PART_BYTES, size - offset) for index, offset in enumerate(offsets)}


def _select_blob(blob_id: str) -> Select[Any]:
    return select(blobs).where(blobs.c.id == blob_id)


def _require_uploading(row: Row[Any] | None) -> Row[Any]:
    if row is None or row.state != BlobState.UPLOADING:
        raise NotFoundError("no upload with this token is in progress")
    return row


def _update_blob(transaction: WriteTransaction, blob_id: str, **values: object) -> None:
    transaction.execute_statement(blobs.update().where(blobs.c.id == blob_id).values(values))


class Uploads:
    def __init__(self, store: LinkStore) -> None:
        self._store = store
        self._database = store.database

    def start_upload(
        self, transaction: WriteTransaction, sender: str, login: str, message_id: str, size: int
    ) -> str:
        """Reserve `size` bytes, and return the upload's token."""
        self._check_space(transaction, size)
        token, sender = secrets.token_hex(32), strip_subaddress(sender)
        # Blind copies and retries are stored apart, but the sender withdraws them on one page.
        same_message = (blobs.c.message_id == message_id, blobs.c.sender == sender)
        earlier = (
            transaction.fetch_first(select(blobs).where(*same_message)) if message_id else None
        )
        values = {
            "id": derive_identifier(token),
            "domain": get_domain(sender),
            "sender": sender,
            "login": login,
            "message_id": message_id,
            "size": size,
            "state": BlobState.UPLOADING,
            "created": transaction.now,
            "deadline": transaction.now + UPLOAD_IDLE_SECONDS,
            "sender_token": earlier.sender_token if earlier else secrets.token_hex(16),
        }
        transaction.execute_statement(blobs.insert().values(values))
        return token

    def get_upload(self, token: str) -> Row[Any]:
        return _require_uploading(
            self._database.fetch_first(_select_blob(derive_identifier(token)))
        )

    def write_part(self, upload: Row[Any], index: int, data: bytearray) -> None:
        """Idempotent, so that a gateway can repeat a part whose response was lost."""
        end = index * PART_BYTES + len(data)
        deadline = int(time.time()) + UPLOAD_IDLE_SECONDS
        if end > upload.size or deadline - upload.deadline > _DEADLINE_REFRESH_SECONDS:
            with self._database.begin_write("key server") as transaction:
                size = _require_uploading(transaction.fetch_first(_select_blob(upload.id))).size
                if end > size:
                    self._check_space(transaction, end - size)
                _update_blob(transaction, upload.id, size=max(size, end), deadline=deadline)
        self._store.storage.write_part(upload.id, index, data)
        row = self._database.fetch_first(_select_blob(upload.id))
        if row is None or row.state in (BlobState.RELEASED, BlobState.DELETED):
            self._store.storage.delete_blob(upload.id)  # it was aborted during the write

    def commit_upload(self, token: str, size: int, new_links: Sequence[NewLink]) -> None:
        """Create `new_links` if the storage has every part. A repeated call changes nothing."""
        blob_id = derive_identifier(token)
        row = self._database.fetch_first(_select_blob(blob_id))
        if row and row.state == BlobState.STORED:
            return
        is_reserved = size <= _require_uploading(row).size
        storage = self._store.storage
        if not (is_reserved and storage.list_part_sizes(blob_id) == compute_part_sizes(size)):
            raise ConflictError(
                f"{storage.name} lacks parts of the upload; all nodes must share one link store"
            )
        with self._database.begin_write("key server") as transaction:
            _require_uploading(transaction.fetch_first(_select_blob(blob_id)))
            max_expires = transaction.now + (MAX_LINK_DAYS + 1) * DAY_SECONDS
            rows = [
                {
                    "reference": derive_identifier(each.id),
                    "blob_id": blob_id,
                    "recipient": each.recipient,
                    "state": LinkState.ACTIVE,
                    "expires": min(each.expires, max_expires),
                }
                for each in new_links
            ]
            try:
                transaction.connection.execute(links.insert(), rows)
            except IntegrityError:
                raise ConflictError("a link id is repeated, or already in use") from None
            notice_due = transaction.now + _FINISH_TIMEOUT_SECONDS
            _update_blob(
                transaction, blob_id, size=size, state=BlobState.STORED, notice_due=notice_due
            )

    def finish_upload(self, token: str, undelivered_ids: Sequence[str]) -> None:
        """Discard the links in `undelivered_ids`. With no link left, this aborts the upload."""
        blob_id = derive_identifier(token)
        if not self._database.fetch_first(_select_blob(blob_id)):
            raise NotFoundError("no upload has this token")
        with self._database.begin_write("key server") as transaction:
            is_undelivered = links.c.reference.in_(map(derive_identifier, undelivered_ids))
            transaction.execute_statement(
                links.delete().where(links.c.blob_id == blob_id, is_undelivered)
            )
            release_unused_blobs(transaction, [blob_id])
            update = blobs.update().where(blobs.c.id == blob_id, blobs.c.notice_due.is_not(None))
            transaction.execute_statement(update.values(notice_due=transaction.now))

    def _check_space(self, transaction: WriteTransaction, size: int) -> None:
        store = self._store
        free_bytes, used_bytes = store.storage.get_free_bytes(), store.get_used_bytes(transaction)
        if used_bytes + size > store.quota_bytes:
            raise StoreFullError(
                f"the link store is full: {format_size(used_bytes)} of its quota_bytes,"
                f" {format_size(store.quota_bytes)}, is in use, and {format_size(size)} more"
                " is needed"
            )
        if free_bytes is not None and size > free_bytes:
            raise StoreFullError(f"the link store is full: {store.storage.name} has no space")
