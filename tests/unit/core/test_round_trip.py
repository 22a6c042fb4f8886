import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.keys import make_key
from support.mail import (
    build_sample_message,
    contains_secret,
    extract_container,
    generate_base64_lines,
    open_bytes,
    seal_bytes,
    split_at_offsets,
)
from twinseal.container.stanzas import Recipient
from twinseal.errors import BadKeyError, LimitError
from twinseal.io import base64_lines as base64_module
from twinseal.io.streams import BlockReader
from twinseal.keys.material import Algorithm
from twinseal.keys.public import Kind, Scheme
from twinseal.mail.headers import Headers
from twinseal.opening import open_to_spool
from twinseal.sealing import seal_message, write_sealed

MIB = 1 << 20


def remove_bcc(message):
    head, *rest = re.split(rb"((?:^|(?<=\n))\r?\n)", message, maxsplit=1)
    field = rb"(?im)^(?:resent-)?bcc[ \t]*:.*(?:\n|\Z)(?:[ \t].*(?:\n|\Z))*"
    return re.sub(field, b"", head) + b"".join(rest)


def test_corpus_messages_round_trip_without_leaking_plaintext(corpus, alice, bob):
    template = seal_bytes(b"From: alice@a.test\n\n", alice, bob)
    for path in corpus:
        message = path.read_bytes()
        sealed = seal_bytes(message, alice, bob)
        assert open_bytes(sealed, bob)[0] == remove_bcc(message), path

        headers = Headers.read(body := BlockReader([message]))
        public = template + headers.filter_fields(lambda field: field.name != "subject")
        subjects = [
            field.raw.partition(b":")[2] for field in headers.fields if field.name == "subject"
        ]
        lines = (line.strip() for line in b"\n".join([*subjects, *body]).splitlines())
        visible = sealed + extract_container(sealed)
        for line in lines:
            assert len(line) < 8 or line in public or line not in visible, path
        assert Headers.read(BlockReader([sealed])).get_values("subject") == ["Sealed message"]


@pytest.mark.parametrize("signing", [Algorithm.P256, Algorithm.RSA])
def test_message_round_trips_with_every_scheme(signing):
    signer = make_key("alice@a.test", signing=signing)
    keys = [make_key(f"{scheme}@a.test", scheme=scheme) for scheme in Scheme]
    sealed = seal_bytes(build_sample_message(), signer, *keys)
    assert not contains_secret(sealed + extract_container(sealed))
    for key in keys:
        message, opened = open_bytes(sealed, key, signer)
        assert (message, opened.verdict.verified) == (build_sample_message(), True)


PIECES = st.one_of(
    st.binary(max_size=60),
    st.sampled_from([b"\n", b"\r\n", b"\r\n\r\n", b"\n\n", b"Bcc: x\n", b" y\n", b"--"]),
    st.builds(generate_base64_lines, st.integers(0, 3000), st.sampled_from([16, 64, 75, 76])),
)


@given(st.lists(PIECES).map(b"".join), st.lists(st.integers(0)), st.lists(st.integers(0)))
def test_arbitrary_bytes_round_trip_with_any_block_boundaries(
    alice, message, split_offsets, sealed_split_offsets
):
    body, pieces, spool = BlockReader(split_at_offsets(message, split_offsets)), [], io.BytesIO()
    write_sealed(Headers.read(body), body, pieces.extend, alice, [Recipient.of(alice.public)])
    open_to_spool(split_at_offsets(b"".join(pieces), sealed_split_offsets), spool, [alice])
    assert spool.getvalue() == remove_bcc(message)


@pytest.mark.parametrize("bulk_bytes", [-(1 << 40), 1 << 40], ids=["replace", "numpy"])
@pytest.mark.parametrize(("width", "line_end"), [(76, b"\r\n"), (72, b"\n"), (64, b"\r\n")])
def test_multi_block_message_round_trips(alice, monkeypatch, bulk_bytes, width, line_end):
    monkeypatch.setattr(base64_module, "_bulk_bytes", bulk_bytes)
    body = generate_base64_lines(4 * MIB + 1, width, line_end) + b"x" * (2 * MIB) + b"\n--b\n\n"
    message = build_sample_message(body=body + generate_base64_lines(MIB, width, line_end))
    sealed = seal_bytes(message, alice, alice)
    assert open_bytes(sealed, alice)[0] == message
    assert len(extract_container(sealed)) < 7.02 * MIB


