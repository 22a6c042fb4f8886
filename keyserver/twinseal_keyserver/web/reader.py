"""The browser reader: a static page that is built with the add-on."""

import base64
import gzip
import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

from twinseal.config import ConfigError

BUILT_PAGE = Path(__file__).parents[1] / "read.html"
_URL_PATTERN = re.compile(
    r"https://([a-z0-9.-]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?(/[\w.~-]+)*/read", re.I | re.A
)
_MAX_URL_LENGTH = 200
_POLICY_PATTERN = re.compile(rb'<meta http-equiv="Content-Security-Policy" content="([^"\r\n]+)">')
_SCRIPT_PATTERN = re.compile(rb'<script type="module">(.*)</script>', re.DOTALL)


def validate_reader_url(text: str) -> str:
    """Validate the reader's URL.

    It must fit on one line of 7-bit mail, and the page derives the API's URL from it.
    """
    url = text.strip().rstrip("/")
    if len(url) > _MAX_URL_LENGTH or not _URL_PATTERN.fullmatch(url):
        raise ValueError("must be the page's public address, like https://keys.example.org/read")
    return url


@dataclass(frozen=True)
class ReaderPage:
    html: bytes
    compressed: bytes
    policy: str

    @classmethod
    def load(cls, path: Path | None) -> Self:
        """Load the page at `path`. Raises ConfigError if its CSP would block its script."""
        path = path or BUILT_PAGE
        try:
            # Browsers normalize newlines before hashing the script (HTML, 13.2.3.5).
            html = path.read_bytes().replace(b"\r\n", b"\n")
        except OSError as error:
            raise ConfigError(
                f"the reader, {path}, cannot be read ({error.strerror}): install Twinseal again"
                " with Node 26, or build the page with `make addon` and name it as reader_page"
            ) from None
        policy, script = _POLICY_PATTERN.search(html), _SCRIPT_PATTERN.search(html)
        if not (policy and script and _compute_csp_hash(script[1]) in policy[1]):
            raise ConfigError(
                f"{path} is damaged, or is not the reader; build it with `make addon`"
            )
        return cls(html, gzip.compress(html, mtime=0), policy[1].decode())


def _compute_csp_hash(script: bytes) -> bytes:
    return b"'sha256-%s'" % base64.b64encode(hashlib.sha256(script).digest())


class Reader:
    """Loads the page lazily and caches only success, so building it needs no restart."""

    def __init__(self, url: str | None, path: Path | None) -> None:
        self._url = url
        self.load_page = cache(lambda: ReaderPage.load(path))

    @property
    def announced_url(self) -> str | None:
        """The configured URL, or None if the page is missing, so that no mail links to it."""
        with suppress(ConfigError):
            return self._url if self._url and self.load_page() else None
        return None
