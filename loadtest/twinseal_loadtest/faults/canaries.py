"""Canary strings that every message contains and that the audit searches for."""

import base64

SUBJECT = b"Project Kingfisher closes on Friday"
BODY = b"The reserve price is 48,113,907 crowns"
# One base64 fragment for each of the three alignments; each is independent of adjacent bytes.
_ENCODED = [base64.b64encode(BODY[shift:][:24]) for shift in range(3)]
MAX_LENGTH = max(map(len, (SUBJECT, BODY, *_ENCODED)))


def contains_body(data: bytes) -> bool:
    return BODY in data or any(each in data for each in _ENCODED)


def contains_any(data: bytes) -> bool:
    return SUBJECT in data or contains_body(data)
