import hashlib
import io
import re

import authres
import dkim
import dns.zone
import pytest
from dkim.canonicalization import Relaxed, Simple
from hypothesis import given
from hypothesis import strategies as st

from support.dkim import create_dkim_harness, sign_with_dkimpy
from support.mail import build_sample_message, generate_base64_lines, split_at_offsets
from support.openpgp import parse_message
from twinseal_gateway.dkim.body_hash import BodyHash
from twinseal_gateway.dkim.verifying import verify_signatures
from twinseal_gateway.model import Message, Origin

ERIN = "erin@c.test"


@pytest.fixture
def harness(tmp_path, nameserver, bob):
    return create_dkim_harness(tmp_path, nameserver, [bob], rule=[{"without_key": "plain"}])


def verify_with_dkimpy(message, nameserver):
    verifier = dkim.DKIM(message)

    def get_key_record(name, **_options):
        return nameserver.records[name.decode().rstrip("."), "TXT"].encode()

    count = sum(name.lower() == b"dkim-signature" for name, _ in verifier.headers)
    return [verifier.verify(index, get_key_record) for index in range(count)]


def get_dkim_results(harness, message):
    harness.send_message(message, "lee@a.test", origin=Origin.INBOUND)
    assert harness.sent[0].data.endswith(message)
    field = authres.AuthenticationResultsHeader.parse_value(
        parse_message(harness.sent[0].data)["Authentication-Results"]
    )
    assert field.authserv_id == "a.test"
    return [each.result for each in field.results]


@given(
    st.lists(st.sampled_from([b"a", b" ", b"\t", b"\r\n", b"\r\n" * 70, b"\r", b"\n"])),
    st.lists(st.integers(0)),
)
def test_streamed_body_hash_matches_dkimpy(pieces, cuts):
    body = b"".join(pieces) + b"\r\n" * bool(pieces)
    for canonical in (Simple, Relaxed):
        body_hash = BodyHash(relaxed=canonical is Relaxed)
        for block in split_at_offsets(body, cuts):
            body_hash.update(block)
        assert body_hash.digest() == hashlib.sha256(canonical.canonicalize_body(body)).digest()


@pytest.mark.parametrize(
    "message",
    [
        build_sample_message(),
        build_sample_message(body=b""),
        build_sample_message(body=b"").removesuffix(b"\r\n"),
        build_sample_message(body=b"blank lines follow \r\n\r\n\r\n"),
        build_sample_message(body=b"no line end"),
        build_sample_message(fields=b"Cc:\tRen\xe9\n  <r@c.test> \n", body=b"mixed\nends\r\n"),
        build_sample_message(body=generate_base64_lines(3_000_000)),
    ],
    ids=["plain", "empty", "no body", "blank lines", "no line end", "mixed line ends", "large"],
)
def test_outgoing_message_is_signed_last_with_both_algorithms(harness, nameserver, message):
    assert harness.send_message(message, ERIN) == [250]
    (sent,) = harness.sent
    assert re.findall(rb" a=(\w+)-sha256", sent.data) == [b"rsa", b"ed25519"]
    assert verify_with_dkimpy(sent.data, nameserver) == [True, True]
    assert verify_with_dkimpy(b"Subject: added\r\n" + sent.data, nameserver) == [False, False]


def test_only_authenticated_author_gets_signature(harness):
    for origin in (Origin.LOCAL, Origin.FORWARDED, Origin.BOUNCE):
        harness.send_message(build_sample_message(), ERIN, origin=origin)
        assert harness.sent[0].data == build_sample_message()


