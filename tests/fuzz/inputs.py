"""Input handling shared by the fuzz targets: repeat markers, mutation and block splitting."""

import io
import re
from itertools import cycle, takewhile

SECTION = b"\xfe|"
MAX_EXPANDED_BYTES = 5 << 19  # exceeds the largest block that either implementation reads
_REPEAT = re.compile(rb"\xfe<([^\xfe]+)\xfe>([0-9]{1,7});")
_TOKEN = re.compile(rb"\w+|\W|\Z")
_BOUNDARY_SIZES = (8, 16, 100, 256, 998, 1024, 2048, 4096, 16384, 65536)
_LARGE_BOUNDARY_SIZES = (256 << 10, 768 << 10, 1 << 20, 2 << 20)
_BLOCK_SIZES = ([1 << 22], [1], [2], [3, 1], [5, 1, 1], [7], [64, 1], [97], [1000, 3], [16400])


class FuzzFailureError(Exception):
    """The first argument is the failure kind. One input is saved for each kind."""


def require_invariant(condition, kind, *details):
    if not condition:
        raise FuzzFailureError(kind, *details)


def encode_repeat(text, count):
    return b"\xfe<%s\xfe>%d;" % (text, count)


def expand_repeats(data):
    remaining_bytes = MAX_EXPANDED_BYTES

    def expand_match(match):
        nonlocal remaining_bytes
        count = min(int(match[2]), remaining_bytes // len(match[1]))
        remaining_bytes -= count * len(match[1])
        return match[1] * count

    return _REPEAT.sub(expand_match, data)


def mutate_input(data, dictionary, rng, mutate_bytes):
    """Mutate `data` with tokens from `dictionary`, since coverage cannot guide into a regex."""
    if rng.random() < 0.9:
        data = _REPEAT.sub(rb"\1", data)
    for _ in range(rng.choice((1, 1, 1, 2, 3))):
        roll = rng.random()
        if roll < 0.6:
            start, end = rng.choice([each.span() for each in _TOKEN.finditer(data)])
            start, end = rng.choice(((start, start), (end, end), (start, end)))
            data = data[:start] + rng.choice(dictionary) + data[end:]
        else:
            data = _insert_repeat(data, rng) if roll < 0.63 else mutate_bytes(data)
    return data


def _insert_repeat(data, rng):
    """Repeat a few bytes to about a limit or block size. This also exposes quadratic code."""
    start = rng.randrange(len(data) + 1)
    text = data[start : start + rng.choice((1, 1, 2, 3, 8, 40))]
    target_size = rng.choice(_LARGE_BOUNDARY_SIZES if rng.random() < 0.04 else _BOUNDARY_SIZES)
    count = (target_size - rng.choice((0, start))) // rng.choice((len(text) or 1,) * 3 + (1,))
    marker = encode_repeat(text, max(count + rng.randint(-3, 3), 2))
    return data[:start] + marker + data[start + len(text) :]


def split_into_blocks(data, choice):
    """Split `data` by the size pattern `choice`. Long inputs also get large blocks, for speed."""
    sizes = _BLOCK_SIZES[choice % len(_BLOCK_SIZES)]
    sizes = sizes if len(data) < 600 else [*sizes * 2, len(data) // (choice % 23 + 2)]
    return list(takewhile(bool, map(io.BytesIO(data).read, cycle(sizes))))
