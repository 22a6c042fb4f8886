import re
from importlib import import_module

import pytest

from twinseal.io.line_endings import normalize_line_endings

BULK_TEXT = (b"x" * 76 + b"\r\n") * 500


@pytest.mark.parametrize("line_end", [b"\r\n", b"\n", b"\r", b"\n\r", b"\r\r\n"])
@pytest.mark.parametrize("offset", [0, 100, len(BULK_TEXT)])
def test_large_block_is_normalized_with_numpy(line_end, offset):
    import_module("numpy")
    block = BULK_TEXT[:offset] + line_end + BULK_TEXT[offset:]
    assert b"".join(normalize_line_endings([block])) == re.sub(rb"\r\n|\r|\n", b"\r\n", block)
