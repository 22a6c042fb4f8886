"""Bodies with many short runs, which the writer and the reader handle on separate fast paths."""

import io

import pytest

from support.mail import generate_base64_lines
from twinseal.container.records import FRAME, LITERAL, RUN, RecordExpander, encode_record
from twinseal.container.runs import encode_body_records
from twinseal.container.stanzas import Recipient
from twinseal.errors import OpenFailedError
from twinseal.keys.secret import SecretKey
from twinseal.opening import open_message
from twinseal.sealing import seal_message

SHAPES = [(76, b"\r\n"), (16, b"\r\n"), (64, b"\n"), (400, b"\n")]


def encode_and_expand(body):
    """Return the sizes of the runs in `body`, after checking that its records expand to it."""
    framed = memoryview(b"".join(encode_body_records([body])))
    expander = RecordExpander()
    expander.expand_record(LITERAL, b"\n")
    consumed_bytes, pieces = expander.expand_whole_records(framed)
    assert (consumed_bytes, b"".join(pieces)) == (len(framed), body)
    run_sizes = []
    while framed:
        record_type, length = FRAME.unpack_from(framed)
        run_sizes += [length - 3] if record_type == RUN else []
        framed = framed[FRAME.size + length :]
    return run_sizes


@pytest.mark.parametrize(("width", "line_end"), SHAPES)
@pytest.mark.parametrize("separator", [b"--b\n\n", b"\n", b"next\n\n"])
def test_every_part_of_512_bytes_or_more_is_a_run(width, line_end, separator):
    sizes = [*range(490, 580), 100, 20, 600, 300, *range(4030, 4110)]
    separator = separator.replace(b"\n", line_end)
    parts = (generate_base64_lines(size, width, line_end) for size in sizes)
    run_sizes = encode_and_expand(b"-" + line_end * 2 + separator.join(parts) + b"--")
    # After a full line, "next" is a valid last line.
    line_bytes, extra = width // 4 * 3, 3 if separator.startswith(b"next") else 0
    expected = [size + (0 if size % line_bytes else extra) for size in sizes]
    assert run_sizes == [size for size in expected if size >= 512]


@pytest.mark.parametrize("size", [519, 520, 521, 569, 570])
def test_any_byte_at_the_end_of_a_short_run_is_preserved(size):
    lines = generate_base64_lines(size)
    for offset in range(len(lines) - 8, len(lines)):
        for byte in range(256):
            encode_and_expand(lines[:offset] + bytes([byte]) + lines[offset + 1 :] + b"--b\r\n")


def test_small_records_that_span_blocks_are_opened_unchanged():
    key = SecretKey.generate("alice@a.test")
    parts = (b"--b\r\n\r\n" + generate_base64_lines(512 + index % 99) for index in range(3000))
    message = b"From: alice@a.test\r\n\r\n" + b"".join(parts)
    sealed, opened = io.BytesIO(), io.BytesIO()
    seal_message(io.BytesIO(message), sealed, key, [Recipient.of(key.public)])
    open_message(io.BytesIO(sealed.getvalue()), opened, [key])
    assert opened.getvalue() == message
    assert sealed.tell() < 1.05 * len(message)


@pytest.mark.parametrize("preceding_bytes", [0, 255, 256, 5000])
def test_record_count_limit_is_exact(preceding_bytes):
    record = b"".join(encode_record(LITERAL, b"x"))
    max_count = max(
        count
        for count in range(2000)
        if count <= 1024 + (preceding_bytes + count * len(record)) // 256
    )
    RecordExpander(preceding_bytes).expand_whole_records(memoryview(record * max_count))
    with pytest.raises(OpenFailedError, match="1,024 records"):
        RecordExpander(preceding_bytes).expand_whole_records(memoryview(record * (max_count + 1)))


def test_run_ranges_cover_long_runs_only():
    long_run, short_run = generate_base64_lines(57 * 30_000), generate_base64_lines(600)
    body = b"\r\n--b\r\n\r\n".join([short_run, long_run, short_run, long_run[:156_000]])
    expander = RecordExpander()
    expander.expand_record(LITERAL, b"\n")
    expander.expand_whole_records(memoryview(b"".join(encode_body_records([body]))))
    covered = [(b"\n" + body)[each.start : each.stop] for each in expander.run_ranges]
    assert len(covered) == 2 and covered[0] == long_run
    assert len(covered[1]) > 100_000 and long_run[:156_000].endswith(covered[1])
