"""The key registry and the rules for modifying it. Every write adds an audit entry."""

import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any

from sqlalchemy import Row, Select, func, select

from twinseal.address import get_domain
from twinseal.directory.statements import Delivery, KeyStatus, verify_succession
from twinseal.keys.public import Kind, PublicKey
from twinseal.sealing import check_can_receive
from twinseal_keyserver.directory.authority import Authority
from twinseal_keyserver.errors import (
    ConflictError,
    ForbiddenError,
    InvalidRequestError,
    NotFoundError,
)
from twinseal_keyserver.settings import KeyServerSettings
from twinseal_keyserver.storage.database import Database, WriteTransaction
from twinseal_keyserver.storage.schema import holders, keys
from twinseal_keyserver.stores.codes import cancel_addon_codes

_STATUSES_BY_SEVERITY = [KeyStatus.CURRENT, KeyStatus.RETIRED, KeyStatus.COMPROMISED]
_CLOCK_SKEW_SECONDS = 300
_FINGERPRINT_PREFIX_DIGITS = 16  # a collision can only make a valid key appear revoked


def select_key(fingerprint: str) -> Select[Any]:
    return select(keys).where(keys.c.fingerprint == fingerprint)


def select_latest_key(name: str, kind: Kind) -> Select[Any]:
    joined = holders.join(keys, holders.c.fingerprint == keys.c.fingerprint)
    return select(keys).select_from(joined).where(holders.c.name == name, holders.c.kind == kind)


