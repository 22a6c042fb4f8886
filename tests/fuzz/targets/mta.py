"""What an MTA sends the gateway, and Postfix's configuration. The first byte picks the parser."""

import asyncio
import io
import struct
from base64 import b64encode
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock, patch

from fuzz.inputs import SECTION, expand_repeats, require_invariant, split_into_blocks
from twinseal import limits
from twinseal_gateway.model import Envelope, Origin, Reply
from twinseal_gateway.postfix import tables
from twinseal_milter.listeners.milter import Session
from twinseal_milter.listeners.transport_map import serve_lookups
from twinseal_milter.postfix_access import Client, find_access_actions
from twinseal_milter.precheck.protocol import PrecheckRequest

DICTIONARY = [
    *(bytes([each]) for each in b' \t\n\r\0\x0c\x1c\xff,:;{}[]<>"\\!@.=+$019LDB'),
    *(SECTION, b"\xe2\x80\xa8", b"\xc2\x85", b", ", b"\n\n", b"check_", b"_access", b"permit"),
    *(b"HOLD", b"FILTER ", b"DUNNO", b"OK", b"regexp:x", b"inline:{", b"smtp:", b"::1", b"/8"),
]
_MILTER_PREFIX = [
    b"O" + struct.pack("!III", 6, 0x1FF, 0x1FFFFF),
    b"DM{auth_authen}\0alice\0j\0mx\0",
    b"M<alice@a.test>\0RET=HDRS\0",
    b"R<bob@a.test>\0NOTIFY=NEVER\0",
]


def generate_seeds():
    request = [b"secret", b"inbound/1:", b"a@c.test", b"b@a.test, c@a.test", b"5", b"To: b\n"]
    yield b"p" + SECTION.join([*request, b"X-Spam: a\n\n b", b"body\n"])
    yield b"P" + b",".join(map(b64encode, [*request, b"", b""]))
    yield b"m" + SECTION.join(
        [b"LTo\0 bob\0", b"DL", b"LSubject\0 a\n b\0", b"N", b"Bhi\r\n", b"E"]
    )
    yield b"s24:transport_maps b@c.test.,16:transport_maps *,1:x,"
    yield b"t" + SECTION.join(
        [
            b"permit_mynetworks, check_sender_access hash:x, inline:{ {a = HOLD} } permit",
            b"!192.0.2.0/24 [::1]/128",
            b"FILTER smtp:[127.0.0.1]:10024",
            "Al\u2028ice+tag@sub.a.test".encode(),
        ]
    )


def _check_precheck_request(line):
    try:
        request = PrecheckRequest.parse(line)
    except ValueError:
        return "a refused precheck"
    is_bounded = request.body_size >= 0 and 0 < len(request.recipients) <= limits.RECIPIENTS
    require_invariant(is_bounded, "a precheck is past a limit")
    require_invariant(request.header.endswith(b"\n"), "a precheck's header has no end")
    return "a precheck"


async def _run_check(check):
    return check()


async def _run_connection(serve, blocks):
    """Return what `serve` writes. Each of its reads gets at most one block."""
    reader, output = asyncio.StreamReader(), io.BytesIO()
    writer = SimpleNamespace(write=output.write, drain=lambda: asyncio.sleep(0), close=lambda: None)
    task = asyncio.ensure_future(serve(reader, writer))
    for block in blocks:
        reader.feed_data(block)
        await asyncio.sleep(0)
    reader.feed_eof()
    await task
    return output.getvalue()


def _receive_by_milter(blocks):
    messages = []

    async def process_message(envelope, transaction):
        with transaction.spool as spool:
            spool.seek(0)
            messages.append(spool.read())
        return [Reply(250, "2.0.0 OK")] * len(envelope.recipients)

    dispatcher = SimpleNamespace(
        admission=SimpleNamespace(acquire_slot=lambda *_: None, release_slot=lambda _: None),
        gateway=SimpleNamespace(
            check_recipient=lambda *_, **_options: None, context=SimpleNamespace(postfix=None)
        ),
        reporter=Mock(),
        run_check=_run_check,
        process_message=process_message,
    )
    settings = SimpleNamespace(spool=None, max_message_bytes=limits.MIB, refuse_at_rcpt=True)

    def serve(reader, writer):
        return Session(settings, settings, dispatcher, reader, writer).run_session()

    asyncio.run(_run_connection(serve, blocks))
    return messages


