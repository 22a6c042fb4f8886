"""The records of links: listing, the download's look-up, withdrawal and expiry.

A blob is one stored container. Each of its recipients has a link to it.
"""

import hashlib
import time
from collections.abc import Sequence
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Row, exists, func, or_, select

from twinseal.address import strip_subaddress
from twinseal.directory.links import Link, LinkState
from twinseal_keyserver.errors import GoneError, NotFoundError, UnavailableError
from twinseal_keyserver.links.settings import LinkSettings
from twinseal_keyserver.links.storage import Storage, open_storage
from twinseal_keyserver.storage.database import Database, WriteTransaction
from twinseal_keyserver.storage.schema import link_blobs as blobs
from twinseal_keyserver.storage.schema import links

SELECT_LINKS = select(
    links, blobs.c.sender, blobs.c.message_id, blobs.c.size, blobs.c.created
).join_from(links, blobs, links.c.blob_id == blobs.c.id)
_NOT_FOUND_MESSAGE = "no such link is known here"


class BlobState(StrEnum):
    UPLOADING = "uploading"
    STORED = "stored"
    RELEASED = "released"  # no link needs it, and its parts await deletion
    DELETED = "deleted"


class Download(NamedTuple):
    reference: str
    blob_id: str
    size: int
    message_id: str


def derive_identifier(secret: str) -> str:
    """The stored name of a link's id or an upload's token, neither of which is stored."""
    return hashlib.sha256(secret.encode()).hexdigest()[:32]


def parse_link(row: Row[Any]) -> Link:
    """A link has expired at its time, even before the maintenance task records that."""
    is_overdue = row.state == LinkState.ACTIVE and row.expires <= time.time()
    return Link(
        *(row.reference, row.sender, row.recipient, row.message_id, row.size, row.created),
        *(row.expires, row.fetched, row.expires if is_overdue else row.ended),
        LinkState.EXPIRED if is_overdue else LinkState(row.state),
    )


def release_unused_blobs(transaction: WriteTransaction, blob_ids: Sequence[str]) -> None:
    is_needed = exists().where(links.c.blob_id == blobs.c.id, links.c.state == LinkState.ACTIVE)
    has_parts = blobs.c.state.in_([BlobState.UPLOADING, BlobState.STORED])
    for blob_id in set(blob_ids):
        update = blobs.update().where(blobs.c.id == blob_id, has_parts, ~is_needed)
        transaction.execute_statement(update.values(state=BlobState.RELEASED))


def _match_sender(sender: str) -> ColumnElement[bool]:
    """A user's links include those that they sent under an alias or a shared address."""
    address = strip_subaddress(sender)
    return or_(blobs.c.sender == address, blobs.c.login == address)


class LinkStore:
    def __init__(self, database: Database, settings: LinkSettings | None) -> None:
        self.database = database
        self.is_enabled = settings is not None
        self.quota_bytes = settings.quota_bytes if settings else 0
        self._settings = settings

    @cached_property
    def storage(self) -> Storage:
        if not self._settings:
            raise UnavailableError("the link store is off; set [links] in keyserver.toml")
        return open_storage(self._settings)

    def list_links(
        self, sender: str | None = None, *, domains: Sequence[str] | None = None, limit: int = 500
    ) -> list[Link]:
        """The newest first. `domains` limits them to senders in those domains."""
        conditions = [] if sender is None else [_match_sender(sender)]
        conditions += [] if domains is None else [blobs.c.domain.in_(domains)]
        return self._fetch_links(*conditions, limit=limit)

    def find_links(self, message_id: str) -> list[Link]:
        return self._fetch_links(blobs.c.message_id == message_id)

    def list_managed_links(self, sender_token: str) -> list[Link]:
        """The links of the message whose sender was mailed `sender_token`."""
        return self._fetch_links(blobs.c.sender_token == sender_token)

    def get_link(self, reference: str) -> Link:
        return parse_link(self._fetch_row(reference))

    def get_download(self, link_id: str) -> Download:
        """Raises `GoneError`, with the state as its text, unless the link is active."""
        row = self._fetch_row(derive_identifier(link_id))
        if (state := parse_link(row).state) is not LinkState.ACTIVE:
            raise GoneError(state.value)
        return Download(row.reference, row.blob_id, row.size, row.message_id)

    def record_fetch(self, reference: str) -> None:
        """Only the first causes a write, as anyone who has the link may download it."""
        if self._fetch_row(reference).fetched is None:
            with self.database.begin_write("key server") as transaction:
                update = links.update().where(
                    links.c.reference == reference, links.c.fetched.is_(None)
                )
                transaction.execute_statement(update.values(fetched=transaction.now))

    def withdraw_links(
        self, transaction: WriteTransaction, sender: str, references: Sequence[str] | None = None
    ) -> int:
        """Withdraw `references`, or all of the active links of `sender`. Return their count."""
        query = SELECT_LINKS.where(
            _match_sender(sender),
            links.c.state == LinkState.ACTIVE,
            links.c.expires > transaction.now,
            *([] if references is None else [links.c.reference.in_(references)]),
        )
        rows = transaction.connection.execute(query).all()
        for row in rows:
            update = links.update().where(links.c.reference == row.reference)
            transaction.execute_statement(
                update.values(state=LinkState.WITHDRAWN, ended=transaction.now)
            )
            transaction.add_audit_entry(
                "withdraw link", row.sender, f"{row.recipient} {row.message_id}".strip()
            )
        release_unused_blobs(transaction, [row.blob_id for row in rows])
        return len(rows)

    def get_used_bytes(self, transaction: WriteTransaction | None = None) -> int:
        """The bytes that count against the quota, including those reserved for uploads."""
        states = [each for each in BlobState if each is not BlobState.DELETED]
        query = select(func.sum(blobs.c.size)).where(blobs.c.state.in_(states))
        row = (transaction or self.database).fetch_first(query)
        return int((row and row[0]) or 0)

    def list_blob_sizes(self, *states: BlobState) -> dict[str, int]:
        query = select(blobs.c.id, blobs.c.size).where(blobs.c.state.in_(states))
        return {row.id: row.size for row in self.database.fetch_all(query)}

    def _fetch_row(self, reference: str) -> Row[Any]:
        if row := self.database.fetch_first(SELECT_LINKS.where(links.c.reference == reference)):
            return row
        raise NotFoundError(_NOT_FOUND_MESSAGE)

    def _fetch_links(
        self, *conditions: ColumnElement[bool], limit: int | None = None
    ) -> list[Link]:
        order = (blobs.c.created.desc(), blobs.c.id, links.c.recipient)
        query = SELECT_LINKS.where(*conditions).order_by(*order).limit(limit)
        return list(map(parse_link, self.database.fetch_all(query)))
