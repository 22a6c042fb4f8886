"""Caching of Web Key Directory lookups, and classification of their failures."""

import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from cachetools import TLRUCache

from twinseal.address import get_domain
from twinseal.errors import BadKeyError, LookupFailedError
from twinseal.io.remote_calls import RemoteCalls
from twinseal_gateway.methods.openpgp.mirror import Mirror
from twinseal_gateway.methods.openpgp.wkd import Wkd, WkdError, WkdRefusedError, WkdUnavailableError

_RESPONSE_TTL_SECONDS = 3600
_REFUSAL_TTL_SECONDS = 60  # the web server may only be restarting
_MAX_CACHE_ENTRIES = 4096

# A string is the reason why a published key cannot be stored.
type WkdResult = str | LookupFailedError | None


class _CacheEntry(NamedTuple):
    key_error: str | None
    ttl_seconds: int


class WkdLookups:
    def __init__(self, wkd: Wkd, mirror: Mirror, store_key: Callable[[str, bytes], None]) -> None:
        self._wkd = wkd
        self._mirror = mirror
        self._store_key = store_key
        self._remote_calls = RemoteCalls()
        self._cache: TLRUCache[str, _CacheEntry, float] = TLRUCache(
            _MAX_CACHE_ENTRIES, lambda _address, entry, now: now + entry.ttl_seconds
        )
        self._lock = threading.Lock()

    def look_up_keys(self, addresses: Iterable[str]) -> dict[str, WkdResult]:
        """Pass each key that is found to `store_key` before returning."""
        results, requests = dict[str, WkdResult](), {}
        for address in addresses:
            with self._lock:
                entry = self._cache.get(address)
            results[address] = entry.key_error if entry else None
            if entry is None:
                requests[address] = get_domain(address), partial(self._fetch_key, address)
        for address, result in self._remote_calls.run_calls(requests).items():
            results[address] = result
            if isinstance(result, WkdError) and not self._mirror.has_wkd_key(get_domain(address)):
                results[address] = WkdUnavailableError(str(result))
        return results

    def _fetch_key(self, address: str) -> str | None:
        key_error, ttl_seconds = None, _RESPONSE_TTL_SECONDS
        try:
            if data := self._wkd.fetch_key(address):
                self._mirror.add_wkd_address(address)
                self._store_key(address, data)
        except WkdRefusedError:
            if self._mirror.has_wkd_key(get_domain(address)):
                raise
            ttl_seconds = _REFUSAL_TTL_SECONDS
        except BadKeyError as error:
            key_error = f"in their Web Key Directory is unusable: {error}"
        with self._lock:
            self._cache[address] = _CacheEntry(key_error, ttl_seconds)
        return key_error
