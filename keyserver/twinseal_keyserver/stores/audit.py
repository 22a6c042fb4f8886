"""Reading the audit log. `WriteTransaction.add_audit_entry` writes it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Row, Select, func, select, tuple_

from twinseal_keyserver.storage.conditions import match_domains
from twinseal_keyserver.storage.database import Database
from twinseal_keyserver.storage.schema import audit

_EXPORT_BATCH_ROWS = 2000
_SORT_KEY = (audit.c.time, audit.c.change, audit.c.position)

type AuditCursor = tuple[int, int, int]


@dataclass(frozen=True)
class AuditFilter:
    name: str | None = None
    actor: str | None = None
    action: str | None = None
    since: int | None = None
    until: int | None = None  # exclusive
    domains: Collection[str] | None = None

    def build_query(self) -> Select[Any]:
        query = select(audit).where(match_domains(audit.c.name, self.domains))
        for column in (audit.c.name, audit.c.actor, audit.c.action):
            if value := getattr(self, column.name):
                query = query.where(column == value)
        query = query if self.since is None else query.where(audit.c.time >= self.since)
        return query if self.until is None else query.where(audit.c.time < self.until)


def get_audit_cursor(row: Row[Any]) -> AuditCursor:
    return row.time, row.change, row.position


class AuditLog:
    def __init__(self, database: Database) -> None:
        self._database = database

    def list_entries(self, audit_filter: AuditFilter, offset: int, limit: int) -> list[Row[Any]]:
        """In the order of their commits, so that a new entry never shifts `offset`."""
        query = audit_filter.build_query().order_by(audit.c.change, audit.c.position)
        return self._database.fetch_all(query.offset(offset).limit(limit))

    def list_latest_entries(
        self, audit_filter: AuditFilter, before: AuditCursor | None, limit: int
    ) -> list[Row[Any]]:
        query = audit_filter.build_query().order_by(*(each.desc() for each in _SORT_KEY))
        query = query.where(tuple_(*_SORT_KEY) < before) if before else query
        return self._database.fetch_all(query.limit(limit))

    def iterate_batches(self, audit_filter: AuditFilter) -> Iterator[list[Row[Any]]]:
        """Oldest first. No connection is held between batches, so a slow reader blocks nothing."""
        query = audit_filter.build_query().order_by(*_SORT_KEY).limit(_EXPORT_BATCH_ROWS)
        rows = self._database.fetch_all(query)
        while rows:
            yield rows
            cursor = get_audit_cursor(rows[-1])
            rows = self._database.fetch_all(query.where(tuple_(*_SORT_KEY) > cursor))

    def list_actions(self) -> list[str]:
        """The distinct actions, by one index seek for each: DISTINCT would read every row."""
        actions = select(func.min(audit.c.action).label("action")).cte(recursive=True)
        following = select(func.min(audit.c.action)).where(audit.c.action > actions.c.action)
        actions = actions.union_all(
            select(following.scalar_subquery()).where(actions.c.action.is_not(None))
        )
        return [row.action for row in self._database.fetch_all(select(actions)) if row.action]
