"""`twinseal open` for S/MIME mail."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO

from twinseal.errors import OpenFailedError
from twinseal.smime.errors import NoDecryptionKeyError, NotSmimeError
from twinseal.smime.pki.certificates import Identity
from twinseal.smime.pki.fetching import Fetcher
from twinseal.smime.pki.files import load_bundle
from twinseal.smime.pki.paths import is_intermediate
from twinseal.smime.pki.validation import Pin, TrustStore
from twinseal.smime.unwrapping import UnwrappedMessage, unwrap_to_spool
from twinseal.smime.verdict import compute_verdict
from twinseal.trust import Verdict


class SmimeOpener:
    def __init__(
        self,
        identities: Sequence[Identity],
        trusted_paths: Sequence[Path],
        allows_private_responders: bool,
    ) -> None:
        self.identities = identities
        self._trust = _load_trust_store(trusted_paths, identities, allows_private_responders)

    def unwrap_message(
        self, read_blocks: Callable[[], Iterable[bytes]], spool: IO[bytes]
    ) -> UnwrappedMessage:
        return unwrap_to_spool(read_blocks, spool, self.identities, self._trust.certificates)

    def compute_verdict(self, message: UnwrappedMessage) -> Verdict:
        verdict = compute_verdict(message, self._trust)
        if verdict.reason.endswith("has a private address"):
            return replace(verdict, reason=f"{verdict.reason}; allow it with --private-responders")
        return verdict

    def get_recovery_hint(self, error: OpenFailedError) -> str:
        if isinstance(error, NotSmimeError):
            return "give the whole .eml, or for sealed mail a Twinseal key"
        if not isinstance(error, NoDecryptionKeyError):
            return "ask the sender to send it again"
        if self.identities:
            return (
                "try the .p12 file of an earlier certificate, or send the sender your current one"
            )
        return "give your S/MIME key as --key FILE.p12"


def _load_trust_store(
    paths: Sequence[Path], identities: Sequence[Identity], allows_private_responders: bool
) -> TrustStore:
    bundles = list(map(load_bundle, paths))
    cache_home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    state_home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return TrustStore(
        [c for b in bundles for c in b.certificates if not is_intermediate(c, b.certificates)],
        intermediates=[certificate for bundle in bundles for certificate in bundle.certificates],
        pins=[Pin(identity.certificate, identity.chain) for identity in identities],
        crls=[crl for bundle in bundles for crl in bundle.crls],
        fetcher=Fetcher(
            Path(cache_home, "twinseal", "smime"),
            allows_private_addresses=allows_private_responders,
        ),
        revoked_directory=Path(state_home, "twinseal", "smime-revoked"),
    )
