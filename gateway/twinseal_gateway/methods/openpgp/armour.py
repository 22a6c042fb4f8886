"""ASCII armour (RFC 9580 section 6.2). GnuPG 2.2's takes twice as long as its encryption."""

import base64

import anycrc

from twinseal.io.background_writer import WriteFunction
from twinseal.io.base64_lines import CRLF, LineEncoder
from twinseal_gateway.methods.openpgp.armour_parsing import ARMOUR_END

# Section 6.1 makes the checksum optional, but GnuPG 2.2 can miss the end of armour without it.
_CRC24 = anycrc.Model("CRC24-OPENPGP")


class Armour:
    def __init__(self, write: WriteFunction) -> None:
        self._write = write
        self._encoder = LineEncoder(CRLF)
        self._crc = _CRC24.calc(b"")
        write([b"-----BEGIN PGP MESSAGE-----\r\n\r\n"])

    def write_data(self, data: bytes) -> None:
        self._crc = _CRC24.calc(data, self._crc)
        if lines := list(self._encoder.feed(data)):
            self._write(lines)

    def finish(self) -> None:
        checksum = base64.b64encode(self._crc.to_bytes(3))
        self._write([*self._encoder.finish(), b"=" + checksum + CRLF + ARMOUR_END + CRLF])
