"""What the gateway reads of OpenPGP without GnuPG: armour, packets, keys and GnuPG's status."""

import base64
import bz2
import zlib
from contextlib import suppress
from pathlib import Path

from fuzz.inputs import expand_repeats, require_invariant, split_into_blocks
from twinseal.errors import BadKeyError
from twinseal_gateway.methods.openpgp import armour_parsing, packets
from twinseal_gateway.methods.openpgp.key_packets import parse_keys, starts_with_key
from twinseal_gateway.methods.openpgp.packets import encode_packet
from twinseal_gateway.methods.openpgp.status import Status

DICTIONARY = [
    *(b"\n", b"\r\n", b" ", b"=", b"> ", b"-----", b"-----END PGP MESSAGE-----\n", b"Charset: "),
    *(b"\0", b"\xff", b"\xff\xff\xff\xff\xff", b"\xe0", b"\xe1", b"\xc0", b"\xa3", b"\xaf", b"\3"),
    *(b"\xc1\0", b"\xc2\0", b"\xc6\0", b"\xc6\1\4", b"\xc8\1\2", b"\xcb\0", b"\xcd\0", b"\xce\1\6"),
    *(b"\xca\3PGP", b"\xd1\0", b"\xd2\1\1", b"\n[GNUPG:] ", b"VALIDSIG", b"ERROR", b"NEWSIG"),
]
_CIPHERTEXT = encode_packet(1, b"\3" + bytes(range(60))) + encode_packet(18, b"\1" + bytes(90))
ARMOUR = (
    b"-----BEGIN PGP MESSAGE-----\nCharset: utf-8\n\n%s=AAAA\n-----END PGP MESSAGE-----\n"
    % base64.encodebytes(_CIPHERTEXT)
)
_KEY_DIRECTORY = Path(__file__).parents[2] / "integration" / "gateway" / "openpgp" / "keys"
_MAX_LITERAL_BYTES = 1 << 24
_FINGERPRINT = "A" * 40
_STATUS_LINES = (
    *(f"DECRYPTION_KEY {_FINGERPRINT} {_FINGERPRINT} u", "BEGIN_DECRYPTION", "SESSION_KEY 9:AB"),
    *("PLAINTEXT 62 0 x", "NEWSIG", f"GOODSIG {_FINGERPRINT[:16]} Alice <alice@a.test>"),
    f"VALIDSIG {_FINGERPRINT} 2027-01-01 0 0 4 0 22 8 00 {_FINGERPRINT}",
    *("ERROR pkdecrypt_failed 89_BAD_DATA", "DECRYPTION_OKAY", "END_DECRYPTION"),
)


def generate_seeds():
    literal = encode_packet(11, b"b\1x\0\0\0\0text") + encode_packet(2, b"\4" + bytes(20))
    yield from (ARMOUR, _CIPHERTEXT, literal, b"\xcb\xe1b\0\5\0\0\0\0x")
    yield encode_packet(8, b"\1" + zlib.compress(literal, wbits=-15))
    yield encode_packet(8, b"\2" + zlib.compress(literal))
    yield b"\xa3\3" + bz2.compress(literal)
    for path in sorted(_KEY_DIRECTORY.iterdir()):
        yield path.read_bytes()
        yield parse_keys(path.read_bytes())[0].partition_by_support((9, 9))[0]


def _read_blocks(blocks):
    """Return the armoured packets, the ciphertext's prefix and the literal data."""
    found = armour_parsing.find_armour(blocks, is_strict=True)
    armoured = [
        b"".join(armour_parsing.decode_armour(blocks, each))
        for each in found
        if isinstance(each, armour_parsing.ArmourBlock)
    ]
    prefix, literal = packets.read_ciphertext_prefix(blocks), bytearray()
    try:
        for piece in packets.extract_literal_data(blocks, []):
            literal += piece
            if len(literal) > _MAX_LITERAL_BYTES:
                raise packets.PacketError
    except packets.PacketError:
        literal = None
    return armoured, prefix and (prefix.session_keys, prefix.data_offset), literal


def _read_keys(data):
    starts_with_key(data)
    with suppress(BadKeyError):
        keys = parse_keys(data)
        for key in keys:
            _ = key.is_secret, key.primary_key, key.creation_time, key.has_kyber_subkey
            for version in ((2, 2, 40), (2, 5, 18)):
                key.describe_unsupported_key(version)
                key.partition_by_support(version)
            kept = key.keep_user_ids("alice@a.test").addresses
            require_invariant(kept <= key.addresses, "filtering adds a user ID")
        return keys
    return []


def _read_status(data):
    """A message chooses the file name and the user ID, which GnuPG escapes and prints last."""
    text = "".join(f"%{byte:02X}" if byte < 0x20 or byte == 0x25 else chr(byte) for byte in data)
    summaries = []
    for suffix in ("", text):
        lines = (
            each + suffix if each.startswith(("PLAINTEXT", "GOODSIG")) else each
            for each in _STATUS_LINES
        )
        status = Status("".join(f"[GNUPG:] {each}\n" for each in lines).encode("latin-1"), 0)
        session_key = status.get_session_key([_FINGERPRINT])
        summaries.append((status.signatures, session_key, status.is_one_intact_layer))
    require_invariant(summaries[0] == summaries[1], "a message's text changes GnuPG's status")


def check_input(data, _typescript):
    content = expand_repeats(data)
    armoured, prefix, literal = result = _read_blocks([content])
    is_same = result == _read_blocks(split_into_blocks(content, len(data)))
    require_invariant(is_same, "the result depends on block sizes")
    armour_parsing.convert_html_to_text(content)
    _read_status(data[:300])
    findings = {
        "key": _read_keys(content),
        "armour": armoured,
        "ciphertext": prefix,
        "literal data": literal,
    }
    return next((name for name, is_found in findings.items() if is_found), "other")
