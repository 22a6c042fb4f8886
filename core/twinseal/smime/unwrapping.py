"""Removing a message's outermost S/MIME layers, in one pass for all ordinary mail."""

import codecs
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, takewhile
from typing import IO

from asn1crypto.x509 import Certificate

from twinseal import limits
from twinseal.errors import LimitError, OpenFailedError, Stage
from twinseal.io.background_writer import BackgroundWriter
from twinseal.io.base64_lines import CRLF, LF
from twinseal.io.streams import BlockReader
from twinseal.mail.headers import BARE_CR_MESSAGE, HEADERS_TOO_LONG_MESSAGE, Headers
from twinseal.mail.protected_headers import select_outer_fields
from twinseal.smime.cms.enveloped import EnvelopeReader
from twinseal.smime.cms.verifying import Signature
from twinseal.smime.detection import LayerKind, detect_cms, detect_layer, read_outer_headers
from twinseal.smime.errors import (
    DecryptionError,
    NoDecryptionKeyError,
    NotSmimeError,
    RereadRequiredError,
)
from twinseal.smime.pki.certificates import Identity
from twinseal.smime.signed_layer import SignedLayerReader, decode_cms_body
from twinseal.stopwatch import Stopwatch

MAX_LAYERS = 6
# A field, and then an empty line, another field, or enough text to rule out random bytes.
_FIRST_FIELD = re.compile(
    rb"[!-9;-~]+[ \t]*:(?:[^\0-\x08\x0e-\x1a]*?\n(?:\r?\n|[!-9;-~]+:)|[^\0-\x08\x0e-\x1a]{512})"
)
_CONTROL_CHARACTER = re.compile(rb"[\0-\x08\x0e-\x1a]")
_TEXT_HEADERS = b"Content-Type: text/plain; charset=utf-8\r\n\r\n"


@dataclass(frozen=True)
class Layer:
    headers: Headers  # of the entity that the layer protects
    is_encrypted: bool = False
    is_malleable: bool = False  # encrypted with CBC, which has no integrity
    signatures: Sequence[Signature] = ()


@dataclass(frozen=True)
class UnwrappedMessage:
    outer_headers: Headers
    layers: Sequence[Layer]  # outermost first
    headers: Headers  # as written to the spool

    @property
    def is_encrypted(self) -> bool:
        return any(layer.is_encrypted for layer in self.layers)

    @property
    def is_malleable(self) -> bool:
        return any(layer.is_malleable for layer in self.layers)

    @property
    def plaintext_signatures(self) -> list[Signature]:
        """Those inside all encryption: anyone can sign a ciphertext that they have intercepted."""
        layers = takewhile(lambda layer: not layer.is_encrypted, reversed(self.layers))
        return [each for layer in layers for each in layer.signatures]


def unwrap_to_spool(
    read_source: Callable[[], Iterable[bytes]],
    spool: IO[bytes],
    identities: Sequence[Identity],
    known_certificates: Sequence[Certificate] = (),
    *,
    stopwatch: Stopwatch | None = None,
    on_content_key: Callable[[bytes], None] = lambda _key: None,
) -> UnwrappedMessage:
    """Write the message without its layers to `spool`, which must stay private unless this returns.

    `read_source` is called again, at most once for each layer, if a trailer requires it.
    `known_certificates` serve for a signer whose certificate is not in the message.
    `on_content_key` gets the outermost envelope's key before it is used, and may raise to stop.
    """
    unwrapper = _Unwrapper(identities, known_certificates, stopwatch or Stopwatch(), on_content_key)
    start = spool.tell()
    while True:
        with suppress(RereadRequiredError):
            return unwrapper.unwrap_message(BlockReader(read_source()), spool)
        spool.seek(start)
        spool.truncate()


