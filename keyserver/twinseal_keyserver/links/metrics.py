"""The link store's metrics."""

from collections.abc import Iterator

from prometheus_client import Counter
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import func, select
from sqlalchemy.exc import OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from twinseal.directory.links import LinkState
from twinseal_keyserver.links.store import LinkStore
from twinseal_keyserver.storage.schema import links

TRANSFERRED_BYTES = Counter(
    "twinseal_link_transferred_bytes", "Ciphertext uploaded and downloaded.", ["direction"]
)


class LinkStoreCollector(Collector):
    def __init__(self, store: LinkStore) -> None:
        self._store = store

    def collect(self) -> Iterator[GaugeMetricFamily]:
        fetched_count = func.count(links.c.fetched).label("fetched")
        query = select(links.c.state, func.count().label("total"), fetched_count)
        try:
            used_bytes = self._store.get_used_bytes()
            rows = self._store.database.fetch_all(query.group_by(links.c.state))
        except OperationalError, PoolTimeoutError:
            return
        yield GaugeMetricFamily(
            "twinseal_link_store_used_bytes", "Stored and reserved ciphertext.", used_bytes
        )
        yield GaugeMetricFamily(
            "twinseal_link_store_quota_bytes", "The setting quota_bytes.", self._store.quota_bytes
        )
        counts = {row.state: (row.total, row.fetched) for row in rows}
        family = GaugeMetricFamily(
            "twinseal_links", "Links that are on record.", labels=["state", "fetched"]
        )
        for state in LinkState:
            total, fetched = counts.get(state, (0, 0))
            family.add_metric([state, "yes"], fetched)
            family.add_metric([state, "no"], total - fetched)
        yield family
