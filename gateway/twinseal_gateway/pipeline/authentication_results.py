"""Authentication-Results (RFC 8601): writing the gateway's, and recognizing forgeries of it."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from twinseal.io.base64_lines import CRLF
from twinseal.mail.headers import Field, Headers
from twinseal.trust import Verdict

_OUR_METHOD = re.compile(r"twinseal[ \t]*[=/(]", re.IGNORECASE)
SIGNED_ONLY_PROPERTY = ("policy.encrypted", "no")
_OPENED = re.compile(r"\stwinseal=(pass|neutral)\s(?!.*\spolicy\.encrypted=no$)")
_CODE_SENDER = re.compile(r"twinseal=pass\s.*\spolicy\.code-sender=(\S+)\s", re.DOTALL)
_TOKEN = re.compile(r'[^\s"();]+')
_REASON_CHARACTERS = 400


class AuthenticationResult(NamedTuple):
    method: str
    result: str
    reason: str = ""
    properties: Mapping[str, str] = {}


def format_results_field(authserv_id: str, *results: AuthenticationResult | str) -> bytes:
    """Empty without `results`. A string is a result that `get_results` returned."""
    if not results:
        return b""
    parts = [each if isinstance(each, str) else _format_result(each) for each in results]
    return ";\r\n\t".join([f"Authentication-Results: {authserv_id}", *parts]).encode() + CRLF


def build_verdict_properties(verdict: Verdict) -> dict[str, str]:
    """For a verified message. `header.from` is last, where the add-on expects it."""
    properties = {"policy.signer": verdict.delegate} if verdict.delegate else {}
    if verdict.code_sender:
        properties = {"policy.auth": "access-code", "policy.code-sender": verdict.code_sender}
    return properties | {"header.from": verdict.author or ""}


def find_code_sender(headers: Headers, authserv_id: str) -> str | None:
    """Whose access code wrote the message, according to the result of an earlier pass."""
    matches = filter(None, map(_CODE_SENDER.match, get_results(headers, authserv_id)))
    return next((match[1] for match in matches), None)


def get_results(headers: Headers, authserv_id: str) -> list[str]:
    """From a field that `format_results_field` wrote: semicolons only separate its results."""
    for value in headers.get_values("authentication-results"):
        name, *results = value.split(";")
        if name == authserv_id:
            return [result.strip().replace("\t", "\r\n\t") for result in results]
    return []


def is_forged_authentication_results(field: Field, authserv_ids: Collection[str]) -> bool:
    if field.name != "authentication-results":
        return False
    # Whatever comments or quotes stand around it, no word before the first result may be our name.
    names = _TOKEN.findall(field.value.partition("=")[0].lower())
    return bool(_OUR_METHOD.search(field.value)) or any(
        name.rstrip(".") in authserv_ids for name in names
    )


def was_opened(headers: Headers) -> bool:
    return any(map(_OPENED.search, headers.get_values("authentication-results")))


def _format_result(result: AuthenticationResult) -> str:
    lines = [f"{result.method}={result.result}"]
    if result.reason:
        # The reason can hold untrusted text, so it is quoted and loses its own quotes.
        text = result.reason.encode("ascii", "backslashreplace").decode()[:_REASON_CHARACTERS]
        lines.append('reason="' + re.sub(r'[^ -~]|["\\;=]', "?", text) + '"')
    lines += [
        f"{name}={value}" for name, value in result.properties.items() if _TOKEN.fullmatch(value)
    ]
    return "\r\n\t".join(lines)
