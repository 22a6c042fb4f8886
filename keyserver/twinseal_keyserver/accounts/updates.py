"""Replacing one source of accounts, and rebuilding the accounts from all sources."""

import secrets
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

from sqlalchemy import select

from twinseal.accounts.model import Account, AccountKind, AccountSnapshot
from twinseal.accounts.report import UpdateReport, count_accounts
from twinseal_keyserver.accounts.changes import (
    carry_over_users,
    find_suspicious_loss,
    list_changes,
    list_newly_disabled,
)
from twinseal_keyserver.accounts.code_holders import cancel_codes_of_former_holders
from twinseal_keyserver.accounts.records import (
    Offboarding,
    Record,
    SourceError,
    dump_rows,
    load_offboardings,
    load_records,
)
from twinseal_keyserver.accounts.resolution import build_accounts
from twinseal_keyserver.errors import UnavailableError
from twinseal_keyserver.storage.database import Database, WriteTransaction
from twinseal_keyserver.storage.schema import account_sources
from twinseal_keyserver.stores.accounts import (
    read_accounts,
    read_status,
    update_status,
    write_accounts,
)

_OFFBOARDINGS = "offboardings"
_MAX_ATTEMPTS = 3
_MAX_AUDITED_CHANGES = 1000


class Source(StrEnum):
    LDAP = "ldap"
    CSV = "csv"


@dataclass(frozen=True)
class Inputs:
    """The content of `account_sources`."""

    records: dict[Source, Sequence[Record]]
    offboardings: Sequence[Offboarding]

    @classmethod
    def parse(cls, texts: dict[str, str]) -> Inputs:
        records = {source: load_records(texts.get(source, "[]")) for source in Source}
        return cls(dict(records), load_offboardings(texts.get(_OFFBOARDINGS, "[]")))

    def merge_records(self, domains: Collection[str]) -> list[Record]:
        """A row left in an old file must not keep a user enabled whom LDAP has disabled."""
        ldap_records = self.records[Source.LDAP]
        if not (csv_records := self.records[Source.CSV]):
            return list(ldap_records)
        disabled: set[str] = set()
        enabled: set[str] = set()
        for record in ldap_records:
            (disabled if record.is_disabled else enabled).update(
                record.get_own_addresses(domains)[:1]
            )
        disabled -= enabled
        return [
            *ldap_records,
            *(
                each._replace(is_disabled=True)
                if each.kind is AccountKind.USER
                and disabled.intersection(each.get_own_addresses(domains)[:1])
                else each
                for each in csv_records
            ),
        ]

    def dump_rows(self) -> dict[str, str]:
        texts = {str(source): dump_rows(records) for source, records in self.records.items()}
        return texts | {_OFFBOARDINGS: dump_rows(self.offboardings)}


@dataclass(frozen=True)
class StoredState:
    texts: dict[str, str]
    accounts: dict[str, Account]
    version: str

    @cached_property
    def inputs(self) -> Inputs:
        return Inputs.parse(self.texts)

    @cached_property
    def snapshot(self) -> AccountSnapshot:
        return AccountSnapshot(self.version, self.accounts.values())


@dataclass(frozen=True)
class UpdateOptions:
    actor: str
    is_dry_run: bool = False
    is_forced: bool = False


