"""Converting a stream's line ends to CRLF."""

import re
import sys
from collections.abc import Iterable, Iterator

from twinseal import limits
from twinseal.io.base64_lines import CRLF, LF

_CR = b"\r"
_LINE_END = re.compile(rb"\r\n|\r|\n")
_BULK_BYTES = 32 * limits.KIB


def normalize_line_endings(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Every line, the last too, ends in CRLF (RFC 5321 section 2.3.8).

    The next server would rewrite a bare CR or LF, which breaks a signature, or take it for the
    end of the data.
    """
    pending_cr, last_block = b"", CRLF
    for block in blocks:
        block = pending_cr + block
        block, pending_cr = (block[:-1], _CR) if block.endswith(_CR) else (block, b"")
        if _CR not in block:
            block = block.replace(LF, CRLF)
        elif not _has_only_crlf(block):
            block = _LINE_END.sub(CRLF, block)
        if block:
            last_block = block
            yield block
    if pending_cr or not last_block.endswith(CRLF):
        yield CRLF


def _has_only_crlf(block: bytes) -> bool:
    # NumPy is four times as fast and releases the GIL. `base64_lines` decides when to import it.
    if len(block) < _BULK_BYTES or "numpy" not in sys.modules:
        return block.replace(_CR, b"").replace(LF, CRLF) == block  # quicker than counting them
    import numpy

    octets = numpy.frombuffer(block, numpy.uint8)
    unpaired = (octets[:-1] == ord(_CR)).view(numpy.uint8)  # bool arithmetic is slower
    unpaired ^= (octets[1:] == ord(LF)).view(numpy.uint8)
    return not unpaired.max() and not block.startswith(LF) and not block.endswith(_CR)
