"""The parsed status output of one GnuPG run, as specified in GnuPG's doc/DETAILS."""

import signal
from collections.abc import Collection
from typing import NamedTuple

# libgpg-error codes: no agent, Assuan protocol errors, and EOF and system errors.
_AGENT_ERRORS = (range(77, 78), range(257, 282), range(16383, 65536))
_ONCE_PER_LAYER_KEYWORDS = ("BEGIN_DECRYPTION", "DECRYPTION_INFO", "DECRYPTION_OKAY")
_FAILURE_KEYWORDS = ("DECRYPTION_FAILED", "NODATA")
_PRIMARY_FINGERPRINT_INDEX = 9
_V4_FINGERPRINT_DIGITS = 40


def get_key_id(fingerprint: str) -> str:
    """The end of a version 4 fingerprint, and the start of a later one (RFC 9580 section 5.5.4)."""
    return fingerprint[-16:] if len(fingerprint) == _V4_FINGERPRINT_DIGITS else fingerprint[:16]


class Signatures(NamedTuple):
    signers: list[str]  # primary fingerprints of good signatures by valid keys
    is_forged: bool


class Status:
    """Later versions may append arguments to a line, so they are indexed from the start."""

    def __init__(self, text: bytes, returncode: int) -> None:
        self._lines = [line.decode("latin-1").split(" ")[1:] for line in text.split(b"\n")]
        self.returncode = returncode

    def __getitem__(self, keyword: str) -> list[list[str]]:
        return [fields[1:] for fields in self._lines if fields[:1] == [keyword]]

    @property
    def is_resource_limited(self) -> bool:
        return -self.returncode in (signal.SIGXCPU, signal.SIGXFSZ)

    @property
    def was_killed(self) -> bool:
        return self.returncode < 0 and not self.is_resource_limited

    @property
    def has_agent_error(self) -> bool:
        """The code may have a name after it, as in 89_BAD_DATA. Its high bits name the source."""
        errors = (fields[1] for fields in self["ERROR"] if fields[0] == "pkdecrypt_failed")
        numbers = (error.partition("_")[0] for error in errors)
        codes = [int(number) & 0xFFFF for number in numbers if number.isdecimal()]
        return any(code in each for code in codes for each in _AGENT_ERRORS)

    @property
    def signatures(self) -> Signatures:
        """GOODSIG is required, as VALIDSIG is also reported for an expired or revoked key."""
        good = {fields[0] for fields in self["GOODSIG"]}
        valid = (fields for fields in self["VALIDSIG"] if good & {fields[0], get_key_id(fields[0])})
        return Signatures(
            [fields[_PRIMARY_FINGERPRINT_INDEX] for fields in valid], bool(self["BADSIG"])
        )

    def get_session_key(self, fingerprints: Collection[str]) -> str | None:
        """Return the outer layer's session key if only keys in `fingerprints` were used."""
        used = {fields[1] for fields in self["DECRYPTION_KEY"]}
        session_keys = self["SESSION_KEY"]
        return session_keys[0][0] if session_keys and used and used <= {*fingerprints} else None

    @property
    def is_one_intact_layer(self) -> bool:
        """A second layer could be another user's mail, wrapped to get it decrypted."""
        if self.returncode < 0 or any(self[each] for each in _FAILURE_KEYWORDS):
            return False
        if not all(len(self[each]) == 1 for each in _ONCE_PER_LAYER_KEYWORDS):
            return False
        mdc, _cipher, *optional_fields = self["DECRYPTION_INFO"][0]
        is_protected = any(
            method != "0" for method in (mdc, *optional_fields[:1])
        )  # by an MDC, or by AEAD
        return is_protected or bool(self["GOODMDC"])  # version 2.2.40 reports AEAD only so