class AccountUpdater:
    def __init__(self, database: Database, domains: Collection[str]) -> None:
        self._database = database
        self._domains = domains

    def replace_source(
        self,
        source: Source,
        records: Sequence[Record],
        options: UpdateOptions,
        *,
        keeps_others: bool = False,
        superseded: Collection[Source] = (),
        extend_transaction: Callable[[WriteTransaction], None] | None = None,
    ) -> UpdateReport:
        """Make `records` the content of `source`, or with `keeps_others` add them to it.

        The sources in `superseded` are emptied, and their records count as those of `source`.
        """
        refusal = ""

        def edit_inputs(state: StoredState) -> Inputs:
            nonlocal refusal
            sources = state.inputs.records | dict.fromkeys(superseded, ())
            old = [each for name in (source, *superseded) for each in state.inputs.records[name]]
            new = list(records)
            if keeps_others:
                new += _list_other_records(old, records)
            offboarded = {each.address for each in state.inputs.offboardings}
            refusal = (
                ""
                if options.is_forced
                else find_suspicious_loss(
                    [each for each in old if offboarded.isdisjoint(each.addresses[:1])],
                    new,
                    self._domains,
                    # Beside LDAP, a file may hold only groups.
                    requires_users=not (source is Source.CSV and sources[Source.LDAP] and new),
                )
            )
            if refusal and not options.is_dry_run:
                raise SourceError(
                    f"nothing was changed, because {refusal};"
                    " review it with --dry-run, and apply it with --force if it is intended"
                )
            new = list(carry_over_users(old, new, self._domains))
            return replace(state.inputs, records=sources | {source: new})

        report = self.apply_edit(f"update from {source}", edit_inputs, options, extend_transaction)
        return replace(report, refusal=refusal)

    def apply_edit(
        self,
        action: str,
        edit_inputs: Callable[[StoredState], Inputs],
        options: UpdateOptions,
        extend_transaction: Callable[[WriteTransaction], None] | None = None,
    ) -> UpdateReport:
        """The accounts are built before the write lock is taken, and again after a conflict."""
        for _ in range(_MAX_ATTEMPTS):
            state = self._read_state()
            inputs = edit_inputs(state)
            records = inputs.merge_records(self._domains)
            accounts, warnings = build_accounts(records, inputs.offboardings, self._domains)
            report = UpdateReport(
                count_accounts(accounts.values()),
                list_changes(state.accounts, accounts),
                warnings,
                list_newly_disabled(state.accounts, accounts),
            )
            if options.is_dry_run:
                return report
            texts = dict(inputs.dump_rows().items() - state.texts.items())
            snapshots = state.snapshot, AccountSnapshot(accounts=accounts.values())
            with self._database.begin_write(options.actor) as transaction:
                if read_status(transaction.connection).version == state.version:
                    if extend_transaction:
                        extend_transaction(transaction)
                    if report.changes:
                        cancel_codes_of_former_holders(transaction, *snapshots)
                    write_accounts(transaction, state.accounts, accounts)
                    _write_sources(transaction, texts)
                    _audit_changes(transaction, action, report)
                    return report
        raise UnavailableError("the accounts are being changed by another request; retry later")

    def _read_state(self) -> StoredState:
        with self._database.begin_snapshot() as connection:
            texts = {row.name: row.records for row in connection.execute(select(account_sources))}
            return StoredState(texts, read_accounts(connection), read_status(connection).version)


def _list_other_records(old: Sequence[Record], new: Sequence[Record]) -> list[Record]:
    """List the records of `old` that `new` neither updates nor renames."""
    keys = {each.key for each in new}
    renamed = {(each.entry_id, alias) for each in new if each.entry_id for alias in each.addresses}
    return [
        each
        for each in old
        if not (
            each.is_removed or each.key in keys or (each.entry_id, *each.addresses[:1]) in renamed
        )
    ]


def _write_sources(transaction: WriteTransaction, texts: dict[str, str]) -> None:
    for name, text in texts.items():
        transaction.execute_statement(
            account_sources.delete().where(account_sources.c.name == name)
        )
        transaction.execute_statement(account_sources.insert().values(name=name, records=text))
    if texts:  # a concurrent edit must notice this, even if no account has changed
        update_status(transaction, version=secrets.token_hex(16))


def _audit_changes(transaction: WriteTransaction, action: str, report: UpdateReport) -> None:
    if len(report.changes) > _MAX_AUDITED_CHANGES:
        transaction.add_audit_entry(action, "", f"{len(report.changes)} accounts")
        return
    for change in report.changes:
        detail = f"{change.action} {change.kind}: {change.detail}".removesuffix(": ")
        transaction.add_audit_entry(action, change.id, detail)
