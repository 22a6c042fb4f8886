"""Access codes, and an index for the reader's list of compromised keys."""

from alembic import op
from sqlalchemy import Boolean, Column, Text

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "access_codes",
        Column("handle", Text, primary_key=True),
        Column("domain", Text, nullable=False),
        Column("sender", Text, nullable=False),
        Column("recipient", Text, nullable=False),
        Column("secret", Text, nullable=False),
        Column("told", Boolean, nullable=False),
        Column("cancelled", Boolean, nullable=False),
    )
    op.create_index("ix_access_codes_pair", "access_codes", ["sender", "recipient"])
    op.create_index("ix_keys_status", "keys", ["status"])
