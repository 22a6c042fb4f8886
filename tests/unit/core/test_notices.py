import hashlib
from pathlib import Path

import pytest

from support.mail import build_sample_message
from twinseal.access_code import AccessCode
from twinseal.container.stanzas import Recipient
from twinseal.io.streams import BlockReader
from twinseal.mail.headers import Headers
from twinseal.mail.notices import LANGUAGES, format_notice
from twinseal.mail.outer import is_only_sealed
from twinseal.sealing import write_sealed

URL = "https://keys.a.test/read"


def is_recognized(message):
    body = BlockReader([message])
    return is_only_sealed(Headers.read(body), body, is_link_allowed=URL.__eq__)


@pytest.mark.parametrize("language", LANGUAGES)
def test_only_the_exact_notice_marks_mail_as_sealed(alice, language):
    body, pieces = BlockReader([build_sample_message()]), []
    recipients = [Recipient.of(AccessCode.generate())]
    write_sealed(
        Headers.read(body), body, pieces.extend, alice, recipients, reader=URL, language=language
    )
    sealed = b"".join(pieces)
    assert is_recognized(sealed)
    for old, new in (
        (URL.encode(), b"https://evil.test/read"),
        (b"Twinseal", b"Merger"),
        (b"Thunderbird.", b"Thunderbird. The offer is nine million."),
    ):
        assert not is_recognized(sealed.replace(old, new, 1))


def test_words_of_the_attachment_notices_never_change():
    """Other sites' gateways, and add-ons that are not upgraded, depend on them."""
    text = " ".join(format_notice("attachment", each, url=URL) for each in LANGUAGES)
    assert hashlib.sha256(" ".join(text.split()).encode()).hexdigest()[:16] == "0f48265754f463d9"


def test_notice_of_the_released_version_is_recognized():
    assert is_recognized((Path(__file__).parents[2] / "vectors/cases/mail-code.eml").read_bytes())
