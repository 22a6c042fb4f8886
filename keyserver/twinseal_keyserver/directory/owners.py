"""Operations that are authenticated by a published key and need no admin."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Row

from twinseal.directory.pin import parse_fingerprint
from twinseal.directory.statements import Delivery, KeyStatus, verify_succession
from twinseal.keys.jose import Statement, StatementType
from twinseal.keys.public import Kind, PublicKey
from twinseal_keyserver.auth.proofs import verify_read_proof, verify_write_proof
from twinseal_keyserver.directory.registry import Registry, select_key
from twinseal_keyserver.errors import (
    ConflictError,
    ForbiddenError,
    NotFoundError,
)
from twinseal_keyserver.storage.database import WriteTransaction

_NOT_FOUND_MESSAGE = "this key is not on record; enrol it first"


class Owners:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def rotate_key(self, token: str, client: str) -> PublicKey:
        fingerprint = parse_fingerprint(
            Statement.parse(StatementType.SUCCESSION, token).get_claim("old", str)
        )
        with self._registry.database.begin_write(client) as transaction:
            if (old := transaction.fetch_first(select_key(fingerprint))) is None:
                raise NotFoundError(_NOT_FOUND_MESSAGE)
            new = verify_succession(PublicKey.parse(old.text), token)
            _check_key_current(old)
            if old.kind == Kind.RECOVERY:
                raise ForbiddenError("only an admin changes the recovery key")
            return self._registry.rotate_key(transaction, old, new, token)

    def revoke_key(self, token: str, client: str) -> list[str]:
        with self._begin_authenticated_write(token, "revoke", client) as (
            transaction,
            request,
            row,
        ):
            reason = request.get_enum_claim("reason", (KeyStatus.RETIRED, KeyStatus.COMPROMISED))
            return self._registry.revoke_key(transaction, row, reason)

    def set_delivery_mode(self, token: str, client: str) -> None:
        with self._begin_authenticated_write(token, "delivery", client) as (
            transaction,
            request,
            row,
        ):
            _check_key_current(row)
            self._registry.set_delivery_mode(
                transaction, row.name, request.get_enum_claim("mode", Delivery)
            )

    def verify_timing_samples(self, token: str, client: str) -> list[Any]:
        with self._begin_authenticated_write(token, "timings", client) as (_change, request, row):
            _check_key_current(row)
            return request.get_claim("samples", list)

    def verify_person_request(self, token: str, action: str) -> tuple[Statement, str]:
        """Verify a read-only request, and return it with its current signing key's address."""
        fetch_first = self._registry.database.fetch_first
        request, row = verify_read_proof(fetch_first, token, action, select_key, _NOT_FOUND_MESSAGE)
        _check_key_current(row)
        return request, row.name

    def verify_gateway_request(self, token: str, action: str) -> tuple[Statement, str]:
        """Verify a gateway's read-only request, and return it with the gateway's domain."""
        fetch_first = self._registry.database.fetch_first
        request, row = verify_read_proof(fetch_first, token, action, select_key, _NOT_FOUND_MESSAGE)
        _check_gateway(row)
        return request, row.name

    @contextmanager
    def begin_gateway_write(
        self, token: str, action: str, client: str
    ) -> Iterator[tuple[WriteTransaction, Statement, str]]:
        with self._begin_authenticated_write(token, action, f"gateway at {client}") as (
            transaction,
            request,
            row,
        ):
            _check_gateway(row)
            yield transaction, request, row.name

    @contextmanager
    def _begin_authenticated_write(
        self, token: str, action: str, client: str
    ) -> Iterator[tuple[WriteTransaction, Statement, Row[Any]]]:
        with self._registry.database.begin_write(client) as transaction:
            yield (
                transaction,
                *verify_write_proof(transaction, token, action, select_key, _NOT_FOUND_MESSAGE),
            )


def _check_key_current(row: Row[Any]) -> None:
    if row.status != KeyStatus.CURRENT:
        cause = f"this key is {row.status}; use the current one, or enrol a new one"
        raise ConflictError(cause)


def _check_gateway(row: Row[Any]) -> None:
    # During a rotation, some gateways still sign with the retired predecessor.
    is_usable = row.status == KeyStatus.CURRENT or (
        row.status == KeyStatus.RETIRED and row.succession
    )
    if not (row.kind == Kind.GATEWAY and is_usable):
        raise ForbiddenError("this request needs a gateway's key that is not revoked")
