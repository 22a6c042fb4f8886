"""A persistent record of compromised and retired signers. A revocation is never undone."""

import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from twinseal.address import get_domain
from twinseal.digest import compute_sha256
from twinseal.io.output import write_file
from twinseal.keys.public import PublicKey
from twinseal.trust import RetiredStatus, TrustResolver, TrustStatus

_COMPROMISED = "compromised"


class RevocationStore:
    """Stores one empty marker file per event, so processes can share `directory` without locks.

    Markers are keyed by fingerprint and domain: a partner can revoke only its own domain's keys.
    """

    def __init__(self, directory: Path | None = None) -> None:
        self._directory = directory
        self._unsaved: dict[str, set[str]] = {}

    def is_compromised(self, fingerprint: str, domain: str) -> bool:
        name = _get_entry_name(fingerprint, domain)
        if self._directory:
            try:  # every look-up comes here, and a `Path` would cost more than the system call
                os.stat(f"{self._directory}/{name}/{_COMPROMISED}")
                return True
            except FileNotFoundError, NotADirectoryError:
                pass
        return _COMPROMISED in self._unsaved.get(name, ())

    def get_end_time(self, fingerprint: str, domain: str) -> int | None:
        """Return the earliest recorded retirement time, or None."""
        markers = self._read_markers(fingerprint, domain)
        return min((int(marker) for marker in markers if marker.isdecimal()), default=None)

    def record_compromise(self, fingerprint: str, domain: str) -> None:
        if not self.is_compromised(fingerprint, domain):
            self._write_marker(fingerprint, domain, _COMPROMISED)

    def record_retirement(self, fingerprint: str, domain: str, ended: int) -> None:
        recorded = self.get_end_time(fingerprint, domain)
        if recorded is None or ended < recorded:
            self._write_marker(fingerprint, domain, str(ended))

    def restrict_trust(self, trust: TrustResolver) -> TrustResolver:
        """Wrap `trust` so that a recorded revocation overrides its result."""

        def get_trust_status(signer: PublicKey) -> TrustStatus | RetiredStatus:
            name = (signer.fingerprint, get_domain(signer.name))
            if self.is_compromised(*name):
                return TrustStatus.COMPROMISED
            status, ended = trust(signer), self.get_end_time(*name)
            if ended is None or status in (TrustStatus.UNKNOWN, TrustStatus.COMPROMISED):
                return status
            return RetiredStatus(ended, is_offline=status is TrustStatus.TRUSTED_OFFLINE)

        return get_trust_status

    def _read_markers(self, fingerprint: str, domain: str) -> set[str]:
        name = _get_entry_name(fingerprint, domain)
        markers = set(self._unsaved.get(name, ()))
        if self._directory:
            with suppress(FileNotFoundError, NotADirectoryError):
                markers.update(os.listdir(f"{self._directory}/{name}"))
        return markers

    def _write_marker(self, fingerprint: str, domain: str, marker: str) -> None:
        name = _get_entry_name(fingerprint, domain)
        if self._directory:
            try:
                self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
                (self._directory / name).mkdir(exist_ok=True)
                write_file(self._directory / name / marker, "", replace=True)
                return
            except OSError as error:
                import logging  # slow to import, and `open` needs it for nothing else

                logging.getLogger("twinseal").warning(
                    "cannot record a revocation in %s: %s", self._directory, error.strerror
                )
        self._unsaved.setdefault(name, set()).add(marker)


def load_user_revocations() -> RevocationStore:
    """Use XDG_STATE_HOME: clearing ~/.cache must not restore trust in a compromised key."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return RevocationStore(Path(state, "twinseal", "revocations"))


@lru_cache(4096)
def _get_entry_name(fingerprint: str, domain: str) -> str:
    return compute_sha256(f"{fingerprint} {domain}".encode(errors="replace")).hex()
