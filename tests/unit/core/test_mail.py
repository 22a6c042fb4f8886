import email
import email.policy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.mail import build_sample_message, seal_bytes
from twinseal.address import canonicalize_address, parse_mailboxes, parse_single_mailbox
from twinseal.errors import AddressError
from twinseal.io.streams import BlockReader
from twinseal.mail.compose import Attachment, compose_message
from twinseal.mail.headers import Headers
from twinseal.mail.outer import is_only_sealed


def parse_message(message):
    return email.message_from_bytes(message, policy=email.policy.default)


@pytest.mark.parametrize(
    ("typed", "canonical"),
    [
        ("Bob+News@BÜCHER.example", "bob+news@xn--bcher-kva.example"),
        ("ÄB@faß.de", "Äb@xn--fa-hia.de"),
        ("\u212a@a.test", "\u212a@a.test"),
        ('"Bob"@a.test', "bob@a.test"),
        ('"b\\o b\\"@"@a.test', '"bo b\\"@"@a.test'),
    ],
)
def test_canonicalize_address_normalizes_case_idn_and_quotes(typed, canonical):
    assert canonicalize_address(typed) == canonical == canonicalize_address(canonical)


@pytest.mark.parametrize(
    "text",
    [
        *["", "bob", "@a.test", "bob@", "a b@a.test", "a..b@a.test", "a@b@a.test", "bob@a.test."],
        *["bob@-a.test", "bob@[127.0.0.1]", "bob@a.test\n", "b\u202eob@a.test", "b\udce9@a.test"],
        *['""@a.test', "x" * 250 + "@a.test", "bob@a\u200d.test"],
    ],
)
def test_canonicalize_address_rejects_invalid_input(text):
    with pytest.raises(AddressError):
        canonicalize_address(text)


def test_parse_mailboxes_skips_group_names_and_malformed_entries():
    field = 'Team: A <a@x.test>, "B, b@y.test" <b@x.test>;, broken <, (c@y.test) C@x.test'
    assert parse_mailboxes(field) == ["a@x.test", "b@x.test", "c@x.test"]


@given(st.text('ab@.<>"(),:;\\ \t'))
def test_parse_single_mailbox_matches_standard_library(text):
    for field in (text, f"{text} <a@b>", f"a@b {text}"):
        if (address := parse_single_mailbox(field)) and not field.startswith("."):
            (parsed_address,) = email.policy.default.header_factory("from", field).addresses
            assert canonicalize_address(parsed_address.addr_spec) == address


@given(st.binary(max_size=200) | st.text("a: \t\r\n").map(str.encode))
def test_header_fields_concatenate_to_raw_bytes(raw):
    assert Headers(raw).filter_fields(lambda _field: True) == raw


def test_outer_message_is_well_formed_and_copies_only_routing_fields(alice):
    cc_addresses = ",".join(f"user{number}@a.test" for number in range(200))
    fields = b"References: <1@a.test>\nX-Project: Zebra\r\nCc: " + cc_addresses.encode() + b"\r\n"
    sealed = seal_bytes(build_sample_message(fields=fields), alice, alice)
    outer = parse_message(sealed)
    assert set(outer) == {"From", "To", "Cc", "References", "Date", "Message-ID", "Subject"} | {
        "MIME-Version",
        "Content-Type",
    }
    assert len(outer["Cc"].addresses) == 200
    assert [part.get_filename() for part in outer.iter_parts()] == [None, "message.twinseal"]
    assert not any(part.defects for part in outer.walk())
    assert all(len(line) <= 998 and b"\n" not in line for line in sealed.split(b"\r\n"))


def test_is_only_sealed_rejects_any_additional_content(alice):
    def is_sealed(message):
        return is_only_sealed(Headers.read(body := BlockReader([message])), body)

    sealed = seal_bytes(build_sample_message(), alice, alice)
    last = sealed.splitlines(keepends=True)[-1]
    delimiter = last[:-4] + b"\r\n"
    preamble = b"This is a multi-part message in MIME format.\r\n"
    assert is_sealed(sealed)
    assert is_sealed(sealed.replace(b"\r\n", b"\n"))
    assert is_sealed(sealed.replace(delimiter, preamble + delimiter, 1))
    for plain in (
        build_sample_message(),
        build_sample_message(body=sealed),
        sealed + b"PS\r\n",
        sealed.replace(delimiter, b"PS\r\n" + delimiter, 1),
        sealed.replace(last, delimiter + b"\r\nPS\r\n" + last),
        sealed.replace(last, b"The password is hunter2.\r\n" + last),
        sealed.replace(b"can read it.", b"can read it. PS"),
        sealed.replace(b"Subject: Sealed message", b"Subject: Zebra"),
        sealed.replace(b"dHdpbnNlYWwv", b"AAAAAAAAAAAA"),
    ):
        assert not is_sealed(plain)


@pytest.mark.parametrize(
    "name", ["a.pdf", 'naïve "x"; y.eml', "x" * 200, "a\r\nBcc: e@c.test", "=?utf-8?q?a=0Ab?="]
)
def test_compose_message_escapes_filename_and_subject(name):
    files = [Attachment(name, [b"\0\1", b"\2" * 999]), Attachment("empty", [])]
    message = parse_message(
        b"".join(compose_message("a@a.test", ["b@a.test"], name, "Grüße\n", files))
    )
    first, second = message.iter_attachments()
    assert message["Subject"] == first.get_filename() == name.replace("\r\n", " ")
    assert (first.get_content(), second.get_content()) == (b"\0\1" + b"\2" * 999, b"")
    assert message.get_body().get_content().strip() == "Grüße"
    assert "Bcc" not in message
