"""The table `[replies]` in keyserver.toml."""

from pydantic import Field

from twinseal import limits
from twinseal.config import HostPort, Settings


class ReplySettings(Settings):
    server: HostPort
    max_bytes: int = Field(default=25_000_000, ge=limits.MIB, le=500_000_000)
    per_code_hour: int = Field(default=20, ge=1)
