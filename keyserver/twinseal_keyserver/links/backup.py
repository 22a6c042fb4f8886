"""Copying the ciphertext of active links out of the storage, and back into it."""

from collections.abc import Callable, Iterator

from twinseal_keyserver.errors import UnavailableError
from twinseal_keyserver.links.store import BlobState, LinkStore
from twinseal_keyserver.links.uploads import compute_part_sizes
from twinseal_keyserver.settings import KeyServerSettings
from twinseal_keyserver.storage.backup import BackupError
from twinseal_keyserver.storage.database import Database


def read_stored_parts(settings: KeyServerSettings) -> Iterator[tuple[str, bytes]]:
    """Yield each part's name, BLOB/INDEX, and its bytes."""
    store = LinkStore(Database(settings.database_url), settings.links)
    for blob_id, size in store.list_blob_sizes(BlobState.STORED).items():
        try:
            for index, part_size in compute_part_sizes(size).items():
                blocks = store.storage.read_part(blob_id, index, 0, part_size)
                yield f"{blob_id}/{index}", b"".join(blocks)
        except UnavailableError as error:
            if blob_id in store.list_blob_sizes(BlobState.STORED):  # else it has just ended
                raise BackupError(f"{error}; repair it, or add --without-links") from None


def restore_stored_parts(
    settings: KeyServerSettings, read_part: Callable[[str], bytes | None]
) -> None:
    """Write the parts that the links in the database need and the storage lacks."""
    store = LinkStore(Database(settings.database_url), settings.links)
    blob_sizes = store.list_blob_sizes(BlobState.STORED)
    store.database.engine.dispose()  # or SQLite would leave files that belong to this account
    for blob_id, size in blob_sizes.items():
        present = store.storage.list_part_sizes(blob_id)
        for index, part_size in compute_part_sizes(size).items():
            if present.get(index) != part_size and (data := read_part(f"{blob_id}/{index}")):
                store.storage.write_part(blob_id, index, data)
