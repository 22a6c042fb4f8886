"""The header, the payload, the records and the signature."""

import base64
import os

from support import forge
from support.forge import (
    MIB,
    ContainerBuilder,
    encode_header,
    encode_literal,
    encode_record,
    encode_run,
    encode_stanza,
)
from vectors.kit import (
    HEAD,
    MESSAGE,
    add_case,
    alice,
    alice_rsa,
    bob,
    build_with_records,
    flip_bit,
    mallory,
    valid_builder,
)

CHUNK_BYTES = 16384 + 16


def add_header_cases():
    container, other = (
        valid_builder.build_container(),
        forge.wrap_stanza(mallory, valid_builder.secret),
    )
    extras = encode_header(
        encode_stanza(99, b"later"),
        other,
        encode_stanza(1, b""),
        valid_builder.stanza,
        encode_stanza(0, bytes(2048)),
    )
    add_case("other-stanzas", "verified", valid_builder.replace_fields(header=extras), MESSAGE)
    filler = [encode_stanza(99, b"")] * 1023
    add_case(
        "most-stanzas",
        "verified",
        valid_builder.replace_fields(header=encode_header(*filler, valid_builder.stanza)),
        MESSAGE,
    )
    invalid_cases = {
        "version-2": container.replace(b"/v1\n", b"/v2\n", 1),
        "crlf": container.replace(b"/v1\n", b"/v1\r\n", 1),
        "no-stanzas": valid_builder.replace_fields(header=encode_header()),
        "too-many-stanzas": valid_builder.replace_fields(
            header=encode_header(*filler, other, valid_builder.stanza)
        ),
        "long-stanza": valid_builder.replace_fields(
            header=encode_header(valid_builder.stanza, encode_stanza(99, bytes(2049)))
        ),
        "cut-in-count": container[:13],
        "cut-in-stanza-frame": container[:16],
        "cut-in-stanza": container[:100],
    }
    for name, data in invalid_cases.items():
        add_case(f"header-{name}", "header", data)


def add_payload_cases():
    start = len(valid_builder.header)
    literal_bytes = 2 * 16384 - len(valid_builder.signer_field) - 5 - 69
    exact = HEAD.ljust(literal_bytes, b"x")
    ends_empty = build_with_records(encode_literal(exact)).build_container()
    add_case("empty-last-chunk", "verified", ends_empty, exact)
    container = build_with_records(encode_literal(HEAD.ljust(3 * 16384, b"x"))).build_container()
    prefix = container[: start + 56]
    a, b, c, last = (
        container[offset : offset + CHUNK_BYTES]
        for offset in range(len(prefix), len(container), CHUNK_BYTES)
    )
    invalid_cases = {
        "missing": container[:start],
        "cut-in-commitment": container[: start + 40],
        "no-chunks": prefix,
        "flipped-salt": flip_bit(container, start),
        "flipped-commitment": flip_bit(container, start + 30),
        "flipped-first-chunk": flip_bit(container, start + 60),
        "flipped-last-tag": flip_bit(container, -1),
        "cut-by-one": container[:-1],
        "cut-at-chunk": prefix + a + b + c,
        "no-empty-last-chunk": ends_empty[:-16],
        "swapped-chunks": prefix + a + c + b + last,
        "repeated-chunk": prefix + a + b + b + c + last,
        "dropped-chunk": prefix + a + c + last,
        "extra-byte": container + b"\0",
        "other-file-key": valid_builder.replace_fields(file_key=os.urandom(32)),
        "added-stanza": encode_header(valid_builder.stanza, encode_stanza(99, b""))
        + container[start:],
    }
    for name, data in invalid_cases.items():
        add_case(f"payload-{name}", "payload", data)


