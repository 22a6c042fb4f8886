"""Searching partners' OpenPGP keys and S/MIME certificates, for the console."""

from typing import Any, Literal

from sqlalchemy import ColumnElement, Row, exists, func, or_, select, true

from twinseal.directory.openpgp import Source
from twinseal.directory.smime import Role
from twinseal_keyserver.storage.database import Database
from twinseal_keyserver.storage.schema import openpgp_keys, smime_certificates
from twinseal_keyserver.stores.people import get_expiry_horizon

PARTNER_ROLES = (Role.IMPORTED, Role.LEARNED, Role.TRUSTED)

type KeyState = Literal["", "conflict", "expiring"]


def _match_state(
    state: KeyState, expires: ColumnElement[int], has_conflict: ColumnElement[bool]
) -> ColumnElement[bool]:
    is_expiring = expires.between(1, get_expiry_horizon())
    return {"": true(), "conflict": has_conflict, "expiring": is_expiring}[state]


class PartnerKeyStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def search_openpgp_keys(
        self, text: str, state: KeyState, offset: int, limit: int
    ) -> list[Row[Any]]:
        columns = openpgp_keys.c
        query = select(
            *columns["address", "fingerprint", "source", "mutual", "conflict", "expires"]
        ).where(
            columns.fingerprint != "",
            columns.source != Source.OWN,
            or_(
                columns.address.contains(text.lower(), autoescape=True),
                columns.fingerprint.endswith(text.replace(" ", "").upper(), autoescape=True),
            ),
            _match_state(state, columns.expires, columns.conflict > ""),
        )
        return self._database.fetch_all(query.order_by(columns.address).offset(offset).limit(limit))

    def search_certificates(
        self, text: str, state: KeyState, offset: int, limit: int
    ) -> list[Row[Any]]:
        """`has_conflict` marks a learned certificate of an address that has an imported one."""
        columns, other = smime_certificates.c, smime_certificates.alias().c
        has_conflict = (columns.role == Role.LEARNED) & exists().where(
            other.name == columns.name, other.role == Role.IMPORTED
        )
        query = select(
            *columns["name", "fingerprint", "role", "public", "expires"],
            has_conflict.label("has_conflict"),
        ).where(
            columns.role.in_(PARTNER_ROLES),
            or_(
                columns.name.contains(text.lower(), autoescape=True),
                columns.fingerprint == text.replace(" ", "").replace(":", "").lower(),
            ),
            _match_state(state, columns.expires, has_conflict),
        )
        query = query.order_by(columns.name, columns.fingerprint)
        return self._database.fetch_all(query.offset(offset).limit(limit))

    def count_openpgp_conflicts(self) -> int:
        query = select(func.count()).where(openpgp_keys.c.conflict > "")  # an index range
        return int(self._database.fetch_all(query)[0][0])
