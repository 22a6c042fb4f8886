"""The tracking tables. A change here needs a migration; a test compares the two.

`messages` holds the events. `records` and `counts` are derived from them, for searches and charts.
"""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    text,
)

INDEX_BITS = 20  # a record's id is its message's key, followed by the index of its story
IS_UNDELIVERED = text("status <> 'delivered'")  # a literal, so that the partial index applies
_Key = BigInteger().with_variant(Integer, "sqlite")  # SQLite's rowid

metadata = MetaData()

# Alembic's table.
version = Table("tracking_version", MetaData(), Column("version_num", Text, primary_key=True))

# One row. Every tracking write updates it first, which serializes them across nodes.
state = Table(
    "tracking_state",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("created", Double, nullable=False),
    Column("last_message_key", BigInteger, nullable=False),
)

# A message and all of its copies.
messages = Table(
    "tracking_messages",
    metadata,
    Column("key", _Key, primary_key=True, autoincrement=False),
    Column("updated", Double, nullable=False, index=True),  # the time of the latest event
    Column("evaluated", Double, nullable=False),  # when its records were derived
    Column("record_count", Integer, nullable=False),
    Column("events", Text, nullable=False),  # JSON
)

queue_ids = Table(
    "tracking_queue_ids",
    metadata,
    Column("queue_id", Text, primary_key=True),
    Column("message_key", BigInteger, nullable=False, index=True),
    Column("time", Double, nullable=False),
    sqlite_with_rowid=False,
)

_REQUIRED = ("sender", "sender_domain", "recipient", "recipient_domain", "message_id", "treatment")
# NULL unless they differ from the sender's and the recipient's.
_OPTIONAL = ("author", "author_domain", "original", "original_domain")


def _create_partial_index(name: str, condition: str, *columns: str) -> Index:
    where = text(condition)
    return Index(
        f"ix_tracking_records_{name}", *columns, sqlite_where=where, postgresql_where=where
    )


# One row for each story.
records = Table(
    "tracking_records",
    metadata,
    Column("id", _Key, primary_key=True, autoincrement=False),
    Column("time", BigInteger, nullable=False, index=True),  # milliseconds
    Column("status", Text, nullable=False),
    Column("direction", Text, nullable=False),
    *(Column(name, Text, nullable=False) for name in _REQUIRED),
    *(Column(name, Text) for name in _OPTIONAL),
    Column("mail_server", Text),  # this and `queue_id` are NULL unless it is in a queue
    Column("queue_id", Text),
    *(Index(f"ix_tracking_records_{name}", name, "time") for name in _REQUIRED),
    *(_create_partial_index(name, f"{name} IS NOT NULL", name, "time") for name in _OPTIONAL),
    _create_partial_index("status", IS_UNDELIVERED.text, "status", "time"),
    _create_partial_index("waiting", "mail_server IS NOT NULL", "time"),
)

# The number of records in each hour. A domain is "" unless it is one of the site's.
counts = Table(
    "tracking_counts",
    metadata,
    Column("hour", BigInteger, primary_key=True, autoincrement=False),
    Column("direction", Text, primary_key=True),
    Column("treatment", Text, primary_key=True),
    Column("status", Text, primary_key=True),
    Column("sender_domain", Text, primary_key=True),
    Column("recipient_domain", Text, primary_key=True),
    Column("total", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

# Each worker process of a gateway, and each mail server's tracker.
reporters = Table(
    "tracking_reporters",
    metadata,
    Column("id", Text, primary_key=True),
    Column("node", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("version", Text, nullable=False),
    Column("started", Double, nullable=False),
    Column("last_seen", Double, nullable=False),
    Column("is_stopped", Boolean, nullable=False),
    Column("error", Text, nullable=False),
    Column("log_position", Text, nullable=False),
)

gaps = Table(
    "tracking_gaps",
    metadata,
    Column("node", Text, primary_key=True),
    Column("start", Double, primary_key=True),
    Column("end", Double, nullable=False),
    Column("cause", Text, nullable=False),
)

# An admin's requests, until the mail server's tracker fetches them.
retries = Table(
    "tracking_retries",
    metadata,
    Column("node", Text, primary_key=True),
    Column("queue_id", Text, primary_key=True),
)
