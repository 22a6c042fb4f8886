"""OpenPGP packet framing (RFC 9580 section 4), for operations that GnuPG does not offer."""

import bz2
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from itertools import count
from typing import NamedTuple

from twinseal import limits
from twinseal.io.streams import BLOCK_BYTES, BlockReader

WILDCARD_KEY_ID = "0" * 16  # section 5.1.8: a hidden recipient
_MAX_PREFIX_PACKETS = 2 * limits.RECIPIENTS
_MAX_PREFIX_BYTES = limits.MIB
_MAX_SMALL_PACKET_BYTES = 64 * limits.KIB
_MAX_PLAINTEXT_PACKETS = 64
_DATA_SAMPLE_BYTES = 256
# Bounds the iterations that one-byte partial lengths would cost inside compressed data.
_FREE_CHUNKS, _BYTES_PER_EXTRA_CHUNK = 1024, 256


class Tag(IntEnum):
    """Section 5."""

    PUBLIC_KEY_SESSION_KEY = 1
    SIGNATURE = 2
    PASSPHRASE_SESSION_KEY = 3
    ONE_PASS_SIGNATURE = 4
    COMPRESSED = 8
    UNPROTECTED_DATA = 9
    MARKER = 10
    LITERAL = 11
    PROTECTED_DATA = 18
    OCB_DATA = 20  # LibrePGP's
    PADDING = 21


_ENCRYPTED_DATA_TAGS = (Tag.UNPROTECTED_DATA, Tag.PROTECTED_DATA, Tag.OCB_DATA)
_DATA_TAGS = (*_ENCRYPTED_DATA_TAGS, Tag.COMPRESSED, Tag.LITERAL)
_IGNORED_TAGS = (Tag.MARKER, Tag.PADDING)
_SESSION_KEY_VERSIONS: dict[int, tuple[int, ...]] = {
    Tag.PUBLIC_KEY_SESSION_KEY: (2, 3, 6),
    Tag.PASSPHRASE_SESSION_KEY: (4, 5, 6),
}


class PacketError(ValueError):
    """The packets are malformed, truncated or past a limit."""


class EncryptedSessionKey(NamedTuple):
    key_id: str | None  # None if it is encrypted with a passphrase
    packet: bytes


@dataclass(frozen=True)
class CiphertextPrefix:
    """The start of an encrypted message (section 10.3)."""

    session_keys: tuple[EncryptedSessionKey, ...]
    data_offset: int  # where the encrypted data packet starts
    data_tag: int | None  # None if no such packet follows the session keys
    data_sample: bytes  # the start of that packet's body


def _get_tag(data: bytes) -> int | None:
    """Section 4.2."""
    if not data or not data[0] & 0x80:
        return None
    return data[0] & 0x3F if data[0] & 0x40 else data[0] >> 2 & 0x0F


def may_be_ciphertext(data: bytes) -> bool:
    return _get_tag(data) in (*_SESSION_KEY_VERSIONS, Tag.MARKER)


def encode_packet(tag: int, body: bytes) -> bytes:
    return bytes([0xC0 | tag, 0xFF]) + len(body).to_bytes(4) + body


class _PacketReader:
    def __init__(self, blocks: Iterable[bytes]) -> None:
        self._reader = BlockReader(blocks)
        self.offset = 0

    def read_packets(self, max_count: int) -> Iterator[tuple[int, Iterator[bytes]]]:
        """Each tag and body. A body must be read to its end before the next packet."""
        for _ in range(max_count):
            if not (first := bytes(self._reader.read(1))):
                return
            self.offset += 1
            if (tag := _get_tag(first)) is None:
                raise PacketError("invalid packet header")
            yield tag, self._read_body(first[0], tag)
        raise PacketError(f"more than {max_count} packets")

    def _read_body(self, first_octet: int, tag: int) -> Iterator[bytes]:
        if first_octet & 0x40:
            yield from self._read_chunks(tag)
        elif (length_type := first_octet & 3) < 3:  # section 4.2.2
            yield from self._read_exactly(self._read_integer(1 << length_type))
        else:
            yield from self._reader

    def _read_chunks(self, tag: int) -> Iterator[bytes]:
        """Section 4.2.1."""
        for chunk_count in count():
            if chunk_count > _FREE_CHUNKS + self.offset // _BYTES_PER_EXTRA_CHUNK:
                raise PacketError("too many partial body lengths")
            length = self._read_integer(1)
            if is_partial := 224 <= length < 255:
                if tag not in _DATA_TAGS:  # section 4.2.1.4
                    raise PacketError(f"partial body length in a packet with tag {tag}")
                length = 1 << (length & 0x1F)
            elif length == 255:
                length = self._read_integer(4)
            elif length >= 192:
                length = (length - 192 << 8) + self._read_integer(1) + 192
            yield from self._read_exactly(length)
            if not is_partial:
                return

    def _read_integer(self, length: int) -> int:
        return int.from_bytes(b"".join(self._read_exactly(length)))

    def _read_exactly(self, length: int) -> Iterator[bytes]:
        while length:
            if not (block := bytes(self._reader.read(min(length, BLOCK_BYTES)))):
                raise PacketError("truncated packet")
            self.offset += len(block)
            length -= len(block)
            yield block


