"""Replies from the browser reader."""

from alembic import op
from sqlalchemy import Boolean, Column, Text, false

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("access_codes", Column("holder", Text, nullable=False, server_default=""))
    op.add_column(
        "access_codes", Column("has_replied", Boolean, nullable=False, server_default=false())
    )
    op.create_index("ix_access_codes_holder", "access_codes", ["holder"])
    op.create_table(
        "reply_recipients",
        Column("handle", Text, primary_key=True),
        Column("address", Text, primary_key=True),
    )
