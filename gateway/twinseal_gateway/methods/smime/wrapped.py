"""S/MIME ciphertext that a list or a disclaimer has put beside other content."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from twinseal.errors import LimitError
from twinseal.mail.multipart import Multipart, get_boundary
from twinseal.smime.detection import LayerKind, detect_layer
from twinseal_gateway.model import Message
from twinseal_gateway.pipeline.decryption import ReadMessage


def find_wrapped_envelope(message: Message) -> ReadMessage | None:
    """Return a reader of the first encrypted child part, under the message's other fields."""
    if not (boundary := get_boundary(message.headers)):
        return None

    def read_part(index: int) -> Iterator[bytes]:
        parts = Multipart(message.read_body(), boundary).read_parts()
        headers, body = next(islice(parts, index, None))
        yield message.headers.remove_fields("content-.*").rstrip(b"\r\n") + headers.line_end
        yield headers.raw
        yield from body

    with suppress(LimitError):
        for index, part in enumerate(Multipart(message.read_body(), boundary).read_parts()):
            if part[0].raw and detect_layer(*part) is LayerKind.ENVELOPED:
                return lambda: read_part(index)
    return None
