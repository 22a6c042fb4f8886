"""What a message's header asks of policy: tags in the Subject, and Sensitivity."""

import unicodedata
from collections.abc import Sequence
from email import policy

from twinseal.directory.replies import REPLY_MESSAGE_ID
from twinseal.mail.headers import Headers
from twinseal_gateway.pipeline.authentication_results import was_opened

NEW_CODE_TAG = "[new code]"
# The standard library's parser takes quadratic time.
_MAX_ENCODED_CHARACTERS = 4096


def is_encryption_demanded(headers: Headers, subject_tags: Sequence[str]) -> bool:
    """By a subject tag, by Sensitivity (RFC 2156 section 5.3.4), or by having arrived encrypted.

    So does any later message in the thread of a reply from the browser reader, which it may quote.
    """
    sensitivities = {value.lower() for value in headers.get_values("sensitivity")}
    return (
        bool(sensitivities - {"normal", ""})
        or any(_contains_tag(subject, subject_tags) for subject in headers.get_values("subject"))
        or was_opened(headers)
        or any(map(REPLY_MESSAGE_ID.search, headers.get_values("in-reply-to", "references")))
    )


def is_new_code_requested(headers: Headers) -> bool:
    """The tag must start the Subject, so that a reply to such a message does not ask again."""
    subject = "".join(headers.get_values("subject")[:1])
    return _normalize_text(decode_field(subject) or subject).startswith(NEW_CODE_TAG)


def _contains_tag(subject: str, tags: Sequence[str]) -> bool:
    """A subject that cannot be decoded might hold a tag, so it counts as holding one."""
    if (decoded := decode_field(subject)) is None:
        return True
    texts = [_normalize_text(each) for each in {subject, decoded}]
    return any(_normalize_text(tag) in text for tag in tags for text in texts)


def _normalize_text(text: str) -> str:
    """Ignore differences of letter case, white space and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def decode_field(value: str) -> str | None:
    """`value` with its encoded words (RFC 2047, RFC 2231 section 5) decoded; None if that fails."""
    if "=?" not in value:
        return value
    if len(value) > _MAX_ENCODED_CHARACTERS:
        return None
    try:
        return str(policy.default.header_factory("subject", value))
    except ValueError, LookupError:
        return None
