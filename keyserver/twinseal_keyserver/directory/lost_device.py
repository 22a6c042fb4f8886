"""The response to a lost computer, for `twinseal keys lost` and the console."""

from dataclasses import dataclass, field

from twinseal.accounts.model import AccountKind
from twinseal.address import strip_subaddress
from twinseal.directory.statements import KeyStatus
from twinseal.keys.public import Kind
from twinseal_keyserver.accounts.code_holders import cancel_held_codes
from twinseal_keyserver.directory.registry import select_latest_key
from twinseal_keyserver.errors import NotFoundError
from twinseal_keyserver.server import KeyServer
from twinseal_keyserver.storage.schema import enrolments


@dataclass
class LostDeviceReport:
    revoked_keys: list[str] = field(default_factory=list)
    code_count: int = 0
    enrolment_count: int = 0
    link_count: int = 0


def revoke_lost_device(
    server: KeyServer, actor: str, address: str, *, withdraws_links: bool
) -> LostDeviceReport:
    """In one transaction, end all that the computer of `address` held, under their aliases too."""
    account, report = server.accounts.find_account(address), LostDeviceReport()
    addresses = account.addresses if account and account.kind is AccountKind.USER else [address]
    snapshot = server.accounts.load_snapshot()
    with server.database.begin_write(actor) as transaction:
        report.code_count, has_key = cancel_held_codes(transaction, snapshot, address), False
        for each in addresses:
            key = transaction.fetch_first(select_latest_key(each, Kind.PERSON))
            has_key |= bool(key)
            if key and key.status != KeyStatus.COMPROMISED:
                successors = server.registry.revoke_key(transaction, key, KeyStatus.COMPROMISED)
                report.revoked_keys += [key.fingerprint, *successors]
            # Whoever has the computer can read the mailbox, and so can confirm an enrolment.
            report.enrolment_count += transaction.execute_statement(
                enrolments.delete().where(enrolments.c.address == each)
            )
            if withdraws_links:
                report.link_count += server.links.withdraw_links(
                    transaction, strip_subaddress(each)
                )
        if not (has_key or account) and report == LostDeviceReport():
            raise NotFoundError(f"{address} has no key, access code or link; check the address")
        transaction.add_audit_entry("report lost device", address)
    return report
