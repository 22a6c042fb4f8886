"""Header fields, whose values also serve as the dates and addresses that users type."""

import io
from contextlib import suppress
from types import SimpleNamespace

from fuzz.inputs import expand_repeats, require_invariant
from twinseal.access_code import AccessCode, InvalidAccessCodeError
from twinseal.address import canonicalize_address, parse_mailboxes
from twinseal.errors import AddressError, LimitError, LookupFailedError
from twinseal.mail.dates import read_message_times
from twinseal.mail.headers import Headers
from twinseal.smime.pki.fetching import _parse_url
from twinseal.time_input import parse_datetime, parse_inclusive_end
from twinseal.tracking.model import TraceQuery, parse_time
from twinseal_cli.search.query import MessageFields, Query
from twinseal_gateway.entities import get_filename
from twinseal_gateway.methods.openpgp.autocrypt import import_header_key
from twinseal_gateway.model import Message
from twinseal_gateway.pipeline import authentication_results
from twinseal_gateway.pipeline.thread_references import read_referencing_message
from twinseal_gateway.policy.content import decode_field, is_encryption_demanded
from twinseal_keyserver.api.link_transfers import parse_range

DICTIONARY = [
    *(b"\r", b"\n", b"\r\n ", b"\t", b" ", b"\0", b"\x0b", b"\x1c", b"\xff", b"\xef\xbb\xbf"),
    *(bytes([each]) for each in b"\"\\()<>@,:;.[]-+=*'%?"),
    *(b"=?utf-8?q?", b"=?utf-7?b?", b"=?idna?q?", b"=?utf-8*en?", b"?=", b"*0*=", b"*=utf-16''"),
    *(b"xn--", b"twinseal=pass", b" header.from=alice@a.test", b"a.test;", b"[secure]", b"GMT"),
    *(b"0", b"60", b"99", b"9999", b"Feb", b"\nDate:", b"\nFrom:", b"\nReceived:", b"bytes="),
    *(each.encode() for each in "\xdf\xa0\x85\u0663\u017f\u2028\u212a\u3002\U0001f600"),
]
_RANGE_SIZE = 1000
_AUTOCRYPT_SIGNATURE = SimpleNamespace(is_aligned_with=bool, signed_fields=["autocrypt"])
_OUTER_HEADERS = Headers(b"Message-ID: <outer@a.test>\r\n\r\n")


def generate_seeds():
    dates = [b"Tue, 29 Feb 2028 23:59:60 -0130 (a (nested) comment)", b"1 jan 49 0 : 00 EST", b""]
    others = [
        b"Authentication-Results: a.test;\r\n dkim=pass; twinseal=pass header.from=alice@a.test",
        b'To: g: "x y"@b\xc3\xbccher.test, (c) <Bob+x@A.test>;\r\nSensitivity: Private',
        b"Subject: =?iso-8859-1?q?=5Bsecure=5D?= =?utf-8?b?w6k=?=\r\nRange: bytes=5-20",
        b"Content-Disposition: inline; filename*0*=utf-8''%c3%a9; filename*1=\".pgp\"",
        b"Code: 0125-68MA-CFHK-RWXY-3479-0A1M\r\nReceived: by x; 2 Mar 2027 10:00:00 +0000",
        b"Autocrypt: addr=alice@a.test; prefer-encrypt=mutual; _x=1; keydata=\r\n AAAA",
        b"Message-ID: <1@a.test>\r\nReferences: <2@a.test>\r\n <3@a.test>\r\nAge: 1.5h",
        b"Time: 2027-03-31T17:00+02:00\r\nDay: 9999-12-31\r\nUrl: http://[::1]:80/crl",
    ]
    for date in dates:
        for other in others:
            yield b"From: Alice <alice@a.test>\r\nDate: %s\r\n%s" % (date, other)


def _check_value(value):
    for address in parse_mailboxes(value):
        with suppress(AddressError):
            canonical = canonicalize_address(address)
            is_stable = canonicalize_address(canonical) == canonical
            require_invariant(is_stable, "a canonical address is not canonical", canonical)
    decode_field(value)
    with suppress(LookupFailedError):
        _parse_url(value)
    if offsets := parse_range(value, _RANGE_SIZE):
        require_invariant(0 <= offsets[0] <= offsets[-1] < _RANGE_SIZE, "a range is out of bounds")
    with suppress(InvalidAccessCodeError):
        code = AccessCode.parse(value)
        require_invariant(AccessCode.parse(code.text) == code, "an access code does not round-trip")


def _check_search_criteria(value, fields):
    for parse in (parse_datetime, parse_inclusive_end):
        with suppress(ValueError):
            Query(since=(moment := parse(value)), until=moment).match_fields(fields)
    with suppress(ValueError):
        require_invariant(parse_time(value) >= 0, "a time is negative")
    with suppress(ValueError):
        TraceQuery(address=value, message_id=value)


def _check_threading(headers):
    rewritten = b"".join(read_referencing_message(_OUTER_HEADERS, lambda: [headers.raw]))
    require_invariant(Headers(rewritten).author == headers.author, "threading changes From")


def check_input(data, typescript):
    try:
        headers = Message(io.BytesIO(expand_repeats(data) + b"\r\n\r\n")).headers
        headers.check_field_count()
    except LimitError:
        return "past a limit"
    search_fields = MessageFields.read(headers, None, 0)
    for field in headers.fields[:20]:
        _check_value(field.value)
        _check_search_criteria(field.value, search_fields)
    if headers.author:  # other mail is Unverified, and arrives as an attachment
        _check_threading(headers)
    keys = SimpleNamespace(import_key=lambda *_, **_options: None)
    import_header_key(headers, [_AUTOCRYPT_SIGNATURE], keys)
    get_filename(headers)
    is_encryption_demanded(headers, ["[secure]"])
    authentication_results.get_results(headers, "a.test")
    authentication_results.find_code_sender(headers, "a.test")

    times = read_message_times(headers, headers)
    result = typescript.call_function("parseFields", headers.raw)
    require_invariant(result["author"] == headers.author, "the languages differ on From")
    require_invariant(tuple(result["times"]) == times, "the languages differ on a date")
    if result["verifiedAuthor"]:
        is_removed = headers.has_bare_cr or any(
            authentication_results.is_forged_authentication_results(field, ["a.test"])
            for field in headers.fields
        )
        require_invariant(is_removed, "the add-on trusts a result that the gateway would keep")
        return "a gateway's result"
    return f"{'an' if headers.author else 'no'} author, {'a' if times.written else 'no'} date"
