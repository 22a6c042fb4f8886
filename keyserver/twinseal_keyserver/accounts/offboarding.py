"""The key server's part of offboarding a user, and of reinstating one."""

from dataclasses import replace

from twinseal.accounts.model import Account, AccountKind, AccountSnapshot, AccountState
from twinseal.accounts.report import OffboardingReport, UpdateReport
from twinseal.address import get_domain, strip_subaddress
from twinseal.directory.statements import KeyStatus
from twinseal.keys.public import Kind
from twinseal_keyserver.accounts.code_holders import cancel_held_codes
from twinseal_keyserver.accounts.records import Offboarding
from twinseal_keyserver.accounts.updates import AccountUpdater, Inputs, StoredState, UpdateOptions
from twinseal_keyserver.directory.registry import Registry, select_latest_key
from twinseal_keyserver.errors import InvalidRequestError, NotFoundError
from twinseal_keyserver.storage.database import WriteTransaction
from twinseal_keyserver.storage.schema import enrolments


def offboard_user(
    registry: Registry, address: str, forward_to: str, reason: KeyStatus, options: UpdateOptions
) -> OffboardingReport:
    """Revoke the keys and access codes of `address` and its aliases, and mark it as offboarded."""
    settings, database = registry.settings, registry.database
    if get_domain(address) not in settings.domains:
        raise InvalidRequestError(f"{address} is not in {' or '.join(settings.domains)}")
    if address == settings.mail.sender:
        raise InvalidRequestError("the key server needs that login, to send enrolment codes")
    report, snapshot = OffboardingReport(), AccountSnapshot()

    def edit_inputs(state: StoredState) -> Inputs:
        nonlocal snapshot
        snapshot = state.snapshot
        account = snapshot.find_account(address)
        has_key = database.fetch_first(select_latest_key(address, Kind.PERSON))
        if not (account or has_key or options.is_forced):
            raise NotFoundError(
                f"{address} has no account and no key; check the address, or give --force"
            )
        account = account or Account(AccountKind.USER, address)
        _check_user(account, address)
        _check_forward(snapshot, account, forward_to)
        report.addresses = list(account.addresses)
        report.broken_forwards = sorted(
            each.address
            for each in snapshot.accounts
            if each.forward_to
            and not forward_to
            and strip_subaddress(each.forward_to) in account.addresses
        )
        others = [each for each in state.inputs.offboardings if each.address != address]
        entry = Offboarding(address, account.aliases, forward_to)
        return replace(state.inputs, offboardings=[*others, entry])

    def revoke_credentials(transaction: WriteTransaction) -> None:
        report.code_count = cancel_held_codes(transaction, snapshot, address)
        for each in report.addresses:
            transaction.execute_statement(enrolments.delete().where(enrolments.c.address == each))
            key = transaction.fetch_first(select_latest_key(each, Kind.PERSON))
            if key and key.status not in (reason, KeyStatus.COMPROMISED):
                registry.revoke_key(transaction, key, reason)
                report.revoked_keys.append(key.fingerprint)

    updater = AccountUpdater(database, settings.domains)
    report.changes = updater.apply_edit(
        "offboard", edit_inputs, options, revoke_credentials
    ).changes
    return report


def reinstate_user(registry: Registry, address: str, options: UpdateOptions) -> UpdateReport:
    """Forget that `address` was offboarded, or removed from its source. Keys stay revoked."""

    def edit_inputs(state: StoredState) -> Inputs:
        inputs = Inputs(
            {
                source: [
                    each
                    for each in records
                    if not (each.is_removed and each.addresses[0] == address)
                ]
                for source, records in state.inputs.records.items()
            },
            [each for each in state.inputs.offboardings if each.address != address],
        )
        if inputs == state.inputs:
            raise NotFoundError(f"{address} is neither offboarded nor removed from its source")
        return inputs

    updater = AccountUpdater(registry.database, registry.settings.domains)
    return updater.apply_edit("reinstate", edit_inputs, options)


def _check_user(account: Account, address: str) -> None:
    if account.kind is not AccountKind.USER:
        kind = "group" if account.kind is AccountKind.GROUP else "shared mailbox"
        raise InvalidRequestError(f"{address} is a {kind}; remove it from its source instead")
    if account.address != address:
        raise InvalidRequestError(
            f"{address} is an alias of {account.address}; to offboard that user, name that address"
        )


def _check_forward(snapshot: AccountSnapshot, account: Account, forward_to: str) -> None:
    target = forward_to
    while target:
        successor = snapshot.find_account(target)
        if account.address in (strip_subaddress(target), successor and successor.address):
            raise InvalidRequestError(f"a forward to {forward_to} leads back to {account.address}")
        if successor and successor.state is AccountState.OFFBOARDED and not successor.forward_to:
            raise InvalidRequestError(f"{successor.address} is offboarded, and receives no mail")
        target = successor.forward_to if successor else ""
