"""The operations of the tracking store, for the API and the console.

`domains` limits a result to the stories whose sender or recipient is in one of them.
"""

import logging
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Row, func, select

from twinseal.tracking.events import HEARTBEAT_SECONDS, Event, Role, sanitize_event_text
from twinseal.tracking.model import (
    Gap,
    Node,
    Status,
    Story,
    StoryCount,
    TraceQuery,
    TraceResult,
)
from twinseal_keyserver.errors import NotFoundError, UnavailableError
from twinseal_keyserver.links.store import LinkStore
from twinseal_keyserver.settings import KeyServerSettings
from twinseal_keyserver.storage.database import Database
from twinseal_keyserver.tracking import schema
from twinseal_keyserver.tracking.database import TrackingDatabase, upsert_rows
from twinseal_keyserver.tracking.paths import build_paths
from twinseal_keyserver.tracking.reporters import find_gaps, find_nodes
from twinseal_keyserver.tracking.reports import Report, ReportResponse
from twinseal_keyserver.tracking.schema import INDEX_BITS, counts, messages, records
from twinseal_keyserver.tracking.search import build_scope_condition, find_records
from twinseal_keyserver.tracking.stories import (
    REPORT_TIMEOUT_SECONDS,
    build_link_steps,
    build_steps,
    build_story,
)
from twinseal_keyserver.tracking.writer import MessageWriter, decode_events

log = logging.getLogger("twinseal.keyserver")
_HOUR_SECONDS, _DAY_SECONDS = 3600, 86400
_MAINTENANCE_BATCH_SIZE = 200  # messages in one transaction
_MAINTENANCE_PAUSE_SECONDS = 0.02  # between two, so that reports get the write lock
_IS_WAITING = records.c.mail_server.is_not(None)
_ANY_STORY = TraceQuery()

type _Domains = Collection[str] | None


