"""A key server whose tracking store holds a month of a large site's mail.

The store's writer takes hours for millions of records. So each kind of message is derived once, by
the store's own code, and then copied with other addresses, ids and times.
"""

import os
import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection, MetaData, Table, select

from twinseal.tracking.events import REINJECTED, Event, EventKind
from twinseal_deploy.site.files import parse_toml
from twinseal_deploy.site.init import create_site
from twinseal_deploy.site.model import Site
from twinseal_keyserver.settings import KeyServerSettings
from twinseal_keyserver.tracking import schema
from twinseal_keyserver.tracking.database import TrackingDatabase
from twinseal_keyserver.tracking.paths import build_paths
from twinseal_keyserver.tracking.stories import build_story
from twinseal_keyserver.tracking.writer import build_record, encode_events, get_count_key
from twinseal_sandbox.programs import allocate_endpoint, create_site_daemon
from twinseal_sandbox.servers.postgres import start_postgres

# If set, a directory in which the filled databases are kept for the next run.
DATA_VARIABLE = "TWINSEAL_BENCH_TRACKING_DATA"
DOMAINS = ("a.test", "second.test", "small.test")
BULK_SENDER = "noreply@a.test"  # sends a tenth of the outgoing mail
USER_COUNT, PARTNER_COUNT = 20_000, 200_000
_PERIOD_SECONDS = 28 * 86400
_TEMPLATE_TIME = 1_111_111_110
_WAITING_SHARE = 0.005  # the latest part of the mail, of which some is still deferred
_BATCH_MESSAGES = 20_000
_REPLIES = {
    "delivered": "250 2.0.0 OK 1736341234 d9443c01a7336-21a918a5c1dsi123456 - gsmtp",
    "bounced": "SMTP error from remote mail server after RCPT TO: 550 5.1.1 No such user",
    "deferred": "SMTP error from remote mail server after RCPT TO: 451 4.7.1 Greylisted",
}


class MessageShape(NamedTuple):
    origin: str
    treatment: str
    status: str = "delivered"
    recipient_count: int = 1


_SHAPE_WEIGHTS = {
    MessageShape("inbound", "relayed"): 34,
    MessageShape("inbound", "relayed", recipient_count=3): 8,
    MessageShape("inbound", "opened"): 8,
    MessageShape("submitted", "sealed"): 10,
    MessageShape("submitted", "sealed", recipient_count=4): 5,
    MessageShape("submitted", "tls", recipient_count=2): 20,
    MessageShape("submitted", "openpgp"): 5,
    MessageShape("submitted", "smime"): 4,
    MessageShape("submitted", "code"): 3,
    MessageShape("submitted", "tls", "bounced"): 2,
    MessageShape("submitted", "none", "refused"): 1,
}
_DEFERRED_SHAPE = MessageShape("submitted", "tls", "deferred")


def build_user_address(index: int) -> str:
    return f"user{index}@{DOMAINS[(index % 5 == 0) + (index % 500 == 0)]}"


def build_partner_address(index: int) -> str:
    return f"contact{index}@partner{index % 5000}.example"


def build_message_id(key: int) -> str:
    return f"{key * 0x9E3779B97F4A7C15 % 2**64:016x}.{key}@mail.example"


def build_message_events(
    shape: MessageShape, now: float, name: str, message_id: str, sender: str, to: Sequence[str]
) -> list[Event]:
    """As Exim and a gateway report them. The queue ids start with `name`."""
    first_id, copy_id = f"{name}-A", f"{name}-B"
    received = Event(EventKind.RECEIVED, now + 0.001, first_id, "mail", "", "", "[192.0.2.7]")
    received = received._replace(sender=sender, message_id=message_id)
    events = [received, Event(EventKind.COMPLETED, now + 0.051, first_id, "mail")]
    for recipient in to:
        result = received._replace(
            kind=EventKind.PROCESSED,
            time=now + 0.021,
            node="gateway",
            recipient=recipient,
            remote_host="",
            origin=shape.origin,
            login=sender if shape.origin == "submitted" else "",
            author=sender,
            treatment=shape.treatment,
            key_fingerprint="c0ffee42" * 8 if shape.treatment == "sealed" else "",
            rule="default rule 2 (everyone else)",
        )
        if shape.status == "refused":
            events.append(result._replace(reply="550 5.7.1 Not sent, as there is no key"))
            continue
        attempt = ("mail", recipient, _REPLIES[shape.status], "mx.example [198.51.100.25]")
        events += [
            result._replace(reply=f"250 OK id={copy_id}", next_queue_id=copy_id),
            Event(EventKind.FILTERED, now + 0.041, first_id, "mail", recipient),
            Event(EventKind(shape.status), now + 0.301, copy_id, *attempt),
        ]
    if shape.status != "refused":
        events.append(received._replace(queue_id=copy_id, remote_host="", origin=REINJECTED))
    if shape.status in ("delivered", "bounced"):
        events.append(Event(EventKind.COMPLETED, now + 0.311, copy_id, "mail"))
    return events


def _build_template(shape: MessageShape) -> tuple[str, list[dict[str, Any]]]:
    """The format string of the events, and the records."""
    to = [f"{{{4 + index}}}" for index in range(shape.recipient_count)]
    events = build_message_events(shape, _TEMPLATE_TIME, "{1}", "{2}", "{3}", to)
    stories = (build_story(0, path, DOMAINS, _TEMPLATE_TIME) for path in build_paths(events))
    records = [build_record(story, index) for index, story in enumerate(stories)]
    return encode_events(events).replace(str(_TEMPLATE_TIME), "{0}"), records


