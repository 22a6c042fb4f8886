"""What the database holds for replies: each code's holder, its recipients and its rate."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from sqlalchemy import select

from twinseal.access_code import compute_code_handle
from twinseal_keyserver.errors import ConflictError, ForbiddenError, NotFoundError, RateLimitError
from twinseal_keyserver.storage.database import Database, WriteTransaction
from twinseal_keyserver.storage.schema import access_codes as codes
from twinseal_keyserver.storage.schema import marks
from twinseal_keyserver.storage.schema import reply_recipients as recipients

_HOUR_SECONDS = 3600


class LiveCode(NamedTuple):
    handle: str
    sender: str
    holder: str


class ReplyStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def authenticate_holder(self, token: str) -> LiveCode:
        query = select(codes).where(codes.c.handle == compute_code_handle(token))
        row = self._database.fetch_first(query)
        if row and row.cancelled:
            raise ConflictError("this access code has been cancelled or replaced")
        if not (row and (row.recipient or row.holder)):
            raise NotFoundError("no such access code can reply here")
        return LiveCode(row.handle, row.sender, row.recipient or row.holder)

    def select_granted(self, code: LiveCode, addresses: Collection[str]) -> list[str]:
        query = select(recipients.c.address).where(
            recipients.c.handle == code.handle, recipients.c.address.in_(addresses)
        )
        granted = {code.sender, *(row.address for row in self._database.fetch_all(query))}
        return [each for each in dict.fromkeys(addresses) if each in granted]

    def add_grants(
        self, sender: str, holders: Mapping[str, str], addresses: Collection[str], actor: str
    ) -> None:
        """`holders` maps handles to addresses. A code's first holder is never replaced."""
        rows = self._database.fetch_all(select(codes).where(codes.c.handle.in_(holders)))
        if len(rows) < len(holders) or any(row.sender != sender for row in rows):
            raise ForbiddenError(f"each handle must be that of an access code of {sender}")
        unbound = [row.handle for row in rows if not (row.recipient or row.holder)]
        requested = {(handle, address) for handle in holders for address in addresses}
        query = select(recipients).where(
            recipients.c.handle.in_(holders), recipients.c.address.in_(addresses)
        )
        if not unbound and len(self._database.fetch_all(query)) == len(requested):
            return
        with self._database.begin_write(actor) as transaction:
            for handle in unbound:
                update = codes.update().where(codes.c.handle == handle, codes.c.holder == "")
                transaction.execute_statement(update.values(holder=holders[handle]))
            stored = {(row.handle, row.address) for row in transaction.connection.execute(query)}
            if missing := [{"handle": h, "address": a} for h, a in requested - stored]:
                transaction.connection.execute(recipients.insert(), missing)

    def find_replying_holders(self, addresses: Collection[str]) -> list[str]:
        query = select(codes.c.holder).where(
            codes.c.holder.in_(addresses), codes.c.has_replied, ~codes.c.cancelled
        )
        return sorted({row.holder for row in self._database.fetch_all(query)})

    def has_replied(self, sender: str, holder: str) -> bool:
        conditions = (codes.c.sender == sender, codes.c.holder == holder, codes.c.has_replied)
        return self._database.fetch_first(select(codes.c.handle).where(*conditions)) is not None

    def charge_certificate(self, code: LiveCode, limits: Mapping[str, int], client: str) -> None:
        """Count a certificate, unless any of `limits`, by mark kind, is reached."""
        with self._database.begin_write(client) as transaction:
            _check_rate(transaction, code, limits)
            transaction.add_mark(f"certificate {code.handle}", _HOUR_SECONDS)

    def charge_reply(self, code: LiveCode, limit: int, client: str) -> int:
        """Count a reply before the MTA gets it. Returns the argument for `refund_reply`."""
        with self._database.begin_write(client) as transaction:
            _check_rate(transaction, code, {"reply": limit})
            update = codes.update().where(codes.c.handle == code.handle, ~codes.c.cancelled)
            if not transaction.execute_statement(
                update.values(holder=code.holder, has_replied=True)
            ):
                raise ConflictError("this access code was cancelled during the upload")
            transaction.add_mark(f"reply {code.handle}", _HOUR_SECONDS)
            transaction.add_audit_entry("upload reply", code.sender, code.holder)
            return transaction.now + _HOUR_SECONDS

    def refund_reply(self, code: LiveCode, expires: int, client: str) -> None:
        """An outage of the MTA must not use up the holder's quota."""
        name = f"reply {code.handle}"
        with self._database.begin_write(client) as transaction:
            delete = marks.delete().where(marks.c.name == name, marks.c.expires == expires)
            for _ in range(transaction.execute_statement(delete) - 1):  # others of that second
                transaction.add_mark(name, expires - transaction.now)


def _check_rate(transaction: WriteTransaction, code: LiveCode, limits: Mapping[str, int]) -> None:
    for kind, limit in limits.items():
        if transaction.count_marks(f"{kind} {code.handle}") >= limit:
            raise RateLimitError(
                f"this access code has reached its {kind} limit of {limit} an hour; retry later"
            )
