"""Sessions that begin with BDAT. Each section is a chunk, framed with a BDAT of its size."""

from fuzz.inputs import SECTION, encode_repeat, expand_repeats
from fuzz.targets import session
from fuzz.targets.session import ENVELOPE, check_session

DICTIONARY = [
    *session.DICTIONARY,
    SECTION + b"c",
    SECTION + b"l",
    SECTION + b"r",
    b"BDAT ",
    b"9" * 18,
]


def generate_seeds():
    sessions = [
        [b"lSubject: x\r\n\r\n.\r\n", b"rQUIT\r\n"],
        [b"cone", b"c", b"cRSET\r\n", b"l", b"r" + ENVELOPE, b"lsecond"],
        [b"cone", b"rRSET\r\n", b"lrefused", b"r" + ENVELOPE + b"DATA\r\nx\r\n.\r\n"],
        [b"c" + encode_repeat(b"x", 299), b"rDATA\r\nRCPT TO:<dan@a.test>\r\n", b"lyz"],
        [b"rBDAT 2\r\nabbdat 003  last\r\nabcNOOP\r\n"],
    ]
    for options in range(4):
        for split_pattern, sections in enumerate(sessions):
            yield bytes([options, split_pattern]) + SECTION.join(sections)


def _frame_chunk(section):
    kind, chunk = section[:1], section[1:]
    if kind not in (b"c", b"l"):
        return chunk
    return b"BDAT %d%s\r\n%s" % (len(chunk), b" LAST" * (kind == b"l"), chunk)


def check_input(data, _typescript):
    return check_session(
        data[:2], b"".join(map(_frame_chunk, expand_repeats(data[2:]).split(SECTION)))
    )