def test_incoming_mail_gets_a_result_and_is_always_delivered(harness, nameserver):
    message = build_sample_message(
        ERIN, body=b"white  space \r\n" + generate_base64_lines(2_000_000)
    )
    signed = sign_with_dkimpy(message, nameserver)
    assert get_dkim_results(harness, signed) == ["pass"]
    assert get_dkim_results(harness, signed.replace(b"white  space ", b"white space")) == ["pass"]
    assert get_dkim_results(harness, signed + b"more\r\n") == ["fail"]
    assert get_dkim_results(harness, signed.replace(b"Zebra", b"Yak")) == ["fail"]
    assert get_dkim_results(harness, sign_with_dkimpy(message, nameserver, length=True)) == [
        "policy"
    ]
    assert (
        get_dkim_results(harness, b"DKIM-Signature: v=1; \xff\r\n" * 9 + message)
        == ["permerror"] * 5
    )
    nameserver.records["down._domainkey.c.test", "TXT"] = None
    assert get_dkim_results(harness, signed.replace(b"s=test", b"s=down")) == ["temperror"]
    assert get_dkim_results(harness, signed.replace(b"s=test", b"s=gone")) == ["permerror"]
    for selector in (b"\\999", b"a..b", b"x" * 300):
        assert get_dkim_results(harness, signed.replace(b"s=test", b"s=" + selector)) == [
            "permerror"
        ]


@pytest.mark.parametrize(
    ("old", "new", "result"),
    [
        ("k=rsa;", "h=sha1 : sha256; t=y;", "pass"),
        ("k=rsa;", "h=sha1;", "permerror"),
        ("k=rsa;", "t=y:s;", "permerror"),
        ("p=", "p=; n=", "permerror"),
    ],
    ids=["allowed", "another hash", "no subdomains", "revoked"],
)
def test_verifier_applies_key_record_restrictions(harness, nameserver, old, new, result):
    signed = sign_with_dkimpy(build_sample_message(ERIN), nameserver, identity=b"@sub.c.test")
    name = "test._domainkey.c.test", "TXT"
    nameserver.records[name] = nameserver.records[name].replace(old, new, 1)
    assert get_dkim_results(harness, signed) == [result]


def test_signed_field_cannot_be_added_with_space_before_colon(harness, nameserver):
    signed = sign_with_dkimpy(
        build_sample_message(ERIN), nameserver, canonicalize=(b"simple", b"simple")
    )
    assert get_dkim_results(harness, signed) == ["pass"]
    assert get_dkim_results(harness, b"Autocrypt : addr=erin@c.test\r\n" + signed) == ["fail"]


def test_forged_authentication_results_are_removed_and_foreign_ones_kept(harness):
    foreign_field = b"Authentication-Results: mx.c.test; dkim=pass header.d=a.test\r\n"
    for name in (b"a.test", b'"A.test" 1', b"(x) a.test."):
        harness.send_message(
            b"Authentication-Results: %s; dkim=pass\r\n" % name
            + foreign_field
            + build_sample_message(),
            "lee@a.test",
            origin=Origin.INBOUND,
        )
        assert harness.sent[0].data == foreign_field + build_sample_message()


def test_third_party_signatures_verify(corpus, harness, nameserver):
    paths = {path.name: path for path in corpus}
    directory = paths["gmail.eml"].parent
    zone = "$TTL 1\n" + (directory.parent / "rfc8463" / "dns.zone").read_text()
    for name, _ttl, record in dns.zone.from_text(zone, ".", check_origin=False).iterate_rdatas(
        "TXT"
    ):
        nameserver.records[str(name), "TXT"] = b"".join(record.strings).decode()
    gmail_key = "".join((directory / "gmail.pub").read_text().splitlines()[1:-1])
    nameserver.records["20120113._domainkey.gmail.com", "TXT"] = f"k=rsa; p={gmail_key}"
    counts = {
        "rfc8463-example.eml": 2,
        "gmail.eml": 1,
        "related.eml": 1,
        "multipart-no-end-boundary.eml": 1,
    }
    for name, count in counts.items():
        content = b"".join(line + b"\r\n" for line in paths[name].read_bytes().splitlines())
        signatures = verify_signatures(Message(io.BytesIO(content)), harness.gateway.context.dns)
        assert [each.result for each in signatures] == ["pass"] * count, name