def add_record_cases():
    head, line = encode_literal(HEAD), bytes(range(57))
    shapes = [(line * 2, 76, 2), (line + b"x", 76, 2), None, (line, 16, 1), None, (line, 996, 2)]
    message = HEAD
    for binary, width, line_end in (shape or (b"", 0, 0) for shape in shapes):
        text, end = base64.b64encode(binary), b"\r\n"[-line_end:]
        lines = [text[offset : offset + width] + end for offset in range(0, len(text), width or 1)]
        message += b"".join(lines) or b"--\n"
    runs = (encode_run(*shape) if shape else encode_literal(b"--\n") for shape in shapes)
    add_case("runs", "verified", build_with_records(head, *runs), message)
    bytewise = build_with_records(
        *(encode_literal(bytes([byte])) for byte in HEAD), encode_run(b"abc")
    )
    add_case("one-byte-records", "verified", bytewise, HEAD + b"YWJj\r\n")
    longest = HEAD[:-4].ljust(MIB - 4, b"x") + b"\r\n\r\n"
    add_case(
        "longest-headers",
        "verified",
        build_with_records(encode_literal(longest), encode_literal(b"x")),
        longest + b"x",
    )

    before = len(valid_builder.signer_field + head)
    max_record_count = max(n for n in range(1024, 1100) if n + 1 <= 1024 + (before + 6 * n) // 256)
    add_case(
        "most-records",
        "verified",
        build_with_records(head, encode_literal(b"x") * max_record_count),
        HEAD + b"x" * max_record_count,
    )
    invalid_cases = {
        "too-many": [head, encode_literal(b"x") * (max_record_count + 1)],
        "unknown-type": [head, encode_record(3, b"x")],
        "empty": [head, encode_literal(b"")],
        "too-long": [head, encode_literal(bytes(MIB + 1))],
        "huge-length": [head, b"\x01\xff\xff\xff\xff"],
        "long-headers": [encode_literal(b"X"), encode_literal(longest)],
        "run-first": [encode_run(line)],
        "run-in-headers": [encode_literal(HEAD[:-2]), encode_run(line)],
        "run-inside-line": [head, encode_literal(b"x"), encode_run(line)],
        "run-after-cr": [head, encode_literal(b"\r"), encode_run(line)],
        "run-empty": [head, encode_run(b"")],
        "run-cut-shape": [head, encode_record(2, b"\0")],
        "run-after-short-line": [head, encode_run(line + b"abc"), encode_run(line)],
        "run-after-padding": [head, encode_run(line[:-1]), encode_run(line)],
        "run-changes-width": [head, encode_run(line), encode_run(line, 64)],
        "run-changes-line-end": [head, encode_run(line), encode_run(line, 76, 1)],
        **{f"run-width-{width}": [head, encode_run(line, width)] for width in (0, 12, 75, 1000)},
        **{f"run-line-end-{end}": [head, encode_run(line, 76, end)] for end in (0, 3)},
    }
    for name, parts in invalid_cases.items():
        add_case(f"records-{name}", "records", build_with_records(*parts))
    endings = {
        "no-signature": lambda _made: b"",
        "empty-signature": lambda _made: encode_record(0, b""),
        "cut-signature": lambda signature: encode_record(0, signature)[:-1],
        "byte-after-signature": lambda signature: encode_record(0, signature) + b"\0",
        "record-after-signature": lambda signature: (
            encode_record(0, signature) + encode_literal(b"PS")
        ),
    }
    for name, ending in endings.items():
        add_case(f"records-{name}", "records", valid_builder.replace_fields(ending=ending))


def add_signature_cases():
    pss = ContainerBuilder(alice_rsa, bob, encode_literal(MESSAGE))
    to_mallory = ContainerBuilder(alice, mallory, encode_literal(MESSAGE))
    reframed = build_with_records(encode_literal(MESSAGE[:9]), encode_literal(MESSAGE[9:]))
    invalid_cases = {
        "flipped": valid_builder.replace_fields(
            ending=lambda signature: encode_record(0, flip_bit(signature, 40))
        ),
        "zeros": valid_builder.replace_fields(ending=lambda _made: encode_record(0, bytes(64))),
        "short": valid_builder.replace_fields(
            ending=lambda signature: encode_record(0, signature[:63])
        ),
        "padded": valid_builder.replace_fields(
            ending=lambda signature: encode_record(0, signature[:32] + b"\0" + signature[32:])
        ),
        "by-another-key": valid_builder.replace_fields(signer=mallory),
        "other-algorithm": valid_builder.replace_fields(signer=alice_rsa),
        "flipped-pss": pss.replace_fields(
            ending=lambda signature: encode_record(0, flip_bit(signature, 40))
        ),
        "padded-pss": pss.replace_fields(
            ending=lambda signature: encode_record(0, b"\0" + signature)
        ),
        "altered-message": build_with_records(encode_literal(MESSAGE + b"PS")).copy_signature_from(
            valid_builder
        ),
        "reframed": reframed.copy_signature_from(valid_builder),
        "passed-on": valid_builder.copy_signature_from(to_mallory),
    }
    for name, data in invalid_cases.items():
        add_case(f"signature-{name}", "signature", data)
