"""Stored containers, and each recipient's link to one."""

from alembic import op
from sqlalchemy import BigInteger, Column, Text

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "link_blobs",
        Column("id", Text, primary_key=True),
        Column("domain", Text, nullable=False),
        Column("sender", Text, nullable=False, index=True),
        Column("login", Text, nullable=False, index=True),
        Column("message_id", Text, nullable=False, index=True),
        Column("size", BigInteger, nullable=False),
        Column("state", Text, nullable=False),
        Column("created", BigInteger, nullable=False, index=True),
        Column("deadline", BigInteger, nullable=False),
        Column("sender_token", Text, nullable=False, index=True),
        Column("notice_due", BigInteger, index=True),
    )
    op.create_index("ix_link_blobs_deadline", "link_blobs", ["state", "deadline"])
    op.create_table(
        "links",
        Column("reference", Text, primary_key=True),
        Column("blob_id", Text, nullable=False, index=True),
        Column("recipient", Text, nullable=False),
        Column("state", Text, nullable=False),
        Column("expires", BigInteger, nullable=False),
        Column("fetched", BigInteger),
        Column("ended", BigInteger),
        Column("notice_due", BigInteger, index=True),
    )
    op.create_index("ix_links_expiry", "links", ["state", "expires"])
