"""Records and the inner From field, inside valid encryption and a valid signature.

The first byte selects the split pattern. Each section is a record's type and data, and is framed; a
section of type `r` is inserted unframed.
"""

import random

from fuzz.inputs import SECTION, encode_repeat, expand_repeats, require_invariant, split_into_blocks
from fuzz.targets.opening import KEYS, compare_open_results
from support import forge
from twinseal.container.records import FRAME, RecordExpander
from twinseal.container.runs import encode_body_records
from twinseal.limits import RECORD_BYTES
from twinseal.mail.headers import find_header_end

DICTIONARY = [
    *(b"\r", b"\n", b"\r\n", b"\r\n\r\n", b"\n ", b"\t", b" ", b"\0", b"\xef\xbb\xbf", b"\xff"),
    *(b"From:", b"From ", b">From ", b"from :", b"alice@a.test", b"<alice@a.test>", b"xn--"),
    *(bytes([each]) for each in b'"\\()<>@,:;.[]-='),
    *(each.encode() for each in "\xe9\xdf\xa0\x85\u2028\u200d\u212a\u3002\ufffd\u05d0\U0001f600"),
    # Editions of Unicode and of UTS 46 disagree on these.
    *(each.encode() for each in "\u1e9e\u04c0\u0130\u03a3\u2065\ua7cb\U00013439\U0001fae9"),
    *(SECTION + start for start in (b"\1", b"\1\n", b"\2\0\x4c\2", b"\2\0\x10\1", b"\0", b"r")),
    encode_repeat(b"QUJD" * 19 + b"\r\n", 12),
]
_ALICE, _FILE_KEY = KEYS["alice"], bytes(32)
_HEADER = forge.encode_header(
    forge.encode_stanza(5, KEYS["code"].wrap_secret(forge.build_secret(_FILE_KEY, _ALICE, "")))
)
_SIGNER = forge.encode_signer_field(_ALICE.public.text)


def generate_seeds():
    authors = [
        b"From: alice@a.test\r\n",
        b'To: x@y.test\nfROM :\n "Smith, A\\"" (at (home)) <ALICE@A.Test>\n',
        b"\xef\xbb\xbfFrom x Sat\nFrom: alice@a.test <alice@a.test>\n",
        b'From: "a b"@b\xc3\xbccher.test\r\n',
    ]
    line = random.Random(1).randbytes(57)
    bodies = [
        [],
        [b"\2\0\x4c\2" + line, b"\2\0\x4c\2" + line[:7], b"\1--\n", b"\2\0\x10\1" + line],
        [
            b"\2\3\xe4\1" + encode_repeat(b"abc", 500),
            b"\1\n",
            b"\2\0\x4c\2" + encode_repeat(b"x", 600),
        ],
        [b"r" + encode_repeat(b"\1\0\0\0\1x", 1030)],
        [
            b"\1-\n\n" + encode_repeat(b"QUJD" * 4 + b"\n", 60) + b"QQ==\n",
            b"r" + forge.encode_literal(b"end"),
        ],
    ]
    for split_pattern, author in enumerate(authors):
        for body in bodies:
            yield bytes([split_pattern]) + SECTION.join([b"\1" + author, b"\1\r\n", *body])


def check_input(data, typescript):
    sections = filter(None, expand_repeats(data[1:]).split(SECTION))
    signed = _SIGNER + b"".join(
        each[1:] if each[:1] == b"r" else forge.encode_record(each[0], each[1:])
        for each in sections
    )
    plaintext = signed + forge.encode_record(0, forge.sign_plaintext(_HEADER, signed, _ALICE))
    container, split_pattern = forge.encrypt_container(_HEADER, _FILE_KEY, plaintext), sum(data[:1])
    outcome, message = compare_open_results(container, "code", split_pattern, typescript)
    if end := find_header_end(message):
        _check_writer(message[end:], split_pattern)
    return outcome


def _check_writer(body, split_pattern):
    """The writer also parses `body`, to find runs. Its records must expand to `body`."""
    records = b"".join(
        encode_body_records(split_into_blocks(body, split_pattern), 1024 << split_pattern % 10)
    )
    expander, pieces, offset = RecordExpander(), [], 0
    expander.expand_record(1, b"\n")
    while offset < len(records):
        record_type, length = FRAME.unpack_from(records, offset)
        require_invariant(length <= RECORD_BYTES, "the writer's record is too long")
        offset += FRAME.size + length
        pieces += expander.expand_record(record_type, records[offset - length : offset])
    require_invariant(b"".join(pieces) == body, "the writer's records expand to another body")
