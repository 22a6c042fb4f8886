"""Autocrypt Level 1: advertising local users' keys and importing correspondents' keys."""

import base64
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime

from twinseal.address import canonicalize_address, get_domain
from twinseal.directory.openpgp import Source
from twinseal.errors import TwinsealError
from twinseal.mail.headers import Headers
from twinseal_gateway.dkim.verifying import Signature
from twinseal_gateway.methods.openpgp.keys import OpenPgpKeys
from twinseal_gateway.pipeline.bounces import is_report

log = logging.getLogger("twinseal.gateway")
_KNOWN_ATTRIBUTES = frozenset({"addr", "prefer-encrypt", "keydata"})


def build_header_field(address: str, public_key: bytes) -> bytes:
    key = base64.encodebytes(public_key).decode().strip().replace("\n", "\r\n ")
    return f"Autocrypt: addr={address}; prefer-encrypt=mutual; keydata=\r\n {key}\r\n".encode()


def import_header_key(headers: Headers, signatures: Sequence[Signature], keys: OpenPgpKeys) -> None:
    """Import the key if the author's domain has DKIM-signed the header. Errors are only logged."""
    author, values = headers.author, headers.get_values("autocrypt")
    if not author or len(values) != 1 or is_report(headers):
        return
    if not any(
        each.is_aligned_with(get_domain(author)) and "autocrypt" in each.signed_fields
        for each in signatures
    ):
        return
    pairs = (attribute.partition("=") for attribute in values[0].split(";") if attribute.strip())
    attributes = {name.strip(): value.strip() for name, _, value in pairs}
    try:
        # Section 2.1: an unknown attribute invalidates the header, unless it starts with "_".
        is_valid = all(name in _KNOWN_ATTRIBUTES or name.startswith("_") for name in attributes)
        if is_valid and canonicalize_address(attributes["addr"]) == author:
            key, mutual = (
                base64.b64decode(attributes["keydata"]),
                attributes.get("prefer-encrypt") == "mutual",
            )
            keys.import_key(
                author, key, Source.AUTOCRYPT, mutual=mutual, seen=_get_effective_date(headers)
            )
    except (TwinsealError, KeyError, ValueError) as error:
        log.warning("ignored the Autocrypt header of %r: %s", author, type(error).__name__)


def _get_effective_date(headers: Headers) -> int:
    now = int(time.time())
    with suppress(IndexError, ValueError, OverflowError):
        return max(
            min(int(parsedate_to_datetime(headers.get_values("date")[0]).timestamp()), now), 0
        )
    return now
