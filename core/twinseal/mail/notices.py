"""The notices for recipients with an access code, in each language."""

import binascii
from functools import cache
from pathlib import Path
from typing import Literal, get_args

Language = Literal["en", "de", "es", "fr", "ja"]
LANGUAGES: tuple[Language, ...] = get_args(Language)


@cache
def _load_templates() -> dict[str, dict[str, str]]:
    import tomllib  # most commands never need a notice

    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def format_notice(
    kind: Literal["attachment", "link"],
    language: Language,
    *,
    advises_reply: bool = False,
    **values: str,
) -> str:
    """A translation precedes the English text, since `language` may be a wrong guess."""
    sections = []
    for name in dict.fromkeys([language, "en"]):
        texts = _load_templates()[name]
        sections.append(texts[kind].format(**values))
        sections += [f"{texts['reply_advice']}\n"] if advises_reply else []
        sections += [f"{texts['label']}\n"] if name != "en" else []
    return "\n".join(sections)


def encode_text_part(text: str) -> bytes:
    """The MIME fields and the body for `text`, in 7 bits and with LF line ends."""
    if text.isascii():
        return b"Content-Type: text/plain; charset=us-ascii\n\n" + text.encode()
    return (
        b"Content-Type: text/plain; charset=utf-8\nContent-Transfer-Encoding: quoted-printable\n\n"
        + binascii.b2a_qp(text.encode())
    )


def find_reader_url(words: list[bytes]) -> str | None:
    """The URL in `words`, if they are exactly an attachment notice in one of the languages."""
    for language in LANGUAGES:
        expected = format_notice("attachment", language, url="{url}").encode().split()
        if len(words) == len(expected):
            url = words[expected.index(b"{url}")]
            if words == [url if word == b"{url}" else word for word in expected]:
                return url.decode(errors="replace")
    return None