class _Unwrapper:
    def __init__(
        self,
        identities: Sequence[Identity],
        known_certificates: Sequence[Certificate],
        stopwatch: Stopwatch,
        on_content_key: Callable[[bytes], None],
    ) -> None:
        self._on_content_key = on_content_key
        self._envelopes = [EnvelopeReader(identities, stopwatch) for _ in range(MAX_LAYERS)]
        self._signed_layers = [
            SignedLayerReader(known_certificates, stopwatch) for _ in range(MAX_LAYERS)
        ]
        self._is_decrypting = False

    def unwrap_message(self, source: BlockReader, spool: IO[bytes]) -> UnwrappedMessage:
        self._is_decrypting = False
        try:
            return self._unwrap_layers(source, spool)
        except NoDecryptionKeyError:
            raise
        except (OpenFailedError, LimitError) as error:
            if self._is_decrypting:
                deque(source, maxlen=0)
                raise DecryptionError from None
            if isinstance(error, LimitError):
                raise OpenFailedError(Stage.MAIL, str(error)) from None
            raise

    def _unwrap_layers(self, source: BlockReader, spool: IO[bytes]) -> UnwrappedMessage:
        headers, bodies = [read_outer_headers(source)], [source]
        kinds: list[LayerKind] = []
        while kind := detect_layer(headers[-1], bodies[-1]):
            if len(kinds) == MAX_LAYERS:
                raise LimitError(f"the message is past the limit of {MAX_LAYERS} S/MIME layers")
            bodies.append(BlockReader(self._open_layer(len(kinds), kind, headers[-1], bodies[-1])))
            headers.append(_read_entity_headers(bodies[-1]))
            kinds.append(kind)
        if not kinds and headers[0].has_bare_cr and LF not in headers[0].raw:
            raise OpenFailedError(Stage.MAIL, BARE_CR_MESSAGE)
        if not kinds:
            raise NotSmimeError
        merged = _merge_headers(headers)
        with BackgroundWriter() as writer:
            writer.write_all(chain([merged.raw], bodies[-1]), spool.writelines)
        for body in reversed(bodies):  # a layer is checked only at its end
            deque(body, maxlen=0)
        spool.flush()
        layers = [
            Layer(headers[index + 1], True, not self._envelopes[index].is_authenticated)
            if kind is LayerKind.ENVELOPED
            else Layer(headers[index + 1], signatures=self._signed_layers[index].signatures)
            for index, kind in enumerate(kinds)
        ]
        return UnwrappedMessage(headers[0], layers, merged)

    def _open_layer(
        self, index: int, kind: LayerKind, headers: Headers, body: BlockReader
    ) -> Iterator[bytes]:
        if kind is LayerKind.DETACHED_SIGNED:
            return self._signed_layers[index].read_detached(headers, body)
        if kind is LayerKind.OPAQUE_SIGNED:
            return self._signed_layers[index].read_opaque(decode_cms_body(headers, body))
        plaintext = self._envelopes[index].decrypt_content(decode_cms_body(headers, body))
        if not self._is_decrypting:
            self._on_content_key(self._envelopes[index].content_key)
        self._is_decrypting = True
        return plaintext


def _read_entity_headers(content: BlockReader) -> Headers:
    """Scripts also protect bare text or CMS. The output of a wrong key is none of the three."""
    start = content.peek(limits.KIB)
    if detect_cms(start):
        return Headers(b"")
    if _FIRST_FIELD.match(start):
        return Headers.read(content)
    with suppress(UnicodeDecodeError):
        codecs.getincrementaldecoder("utf-8")().decode(start)
        if not _CONTROL_CHARACTER.search(start):
            return Headers.read(content) if start.startswith((LF, CRLF)) else Headers(_TEXT_HEADERS)
    raise OpenFailedError(Stage.RECORDS, "its content is neither a MIME entity nor UTF-8 text")


def _merge_headers(headers: Sequence[Headers]) -> Headers:
    """Each layer's fields override those outside it. All get the line ends of the innermost."""
    merged, line_end = headers[-1], headers[-1].line_end
    for each in headers:
        each.check_field_count()
    for outer in reversed(headers[:-1]):
        fields = b"".join(field.raw for field in select_outer_fields(outer.fields, merged))
        merged = Headers(fields.replace(CRLF, LF).replace(LF, line_end) + merged.raw)
    # A later reader's error would tell the sender that decryption had worked.
    merged.check_field_count()
    if len(merged.raw) > limits.HEADER_BYTES:
        raise LimitError(HEADERS_TOO_LONG_MESSAGE)
    return merged
