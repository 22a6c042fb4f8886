"""S/MIME certificates shared by all gateways. Only an admin can change a stored record."""

from dataclasses import replace
from typing import Any

from sqlalchemy import Row, Select, func, select, tuple_

from twinseal.address import get_domain
from twinseal.directory.smime import TRUSTED_NAME, Role, SmimeRecord
from twinseal.keys.jose import Json
from twinseal_keyserver.directory.registry import Registry
from twinseal_keyserver.errors import ForbiddenError, InvalidRequestError, NotFoundError
from twinseal_keyserver.storage.database import WriteTransaction
from twinseal_keyserver.storage.schema import smime_certificates as table
from twinseal_keyserver.stores.changes import list_changes

# How many records of a role a gateway may store for one name.
_GATEWAY_LIMITS = {Role.LEARNED: 64, Role.ISSUED: 64, Role.SITE_CA: 1}


def _parse_row(row: Row[Any]) -> SmimeRecord:
    return SmimeRecord.from_json(row._asdict())


def _select_record(name: str, fingerprint: str) -> Select[Any]:
    return select(table).where(table.c.name == name, table.c.fingerprint == fingerprint)


class SmimeStore:
    def __init__(self, registry: Registry) -> None:
        self._database = registry.database
        self._domains = registry.settings.domains

    def list_changes(self, cursor: int) -> Json:
        return list_changes(self._database, table, cursor, lambda row: _parse_row(row).to_json())

    def list_records(
        self, name: str | None, after: tuple[str, str], limit: int
    ) -> list[SmimeRecord]:
        """Return those whose name and fingerprint sort after `after`, without tombstones."""
        key = (table.c.name, table.c.fingerprint)
        query = select(table).where(table.c.role != Role.REMOVED, tuple_(*key) > after)
        query = query.where(table.c.name == name) if name else query
        return list(map(_parse_row, self._database.fetch_all(query.order_by(*key).limit(limit))))

    def offer_gateway_record(self, transaction: WriteTransaction, record: SmimeRecord) -> None:
        """It is ignored if the certificate is known or removed, or if its name has enough."""
        if record.role not in _GATEWAY_LIMITS:
            raise ForbiddenError(f"only an admin stores a certificate as {record.role}")
        same_role = (table.c.name == record.name, table.c.role == record.role)
        count = transaction.fetch_first(select(func.count()).where(*same_role))
        is_known = transaction.fetch_first(_select_record(record.name, record.fingerprint))
        if not is_known and count and count[0] < _GATEWAY_LIMITS[record.role]:
            self.store_record(transaction, record)

    def store_record(self, transaction: WriteTransaction, record: SmimeRecord) -> None:
        """A certificate that is stored again without its issuers keeps them."""
        is_trust_setting = record.role.is_trust_setting
        is_local = get_domain(record.name) in self._domains and not is_trust_setting
        if not is_local == record.role.has_secret == bool(record.secret):
            cause = (
                "local users and domains, and only they, have private keys here;"
                " for theirs, use `twinseal keys smime import-key`"
            )
            raise InvalidRequestError(cause)
        is_misnamed = "@" in record.name if is_trust_setting else record.name == TRUSTED_NAME
        if is_misnamed or not record.public:
            raise InvalidRequestError(
                f"a record needs `public`, and only a CA is named {TRUSTED_NAME}, never an address"
            )
        stored = transaction.fetch_first(_select_record(record.name, record.fingerprint))
        if stored and stored.public.startswith(record.public):
            record = replace(record, public=stored.public)
        self._write_record(transaction, record)

    def remove_record(
        self, transaction: WriteTransaction, name: str, fingerprint: str, *, destroys_key: bool
    ) -> None:
        """A key that may have received mail is only retired, unless `destroys_key`."""
        row = transaction.fetch_first(_select_record(name, fingerprint))
        if row is None or row.role == Role.REMOVED:
            raise NotFoundError(f"{name} has no S/MIME certificate {fingerprint}")
        if Role(row.role).can_decrypt and not destroys_key:
            self._write_record(transaction, replace(_parse_row(row), role=Role.RETIRED, expires=0))
        else:
            self._write_record(transaction, SmimeRecord(name, fingerprint, Role.REMOVED))

    def _write_record(self, transaction: WriteTransaction, record: SmimeRecord) -> None:
        is_same = (table.c.name == record.name, table.c.fingerprint == record.fingerprint)
        transaction.execute_statement(table.delete().where(*is_same))
        transaction.execute_statement(
            table.insert().values(change=transaction.number, **record.to_json())
        )
        detail = f"{record.fingerprint} as {record.role}"
        transaction.add_audit_entry("store S/MIME certificate", record.name, detail)
