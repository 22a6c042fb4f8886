"""The tracking tables."""

import time

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Text, text

revision = "t0001"
down_revision = None

_Key = BigInteger().with_variant(Integer, "sqlite")
_REQUIRED = ("sender", "sender_domain", "recipient", "recipient_domain", "message_id", "treatment")
_OPTIONAL = ("author", "author_domain", "original", "original_domain")


def upgrade() -> None:
    state = op.create_table(
        "tracking_state",
        Column("id", Integer, primary_key=True, autoincrement=False),
        Column("created", Double, nullable=False),
        Column("last_message_key", BigInteger, nullable=False),
    )
    op.bulk_insert(state, [{"id": 1, "created": time.time(), "last_message_key": 0}])
    op.create_table(
        "tracking_messages",
        Column("key", _Key, primary_key=True, autoincrement=False),
        Column("updated", Double, nullable=False, index=True),
        Column("evaluated", Double, nullable=False),
        Column("record_count", Integer, nullable=False),
        Column("events", Text, nullable=False),
    )
    op.create_table(
        "tracking_queue_ids",
        Column("queue_id", Text, primary_key=True),
        Column("message_key", BigInteger, nullable=False, index=True),
        Column("time", Double, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "tracking_records",
        Column("id", _Key, primary_key=True, autoincrement=False),
        Column("time", BigInteger, nullable=False, index=True),
        *(Column(name, Text, nullable=False) for name in ("status", "direction", *_REQUIRED)),
        *(Column(name, Text) for name in (*_OPTIONAL, "mail_server", "queue_id")),
    )
    for name in _REQUIRED:
        op.create_index(f"ix_tracking_records_{name}", "tracking_records", [name, "time"])
    for name, condition, columns in (
        *((name, f"{name} IS NOT NULL", [name, "time"]) for name in _OPTIONAL),
        ("status", "status <> 'delivered'", ["status", "time"]),
        ("waiting", "mail_server IS NOT NULL", ["time"]),
    ):
        op.create_index(
            f"ix_tracking_records_{name}",
            "tracking_records",
            columns,
            sqlite_where=text(condition),
            postgresql_where=text(condition),
        )
    op.create_table(
        "tracking_counts",
        Column("hour", BigInteger, primary_key=True, autoincrement=False),
        *(
            Column(name, Text, primary_key=True)
            for name in ("direction", "treatment", "status", "sender_domain", "recipient_domain")
        ),
        Column("total", BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "tracking_reporters",
        Column("id", Text, primary_key=True),
        *(Column(name, Text, nullable=False) for name in ("node", "role", "version")),
        Column("started", Double, nullable=False),
        Column("last_seen", Double, nullable=False),
        Column("is_stopped", Boolean, nullable=False),
        Column("error", Text, nullable=False),
        Column("log_position", Text, nullable=False),
    )
    op.create_table(
        "tracking_gaps",
        Column("node", Text, primary_key=True),
        Column("start", Double, primary_key=True),
        Column("end", Double, nullable=False),
        Column("cause", Text, nullable=False),
    )
    op.create_table(
        "tracking_retries",
        Column("node", Text, primary_key=True),
        Column("queue_id", Text, primary_key=True),
    )
