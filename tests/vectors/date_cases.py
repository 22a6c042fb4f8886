"""Dates, and mail by keys that are retired or have expired."""

from email.utils import formatdate

from support.forge import ContainerBuilder, encode_literal
from support.keys import save_key
from support.keyserver import make_fast_key
from support.mail import build_sample_message, seal_bytes
from twinseal.keys.files import load_keyring
from vectors.kit import VECTORS_DIRECTORY, add_case, alice, bob

END_TIME = 1_700_000_000  # Tue, 14 Nov 2023 22:13:20 UTC
WEEK_SECONDS = 7 * 86400


def list_dates():
    valid = {
        "Tue, 14 Nov 2023 22:13:20 +0000": END_TIME,
        "14 Nov 2023 23:43:20 +0130": END_TIME,
        "Tue, 14 Nov 2023 21:43:20 -0030": END_TIME,
        " tue ,\t14 NOV 23 17:13:20 est ": END_TIME,
        "Tue,14 Nov 123 22 : 13 : 20 GMT (a (nested) cömment)": END_TIME,
        "Tue, 14 Nov 2023 22:13:20 CEST": END_TIME,
        "Tue, 14 Nov 2023 22:13": END_TIME - 20,
        "Tue, 14 Nov 2023 22:12:60 Z": END_TIME - 20,
        "1 Jan 70 00:00:00 -0000": 0,
        "29 Feb 2000 00:00:00 +0000": 951_782_400,
    }
    invalid = [
        "",
        "yesterday",
        "2023-11-14T22:13:20Z",
        "29 Feb 2023 00:00:00 +0000",
        "0 Nov 2023 00:00:00 +0000",
        "14 Nox 2023 00:00:00 +0000",
        "14 Nov 0023 00:00:00 +0000",
        "14 Nov 2023 24:00:00 +0000",
        "14 Nov 2023 22:60:00 +0000",
        "14 Nov 2023 22:13:20 +0060",
        "14 Nov 2023 22:13:20 +0000 (open",
        "14 Nov 2023 22:13:20 +0000, 14 Nov 2033 22:13:20 +0000",
        "\u0661\u0664 Nov 2023 22:13:20 +0000",
        "14 Nov 2023 22:13:20 \u212a",
        "14 Nov 2023 22:13:20 +0000 (" + "x" * 256 + ")",
    ]
    yield from ({"text": text, "time": time} for text, time in valid.items())
    yield from ({"text": text} for text in invalid)


def format_date(time):
    return f"Date: {formatdate(time)}\r\n".encode()


def add_key_end_cases():
    path = VECTORS_DIRECTORY / "keys" / "alice-expired.key"
    if not path.exists():
        save_key(
            make_fast_key("alice@a.test", created=END_TIME - WEEK_SECONDS, expires=END_TIME), path
        )
    expired = load_keyring(path).current
    for state, signer, members in (
        ("expired", expired, {}),
        ("retired", alice, {"retired": END_TIME}),
    ):
        for name, (expected, fields) in {
            "dated-at-end": ("verified", format_date(END_TIME)),
            "dated-after-end": ("unverified", format_date(END_TIME + 1)),
            "undated": ("unverified", b""),
            "invalid-date": ("unverified", b"Date: yesterday\r\n"),
            "two-dates": ("unverified", format_date(END_TIME - 1) + format_date(END_TIME + 1)),
        }.items():
            message = build_sample_message(fields=fields)
            draft = ContainerBuilder(signer, bob, encode_literal(message))
            add_case(f"{state}-{name}", expected, draft, message, **members)

    for name, (expected, fields, outer_date, received) in {
        "delayed": ("verified", format_date(END_TIME), END_TIME, END_TIME + WEEK_SECONDS),
        "backdated": ("unverified", format_date(END_TIME), END_TIME, END_TIME + WEEK_SECONDS + 1),
        "outer-date-before": ("verified", b"", END_TIME, END_TIME + 1),
        "outer-date-after": ("unverified", b"", END_TIME + 1, END_TIME + 1),
        "outer-date-ignored": ("unverified", format_date(END_TIME + 1), END_TIME, END_TIME),
        "invalid-date-arrived-before": ("verified", b"Date: yesterday\r\n", END_TIME, END_TIME),
        "invalid-date-arrived-after": (
            "unverified",
            b"Date: yesterday\r\n",
            END_TIME,
            END_TIME + 1,
        ),
    }.items():
        message = build_sample_message(fields=fields)
        # The second Received field is the sender's, and must be ignored.
        trace = "".join(
            f"Received: from a (b; c) by d;\r\n\t{formatdate(time)}\r\n" for time in (received, 0)
        )
        lines = seal_bytes(message, alice, bob).splitlines(keepends=True)
        rest = b"".join(line for line in lines if not line.startswith(b"Date:"))
        data = trace.encode() + format_date(outer_date) + rest
        add_case(f"mail-retired-{name}", expected, data, message, retired=END_TIME)
