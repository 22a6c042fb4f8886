"""Warnings before an S/MIME certificate or a partner's OpenPGP key expires without a successor."""

import time
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import ColumnElement, Table, and_, or_, select

from twinseal.directory.openpgp import Source
from twinseal.directory.smime import Role, SmimeRecord, find_last_records
from twinseal.keys.secret import DAY_SECONDS
from twinseal_keyserver.directory.expiry import WARNING_DAYS, format_date
from twinseal_keyserver.directory.mailer import Mailer
from twinseal_keyserver.directory.registry import Registry
from twinseal_keyserver.errors import RequestError
from twinseal_keyserver.storage.database import Database
from twinseal_keyserver.storage.schema import openpgp_keys, smime_certificates

_MAX_TIME = 2**62
_MAIL_TEMPLATE = """\
These expire soon or have expired, and no successor is known:

{lines}

Mail to a partner whose key or certificate has expired is refused; it is never
sent unencrypted. Import the renewed one, or remove the old one, with
`twinseal keys smime` or `twinseal keys openpgp`.
"""


class Expiry(NamedTuple):
    kind: str  # the metric's label
    name: str
    description: str
    expires: int
    is_managed: bool  # an admin chose to depend on it; it was not learned or discovered
    table: Table
    condition: ColumnElement[bool]  # selects its row


def list_expiries(database: Database, before: int = _MAX_TIME) -> list[Expiry]:
    """Ordered by time."""
    expiries = [*_list_smime_expiries(database, before), *_list_openpgp_expiries(database, before)]
    return sorted(expiries, key=lambda each: each.expires)


def find_earliest_expiries(database: Database) -> dict[str, int]:
    return {e.kind: e.expires for e in reversed(list_expiries(database)) if e.is_managed}


def send_partner_expiry_warnings(registry: Registry, mailer: Mailer) -> None:
    """Send one mail for all that are due, from the node that claims them. A failure is retried."""
    database = registry.database
    if not (
        claimed := [each for each in list_expiries(database) if _claim_warning(database, each)]
    ):
        return
    lines = "\n".join(f"{format_date(each.expires)}  {each.description}" for each in claimed)
    with suppress(RequestError):
        postmaster = f"postmaster@{registry.settings.domains[0]}"
        subject = "Certificates or OpenPGP keys expire soon"
        mailer.send_mail(postmaster, subject, _MAIL_TEMPLATE.format(lines=lines))
        return
    with database.begin_write("key server") as transaction:
        for each in claimed:
            update = each.table.update().where(each.condition)
            transaction.execute_statement(update.values(warned_days=None))


def _claim_warning(database: Database, expiry: Expiry) -> bool:
    remaining_days = (expiry.expires - time.time()) / DAY_SECONDS
    if not (days := next((each for each in WARNING_DAYS if remaining_days < each), 0)):
        return False
    warned_days = expiry.table.c.warned_days
    is_due = (expiry.condition, or_(warned_days.is_(None), warned_days > days))
    if not database.fetch_first(select(warned_days).where(*is_due)):
        return False
    with database.begin_write("key server") as transaction:
        update = expiry.table.update().where(*is_due).values(warned_days=days)
        return bool(transaction.execute_statement(update))


def _list_smime_expiries(database: Database, before: int) -> list[Expiry]:
    columns = smime_certificates.c
    query = select(columns.name, columns.fingerprint, columns.role, columns.expires)
    due_names = select(columns.name).where(columns.expires > 0, columns.expires < before)
    query = query.where(columns.name.in_(due_names.correlate(None)))
    records = find_last_records(
        SmimeRecord(row.name, row.fingerprint, Role(row.role), expires=row.expires)
        for row in database.fetch_all(query.where(columns.expires > 0))
    )
    return [
        Expiry(
            "smime",
            each.name,
            _describe_certificate(each),
            each.expires,
            each.role is not Role.LEARNED,
            smime_certificates,
            and_(columns.name == each.name, columns.fingerprint == each.fingerprint),
        )
        for each in records
        if each.expires < before
    ]


def _describe_certificate(record: SmimeRecord) -> str:
    if record.role.is_trust_setting:
        return f"the trusted S/MIME CA {record.fingerprint}"
    return f"the S/MIME {'CA' if record.role is Role.SITE_CA else 'certificate'} of {record.name}"


def _list_openpgp_expiries(database: Database, before: int) -> list[Expiry]:
    columns = openpgp_keys.c
    query = select(columns.address, columns.source, columns.expires).where(columns.expires > 0)
    return [
        Expiry(
            "openpgp",
            row.address,
            f"the OpenPGP key of {row.address}",
            row.expires,
            row.source == Source.ADMIN,
            openpgp_keys,
            columns.address == row.address,
        )
        for row in database.fetch_all(query.where(columns.expires < before))
    ]
