"""OpenPGP keys."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "openpgp_keys",
        Column("address", Text, primary_key=True),
        Column("fingerprint", Text, nullable=False),
        Column("source", Text, nullable=False),
        Column("public", Text, nullable=False),
        Column("secret", Text, nullable=False),
        Column("mutual", Boolean, nullable=False),
        Column("seen", BigInteger, nullable=False),
        Column("digest", Text, nullable=False),
        Column("conflict", Text),
        Column("wkd", Text, index=True),
        Column("change", BigInteger, nullable=False, index=True),
    )
