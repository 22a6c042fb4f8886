"""The first schema."""

from alembic import op
from sqlalchemy import BigInteger, Column, Integer, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "directory",
        Column("id", Integer, primary_key=True, autoincrement=False),
        Column("changes", BigInteger, nullable=False),
        Column("secret_keys", Text, nullable=False),
        Column("chain", Text, nullable=False),
    )
    op.create_table(
        "keys",
        Column("fingerprint", Text, primary_key=True),
        Column("name", Text, nullable=False, index=True),
        Column("kind", Text, nullable=False),
        Column("text", Text, nullable=False),
        Column("status", Text, nullable=False),
        Column("published", BigInteger, nullable=False),
        Column("expires", BigInteger, index=True),
        Column("succession", Text),
        Column("warned_days", Integer),
    )
    op.create_table(
        "holders",
        Column("name", Text, primary_key=True),
        Column("kind", Text, primary_key=True),
        Column("fingerprint", Text, nullable=False),
        Column("delivery", Text, nullable=False),
    )
    op.create_table(
        "enrolments",
        Column("fingerprint", Text, primary_key=True),
        Column("address", Text, nullable=False),
        Column("text", Text, nullable=False),
        Column("replaces", Text),
        Column("code_hash", Text),
        Column("wrong_codes", Integer, nullable=False),
        Column("expires", BigInteger, nullable=False, index=True),
    )
    op.create_table(
        "marks",
        Column("name", Text, nullable=False, index=True),
        Column("expires", BigInteger, nullable=False, index=True),
    )
    op.create_table(
        "partners",
        Column("domain", Text, primary_key=True),
        Column("url", Text, nullable=False),
        Column("fingerprint", Text, nullable=False),
        Column("ca", Text),
        Column("document", Text, nullable=False),
    )
    op.create_table(
        "audit",
        Column("change", BigInteger, primary_key=True, autoincrement=False),
        Column("position", Integer, primary_key=True, autoincrement=False),
        Column("time", BigInteger, nullable=False),
        Column("actor", Text, nullable=False),
        Column("action", Text, nullable=False),
        Column("name", Text, nullable=False, index=True),
        Column("detail", Text, nullable=False),
    )