def _generate_messages(record_count: int) -> Iterator[tuple[tuple[Any, ...], list[dict[str, Any]]]]:
    """Each message's row, and its records."""
    generator, start = random.Random(1), time.time() - _PERIOD_SECONDS
    templates = {each: _build_template(each) for each in (*_SHAPE_WEIGHTS, _DEFERRED_SHAPE)}
    shapes = [shape for shape, weight in _SHAPE_WEIGHTS.items() for _ in range(weight)]
    key = done_count = 0
    while done_count < record_count:
        key, progress = key + 1, done_count / record_count
        is_deferred = progress > 1 - _WAITING_SHARE and key % 8 == 0
        shape = _DEFERRED_SHAPE if is_deferred else generator.choice(shapes)
        user, partner = generator.randrange(USER_COUNT), generator.randrange(PARTNER_COUNT)
        offsets = range(shape.recipient_count)
        if shape.origin == "inbound":
            sender = build_partner_address(partner)
            to = [build_user_address(user + each) for each in offsets]
        else:
            sender = BULK_SENDER if key % 10 == 0 else build_user_address(user)
            to = [build_partner_address(partner + each) for each in offsets]
        to.sort()  # as the store orders simultaneous events
        now, message_id = int(start + progress * _PERIOD_SECONDS), build_message_id(key)
        text, template_records = templates[shape]
        shared = {"time": now * 1000 + 1, "message_id": message_id, "sender": sender}
        shared["sender_domain"] = sender.partition("@")[2]
        records = [
            record
            | shared
            | {"id": key << schema.INDEX_BITS | index, "recipient": to[index]}
            | {"recipient_domain": to[index].partition("@")[2]}
            | {"queue_id": f"{key:010d}-B" if is_deferred else None}
            for index, record in enumerate(template_records)
        ]
        events = text.format(now, f"{key:010d}", message_id, sender, *to)
        yield (key, now + 0.311, now + 1, len(records), events), records
        done_count += len(records)


def fill_store(database: TrackingDatabase, record_count: int) -> None:
    """Fill an empty store. One that has been filled before is left as it is."""
    with database.begin_write() as connection:
        if connection.scalar(select(schema.state.c.last_message_key)):
            return
        indexes = [index for table in schema.metadata.tables.values() for index in table.indexes]
        for index in indexes:
            index.drop(connection)
        counts: Counter[tuple[Any, ...]] = Counter()
        for batch in batched(_generate_messages(record_count), _BATCH_MESSAGES, strict=False):
            records = [each for _, message_records in batch for each in message_records]
            counts.update(get_count_key(each, DOMAINS) for each in records)
            columns = [each.name for each in schema.records.columns]
            _copy_rows(connection, schema.messages, [row for row, _ in batch])
            _copy_rows(connection, schema.records, [[r[c] for c in columns] for r in records])
            ids = [(f"{row[0]:010d}-{end}", *row[:2]) for row, _ in batch for end in "AB"]
            _copy_rows(connection, schema.queue_ids, ids)
        _copy_rows(connection, schema.counts, [(*key, total) for key, total in counts.items()])
        for index in indexes:
            index.create(connection)
        state = {"last_message_key": batch[-1][0][0], "created": time.time() - _PERIOD_SECONDS}
        connection.execute(schema.state.update().values(state))
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql("ANALYZE")  # as autovacuum would


def _copy_rows(connection: Connection, table: Table, rows: Sequence[Sequence[Any]]) -> None:
    cursor: Any = connection.connection.cursor()
    if connection.dialect.name == "sqlite":
        placeholders = ",".join("?" * len(table.columns))
        cursor.executemany(f"INSERT INTO {table.name} VALUES ({placeholders})", rows)
        return
    with cursor.copy(f"COPY {table.name} FROM STDIN") as copy:
        for row in rows:
            copy.write_row(row)


@contextmanager
def start_filled_server(
    directory: Path, record_count: int, *, use_postgresql: bool, **settings: object
) -> Iterator[Site]:
    """Run a key server for `DOMAINS`, with `settings` added to its configuration."""
    ports = {name: allocate_endpoint() for name in ("keyserver", "keyserver_metrics")}
    site = Site(directory, DOMAINS[0], "localhost", workers=None, **ports)  # type: ignore[arg-type]
    create_site(site, None)
    data = Path(os.environ.get(DATA_VARIABLE) or directory.parent).absolute()
    config_path = directory / "keyserver.toml"
    config = parse_toml(config_path)
    config.update({"domains": list(DOMAINS), "lookups_per_client_hour": 10**9, **settings})
    with ExitStack() as stack:
        if use_postgresql:
            postgres = stack.enter_context(start_postgres(data / f"tracking-{record_count}.pg"))
            config["database"] = f"{postgres.url}/postgres"
        else:
            (file := data / f"tracking-{record_count}.db").touch()
            (directory / "keyserver.db.tracking").symlink_to(file)
        config_path.write_text(config.as_string())
        database = TrackingDatabase(KeyServerSettings.load(config_path).tracking_url)
        fill_store(database, record_count)
        _drop_earlier_directory(database)
        database.close()
        daemon = create_site_daemon("keyserver", site, site.keyserver)
        stack.callback(daemon.stop)
        daemon.start()
        yield site


def _drop_earlier_directory(database: TrackingDatabase) -> None:
    """A kept PostgreSQL database has the keys of an earlier run's site."""
    with database.begin_write() as connection:
        metadata = MetaData()
        metadata.reflect(connection, only=lambda name, _: not name.startswith("tracking_"))
        metadata.drop_all(connection)