def _check_milter_session(packets):
    """The session's own parser of header packets must agree with kilter's."""
    stream = b"".join(len(each).to_bytes(4) + each for each in [*_MILTER_PREFIX, *packets])
    with patch.object(Session, "_consume_header_packets"):
        expected = _receive_by_milter([stream])
    received = _receive_by_milter(split_into_blocks(stream, len(stream)))
    # kilter ends the session at a malformed packet, which Postfix never sends.
    if len(expected) == len(received) == 1 and len(packets) < limits.HEADER_FIELDS:
        require_invariant(received == expected, "the milter's parsers differ")
    return "a milter's message" if received else "no milter's message"


def _create_tables():
    return tables.PostfixTables(Path("postconf"), None)


def _mock_postfix(parameters, value):
    """Mock postconf, which has `parameters`, and postmap, whose tables give each key `value`."""

    def run_program(command, keys=None):
        match command[1]:
            case "-q":
                return "".join(f"{key}\t{value}\n" for key in keys.split("\n")[:-1])
            case "-hx":
                return "".join(f"{parameters.get(name, '')}\n" for name in command[2:])
            case "-xn":
                return "".join(f"{name} = {each}\n" for name, each in parameters.items())
        return "smtp unix - - n - - smtp\n" * (command[1] == "-M")

    # An input must not name a file of this machine.
    return patch.multiple(tables, run_program=run_program, read_list_file=lambda _path: "")


def _check_socketmap(content):
    context = SimpleNamespace(
        postfix=SimpleNamespace(get_tables=_create_tables), is_local_domain=lambda _: False
    )
    dispatcher = SimpleNamespace(gateway=SimpleNamespace(context=context), run_check=_run_check)
    with _mock_postfix({"transport_maps": "hash:x"}, "smtp:[mx.test]"):
        output = asyncio.run(
            _run_connection(lambda *streams: serve_lookups(dispatcher, *streams), [content])
        )
    require_invariant(b":OK " not in output, "remote mail bypasses the gateway")
    return "a socketmap response" if output else "no socketmap response"


def _check_tables(sections):
    """Postfix's programs print single lines, and an SMTP command has no tab or line end."""
    restrictions, networks, value, address = (
        each[:4096].translate(None, b"\t\r\n").decode(errors="replace").strip(" ")
        for each in [*sections, b"", b"", b""][:4]
    )
    parameters = {"mynetworks": networks, "transport_maps": "hash:x", "recipient_delimiter": "+"}
    parameters["smtpd_sender_restrictions"] = restrictions
    # A value that names a table would make the mock's tables recursive.
    value = value if value.startswith("FILTER ") else value.replace(":", "").replace("check_", "")
    with (
        _mock_postfix(parameters, value),
        patch("twinseal_milter.postfix_access.search_table_sources", return_value=True),
    ):
        postfix, envelope = _create_tables(), Envelope(Origin.INBOUND, "", address, [address])
        found = postfix.search_table("regexp:x", [address])
        require_invariant(found == (value or None), "a table's entry is missed")
        postfix.find_routes(address, [address])
        actions = find_access_actions(postfix, Client("192.0.2.1", address, address), envelope)
    return "an access action" if actions else "no access action"


def check_input(data, _typescript):
    content = expand_repeats(data[1:])
    match data[:1]:
        case b"p":
            return _check_precheck_request(b",".join(map(b64encode, content.split(SECTION))))
        case b"P":
            return _check_precheck_request(content)
        case b"m":
            return _check_milter_session(content.split(SECTION))
        case b"s":
            return _check_socketmap(content)
    return _check_tables(content.split(SECTION))