def _read_small_body(body: Iterable[bytes]) -> bytes:
    data = bytes(BlockReader(body).read(_MAX_SMALL_PACKET_BYTES))
    if len(data) == _MAX_SMALL_PACKET_BYTES:
        raise PacketError(f"a packet has {_MAX_SMALL_PACKET_BYTES} bytes or more")
    return data


def read_ciphertext_prefix(blocks: Iterable[bytes]) -> CiphertextPrefix | None:
    """None unless `blocks` start with a session key packet."""
    reader = _PacketReader(blocks)
    session_keys: list[EncryptedSessionKey] = []
    data_offset, data_tag, data_sample = 0, None, b""
    with suppress(PacketError):
        for tag, body in reader.read_packets(_MAX_PREFIX_PACKETS):
            if tag in _ENCRYPTED_DATA_TAGS:
                data_tag, data_sample = tag, next(body, b"")[:_DATA_SAMPLE_BYTES]
                break
            data = _read_small_body(body)
            if data and data[0] in _SESSION_KEY_VERSIONS.get(tag, ()):
                key_id = _get_key_id(data) if tag == Tag.PUBLIC_KEY_SESSION_KEY else None
                session_keys.append(EncryptedSessionKey(key_id, encode_packet(tag, data)))
            elif tag not in _IGNORED_TAGS or (data_offset and not session_keys):
                break  # one marker may come first
            if (data_offset := reader.offset) > _MAX_PREFIX_BYTES:
                break
    if not session_keys:
        return None
    return CiphertextPrefix(tuple(session_keys), data_offset, data_tag, data_sample)


def _get_key_id(body: bytes) -> str:
    """Section 5.1. A version 6 packet names a key version and a fingerprint."""
    if body[0] != 6:
        return body[1:9].hex().upper()
    if body[1:2] == b"\0":
        return WILDCARD_KEY_ID
    return (body[15:23] if body[2:3] == b"\4" else body[3:11]).hex().upper()


def extract_literal_data(blocks: Iterable[bytes], signatures: list[bytes]) -> Iterator[bytes]:
    """The content of a decrypted message. Its signature packets' bodies go to `signatures`.

    Anything but one literal packet, such as a second layer of encryption, is a `PacketError`.
    """
    literal_count = 0

    def extract_layer(blocks: Iterable[bytes], *, is_compressed: bool) -> Iterator[bytes]:
        nonlocal literal_count
        for tag, body in _PacketReader(blocks).read_packets(_MAX_PLAINTEXT_PACKETS):
            if tag == Tag.COMPRESSED and not is_compressed:
                yield from extract_layer(_decompress_body(BlockReader(body)), is_compressed=True)
            elif tag == Tag.LITERAL and not literal_count:
                literal_count += 1
                content = BlockReader(body)  # section 5.9: format, file name and date come first
                content.read(int.from_bytes(content.read(2)[1:]) + 4)
                yield from content
            elif tag == Tag.SIGNATURE:
                signatures.append(_read_small_body(body))
            elif tag in (Tag.ONE_PASS_SIGNATURE, *_IGNORED_TAGS):
                _read_small_body(body)
            else:
                raise PacketError(f"unexpected packet with tag {tag}")
        if not literal_count:
            raise PacketError("no literal data packet")

    return extract_layer(blocks, is_compressed=False)


def _decompress_body(body: BlockReader) -> Iterator[bytes]:
    """Sections 5.6 and 9.4."""
    algorithm = int.from_bytes(body.read(1))
    if algorithm == 0:
        yield from body
        return
    if algorithm > 3:
        raise PacketError(f"unknown compression algorithm {algorithm}")
    window_bits = -zlib.MAX_WBITS if algorithm == 1 else zlib.MAX_WBITS
    stream = bz2.BZ2Decompressor() if algorithm == 3 else zlib.decompressobj(window_bits)
    for block in body:
        while not stream.eof:
            try:
                output = stream.decompress(block, BLOCK_BYTES)
            except zlib.error, OSError:
                raise PacketError("invalid compressed data") from None
            if not output:
                break
            yield output
            block = getattr(stream, "unconsumed_tail", b"")  # bz2 buffers its own input