def test_seal_removes_bcc_from_headers_only(alice):
    fields = b"BCC : eve@a.test,\r\n\tfay@a.test\r\nResent-Bcc: gus@a.test\r\nX-Bcc: kept\r\n"
    sealed = seal_bytes(
        build_sample_message(fields=fields, body=b"Bcc: in the body\r\n"), alice, alice
    )
    assert open_bytes(sealed, alice)[0] == build_sample_message(
        fields=b"X-Bcc: kept\r\n", body=b"Bcc: in the body\r\n"
    )
    assert b"eve@" not in sealed


@pytest.mark.parametrize(("count", "size"), [(1, 3_000_000), (300, 10_000), (1000, 4000)])
def test_seal_adds_bounded_overhead_to_attachments(alice, count, size):
    part_headers = b"\r\n--b\r\nContent-Transfer-Encoding: base64\r\n\r\n"
    attachment = generate_base64_lines(size)
    message = build_sample_message(body=(part_headers + attachment) * count)
    sealed = seal_bytes(message, alice, *(make_key(f"user{number}@a.test") for number in range(4)))
    not_base64 = len(message) - count * len(attachment)
    assert len(sealed) <= len(message) * 1.005 + 12_000 + 0.37 * not_base64


def test_seal_enforces_header_size_limit(alice):
    longest = b"From: alice@a.test\nX: ".ljust(MIB - 2, b"x") + b"\n\n"
    assert open_bytes(seal_bytes(longest + b"body", alice, alice), alice)[0] == longest + b"body"
    with pytest.raises(LimitError, match="1 MiB"):
        seal_bytes(b"X" + longest, alice, alice)


def test_seal_enforces_recipient_limit(alice):
    gateway = make_key("b.test", Kind.GATEWAY)
    recipients = [Recipient.of(gateway.public, f"u{number}@b.test") for number in range(1001)]
    sealed = seal_bytes(build_sample_message(), alice, *recipients[:1000])
    requested_addresses = ["u999@b.test", "u1000@b.test"]
    opened = open_to_spool([sealed], io.BytesIO(), [gateway], addresses=requested_addresses)
    assert opened.contents.recipients == {"u999@b.test"}
    with pytest.raises(LimitError, match="1,000"):
        seal_bytes(build_sample_message(), alice, *recipients)


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        ({"scheme": Scheme.ECC}, "comparison"),
        ({"scheme": Scheme.RSA}, "comparison"),
        ({"lifetime_days": -1}, "expired"),
    ],
)
def test_seal_rejects_baseline_and_expired_keys_before_writing(alice, options, expected_error):
    target, recipient = io.BytesIO(), Recipient.of(make_key("bob@a.test", **options).public)
    with pytest.raises(BadKeyError, match=expected_error):
        seal_message(io.BytesIO(build_sample_message()), target, alice, [recipient])
    assert target.getvalue() == b""


def test_write_sealed_propagates_write_error(alice):
    def raise_disk_full(_batch):
        raise OSError("disk full")

    body = BlockReader([build_sample_message(body=bytes(8 * MIB))])
    with pytest.raises(OSError, match="disk full"):
        write_sealed(Headers.read(body), body, raise_disk_full, alice, [Recipient.of(alice.public)])


def test_long_line_round_trips_with_short_reads(alice):
    class ShortReadStream(io.BytesIO):
        def read(self, _size):
            return super().read(500)

    message, sealed = build_sample_message(body=b"x" * (2 * MIB) + b"\r\n"), io.BytesIO()
    seal_message(ShortReadStream(message), sealed, alice, [Recipient.of(alice.public)])
    assert open_bytes(sealed.getvalue(), alice)[0] == message
