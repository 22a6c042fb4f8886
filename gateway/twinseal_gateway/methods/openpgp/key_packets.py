"""Splitting an OpenPGP key file into its keys (RFC 9580 section 10.1).

GnuPG rejects a whole file at the first packet of an unknown version, and reports no usable
cause, so such packets are identified and separated here. This module verifies nothing.
"""

import base64
import binascii
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from twinseal import limits
from twinseal.address import canonicalize_address
from twinseal.errors import AddressError, BadKeyError

MAX_KEY_BYTES = limits.MIB
_MAX_PACKET_COUNT = 20_000
# A web page may have no-break spaces there, which are deleted as non-ASCII.
_ARMOR_START = re.compile(rb"-----BEGIN ?PGP ?(?:PUBLIC|PRIVATE) ?KEY ?BLOCK-----")
_ARMOR_CHECKSUM = re.compile(rb"\s=[A-Za-z0-9+/]{4}(?![A-Za-z0-9+/])")
# Armor is ASCII, so deleting these bytes undoes any re-encoding by an editor or a shell.
_NUL_AND_NON_ASCII = bytes([0, *range(128, 256)])
_DAMAGED = "the OpenPGP key is truncated or damaged; export it again"

_RFC_4880_ALGORITHMS = frozenset({1, 2, 3, 16, 17, 18, 19, 22})
_KYBER = 8  # LibrePGP's; RFC 9580 section 9.1 has the others
_ALGORITHM_NAMES = {25: "X25519", 26: "X448", 27: "Ed25519", 28: "Ed448"}
_CURVE_NAMES = {b"\x03\x2b\x65\x71": "Ed448", b"\x03\x2b\x65\x6f": "X448"}
_V5_CURVE_OID = slice(10, 14)

type GnuPgVersion = tuple[int, ...]


class Tag(IntEnum):
    SIGNATURE = 2
    SECRET_KEY = 5
    PUBLIC_KEY = 6
    SECRET_SUBKEY = 7
    USER_ID = 13
    PUBLIC_SUBKEY = 14
    USER_ATTRIBUTE = 17


_PRIMARY_TAGS = (Tag.PUBLIC_KEY, Tag.SECRET_KEY)
_SUBKEY_TAGS = (Tag.PUBLIC_SUBKEY, Tag.SECRET_SUBKEY)
_KEY_TAGS = (*_PRIMARY_TAGS, *_SUBKEY_TAGS)


class Packet(NamedTuple):
    tag: int
    body: bytes
    encoded: bytes


type Component = list[Packet]  # a key, subkey or user ID, and then its signatures


@dataclass(frozen=True)
class TransferableKey:
    components: list[Component]  # the primary key first

    @property
    def is_secret(self) -> bool:
        return self.components[0][0].tag == Tag.SECRET_KEY

    @property
    def primary_key(self) -> bytes:
        return self.components[0][0].body

    @property
    def creation_time(self) -> int:
        return int.from_bytes(self.primary_key[1:5])

    @property
    def has_kyber_subkey(self) -> bool:
        subkeys = (each for each, *_ in self.components if each.tag in _SUBKEY_TAGS)
        return any(each.body[5] == _KYBER for each in subkeys)

    @property
    def addresses(self) -> frozenset[str]:
        user_ids = (each.body for each, *_ in self.components if each.tag == Tag.USER_ID)
        return parse_addresses(each.decode(errors="replace") for each in user_ids)

    def keep_user_ids(self, address: str) -> TransferableKey:
        """A copy without the user IDs of other addresses."""
        return TransferableKey(
            [
                each
                for each in self.components
                if each[0].tag != Tag.USER_ID or address in TransferableKey([each]).addresses
            ]
        )

    def describe_unsupported_key(self, version: GnuPgVersion) -> str | None:
        """Why GnuPG `version` cannot read the primary key or, failing that, one of the subkeys."""
        causes = (_describe_unsupported_packet(each[0], version) for each in self.components)
        return next(filter(None, causes), None)

    def partition_by_support(self, version: GnuPgVersion) -> tuple[bytes, list[bytes]]:
        """The packets that GnuPG `version` can import, if any, and the other public subkeys."""
        if _describe_unsupported_packet(self.components[0][0], version):
            return b"", []
        supported, unsupported = [], []
        for component in self.components:
            if _describe_unsupported_packet(component[0], version):
                if component[0].tag == Tag.PUBLIC_SUBKEY:  # the caller stores these in the clear
                    unsupported.append(b"".join(each.encoded for each in component))
            else:
                # A certification by someone else's newer key would end the import too.
                supported += [
                    each.encoded
                    for each in component
                    if each.tag != Tag.SIGNATURE
                    or int.from_bytes(each.body[:1]) <= _get_max_packet_version(version)
                ]
        return b"".join(supported), unsupported


def starts_with_key(data: bytes) -> bool:
    """False for a web page, even one that shows a key."""
    text = data[: limits.KIB].translate(None, _NUL_AND_NON_ASCII).lstrip()
    return _is_binary_key(data) or bool(_ARMOR_START.match(text))


