"""The key server's metrics, other than the latencies that clients report."""

import time
from collections.abc import Iterator
from functools import cache

from prometheus_client import Counter
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import func, or_, select
from sqlalchemy.exc import OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from twinseal.directory.statements import KeyStatus
from twinseal.keys.public import Kind
from twinseal.keys.secret import DAY_SECONDS
from twinseal.service.metrics import KeyExpiryCollector
from twinseal_keyserver.directory.partner_expiry import find_earliest_expiries
from twinseal_keyserver.storage.database import Database
from twinseal_keyserver.storage.schema import keys
from twinseal_keyserver.stores.accounts import AccountStore

_ANSWERS = Counter("twinseal_answers", "Addresses asked for, by the answer.", ["status"])
_REPLIES = Counter("twinseal_replies", "Uploads from code holders, by result.", ["result"])
SIGN_INS = Counter("twinseal_console_sign_ins", "Sign-ins to the console, by result.", ["result"])


@cache
def get_reply_counter(result: str) -> Counter:
    return _REPLIES.labels(result)


@cache
def get_response_counter(status: str) -> Counter:
    return _ANSWERS.labels(status)


def create_key_expiry_collector(database: Database) -> KeyExpiryCollector:
    def read_remaining_days() -> dict[str, float]:
        now = time.time()
        # Exclude expired person keys, which would mask those that can still be renewed.
        is_relevant = or_(keys.c.kind != Kind.PERSON, keys.c.expires > int(now))
        query = (
            select(keys.c.kind, func.min(keys.c.expires).label("end"))
            .where(keys.c.status == KeyStatus.CURRENT, keys.c.expires.is_not(None), is_relevant)
            .group_by(keys.c.kind)
        )
        try:
            ends = {row.kind: row.end for row in database.fetch_all(query)}
            ends |= find_earliest_expiries(database)
            return {kind: (end - now) / DAY_SECONDS for kind, end in ends.items()}
        except OperationalError, PoolTimeoutError:
            return {}  # the other metrics are needed most when the database is unavailable

    return KeyExpiryCollector(read_remaining_days)


class LdapSyncCollector(Collector):
    def __init__(self, database: Database, interval_seconds: int) -> None:
        self._store = AccountStore(database)
        self._interval_seconds = interval_seconds

    def collect(self) -> Iterator[GaugeMetricFamily]:
        try:
            status = self._store.get_status()
        except OperationalError, PoolTimeoutError:
            return
        gauges: dict[str, tuple[str, float]] = {
            "failed": ("1 if the latest LDAP synchronization failed.", int(bool(status.error))),
            "interval_seconds": ("Its interval, or 0 with no schedule.", self._interval_seconds),
        }
        if status.succeeded:
            age_seconds = time.time() - status.succeeded
            gauges["age_seconds"] = ("Time since the last successful one.", age_seconds)
        for name, (help_text, value) in gauges.items():
            yield GaugeMetricFamily(f"twinseal_ldap_sync_{name}", help_text, value)
