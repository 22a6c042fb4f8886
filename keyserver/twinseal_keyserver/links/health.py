"""An examination of the link store, run by the key server itself for `twinseal check`."""

import re
import secrets
from dataclasses import dataclass

from twinseal_keyserver.errors import RequestError
from twinseal_keyserver.links.store import BlobState, LinkStore


@dataclass
class LinkStoreHealth:
    is_enabled: bool
    used_bytes: int
    quota_bytes: int
    free_bytes: int | None = None
    error: str = ""
    missing_count: int = 0  # blobs that active links need, and the storage lacks
    unknown_count: int = 0  # blobs in the storage that the database does not know


def examine_store(store: LinkStore) -> LinkStoreHealth:
    health = LinkStoreHealth(store.is_enabled, store.get_used_bytes(), store.quota_bytes)
    if not store.is_enabled:
        return health
    try:
        _probe_storage(store)
        health.free_bytes = store.storage.get_free_bytes()
        # Read on both sides of the listing, as blobs are added and deleted meanwhile.
        needed = store.list_blob_sizes(BlobState.STORED).keys()
        present = {
            id_ for id_ in store.storage.list_blob_ids() if re.fullmatch("[0-9a-f]{32}", id_)
        }
        still_needed = store.list_blob_sizes(BlobState.STORED).keys()
        health.missing_count = len((needed & still_needed) - present)
        health.unknown_count = len(present - store.list_blob_sizes(*BlobState).keys())
    except RequestError as error:
        health.error = str(error)
    return health


def _probe_storage(store: LinkStore) -> None:
    storage, blob_id, data = store.storage, f"probe-{secrets.token_hex(8)}", secrets.token_bytes(64)
    storage.write_part(blob_id, 0, data)
    try:
        if b"".join(storage.read_part(blob_id, 0, 1, len(data))) != data[1:]:
            raise RequestError(
                f"the link store {storage.name} returned other bytes than it was given"
            )
    finally:
        storage.delete_blob(blob_id)