def parse_keys(data: bytes) -> list[TransferableKey]:
    """The keys in binary or armored `data`, without their photos."""
    if len(data) > MAX_KEY_BYTES:
        raise BadKeyError("an OpenPGP key is limited to 1 MiB")
    components: list[Component] = []
    for index, packet in enumerate(_read_packets(_remove_armor(data))):
        if index == _MAX_PACKET_COUNT:
            raise BadKeyError(f"an OpenPGP key is limited to {_MAX_PACKET_COUNT} packets")
        if packet.tag in _KEY_TAGS and len(packet.body) < _V5_CURVE_OID.stop:
            raise BadKeyError(_DAMAGED)
        if packet.tag in (*_KEY_TAGS, Tag.USER_ID, Tag.USER_ATTRIBUTE):
            components.append([packet])
        elif packet.tag == Tag.SIGNATURE and components:
            components[-1].append(packet)
    keys: list[TransferableKey] = []
    for component in components:
        if component[0].tag in _PRIMARY_TAGS:
            keys.append(TransferableKey([component]))
        elif keys and component[0].tag != Tag.USER_ATTRIBUTE:
            keys[-1].components.append(component)
    return keys


def parse_addresses(user_ids: Iterable[str]) -> frozenset[str]:
    addresses = set()
    for user_id in user_ids:
        with suppress(AddressError):
            addresses.add(canonicalize_address(user_id.rpartition("<")[2].partition(">")[0]))
    return frozenset(addresses)


def _get_max_packet_version(version: GnuPgVersion) -> int:
    return 5 if version >= (2, 3) else 4


def _describe_unsupported_packet(packet: Packet, version: GnuPgVersion) -> str | None:
    """A predicate for "the key ..."; None if GnuPG `version` supports `packet`."""
    if packet.tag == Tag.USER_ID:
        return None
    packet_version, algorithm = packet.body[0], packet.body[5]
    installed = ".".join(map(str, version))
    if packet_version not in (4, 5):
        return f"is a version {packet_version} key, which GnuPG does not support"
    if algorithm == _KYBER:
        is_supported = version >= (2, 5)
        return None if is_supported else f"uses Kyber, which needs GnuPG 2.5, not {installed}"
    if algorithm not in _RFC_4880_ALGORITHMS:
        name = _ALGORITHM_NAMES.get(algorithm)
        name = f"{name} in the format of RFC 9580" if name else f"public-key algorithm {algorithm}"
        return f"uses {name}, which GnuPG does not support"
    if packet_version > _get_max_packet_version(version):
        name = _CURVE_NAMES.get(packet.body[_V5_CURVE_OID], "the version 5 format")
        return f"uses {name}, which needs GnuPG 2.3 or later, not {installed}"
    return None


def _get_tag(header_byte: int) -> int | None:
    """Section 4.2."""
    if not header_byte & 0x80:
        return None
    return header_byte & 0x3F if header_byte & 0x40 else header_byte >> 2 & 0x0F


def _is_binary_key(data: bytes) -> bool:
    return bool(data) and _get_tag(data[0]) in _PRIMARY_TAGS


def _remove_armor(data: bytes) -> bytes:
    """Section 6.2. Text around the blocks is ignored, and so is the checksum (section 6.1)."""
    if _is_binary_key(data):
        return data
    blocks = []
    for block in _ARMOR_START.split(data.translate(None, _NUL_AND_NON_ASCII))[1:]:
        content, end, _ = block.partition(b"-----END")
        if not end:
            raise BadKeyError(_DAMAGED)
        text = b"\n".join(line for line in content.splitlines() if b":" not in line)
        try:
            blocks.append(base64.b64decode(_ARMOR_CHECKSUM.sub(b"", text)))
        except binascii.Error:
            raise BadKeyError(_DAMAGED) from None
    return b"".join(blocks)


def _read_packets(data: bytes) -> Iterator[Packet]:
    """Section 4.2. Trailing bytes that are no packet, such as a newline, are ignored."""
    offset = 0
    while offset < len(data) and (tag := _get_tag(data[offset])) is not None:
        header = data[offset : offset + 6].ljust(6, b"\0")
        if not header[0] & 0x40:
            header_size = 1 + (1 << (header[0] & 3))
            body_size = int.from_bytes(header[1:header_size])
        elif header[1] < 192:
            header_size, body_size = 2, header[1]
        elif header[1] < 224:
            header_size, body_size = 3, (header[1] - 192 << 8) + header[2] + 192
        elif header[1] == 255:
            header_size, body_size = 6, int.from_bytes(header[2:])
        else:
            raise BadKeyError(_DAMAGED)  # partial lengths are for data packets only
        end = offset + header_size + body_size
        if end > len(data):
            raise BadKeyError(_DAMAGED)
        yield Packet(tag, data[offset + header_size : end], data[offset:end])
        offset = end
