"""A CSV file of users; after `d`, a security descriptor; after `f`, a user's .forward file."""

import struct
import uuid
from types import SimpleNamespace

from fuzz.inputs import expand_repeats, require_invariant
from twinseal.address import canonicalize_address
from twinseal_deploy.runtime.forward_files import _MAX_FILE_BYTES
from twinseal_gateway.postfix.aliases import _MAX_INCLUDE_DEPTH, AliasReader
from twinseal_keyserver.accounts.csv_source import parse_csv
from twinseal_keyserver.accounts.ldap.security_descriptor import parse_send_as_sids
from twinseal_keyserver.accounts.records import SourceError

DICTIONARY = [
    *(bytes([each]) for each in b'",;\t\r\n |<>()\\@:\0=\xff'),
    *(b"\xef\xbb\xbf", b"\xc2\xa0", b"\xe2\x80\xa8", b"sep=;\n", b"smtp:", b"group", b"FALSE"),
    *(b",email", b",aliases", b",groups", b",enabled", b"\xff\xff", b"\0\0", b"\5\0\0\0"),
]
_SEND_AS_RIGHT = uuid.UUID("ab721a54-1e2f-11d0-9819-00aa0040529b").bytes_le


def generate_seeds():
    table = (
        "email,name,aliases,groups,enabled\r\n"
        'Alice@a.test,"Smith, A",a@a.test;smtp:al@a.test,Finance,yes\r\n'
        "bob@a.test,Bob,,,no\r\n"
    )
    yield b"c" + table.encode()
    yield b"c" + ("\ufeffUsers\n\n" + table.replace(",", "\t")).encode()
    yield b'f\\alice, Bob <bob@a.test> (home), "|/usr/bin/vacation", :include:x, @b.test'
    sid = b"\1\2" + bytes(5) + b"\5" + bytes(range(8))
    entries = b"".join(
        struct.pack("<BxHII", entry_type, 28 + len(sid), 0x100, 1) + _SEND_AS_RIGHT + sid
        for entry_type in (5, 6)
    )
    yield b"d" + struct.pack("<BxH4IBxHH2x", 1, 0x8004, 0, 0, 0, 20, 4, 96, 2) + entries


def check_input(data, _typescript):
    content = expand_repeats(data[1:])
    if data[:1] == b"f":
        # At this depth, as in `find_forwards`, :include: opens no file.
        alias = AliasReader(SimpleNamespace(origin_domain="a.test"))._parse_alias(
            content[:_MAX_FILE_BYTES].decode(errors="replace"), "alice@a.test", _MAX_INCLUDE_DEPTH
        )
        require_invariant(all("@" in each for each in alias.addresses), "a member has no domain")
        return "a .forward file"
    if data[:1] == b"d":
        try:
            sids = parse_send_as_sids(content)
        except struct.error:
            return "a truncated descriptor"
        require_invariant(_SEND_AS_RIGHT in content or not sids.allowed, "a right is invented")
        return "a descriptor"
    try:
        records, _warnings = parse_csv(content.decode(errors="replace"))
    except SourceError:
        return "an invalid table"
    addresses = [address for record in records for address in record.addresses]
    is_canonical = addresses == list(map(canonicalize_address, addresses))
    require_invariant(is_canonical, "an imported address is not canonical")
    return "a table"
