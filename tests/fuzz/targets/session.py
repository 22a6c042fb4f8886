"""Arbitrary bytes as an LMTP or SMTP session, checked against a model of RFC 5321 and 3030."""

import asyncio
import io
import re

from fuzz.inputs import require_invariant, split_into_blocks
from twinseal_gateway.model import Reply
from twinseal_milter.smtp.server import SmtpService, _Connection

ENVELOPE = b"MAIL FROM:<alice@a.test>\r\nRCPT TO:<bob@a.test>\r\nRCPT TO:<carol@b.test>\r\n"
DICTIONARY = [
    *(b"\r", b"\n", b"\r\n", b".", b"\r\n.", b"\r\n.\r\n", b"\n.\n", b"\r\n..\r\n", b"\0", b" "),
    *(b"DATA\r\n", b"RSET\r\n", b"NOOP\r\n", b"QUIT\r\n", b"LHLO a\r\n", b"EHLO a\r\n", ENVELOPE),
    *(b"BDAT 0\r\n", b"BDAT 0 LAST\r\n", b"BDAT 3\r\nabc", b"bdat 6 last\r\nRSET\r\n", b" LAST"),
    *(b"MAIL FROM:<>\r\n", b'RCPT TO:<"a>\\"b"@a.test>\r\n', b"\xff"),
    *(b" SIZE=301", b" AUTH=a+40+ff", b" BODY=8BITMIME", b" SMTPUTF8", b"\xc3\xa9", b"\xd9\xa3"),
]
_TOO_MANY_UNKNOWN = 599
_MAX_LINES = 50_000  # each may get a reply, and the model keeps them all
_LIMITS = (300, 1 << 20)
_LOOP = asyncio.new_event_loop()


class _FakeTransport(asyncio.Transport):
    """Replaces the socket, so that the input determines the read boundaries."""

    def __init__(self, server):
        super().__init__({"peername": ("127.0.0.1", 1)})
        self._server = server
        self.output, self.closed, self.paused = bytearray(), False, False

    def write(self, data):
        self.output += b"" if self.closed else data

    def close(self):
        if not self.closed:
            _LOOP.call_soon(self._server.connection_lost, None)
        self.closed = True

    def is_closing(self):
        return self.closed

    def pause_reading(self):
        self.paused = True

    def resume_reading(self):
        self.paused = False


async def _run_session(blocks, lmtp, limit):
    delivered, errors = [], []
    _LOOP.set_exception_handler(lambda _loop, context: errors.append(context))

    async def deliver_message(mail):
        with mail.spool:
            mail.spool.seek(0)
            delivered.append((len(mail.recipients), mail.spool.read()))
        return [Reply(250, "2.0.0 Taken")] * len(mail.recipients)

    server = _Connection(SmtpService(deliver_message, limit, lmtp=lmtp))
    server.connection_made(transport := _FakeTransport(server))
    for block in blocks:
        if not transport.closed:
            require_invariant(not transport.paused, "it has stopped reading")
            server.data_received(block)
            await asyncio.sleep(0)
            while not (server._reader._waiter or server._handler_coroutine.done()):
                await asyncio.sleep(0)
    spool = server.envelope and server.envelope.spool
    transport.close()
    await asyncio.wait([server._handler_coroutine])
    require_invariant(not errors, "an error reached the event loop", errors)
    require_invariant(not spool or spool.file.closed, "a spool is left open")
    return bytes(transport.output), delivered


