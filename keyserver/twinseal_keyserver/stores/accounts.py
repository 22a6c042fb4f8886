"""The stored accounts: look-up by address, paged export, and atomic replacement."""

import json
import secrets
from collections.abc import Collection, Iterable, Mapping
from itertools import batched
from typing import NamedTuple

from sqlalchemy import Column, Connection, bindparam, select

from twinseal import limits
from twinseal.accounts.model import Account, AccountSnapshot, AccountState
from twinseal.keys.jose import Json
from twinseal_keyserver.storage.database import Database, WriteTransaction
from twinseal_keyserver.storage.schema import account_addresses, account_status, accounts

_PAGE_BYTES = 2 * limits.MIB
_BATCH_ROWS = 1000
_SELECT_BY_ADDRESS = select(account_addresses.c.address, accounts.c.data).join(
    accounts, accounts.c.id == account_addresses.c.account_id
)
_SELECT_ONE = _SELECT_BY_ADDRESS.where(account_addresses.c.address == bindparam("address"))
_SELECT_MANY = _SELECT_BY_ADDRESS.where(
    account_addresses.c.address.in_(bindparam("addresses", expanding=True))
)


class AccountStatus(NamedTuple):
    """The columns of `account_status`."""

    version: str = ""
    attempted: int = 0
    succeeded: int = 0
    error: str = ""
    alerted: int = 0


def find_accounts(connection: Connection, addresses: Collection[str]) -> dict[str, Account]:
    """Map each of `addresses` that is exactly an account's address or alias to that account."""
    if len(addresses) == 1:  # an expanding parameter rewrites the SQL on each execution
        rows = list(connection.execute(_SELECT_ONE, {"address": next(iter(addresses))}))
    else:
        rows = [
            row
            for batch in batched(addresses, _BATCH_ROWS, strict=False)
            for row in connection.execute(_SELECT_MANY, {"addresses": batch})
        ]
    return {address: _parse_account(data) for address, data in rows}


def read_accounts(connection: Connection) -> dict[str, Account]:
    """Return all accounts by id."""
    return {id_: _parse_account(data) for id_, data in connection.execute(select(accounts))}


def read_status(connection: Connection) -> AccountStatus:
    row = connection.execute(select(*account_status.c[AccountStatus._fields])).first()
    return AccountStatus(*row or ())


def update_status(transaction: WriteTransaction, **values: str | int) -> None:
    if not transaction.execute_statement(account_status.update().values(values)):
        row = AccountStatus()._asdict() | values
        transaction.execute_statement(account_status.insert().values(id=1, **row))


def write_accounts(
    transaction: WriteTransaction, old: Mapping[str, Account], new: Mapping[str, Account]
) -> None:
    """Replace the stored accounts `old` with `new`, writing only the rows that differ."""
    connection = transaction.connection
    stale = [account for id_, account in old.items() if new.get(id_) != account]
    changed = [account for id_, account in new.items() if old.get(id_) != account]
    _delete_rows(connection, accounts.c.id, (account.id for account in stale))
    stale_addresses = (each for account in stale for each in account.addresses)
    _delete_rows(connection, account_addresses.c.address, stale_addresses)
    account_rows = [{"id": each.id, "data": json.dumps(each.to_json())} for each in changed]
    address_rows = [
        {"address": each, "account_id": account.id}
        for account in changed
        for each in account.addresses
    ]
    for table, rows in ((accounts, account_rows), (account_addresses, address_rows)):
        if rows:
            connection.execute(table.insert(), rows)
    if stale or changed:
        update_status(transaction, version=secrets.token_hex(16))


class AccountStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def find_account(self, address: str) -> Account | None:
        with self._database.connect_for_reads() as connection:
            return find_accounts(connection, [address]).get(address)

    def load_snapshot(self) -> AccountSnapshot:
        with self._database.begin_snapshot() as connection:
            version = read_status(connection).version
            return AccountSnapshot(version, read_accounts(connection).values())

    def get_status(self) -> AccountStatus:
        with self._database.connect_for_reads() as connection:
            return read_status(connection)

    def list_disabled_addresses(self) -> list[str]:
        # Quotes within a JSON string are escaped, so only the member itself matches.
        is_disabled = accounts.c.data.contains(f'"state": "{AccountState.DISABLED}"')
        rows = self._database.fetch_all(select(accounts.c.id).where(is_disabled))
        return sorted(row.id for row in rows)

    def replace_accounts(self, actor: str, new_accounts: Iterable[Account]) -> None:
        """Store exactly `new_accounts`, until they are next rebuilt from their sources."""
        with self._database.begin_write(actor) as transaction:
            new = {account.id: account for account in new_accounts}
            write_accounts(transaction, read_accounts(transaction.connection), new)
            transaction.add_audit_entry("replace accounts", "", f"{len(new)} accounts")

    def read_page(self, known_version: str, after: str) -> str:
        """Return the JSON of the accounts whose id sorts after `after`; none if up to date."""
        texts: list[str] = []
        page_bytes = 0
        with self._database.begin_snapshot() as connection:
            if (version := read_status(connection).version) != known_version:
                query = select(accounts.c.data).where(accounts.c.id > after).order_by(accounts.c.id)
                with connection.scalars(query.execution_options(yield_per=_BATCH_ROWS)) as rows:
                    for text in rows:
                        texts.append(text)
                        if (page_bytes := page_bytes + len(text)) >= _PAGE_BYTES:
                            break
        header: Json = {"version": version, "is_last": page_bytes < _PAGE_BYTES}
        # The rows are JSON already, and parsing them would take longer than the query.
        return f'{json.dumps(header)[:-1]}, "accounts": [{",".join(texts)}]}}'


def _parse_account(data: str) -> Account:
    return Account.from_json(json.loads(data))


def _delete_rows(connection: Connection, key: Column[str], values: Iterable[str]) -> None:
    for batch in batched(values, _BATCH_ROWS, strict=False):
        connection.execute(key.table.delete().where(key.in_(batch)))
