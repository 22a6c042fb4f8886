"""Sessions that begin with DATA, and the DATA encoder."""

import re

from fuzz.inputs import encode_repeat, expand_repeats, require_invariant, split_into_blocks
from fuzz.targets.session import DICTIONARY, ENVELOPE, check_session
from twinseal_milter.smtp.dot_stuffing import DataEncoder

__all__ = ["DICTIONARY", "check_input", "generate_seeds"]


def generate_seeds():
    bodies = [
        b"",
        b"Subject: x\r\n\r\n..dot\r\nbare\n.\nand\r.\r\r\n",
        encode_repeat(b"line\r\n", 50),
    ]
    endings = [b"QUIT\r\n", ENVELOPE + b"DATA\r\nsecond\r\n.\r\n", ENVELOPE + b"BDAT 1 LAST\r\nx"]
    for options in range(4):
        for body in bodies:
            for ending in endings:
                yield bytes([options, len(body + ending)]) + body + b".\r\n" + ending


def check_input(data, _typescript):
    encoder = DataEncoder(normalize_line_endings=len(data) % 2)
    encoded = (
        b"".join(map(encoder.feed, split_into_blocks(expand_repeats(data), len(data))))
        + encoder.finish()
    )
    terminators = re.findall(rb"(?<![^\r\n])\.(?![^\r\n])", encoded)
    require_invariant(
        len(terminators) == 1 and encoded.endswith(b".\r\n"), "a lax server would see another end"
    )
    return check_session(data[:2], b"DATA\r\n" + expand_repeats(data[2:]))