class _SessionModel:
    """Parses the whole session. It trusts the server's replies except to DATA and BDAT."""

    def __init__(self, sent, codes, lmtp, limit):
        self._sent, self._codes = io.BytesIO(sent), iter(codes)
        self._lmtp, self._limit = lmtp, limit
        self._recipients, self._chunks = 0, None
        self.messages, self.has_oversized_message = [], False

    def run(self):
        self._expect_reply(220)
        for line in self._sent:
            verb, _, argument = line.rstrip(b"\r\n").partition(b" ")
            verb, argument = verb.upper(), argument.strip()
            if not line.endswith(b"\n"):
                break
            if verb == b"BDAT" and len(line.rstrip(b"\r\n")) <= 2048:
                is_open = self._check_bdat(argument)
            else:
                code = next(self._codes, None)
                require_invariant(code, "a command has no reply", line)
                is_open = (
                    self._check_data(code, argument)
                    if verb == b"DATA"
                    else self._check_other_command(verb, code)
                )
            if not is_open:
                break
        require_invariant(next(self._codes, None) is None, "a reply answers nothing")

    def _expect_reply(self, expected):
        code = next(self._codes, None)
        require_invariant(code == expected, f"the reply is {code}, not {expected}")

    def _check_other_command(self, verb, code):
        if code == 250 and verb == b"RCPT":
            self._recipients += 1
        elif code == 250 and verb in (b"RSET", b"LHLO", b"EHLO", b"HELO"):
            self._recipients, self._chunks = 0, None
        return code not in (221, _TOO_MANY_UNKNOWN)

    def _check_data(self, code, argument):
        is_allowed = self._recipients and self._chunks is None
        require_invariant(
            is_allowed if code == 354 else argument or not is_allowed or code == 500,
            f"DATA gets {code}",
        )
        if code != 354:
            return True
        lines, line = [], bytearray()
        for piece in self._sent:
            line += piece
            if line == b".\r\n":
                return self._finish_message(b"".join(lines))
            if line.endswith(b"\r\n"):
                lines.append(line.removeprefix(b"."))
                line = bytearray()
        return False

    def _check_bdat(self, argument):
        match = re.fullmatch(rb"(\d{1,18})( +LAST)?", argument, re.IGNORECASE)
        if not match:
            self._expect_reply(501)  # the chunk length is unknown, so the session must end
            return False
        chunk = self._sent.read(min(int(match[1]), 1 << 30))
        if len(chunk) < int(match[1]):
            return False
        if not self._recipients:
            self._expect_reply(503)
            return True
        self._chunks = self._chunks or bytearray()
        self._chunks += chunk
        return self._finish_message(self._chunks) if match[2] else self._expect_reply(250) or True

    def _finish_message(self, message):
        fits = len(message) <= self._limit
        for _ in range(self._recipients if self._lmtp else 1):
            self._expect_reply(250 if fits else 552)
        self.messages += [(self._recipients, message)] * fits
        self.has_oversized_message |= not fits
        self._recipients, self._chunks = 0, None
        return True


def check_session(choices, rest):
    """`choices` selects the protocol, size limit and split pattern. `rest` follows an envelope."""
    options, split_pattern = choices.ljust(2)
    lmtp, limit = bool(options & 1), _LIMITS[options >> 1 & 1]
    rest = b"\n".join(rest.split(b"\n")[:_MAX_LINES])
    start = (b"LHLO" if lmtp else b"EHLO") + b" mta\r\n" + ENVELOPE
    output, delivered = _LOOP.run_until_complete(
        _run_session([start, *split_into_blocks(rest, split_pattern)], lmtp, limit)
    )
    require_invariant(
        re.fullmatch(rb"(?:\d{3}[ -].*\r\n)*", output), "a malformed reply", output[-300:]
    )
    output = output.replace(b"502 5.5.1 Too many unrecognized", b"%d " % _TOO_MANY_UNKNOWN)
    codes = [int(code) for code in re.findall(rb"(?m)^(\d{3}) ", output)]
    require_invariant(451 not in codes, "an unexpected error", output[-300:])
    model = _SessionModel(start + rest, codes, lmtp, limit)
    model.run()
    require_invariant(delivered == model.messages, "other messages were delivered than were sent")
    return (
        "delivered"
        if delivered
        else "too big"
        if model.has_oversized_message
        else "nothing delivered"
    )