class TrackingStore:
    """Each method raises `UnavailableError` if tracking is off, or its database fails."""

    def __init__(self, settings: KeyServerSettings, audit_database: Database) -> None:
        self._settings = settings
        self._audit_database = audit_database
        self._links = LinkStore(audit_database, settings.links)
        self._database = TrackingDatabase(settings.tracking_url, settings.tracking_pool_size)

    @property
    def database(self) -> TrackingDatabase:
        if not self._settings.tracking.enabled:
            raise UnavailableError("tracking is off; set tracking.enabled in keyserver.toml")
        return self._database

    def add_events(self, events: Sequence[Event]) -> None:
        with self.database.begin_write() as connection:
            self._create_writer(connection).add_events(events)

    def add_report(self, report: Report) -> ReportResponse:
        """Store `report` in one transaction, and return a tracker's instructions."""
        if not self._settings.tracking.enabled and report.role is Role.GATEWAY:
            return ReportResponse()
        reporters, retries, now = schema.reporters, schema.retries, time.time()
        reporter_id = f"{report.role} {report.reporter_id}"
        row = report.model_dump(include={"node", "version", "started", "is_stopped", "error"})
        response, is_own_retry = ReportResponse(), retries.c.node == report.node
        if report.role is Role.MAIL_SERVER:
            with self.database.begin_read() as connection:
                stored = connection.execute(reporters.select().filter_by(id=reporter_id)).first()
                response = self._build_response(connection, report, stored)
            is_current = stored and now - stored.last_seen < HEARTBEAT_SECONDS
            has_changes = report.events or report.lost or report.log_position or response.retry_ids
            if (
                stored
                and is_current
                and not has_changes
                and row.items() <= stored._asdict().items()
            ):
                return response
        row |= {"id": reporter_id, "role": report.role.value, "last_seen": now}
        row["log_position"] = report.log_position or response.log_position
        gap_rows = [
            each._replace(cause=sanitize_event_text(each.cause))._asdict() | {"node": report.node}
            for each in report.lost
        ]
        with self.database.begin_write() as connection:
            if events := [each._replace(node=report.node) for each in report.events]:
                self._create_writer(connection).add_events(events)
            upsert_rows(connection, reporters, [row])
            upsert_rows(connection, schema.gaps, gap_rows)
            if response.retry_ids:
                is_fetched = retries.c.queue_id.in_(response.retry_ids)
                connection.execute(retries.delete().where(is_own_retry, is_fetched))
        return response

    def search_stories(self, query: TraceQuery, domains: _Domains = None) -> TraceResult:
        """A page of stories, newest first, and the gaps in the period of `query`."""
        return self._search_page(query, domains, is_waiting=False)

    def list_queue(self, query: TraceQuery = _ANY_STORY, domains: _Domains = None) -> TraceResult:
        """Like `search_stories`, for what is in a mail server's queue, with the current gaps."""
        return self._search_page(query, domains, is_waiting=True)

    def get_message(self, message_key: int, domains: _Domains = None) -> TraceResult:
        """The story of each recipient of one message."""
        with self.database.begin_read() as connection:
            rows: Sequence[Row[*tuple[Any, ...]]] = []
            if 0 < message_key < 2 ** (62 - INDEX_BITS):
                rows = find_records(
                    connection, _ANY_STORY, domains, message_key=message_key, limit=None
                )
            if not (stories := self._load_stories(connection, sorted(row.id for row in rows))):
                raise NotFoundError("there is no such message, or its records have expired")
            since = min(each.time for each in stories)
            is_open = any(each.status in (Status.QUEUED, Status.DEFERRED) for each in stories)
            until = None if is_open else max(each.updated for each in stories) + 1
            return TraceResult(stories, self._find_gaps(connection, since, until))

    def count_queue(self, domains: _Domains = None) -> dict[Status, int]:
        status = records.c.status.concat("")  # SQLite would scan the index of `status`
        statement = select(status, func.count()).where(_IS_WAITING).group_by(status)
        if domains is not None:
            statement = statement.where(build_scope_condition(domains))
        with self.database.begin_read() as connection:
            totals = {Status(name): total for name, total in connection.execute(statement)}
        return dict.fromkeys((Status.QUEUED, Status.DEFERRED, Status.HELD), 0) | totals

    def count_stories(
        self,
        since: float,
        until: float | None = None,
        bucket_seconds: int = _HOUR_SECONDS,
        domains: _Domains = None,
    ) -> list[StoryCount]:
        """Totals for the hours that overlap the period. `bucket_seconds` is in whole hours."""
        bucket_hours = max(bucket_seconds // _HOUR_SECONDS, 1)
        bucket = (counts.c.hour - counts.c.hour % bucket_hours).label("bucket")
        key = (counts.c.direction, counts.c.treatment, counts.c.status)
        statement = (
            select(bucket, *key, func.sum(counts.c.total))
            .where(counts.c.hour >= int(since // _HOUR_SECONDS))
            .group_by("bucket", *key)
            .order_by("bucket")
        )
        if until is not None:
            statement = statement.where(counts.c.hour < until / _HOUR_SECONDS)
        if domains is not None:
            statement = statement.where(
                counts.c.sender_domain.in_(domains) | counts.c.recipient_domain.in_(domains)
            )
        with self.database.begin_read() as connection:
            return [
                StoryCount(hour * _HOUR_SECONDS, direction, treatment, Status(status), int(total))
                for hour, direction, treatment, status, total in connection.execute(statement)
                if total > 0
            ]

    def list_nodes(self) -> list[Node]:
        with self.database.begin_read() as connection:
            return find_nodes(connection, time.time())

    def list_gaps(self, since: float = 0, until: float | None = None) -> list[Gap]:
        with self.database.begin_read() as connection:
            return self._find_gaps(connection, since, until)

    def request_retries(self, queue_ids: Sequence[str], actor: str) -> list[str]:
        """Ask the trackers to retry those of `queue_ids` that are in a queue, and return them."""
        statement = select(records.c.mail_server.label("node"), records.c.queue_id).distinct()
        is_named = records.c.queue_id.in_(list(map(sanitize_event_text, queue_ids)))
        with self.database.begin_write() as connection:
            rows = connection.execute(statement.where(_IS_WAITING, is_named)).all()
            upsert_rows(connection, schema.retries, [row._asdict() for row in rows])
        if waiting_ids := sorted(row.queue_id for row in rows):
            with self._audit_database.begin_write(actor) as transaction:
                transaction.add_audit_entry("retry queued mail", "", " ".join(waiting_ids))
        return waiting_ids

    def run_maintenance(self) -> None:
        """Delete what has expired, and mark the copies that no mail server has reported."""
        if not self._settings.tracking.enabled:
            return
        try:
            while self._delete_expired_batch() + self._reevaluate_overdue_batch():
                time.sleep(_MAINTENANCE_PAUSE_SECONDS)
            settings = self._settings
            is_postgresql = settings.tracking_url != settings.tracking_sqlite_url
            if is_postgresql and settings.tracking_file.exists():
                self._move_sqlite_events(settings.tracking_file)
        except UnavailableError as error:
            log.warning("%s", error)

    def _get_cutoff(self) -> float:
        return time.time() - self._settings.tracking.retention_days * _DAY_SECONDS

    def _create_writer(self, connection: Connection) -> MessageWriter:
        return MessageWriter(connection, self._settings.domains, time.time())

    def _find_gaps(self, connection: Connection, since: float, until: float | None) -> list[Gap]:
        return find_gaps(connection, since, until, self._get_cutoff(), time.time())

    def _build_response(
        self, connection: Connection, report: Report, stored: Row[Any] | None
    ) -> ReportResponse:
        retry_ids = select(schema.retries.c.queue_id).filter_by(node=report.node).limit(1000)
        waiting_ids = select(records.c.queue_id).distinct()
        waiting_ids = waiting_ids.where(_IS_WAITING, records.c.mail_server == report.node)
        created = connection.scalar(select(schema.state.c.created)) or 0
        return ReportResponse(
            since=max(created, self._get_cutoff()),
            log_position=stored.log_position if stored else "",
            retry_ids=list(connection.scalars(retry_ids)),
            waiting_ids=list(connection.scalars(waiting_ids)) if report.lists_queue else [],
        )

    def _search_page(
        self, query: TraceQuery, domains: _Domains, *, is_waiting: bool
    ) -> TraceResult:
        with self.database.begin_read() as connection:
            rows = find_records(
                connection, query, domains, is_waiting=is_waiting, limit=query.limit + 1
            )
            page = rows[: query.limit]
            stories = self._load_stories(connection, [row.id for row in page])
            since, until = (time.time(), None) if is_waiting else (query.since or 0, query.until)
            found_gaps = self._find_gaps(connection, since, until)
        next_cursor = f"{page[-1].time}-{page[-1].id}" if len(rows) > len(page) else ""
        return TraceResult(stories, found_gaps, next_cursor)

    def _load_stories(self, connection: Connection, record_ids: Sequence[int]) -> list[Story]:
        keys = {each >> INDEX_BITS for each in record_ids}
        loaded = {
            row.key: (build_paths(decode_events(row.events)), row.evaluated)
            for row in connection.execute(messages.select().where(messages.c.key.in_(keys)))
        }
        stories = []
        for key, index in (divmod(each, 2**INDEX_BITS) for each in record_ids):
            paths, evaluated = loaded[key]
            story = build_story(key, paths[index], self._settings.domains, evaluated)
            story.steps = build_steps(paths[index], story)
            if story.treatment == "link" and story.message_id:
                story.steps += build_link_steps(
                    story, self._links.find_links(f"<{story.message_id}>")
                )
            stories.append(story)
        return stories

    def _delete_expired_batch(self) -> int:
        cutoff = self._get_cutoff()
        expired = select(messages.c.key, messages.c.record_count).where(messages.c.updated < cutoff)
        with self.database.begin_write() as connection:
            if rows := connection.execute(expired.limit(_MAINTENANCE_BATCH_SIZE)).all():
                self._create_writer(connection).delete_messages(rows)
                return len(rows)
            for table, is_expired in (
                (counts, (counts.c.hour < int(cutoff // _HOUR_SECONDS)) & (counts.c.total == 0)),
                (schema.gaps, schema.gaps.c.end < cutoff),
                (schema.reporters, schema.reporters.c.last_seen < cutoff),
            ):
                connection.execute(table.delete().where(is_expired))
        return 0

    def _reevaluate_overdue_batch(self) -> int:
        deadline = time.time() - REPORT_TIMEOUT_SECONDS - 1
        overdue = (
            select(messages.c.key)
            .select_from(records)
            .join(messages, messages.c.key == records.c.id // 2**INDEX_BITS)
            .where(schema.IS_UNDELIVERED, records.c.status == Status.QUEUED.value, ~_IS_WAITING)
            .where(messages.c.updated + 0 < deadline)  # the expression rules out its index
            .limit(_MAINTENANCE_BATCH_SIZE)
        )
        with self.database.begin_write() as connection:
            keys = set(connection.scalars(overdue))
            self._create_writer(connection).reevaluate_messages(keys)
        return len(keys)

    def _move_sqlite_events(self, path: Path) -> None:
        """After the move to PostgreSQL. Repeating a batch, as after a crash, changes nothing."""
        source = TrackingDatabase(self._settings.tracking_sqlite_url)
        first_batch = messages.select().order_by(messages.c.key).limit(_MAINTENANCE_BATCH_SIZE)
        while True:
            with source.begin_write() as connection:
                created = connection.scalar(select(schema.state.c.created))
                gap_rows = [row._asdict() for row in connection.execute(schema.gaps.select())]
                if not (rows := connection.execute(first_batch).all()):
                    break
                self.add_events([each for row in rows for each in decode_events(row.events)])
                connection.execute(messages.delete().where(messages.c.key <= rows[-1].key))
            time.sleep(_MAINTENANCE_PAUSE_SECONDS)
        with self.database.begin_write() as connection:
            upsert_rows(connection, schema.gaps, gap_rows)
            is_later = schema.state.c.created > created
            connection.execute(schema.state.update().where(is_later).values(created=created))
        source.close()
        path.unlink(missing_ok=True)
        log.info("moved the tracking records of %s to PostgreSQL", path)
