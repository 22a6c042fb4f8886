import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.mail import split_at_offsets
from twinseal_milter.smtp.dot_stuffing import DataDecoder, DataEncoder


def decode_blocks(blocks):
    decoder, message = DataDecoder(), b""
    for index, block in enumerate(blocks):
        message += decoder.feed(block)
        if decoder.rest is not None:
            return message, decoder.rest + b"".join(blocks[index + 1 :])
    return None


@given(st.lists(st.sampled_from([b".", b"\r", b"\n", b"\r\n", b"x"])), st.lists(st.integers(0)))
def test_decoder_handles_any_block_boundaries(pieces, cuts):
    message = b"".join(pieces) + b"\r\n" if pieces else b""
    encoded = re.sub(rb"(\A|\r\n)\.", rb"\1..", message) + b".\r\nQUIT\r\n"
    assert decode_blocks(split_at_offsets(encoded, cuts)) == (message, b"QUIT\r\n")
    assert decode_blocks([bytes([byte]) for byte in encoded]) == (message, b"QUIT\r\n")


@pytest.mark.parametrize("near_miss", [b"\n.\n", b"\r\n.\n", b"\n.\r\n", b"\r.\r", b"\r\n.\r"])
def test_only_crlf_dot_crlf_ends_a_message(near_miss):
    assert decode_blocks([b"text" + near_miss + b"MAIL FROM:<ceo@a.test>\r\n"]) is None


@given(st.lists(st.sampled_from([b".", b"\r\n", b"x"])).map(b"".join), st.lists(st.integers(0)))
def test_encoder_output_round_trips_through_decoder(message, cuts):
    encoder = DataEncoder(normalize_line_endings=False)
    encoded = b"".join(map(encoder.feed, split_at_offsets(message, cuts))) + encoder.finish()
    assert decode_blocks([encoded]) == (
        message.removesuffix(b"\r\n") + b"\r\n" * bool(message),
        b"",
    )


@given(
    st.lists(st.sampled_from([b".", b"\r", b"\n", b"x"])).map(b"".join), st.lists(st.integers(0))
)
def test_encoder_normalizes_bare_cr_and_lf(message, cuts):
    encoder = DataEncoder(normalize_line_endings=True)
    encoded = b"".join(map(encoder.feed, split_at_offsets(message, cuts))) + encoder.finish()
    assert decode_blocks([encoded]) == (
        b"".join(line + b"\r\n" for line in message.splitlines()),
        b"",
    )
