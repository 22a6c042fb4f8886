"""Formatting of values for the pages. Times are in UTC."""

import time

from twinseal import limits

_DURATION_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60))
_SIZE_UNITS = (("GiB", 1024 * limits.MIB), ("MiB", limits.MIB), ("KiB", limits.KIB))


def format_count(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_age(timestamp: float) -> str:
    """Such as "3 hours ago" or "in 12 days"."""
    seconds = time.time() - timestamp
    for unit, unit_seconds in _DURATION_UNITS:
        if abs(seconds) >= unit_seconds:
            duration = format_count(round(abs(seconds) / unit_seconds), unit)
            return f"{duration} ago" if seconds > 0 else f"in {duration}"
    return "just now" if seconds > -1 else "in under a minute"


def format_size(byte_count: int) -> str:
    for unit, unit_bytes in _SIZE_UNITS:
        if byte_count >= unit_bytes:
            return f"{round(byte_count / unit_bytes, 1):g} {unit}"
    return format_count(byte_count, "byte")


def format_sentence(text: str) -> str:
    """Turn an error message into a sentence. A leading address or file name keeps its case."""
    is_word = text.partition(" ")[0].rstrip(":,").isalpha()
    return (text[0].upper() + text[1:] if is_word else text).rstrip(".") + "."
