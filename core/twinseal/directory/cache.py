"""A directory client with an on-disk document cache, for offline reading and fast restarts."""

import json
import os
from contextlib import suppress
from pathlib import Path

from twinseal.directory.client import DirectoryClient, LookupCounter
from twinseal.directory.pin import Pin
from twinseal.directory.revocations import RevocationStore, load_user_revocations
from twinseal.errors import LookupFailedError
from twinseal.io.output import open_atomic_file
from twinseal.keys.jose import Json
from twinseal.keys.public import PublicKey
from twinseal.trust import (
    DirectoryTrust,
    ReplyCertificate,
    RetiredStatus,
    TrustResolver,
    TrustStatus,
)


def create_cached_client(
    cache_directory: Path,
    pin: Pin,
    count_lookup: LookupCounter = lambda _result: None,
    revocations: RevocationStore | None = None,
) -> DirectoryClient:
    """The cached document is verified like a response. An unusable cache file is ignored."""
    path, cached_document = cache_directory / f"directory-{pin.fingerprint[:32]}.json", None
    with suppress(OSError, ValueError):
        cached_document = json.loads(path.read_bytes())

    def save_document(document: Json) -> None:
        with suppress(OSError):
            cache_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open_atomic_file(path) as file:
                file.write(json.dumps(document).encode())

    revocations = revocations or RevocationStore(cache_directory / "revocations")
    return DirectoryClient(
        pin,
        cached_document=cached_document,
        save_document=save_document,
        count_lookup=count_lookup,
        revocations=revocations,
    )


def create_user_client(pin: Pin) -> DirectoryClient:
    cache_home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return create_cached_client(
        Path(cache_home, "twinseal"), pin, revocations=load_user_revocations()
    )


def create_reader_trust(directory: DirectoryClient, pinned: TrustResolver) -> TrustResolver:
    """Resolve trust from `directory`, then `pinned`; offline, from certificates and `pinned`.

    A recorded revocation overrides all of them.
    """
    is_online, is_fresh = True, False

    def get_trust_status(signer: PublicKey) -> TrustStatus | RetiredStatus:
        nonlocal is_online, is_fresh
        if is_online:
            try:
                status = directory.get_trust_status(signer)
                if status is TrustStatus.UNKNOWN and not is_fresh:
                    directory.refresh_document()  # the signer's domain may be a new partner
                    status, is_fresh = directory.get_trust_status(signer), True
                return pinned(signer) if status is TrustStatus.UNKNOWN else status
            except LookupFailedError:
                is_online = False
        is_certified = (
            directory.cached_document is not None
            and directory.cached_document.certifies_key(signer)
        )
        is_known = is_certified or pinned(signer) is TrustStatus.TRUSTED
        return TrustStatus.TRUSTED_OFFLINE if is_known else TrustStatus.UNKNOWN

    def may_send_as(signer_name: str, author: str) -> bool | None:
        from twinseal.directory.accounts import fetch_send_as_right  # most mail does not need it

        with suppress(LookupFailedError):
            return fetch_send_as_right(directory, signer_name, author) if is_online else None
        return None

    def find_author_end(signer: PublicKey, author: str) -> int | None:
        document = directory.cached_document
        return document.find_author_end(signer, author) if document else None

    def find_reply_certificate(signer: PublicKey) -> ReplyCertificate | None:
        from twinseal.directory.replies import verify_reply_certificate

        with suppress(LookupFailedError):
            return verify_reply_certificate(directory, signer)
        return None

    get_status = directory.revocations.restrict_trust(get_trust_status)
    return DirectoryTrust(get_status, may_send_as, find_author_end, find_reply_certificate)
