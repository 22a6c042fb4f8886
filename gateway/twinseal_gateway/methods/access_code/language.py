"""Choosing the language of a recipient's notice."""

import re

from twinseal.mail.notices import LANGUAGES, Language
from twinseal_gateway.pipeline.message_context import MessageContext

# Only countries with one main language, and not those whose domains are sold worldwide, as .co is.
_COUNTRY_CODES: dict[Language, tuple[str, ...]] = {
    "de": ("de", "at"),
    "es": ("es", "mx", "ar", "bo", "cl", "cr", "cu", "ec", "gt", "hn", "pe", "sv", "uy", "ve"),
    "fr": ("fr", "mc"),
    "ja": ("jp",),
}
_COUNTRY_LANGUAGES = {code: name for name, codes in _COUNTRY_CODES.items() for code in codes}


def select_language(context: MessageContext, recipient: str) -> Language:
    """The rule's, else that of the recipient's country domain, else the message's (RFC 3282)."""
    if language := context.get_policy(recipient).code_delivery.language:
        return language
    if language := _COUNTRY_LANGUAGES.get(context.addresses[recipient].rpartition(".")[2]):
        return language
    field = "".join(context.message.headers.get_values("content-language")[:1])
    primary_subtag = re.split(r"[^a-z]", field.lower(), maxsplit=1)[0]
    return next((each for each in LANGUAGES if each == primary_subtag), "en")


def group_by_language(context: MessageContext, recipients: list[str]) -> dict[Language, list[str]]:
    groups: dict[Language, list[str]] = {}
    for recipient in recipients:
        groups.setdefault(select_language(context, recipient), []).append(recipient)
    return groups