class Registry:
    def __init__(self, settings: KeyServerSettings, database: Database) -> None:
        self.settings = settings
        self.database = database
        self.authority = Authority(settings.directory_secret)

    def list_keys(self, name: str | None, after: str | None, limit: int) -> list[Row[Any]]:
        """Return keys with a fingerprint above `after`. A holder's latest key has `delivery`."""
        is_latest = (holders.c.name == keys.c.name) & (holders.c.fingerprint == keys.c.fingerprint)
        query = select(keys, holders.c.delivery).outerjoin(holders, is_latest)
        query = query.where(keys.c.name == name) if name else query
        query = query.where(keys.c.fingerprint > (after or "")).order_by(keys.c.fingerprint)
        return self.database.fetch_all(query.limit(limit))

    def list_revoked_keys(self, status: KeyStatus) -> list[Row[Any]]:
        """Return the fingerprint `prefix` and `ended` time of each key with `status`."""
        prefix = func.substr(keys.c.fingerprint, 1, _FINGERPRINT_PREFIX_DIGITS).label("prefix")
        return self.database.fetch_all(select(prefix, keys.c.ended).where(keys.c.status == status))

    def check_key_publishable(self, transaction: WriteTransaction, key: PublicKey) -> None:
        """Raise unless this server may publish `key`."""
        check_can_receive(key, allow_baseline=self.settings.allow_baseline_schemes)
        if get_domain(key.name) not in self.settings.domains:
            served = ", ".join(self.settings.domains)
            raise ForbiddenError(f"this server takes keys only for {served}")
        if not unicodedata.is_normalized("NFKC", key.name):
            cause = "the address has Unicode characters that only look like others (not NFKC)"
            raise InvalidRequestError(cause)
        if key.kind is Kind.RECOVERY and key.expires is not None:
            cause = "a recovery key must not expire; make one with `keygen --days 0`"
            raise InvalidRequestError(cause)
        if existing := transaction.fetch_first(select_key(key.fingerprint)):
            raise ConflictError(f"this key is on record, and is {existing.status}")

    def import_keys(self, actor: str, new_keys: Iterable[PublicKey], *, replace: bool) -> list[str]:
        """Publish `new_keys` atomically, skipping current ones, and return their fingerprints."""
        fingerprints = []
        with self.database.begin_write(actor) as transaction:
            for key in new_keys:
                if key.kind is Kind.RECOVERY:
                    cause = "a recovery key is not imported; use `keys recovery on`"
                    raise InvalidRequestError(cause)
                old = transaction.fetch_first(select_latest_key(key.name, key.kind))
                if old and (old.fingerprint, old.status) == (key.fingerprint, KeyStatus.CURRENT):
                    continue
                if old and not replace:
                    cause = f"{key.name} has had another key; add --replace to replace it"
                    raise ConflictError(cause)
                fingerprints.append(self.publish_key(transaction, key, "import").fingerprint)
        return fingerprints

    def enable_recovery(self, actor: str, key: PublicKey) -> None:
        if key.kind is not Kind.RECOVERY:
            cause = "not a recovery key; make one with `keygen DOMAIN --kind recovery`"
            raise InvalidRequestError(cause)
        with self.database.begin_write(actor) as transaction:
            self.publish_key(transaction, key, "turn recovery on")

    def publish_key(self, transaction: WriteTransaction, key: PublicKey, action: str) -> PublicKey:
        """Make `key` its holder's latest key, retire the previous one, and return it certified."""
        self.check_key_publishable(transaction, key)
        if old := transaction.fetch_first(select_latest_key(key.name, key.kind)):
            self.downgrade_status(transaction, old, KeyStatus.RETIRED)
            holder = holders.update().where(holders.c.name == key.name, holders.c.kind == key.kind)
            transaction.execute_statement(holder.values(fingerprint=key.fingerprint))
        else:
            names = {"name": key.name, "kind": key.kind, "fingerprint": key.fingerprint}
            transaction.execute_statement(
                holders.insert().values(delivery=Delivery.END_TO_END, **names)
            )
        return self.register_signer(transaction, key, action)

    def rotate_key(
        self, transaction: WriteTransaction, old: Row[Any], new: PublicKey, token: str
    ) -> PublicKey:
        """Publish `new`, which the succession `token` names, and queue a notice to the owner."""
        # Mail is dated by the sender's clock. For a person, `new.created` is that clock. A gateway
        # signs mail from many clocks, and other gateways learn of the rotation with a delay.
        latest_end = transaction.now + _CLOCK_SKEW_SECONDS
        owner_time = latest_end if new.kind is Kind.GATEWAY else new.created
        ended = max(transaction.now, min(owner_time, latest_end))
        certified = self.publish_key(transaction, new, "rotate")
        update = keys.update().where(keys.c.fingerprint == old.fingerprint)
        transaction.execute_statement(
            update.values(succession=token, ended=ended, notice_due=transaction.now)
        )
        return certified

    def register_signer(
        self, transaction: WriteTransaction, key: PublicKey, action: str
    ) -> PublicKey:
        """Certify and store `key` as a signer, without making it a recipient key."""
        certified = self.authority.get_keys(transaction.connection).certify_key(key)
        names = {"fingerprint": key.fingerprint, "name": key.name, "kind": key.kind}
        state = {"status": KeyStatus.CURRENT, "published": transaction.now, "expires": key.expires}
        state["published_change"] = transaction.number
        transaction.execute_statement(keys.insert().values(text=certified.text, **names, **state))
        transaction.add_audit_entry(action, key.name, f"{key.kind} key {key.fingerprint}")
        return certified

    def downgrade_status(
        self, transaction: WriteTransaction, row: Row[Any], status: KeyStatus
    ) -> None:
        """Set the key's status to `status`, only if that is more severe."""
        if _STATUSES_BY_SEVERITY.index(status) > _STATUSES_BY_SEVERITY.index(row.status):
            update = keys.update().where(keys.c.fingerprint == row.fingerprint)
            transaction.execute_statement(
                update.values(status=status, ended=row.ended or transaction.now)
            )
            transaction.add_audit_entry(
                f"mark {status}", row.name, f"{row.kind} key {row.fingerprint}"
            )

    def revoke_key(
        self, transaction: WriteTransaction, row: Row[Any], status: KeyStatus
    ) -> list[str]:
        """Revoke the key in `row`, and return the fingerprints of the revoked successors.

        A compromise covers the earlier keys, which share its key file, and the successors, which an
        attacker may have signed.
        """
        earlier: list[Row[Any]] = []
        successors: list[Row[Any]] = []
        if status is KeyStatus.COMPROMISED:
            query = select(keys).where(
                keys.c.name == row.name,
                keys.c.kind == row.kind,
                keys.c.status == KeyStatus.RETIRED,
                keys.c.published_change < row.published_change,
            )
            earlier = list(transaction.connection.execute(query))
            successors = list(_iterate_successors(transaction, row))
            if row.kind == Kind.PERSON and row.status != status:
                cancel_addon_codes(transaction, row.name)
        for each in (row, *earlier, *successors):
            self.downgrade_status(transaction, each, status)
            # An attacker may have used the key to select gateway delivery.
            holder = holders.update().where(holders.c.fingerprint == each.fingerprint)
            transaction.execute_statement(holder.values(delivery=Delivery.END_TO_END))
        return [each.fingerprint for each in successors]

    def revoke_by_fingerprint(self, actor: str, fingerprint: str, status: KeyStatus) -> list[str]:
        with self.database.begin_write(actor) as transaction:
            if (row := transaction.fetch_first(select_key(fingerprint))) is None:
                raise NotFoundError("no key has that fingerprint")
            return self.revoke_key(transaction, row, status)

    def set_delivery_mode(
        self, transaction: WriteTransaction, address: str, mode: Delivery
    ) -> None:
        gateway = transaction.fetch_first(select_latest_key(get_domain(address), Kind.GATEWAY))
        if mode is Delivery.GATEWAY and not (gateway and gateway.status == KeyStatus.CURRENT):
            raise ConflictError(f"{get_domain(address)} has no gateway key")
        holder = holders.update().where(holders.c.name == address, holders.c.kind == Kind.PERSON)
        if not transaction.execute_statement(holder.values(delivery=mode)):
            raise NotFoundError(f"{address} has no key of their own")
        transaction.add_audit_entry("choose delivery", address, mode)


def _iterate_successors(transaction: WriteTransaction, row: Row[Any]) -> Iterator[Row[Any]]:
    while row.succession:
        fingerprint = verify_succession(PublicKey.parse(row.text), row.succession).fingerprint
        row = transaction.connection.execute(select_key(fingerprint)).one()
        yield row
