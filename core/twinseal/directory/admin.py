"""The client of the key server's admin API."""

from collections.abc import Iterator, Sequence
from itertools import batched
from urllib.parse import urlencode

from twinseal import limits
from twinseal.directory.client import DirectoryClient
from twinseal.directory.pin import Pin
from twinseal.directory.settings import AdminSettings
from twinseal.directory.signed import SignedTransport
from twinseal.directory.transport import Transport
from twinseal.keys.jose import Json
from twinseal.keys.public import PublicKey

# The largest ordinary key is under 8 KiB, and a request may be 1 MiB.
_IMPORT_BATCH_SIZE = limits.MIB // (10 * limits.KIB)


class AdminClient:
    def __init__(self, settings: AdminSettings) -> None:
        self.pin = settings.load_pin()
        transport = Transport(self.pin.url, self.pin.ca, settings.token, timeout=60)
        self._transport = SignedTransport(DirectoryClient(self.pin), transport)

    def post_update(self, path: str, **body: object) -> Json:
        return self._transport.post_update(f"/v1/admin/{path}", body)

    def list_items(self, path: str, **query: object) -> list[Json]:
        query_string = urlencode(
            {name: value for name, value in query.items() if value not in (None, "")}
        )
        return list(self._transport.get_json(f"/v1/admin/{path}?{query_string}")["items"])

    def list_key_records(self, name: str | None = None) -> Iterator[Json]:
        after = None
        while page := self.list_items("keys", name=name, after=after):
            yield from page
            after = page[-1]["fingerprint"]

    def list_audit_entries(self, name: str | None = None, **filters: object) -> Iterator[Json]:
        offset = 0
        while page := self.list_items("audit", name=name, offset=offset, **filters):
            yield from page
            offset += len(page)

    def import_keys(self, keys: Sequence[PublicKey], *, replace: bool = False) -> Iterator[str]:
        """Import `keys`, and yield the fingerprints of the new ones. Safe to retry."""
        for batch in batched([key.token for key in keys], _IMPORT_BATCH_SIZE, strict=False):
            yield from self.post_update("imports", keys=batch, replace=replace)["fingerprints"]

    def add_partner(self, domain: str, pin: Pin) -> None:
        self.post_update(
            "partners/additions", domain=domain, url=pin.url, fingerprint=pin.fingerprint, ca=pin.ca
        )
