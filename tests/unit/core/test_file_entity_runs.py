"""Skipping known base64 runs must not change where a multipart's parts are."""

import io

from hypothesis import given
from hypothesis import strategies as st

from twinseal.mail.file_entity import FileEntity

RUN = b"QUJD" * 8 + b"\r\n"
INNER_HEADER = b"--a\r\nContent-Type: multipart/mixed; boundary=b\r\n\r\n"
LINES = [RUN, RUN, b"--a\r\n", b"--a--\r\n", b"--b\r\n", b"--b--\r\n", b"\r\n", INNER_HEADER]


def list_extents(entity):
    return [(part.start, part.stop, list_extents(part)) for part in entity.iterate_parts()]


@given(st.lists(st.sampled_from(LINES), min_size=6))
def test_parts_are_found_without_reading_runs(lines):
    message = redacted = b"Content-Type: multipart/mixed; boundary=a\r\n\r\n"
    run_ranges = []
    for line in lines:
        if line == RUN:
            run_ranges.append(range(len(message), len(message) + len(RUN)))
        message += line
        # If a run were searched, this delimiter would start another part.
        redacted += b"--a".ljust(len(RUN) - 2) + b"\r\n" if line == RUN else line
    skipping = FileEntity(io.BytesIO(redacted), run_ranges=run_ranges)
    assert list_extents(skipping) == list_extents(FileEntity(io.BytesIO(message)))
