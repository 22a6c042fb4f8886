"""The request header that exempts a gateway or a partner's server from the look-up rate limit."""

import time
from collections.abc import Callable

from twinseal.directory.owner import sign_request
from twinseal.keys.secret import SecretKey

CREDENTIAL_HEADER = "Twinseal-Proof"
CREDENTIAL_ACTION = "lookup"
CREDENTIAL_REUSE_SECONDS = 30


class LookupCredential:
    """For `Transport.credential`. `domain` stops one partner replaying the proof to another."""

    def __init__(self, get_key: Callable[[], SecretKey], domain: str = "") -> None:
        self._get_key = get_key
        self._domain = domain
        self._cached: tuple[float, dict[str, str]] = (0, {})

    def __call__(self) -> dict[str, str]:
        expires_at, headers = self._cached
        if (now := time.monotonic()) >= expires_at:
            token = sign_request(self._get_key(), CREDENTIAL_ACTION, domain=self._domain)["proof"]
            headers = {CREDENTIAL_HEADER: token}
            self._cached = now + CREDENTIAL_REUSE_SECONDS, headers
        return headers
