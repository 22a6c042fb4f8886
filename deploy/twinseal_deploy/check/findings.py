"""The result type of a check, and helpers that build it."""

from collections.abc import Iterator
from typing import Literal, NamedTuple


class Finding(NamedTuple):
    level: Literal["ok", "note", "FAIL"]
    text: str
    fix: str = ""


Findings = Iterator[Finding]
OUTDATED_CONFIGURATION = Finding(
    "FAIL",
    "an earlier release wrote its configuration, which can leak or lose mail",
    "run `twinseal upgrade`, and follow Upgrades in docs/admins/operations.md",
)


def build_finding(
    has_passed: object, success_text: str, failure_text: str, fix: str, *, is_warning: bool = False
) -> Finding:
    return (
        Finding("ok", success_text)
        if has_passed
        else Finding("note" if is_warning else "FAIL", failure_text, fix)
    )


def check_expiry(subject: str, days: float, fix: str) -> Finding:
    if days <= 0:
        return Finding("FAIL", f"{subject} has expired", fix)
    text = f"{subject} expires in {days:.0f} days"
    return Finding("ok", text) if days > 30 else Finding("note" if days > 7 else "FAIL", text, fix)


def describe_error(error: Exception) -> str:
    return str(getattr(error, "verify_message", "") or getattr(error, "strerror", "") or error)


def format_megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f} MB"
