"""People, for the console: the company directory's users, and everyone who has had a key."""

import time
from collections.abc import Collection
from enum import StrEnum
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, CompoundSelect, Row, Select, exists, func, or_, select

from twinseal.accounts.model import Account, AccountKind, AccountState
from twinseal.directory.statements import KeyStatus
from twinseal.keys.public import Kind
from twinseal.keys.secret import DAY_SECONDS
from twinseal_keyserver.directory.expiry import WARNING_DAYS
from twinseal_keyserver.directory.holders import HolderRow, HolderTable
from twinseal_keyserver.directory.registry import Registry
from twinseal_keyserver.storage.conditions import match_domains
from twinseal_keyserver.storage.schema import (
    access_codes,
    account_addresses,
    accounts,
    holders,
    keys,
)
from twinseal_keyserver.stores.accounts import find_accounts

# `Account.to_json` writes the kind first, and omits the state of an enabled account.
_IS_USER = accounts.c.data.startswith(f'{{"kind": "{AccountKind.USER}"')
_IS_ENABLED = ~accounts.c.data.contains('"state": ')


class PeopleView(StrEnum):
    ALL = "all"
    ENROLLED = "enrolled"
    WITHOUT_KEY = "without-key"
    EXPIRING = "expiring"
    INACTIVE = "inactive"


class Person(NamedTuple):
    address: str
    account: Account | None
    key: HolderRow | None  # their latest


class EnrolmentProgress(NamedTuple):
    enrolled_count: int
    without_key_count: int  # enabled users in the company directory
    has_accounts: bool


def get_expiry_horizon() -> int:
    """A key that expires before this time is reported as expiring."""
    return int(time.time()) + max(WARNING_DAYS) * DAY_SECONDS


class PeopleStore:
    def __init__(self, registry: Registry) -> None:
        self._database = registry.database
        self._mailer_address = registry.settings.mail.sender

    def list_people(
        self, view: PeopleView, text: str, domains: Collection[str] | None, after: str, limit: int
    ) -> list[Person]:
        """Those above `after` with `text` in their address or in an alias, ordered by address."""
        matching_ids = select(account_addresses.c.account_id).where(
            account_addresses.c.address.contains(text, autoescape=True)
        )
        pages = []
        for query in self._select_addresses(view):
            address = query.selected_columns[0]
            if text:
                has_text = address.contains(text, autoescape=True)
                query = query.where(or_(has_text, address.in_(matching_ids)))
            query = query.where(address > after, match_domains(address, domains))
            page = query.order_by(address).limit(limit).subquery()
            pages.append(select(page.c[0].label("address")))
        # The database sorts, since its collation decides what is above `after`.
        merged = (pages[0].union(*pages[1:]) if pages[1:] else pages[0]).subquery()
        rows = self._database.fetch_all(select(merged).order_by(merged.c.address).limit(limit))
        return self.load_people([row.address for row in rows])

    def load_people(self, addresses: list[str]) -> list[Person]:
        with self._database.connect_for_reads() as connection:
            (table := HolderTable(connection)).load_names(addresses)
            found = find_accounts(connection, addresses)
        return [
            Person(each, found.get(each), table.rows.get((each, Kind.PERSON))) for each in addresses
        ]

    def get_progress(self, domains: Collection[str] | None) -> EnrolmentProgress:
        def count_rows(query: Select[Any] | CompoundSelect[Any]) -> int:
            statement = select(func.count()).select_from(query.subquery())
            return int(self._database.fetch_all(statement)[0][0])

        (enrolled,) = self._select_addresses(PeopleView.ENROLLED)
        enrolled = enrolled.where(match_domains(keys.c.name, domains))
        users = select(accounts.c.id).where(
            match_domains(accounts.c.id, domains), _IS_USER, _IS_ENABLED
        )
        has_accounts = bool(self._database.fetch_first(select(accounts.c.id).limit(1)))
        # For all rows, SQLite merges two indexes for EXCEPT in half the time of NOT EXISTS.
        return EnrolmentProgress(
            count_rows(enrolled), count_rows(users.except_(enrolled)), has_accounts
        )

    def list_expiring_keys(self, domains: Collection[str] | None) -> list[Row[Any]]:
        """The `name`, `kind` and `expires` of current keys that expire soon or have expired."""
        query = select(keys.c.name, keys.c.kind, keys.c.expires).where(
            keys.c.status == KeyStatus.CURRENT,
            keys.c.kind.in_([Kind.PERSON, Kind.GATEWAY]),
            keys.c.expires < get_expiry_horizon(),
            match_domains(keys.c.name, domains),
        )
        return self._database.fetch_all(query)

    def list_code_recipients(self, sender: str, text: str, limit: int) -> list[str]:
        """Those with `text` in their address, and an active gateway's code from `sender`."""
        recipient = access_codes.c.recipient
        query = select(recipient).where(
            access_codes.c.sender == sender,
            recipient != "",
            recipient.contains(text, autoescape=True),
            ~access_codes.c.cancelled,
        )
        return [row[0] for row in self._database.fetch_all(query.order_by(recipient).limit(limit))]

    def count_addon_codes(self, sender: str) -> int:
        columns = access_codes.c
        is_active = (columns.sender == sender, columns.recipient == "", ~columns.cancelled)
        return int(self._database.fetch_all(select(func.count()).where(*is_active))[0][0])

    def _select_addresses(self, view: PeopleView) -> list[Select[Any]]:
        is_current: tuple[ColumnElement[bool], ...] = (
            keys.c.status == KeyStatus.CURRENT,
            keys.c.kind == Kind.PERSON,
        )
        is_usable = (*is_current, or_(keys.c.expires.is_(None), keys.c.expires > int(time.time())))
        users = select(accounts.c.id).where(_IS_USER)
        match view:
            case PeopleView.ALL:
                return [users, select(holders.c.name).where(holders.c.kind == Kind.PERSON)]
            case PeopleView.ENROLLED:
                return [select(keys.c.name).where(*is_usable, keys.c.name != self._mailer_address)]
            case PeopleView.WITHOUT_KEY:
                has_key = exists().where(keys.c.name == accounts.c.id, *is_usable)
                return [users.where(_IS_ENABLED, ~has_key)]
            case PeopleView.EXPIRING:
                is_expiring = keys.c.expires < get_expiry_horizon()
                return [select(keys.c.name).where(*is_current, is_expiring)]
            case PeopleView.INACTIVE:
                states = (AccountState.DISABLED, AccountState.OFFBOARDED)
                has_state = (accounts.c.data.contains(f'"state": "{each}"') for each in states)
                return [users.where(or_(*has_state))]
