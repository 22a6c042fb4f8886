"""The console's sessions, and the indexes that its pages read."""

from alembic import op
from sqlalchemy import BigInteger, Column, Text

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.create_table(
        "console_sessions",
        Column("id", Text, primary_key=True),
        Column("identity", Text, nullable=False),
        Column("created", BigInteger, nullable=False),
        Column("used", BigInteger, nullable=False),
    )
    op.create_index("ix_audit_time", "audit", ["time", "change", "position"])
    for name in ("actor", "action"):
        op.create_index(f"ix_audit_{name}", "audit", [name, "time", "change", "position"])
    op.create_index("ix_keys_state", "keys", ["status", "kind", "name", "expires"])
    for name in ("conflict", "expires"):
        op.create_index(f"ix_openpgp_keys_{name}", "openpgp_keys", [name])
