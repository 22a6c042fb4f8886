"""Malformed input must raise no unexpected error, which would defer a message until it bounces."""

import base64
import io
import random
import zlib
from contextlib import suppress

from support.mail import split_at_offsets
from twinseal_gateway.methods.openpgp.composing import compose_part
from twinseal_gateway.methods.openpgp.decrypting import Plaintext
from twinseal_gateway.methods.openpgp.packets import (
    PacketError,
    encode_packet,
    extract_literal_data,
    read_ciphertext_prefix,
)
from twinseal_gateway.methods.openpgp.scanning import is_only_ciphertext, scan_message
from twinseal_gateway.model import Message

PACKETS = encode_packet(1, b"\3" + bytes(range(90))) + encode_packet(18, b"\1" + bytes(99))
ARMOUR = b"-----BEGIN PGP MESSAGE-----\nCharset: x\n\n%s-----END PGP MESSAGE-----\n" % (
    base64.encodebytes(PACKETS)
)
MESSAGE = b"""\
From: dora@c.test
Content-Type: multipart/mixed; boundary=b

--b
Content-Type: text/html; charset=utf-8
Content-Transfer-Encoding: quoted-printable

<p>%s&#43;</p>
--b
Content-Type: message/rfc822

Content-Disposition: attachment; filename*0*=utf-8''a%%C3%%A9; filename*1="=?utf-8?q?b?=.asc"

%s
--b
Content-Type: application/octet-stream; name="=?utf-8?b?w6k=?=.pgp"
Content-Transfer-Encoding: base64

%s
--b--
""" % (ARMOUR, ARMOUR, base64.encodebytes(PACKETS))


def mutate_bytes(data, generator):
    data = bytearray(data)
    for _ in range(generator.randint(1, 6)):
        index = generator.randrange(len(data))
        replacement = generator.choice([generator.randbytes(1), b"", b"\n", b'"', b"=", b"*", b";"])
        data[index : index + generator.choice([0, 1, 1, 9])] = replacement
    return bytes(data)


def test_mutated_mime_is_scanned_and_composed_without_an_error(tmp_path):
    generator, ciphertext_count = random.Random(1), 0
    with (tmp_path / "plaintext").open("w+b") as spool:
        spool.write(b"secret")
        for _ in range(1000):
            message = Message(io.BytesIO(mutate_bytes(MESSAGE, generator)))
            assert not is_only_ciphertext(message)
            for ciphertext in scan_message(message).ciphertexts:
                ciphertext_count += 1
                opened = compose_part(ciphertext, Plaintext(spool, None, None, None, False))
                assert b"".join(opened.read_message()).endswith((b"secret\r\n", b"c2VjcmV0\r\n"))
    assert ciphertext_count > 1000


def test_scanner_limits_padding_packets_and_html_conversion():
    marker = encode_packet(10, b"PGP")
    assert read_ciphertext_prefix([marker + PACKETS]).data_tag == 18
    assert read_ciphertext_prefix([marker * 3 + PACKETS]) is None
    assert read_ciphertext_prefix([b"\xca\xe0P\2GP" + PACKETS]) is None
    html = b"Content-Type: text/html\n\n" + b" " * 1_000_000 + b"\n" + ARMOUR * 50
    assert "converted HTML" in str(scan_message(Message(io.BytesIO(html))).limit_error)


def test_partial_lengths_are_read_across_any_blocks_and_mutations_raise_packet_error():
    generator, content = random.Random(2), bytes(range(256)) * 9
    body = b"b\4name" + bytes(4) + content
    literal = b"\xcb\xe9" + body[:512] + b"\xc6\x4a" + body[512:]  # 512, then 1,802 bytes
    for packets in (literal, encode_packet(8, b"\2" + zlib.compress(literal))):
        assert (
            b"".join(extract_literal_data(split_at_offsets(packets, [1, 2, 9, 30]), [])) == content
        )
        for _ in range(1000):
            with suppress(PacketError):
                b"".join(extract_literal_data([mutate_bytes(packets, generator)], []))
