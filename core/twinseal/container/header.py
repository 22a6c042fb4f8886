"""The container's header: a version line and the stanzas."""

import struct
from typing import NamedTuple

from twinseal import limits
from twinseal.container.stanzas import SCHEME_IDS, Stanza
from twinseal.digest import compute_sha256
from twinseal.errors import OpenFailedError, Stage
from twinseal.io.streams import BlockReader

MAGIC = b"twinseal/v1\n"
ANY_VERSION = b"twinseal/v"
_COUNT = struct.Struct(">H")
_STANZA = struct.Struct(">BH")


def read_exactly(reader: BlockReader, count: int, stage: Stage) -> bytes | memoryview:
    data = reader.read(count)
    if len(data) < count:
        raise OpenFailedError(stage, "the sealed message is cut short")
    return data


class Header(NamedTuple):
    stanzas: tuple[Stanza, ...]

    def encode(self) -> bytes:
        stanzas = (_STANZA.pack(s.scheme_id, len(s.wrapped)) + s.wrapped for s in self.stanzas)
        return b"".join([MAGIC, _COUNT.pack(len(self.stanzas)), *stanzas])

    def compute_digest(self) -> bytes:
        return compute_sha256(self.encode())

    @property
    def weakest_scheme(self) -> str:
        """The weakest scheme among the stanzas, ignoring unknown scheme ids."""
        scheme_ids = {stanza.scheme_id for stanza in self.stanzas}
        return next(
            (scheme for scheme, scheme_id in SCHEME_IDS.items() if scheme_id in scheme_ids), ""
        )

    @classmethod
    def read(cls, reader: BlockReader) -> Header:
        magic = bytes(read_exactly(reader, len(MAGIC), Stage.HEADER))
        if magic != MAGIC:
            is_other_version = magic.startswith(ANY_VERSION) and not magic.startswith(MAGIC[:-1])
            reason = "needs a newer Twinseal" if is_other_version else "has a damaged header"
            raise OpenFailedError(Stage.HEADER, f"the sealed message {reason}")
        (count,) = _COUNT.unpack(read_exactly(reader, _COUNT.size, Stage.HEADER))
        if not 1 <= count <= limits.STANZAS:
            raise OpenFailedError(Stage.HEADER, "a sealed message must have 1 to 1,024 stanzas")
        stanzas = []
        for _ in range(count):
            scheme_id, length = _STANZA.unpack(read_exactly(reader, _STANZA.size, Stage.HEADER))
            if length > limits.STANZA_BYTES:
                raise OpenFailedError(Stage.HEADER, "a stanza is past the limit of 2 KiB")
            stanzas.append(Stanza(scheme_id, bytes(read_exactly(reader, length, Stage.HEADER))))
        return cls(tuple(stanzas))
