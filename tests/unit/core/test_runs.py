import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.mail import generate_base64_lines, split_at_offsets
from twinseal.container.records import FRAME, LITERAL, RUN, RecordExpander
from twinseal.container.runs import encode_body_records
from twinseal.io.base64_lines import decode_stream, encode_stream
from twinseal.io.streams import BlockReader, split_line_blocks

LINES = st.builds(
    generate_base64_lines,
    st.integers(0, 9000) | st.sampled_from([570, 5700, 5699]),
    st.sampled_from([12, 16, 64, 74, 76, 996, 1000]),
    st.sampled_from([b"\n", b"\r\n", b"\r", b" \n"]),
)
BODIES = st.lists(LINES | st.sampled_from([b"\n", b"\r\n", b"=", b"x"]) | st.binary(max_size=9))
SPLIT_OFFSETS = st.lists(st.integers(0))


def split_into_records(blocks, block_bytes=1 << 19):
    reader = BlockReader(map(bytes, encode_body_records(blocks, block_bytes)))
    while frame := reader.read(FRAME.size):
        record_type, length = FRAME.unpack(frame)
        yield record_type, bytes(reader.read(length))


def expand_records(records):
    expander = RecordExpander()
    expander.expand_record(LITERAL, b"\n")
    return b"".join(b"".join(expander.expand_record(*record)) for record in records)


@given(
    BODIES.map(b"".join), SPLIT_OFFSETS, st.integers(1, 5000), st.integers(0), st.binary(max_size=2)
)
def test_body_records_are_valid_and_expand_to_body(
    body, split_offsets, block_bytes, offset, replacement
):
    offset %= len(body) + 1
    body = body[:offset] + replacement + body[offset + len(replacement) :]
    assert (
        expand_records(split_into_records(split_at_offsets(body, split_offsets), block_bytes))
        == body
    )


@pytest.mark.parametrize("column", [0, 2, 3, 75, 76, 77])
def test_body_records_preserve_non_base64_byte_inside_run(column):
    lines = generate_base64_lines(57 * 20)
    for byte in range(256):
        for count in (1, 4):
            offset = 78 * 12 + column
            body = lines[:offset] + bytes([byte]) * count + lines[offset + count :]
            assert expand_records(split_into_records([body])) == body


def test_nonzero_padding_bits_are_stored_as_literal():
    body = generate_base64_lines(570) + b"QR==\r\n"
    assert list(split_into_records([body]))[-1] == (LITERAL, b"QR==\r\n")


@pytest.mark.parametrize("size", [5700, 5701, 5699, 5703])
def test_attachment_is_encoded_as_one_run(size):
    records = list(
        split_into_records([b"text\r\n\r\n" + generate_base64_lines(size) + b"--b--\r\n"])
    )
    assert [kind for kind, _ in records] == [LITERAL, RUN, LITERAL]
    assert len(records[1][1]) == 3 + size


def test_run_resumes_after_short_line():
    body = generate_base64_lines(8192) * 20
    assert sum(len(data) for _, data in split_into_records([body])) < 20 * (8192 + 60)


@given(st.lists(st.integers(0, 2500)), SPLIT_OFFSETS, st.integers(1, 4000))
def test_split_line_blocks_splits_only_overlong_lines(lengths, split_offsets, size):
    data = b"".join(b"x" * length + b"\r\n" for length in lengths)
    blocks = list(split_line_blocks(split_at_offsets(data, split_offsets), size))
    assert b"".join(blocks) == data
    assert all(0 < len(block) <= size + 4000 for block in blocks)
    if max(lengths, default=0) <= 998:
        assert all(block.endswith(b"\n") for block in blocks)


@given(st.binary(max_size=600), SPLIT_OFFSETS, SPLIT_OFFSETS, st.sampled_from([b"\n", b"\r\n"]))
def test_base64_streams_agree_with_the_standard_library(
    data, split_offsets, text_split_offsets, line_end
):
    text = b"".join(encode_stream(split_at_offsets(data, split_offsets), line_end))
    assert text == base64.encodebytes(data).replace(b"\n", line_end)
    assert b"".join(decode_stream(split_at_offsets(text, text_split_offsets))) == data
