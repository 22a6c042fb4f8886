"""Access codes. A gateway's are stored sealed; for an add-on's, only the handle is stored."""

from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Row, Select, select

from twinseal.address import get_domain, strip_subaddress
from twinseal.directory.codes import CodeRecord
from twinseal_keyserver.errors import (
    ConflictError,
    NotFoundError,
)
from twinseal_keyserver.storage.database import Database, WriteTransaction
from twinseal_keyserver.storage.schema import access_codes as table
from twinseal_keyserver.stores.accounts import find_accounts


def _select_active_codes(sender: str, recipients: Sequence[str]) -> Select[Any]:
    conditions = (table.c.sender == sender, table.c.recipient.in_(recipients))
    return select(table).where(*conditions, ~table.c.cancelled)


def _parse_row(row: Row[Any]) -> CodeRecord:
    return CodeRecord(row.recipient, row.handle, row.secret, row.told)


class CodeStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def list_active_codes(self, sender: str, recipients: Sequence[str]) -> list[CodeRecord]:
        return list(
            map(_parse_row, self._database.fetch_all(_select_active_codes(sender, recipients)))
        )

    def offer_code(
        self, transaction: WriteTransaction, sender: str, offered: CodeRecord, replaces: str
    ) -> CodeRecord:
        """Store `offered` and return it, unless the active code's handle is not `replaces`.

        Then return the active code, so that concurrent gateways agree.
        """
        row = transaction.fetch_first(_select_active_codes(sender, [offered.recipient]))
        if row and row.handle != replaces:
            return _parse_row(row)
        if transaction.fetch_first(select(table).where(table.c.handle == offered.handle)):
            raise ConflictError("that access code has been used before")
        if row:
            _cancel_codes(transaction, table.c.handle == row.handle)
        _insert_code(transaction, sender, offered)
        transaction.add_audit_entry(
            f"{'replace' if row else 'make'} access code", sender, offered.recipient
        )
        return offered

    def mark_sender_notified(
        self, transaction: WriteTransaction, sender: str, handles: Sequence[str]
    ) -> None:
        update = table.update().where(table.c.sender == sender, table.c.handle.in_(handles))
        transaction.execute_statement(update.values(told=True))

    def find_cancelled_handles(self, sender: str, handles: Sequence[str], client: str) -> list[str]:
        """Return the cancelled `handles`. Unknown ones are stored so that they can be cancelled."""
        query = select(table.c.handle, table.c.cancelled).where(table.c.handle.in_(handles))
        rows = self._database.fetch_all(query)
        if len(rows) < len(set(handles)):
            with self._database.begin_write(client) as transaction:
                for handle in set(handles) - set(transaction.connection.scalars(query)):
                    _insert_code(
                        transaction,
                        strip_subaddress(sender),
                        CodeRecord("", handle, "", told=True),
                    )
                transaction.add_audit_entry("note add-on's access codes", sender)
        return [row.handle for row in rows if row.cancelled]

    def cancel_code(self, handle: str, client: str) -> bool:
        """Return whether `handle` was active. Only that causes a write, as anyone may call this."""
        if not (row := self._database.fetch_first(select(table).where(table.c.handle == handle))):
            raise NotFoundError("no such access code is known here")
        if not row.cancelled:
            with self._database.begin_write(client) as transaction:
                _cancel_codes(transaction, table.c.handle == handle)
                transaction.add_audit_entry("cancel access code", row.sender, row.recipient)
        return not row.cancelled

    def reset_codes(self, transaction: WriteTransaction, name: str, recipient: str | None) -> int:
        """Cancel the codes of the sender or domain `name`, and return their count.

        With no `recipient`, that includes the codes of the sender's other addresses.
        """
        sender = strip_subaddress(name) if "@" in name else ""
        if sender and not recipient:
            account = find_accounts(transaction.connection, [sender]).get(sender)
            count = cancel_sender_codes(transaction, account.addresses if account else [sender])
        else:
            condition = table.c.sender == sender if sender else table.c.domain == name
            if recipient:
                condition &= table.c.recipient == recipient
            count = _reset_codes(transaction, condition, name, recipient)
        if not count:
            raise NotFoundError(f"{name} has no such access code")
        return count


def list_gateway_code_senders(transaction: WriteTransaction) -> Sequence[str]:
    query = select(table.c.sender).where(table.c.recipient != "", ~table.c.cancelled).distinct()
    return transaction.connection.scalars(query).all()


def cancel_sender_codes(transaction: WriteTransaction, senders: Iterable[str]) -> int:
    """Cancel all codes of `senders`, and return their count."""
    return sum(
        _reset_codes(transaction, table.c.sender == sender, sender)
        for sender in dict.fromkeys(map(strip_subaddress, senders))
    )


def cancel_addon_codes(transaction: WriteTransaction, address: str) -> None:
    """Cancel the codes that add-ons made for `address`, which a stolen key file also holds."""
    condition = (table.c.sender == strip_subaddress(address)) & (table.c.recipient == "")
    if count := _cancel_codes(transaction, condition):
        transaction.add_audit_entry("reset access codes", address, f"the add-on's {count}")


def _reset_codes(
    transaction: WriteTransaction,
    condition: ColumnElement[bool],
    name: str,
    recipient: str | None = None,
) -> int:
    if count := _cancel_codes(transaction, condition):
        transaction.add_audit_entry("reset access codes", name, recipient or f"all {count}")
    return count


def _insert_code(transaction: WriteTransaction, sender: str, record: CodeRecord) -> None:
    owner = {"sender": sender, "domain": get_domain(sender), "cancelled": False}
    transaction.execute_statement(table.insert().values(owner | record._asdict()))


def _cancel_codes(transaction: WriteTransaction, condition: ColumnElement[bool]) -> int:
    update = table.update().where(condition, ~table.c.cancelled)
    return transaction.execute_statement(update.values(cancelled=True, secret=""))
