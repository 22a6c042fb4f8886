"""The milter protocol listener, on kilter.protocol. It runs before the MTA queues a message.

Every outgoing message is re-injected and the original is discarded, so the client gets its 250
only after all of them are queued.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from email.utils import formatdate
from functools import partial
from typing import Self

from kilter.protocol import messages
from kilter.protocol.buffer import SimpleBuffer
from kilter.protocol.core import FilterMessage, FilterProtocol, MTAMessage
from kilter.protocol.messages import ActionFlags, ProtocolFlags, Stage

from twinseal import limits
from twinseal.io.base64_lines import CRLF, LF
from twinseal_gateway.errors import get_error_reply
from twinseal_gateway.metrics import record_result, record_unprocessed_recipients
from twinseal_gateway.model import Envelope, Origin, RecipientResult, Reply, merge_replies
from twinseal_milter.dispatcher import Dispatcher
from twinseal_milter.postfix_access import Client, find_access_actions
from twinseal_milter.settings import MilterSettings, ServiceSettings
from twinseal_milter.smtp.server import Transaction, is_dsn_parameter
from twinseal_milter.spool import TOO_MANY_RECIPIENTS, MessageSpool

_BUFFER_BYTES = 256 * limits.KIB
_HEADER_READ_BYTES = 8 * limits.KIB  # bounds the fields that kilter decodes
_PROGRESS_SECONDS = 20
_DISCARD_INTERVAL_SECONDS = 0.01
_REQUESTED_FLAGS = (
    ProtocolFlags.NO_CONNECT  # kilter cannot decode every name that a client may give
    | ProtocolFlags.NR_HELO
    | ProtocolFlags.NO_DATA
    | ProtocolFlags.NO_UNKNOWN
    | ProtocolFlags.NR_SENDER
    | ProtocolFlags.NR_HEADER
    | ProtocolFlags.NR_END_OF_HEADERS
    | ProtocolFlags.NR_BODY
    | ProtocolFlags.HEADER_LEADING_SPACE
)
_MACROS = {
    Stage.ENVELOPE_FROM: [
        *("{auth_authen}", "{client_addr}", "{client_name}", "{daemon_name}", "{daemon_port}", "j")
    ],
    Stage.ENVELOPE_RECIPIENT: ["{rcpt_addr}"],
    Stage.END_MESSAGE: ["i"],
}
_RELAY_DAEMON = "relay"
# A run of header packets under 256 bytes. Postfix sends a macro packet before each.
_SHORT_HEADER_PACKETS = re.compile(
    rb"(?s)(?:\0\0\0(?=.D?L)(?:%s))*+" % b"|".join(rb"\x%02x.{%d}" % (n, n) for n in range(1, 256))
)


class _Utf8Macro(messages.Macro, ident=b"D"):
    """Replaces kilter's Macro, which fails on a non-ASCII address or login."""

    @classmethod
    def from_buffer(cls, buf: memoryview) -> Self:
        strings = [
            bytes(string).decode(errors="replace") for string in messages.cstring_iter(buf[1:])
        ]
        return cls(buf[0], dict(zip(strings[::2], strings[1::2], strict=False)))


class _UndecodedHelo(messages.Helo, ident=b"H"):
    """Replaces kilter's Helo, which fails on a name that is not valid IDNA."""

    @classmethod
    def from_buffer(cls, buf: memoryview) -> Self:
        return cls(bytes(buf).rstrip(b"\0").decode(errors="replace"))


class Session:
    """One connection from the MTA. If the connection fails, the MTA defers the message."""

    def __init__(
        self,
        settings: ServiceSettings,
        milter: MilterSettings,
        dispatcher: Dispatcher,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        self._settings = settings
        self._milter_settings = milter
        self._dispatcher = dispatcher
        self._reader = reader
        self._writer = writer
        self._protocol = FilterProtocol(abort_on_unknown=True)
        self._flags = ProtocolFlags.NONE
        self._header_value_prefix = b" "
        self._macros: dict[str, str] = {}
        self._envelope = Envelope(Origin.INBOUND, "", "", [])
        self._client = Client()
        self._recipients: list[str] = []
        self._resolved_recipient = ""
        self._read_size = _HEADER_READ_BYTES
        self._field_count = 0
        self._spool = self._create_spool()

    async def run_session(self) -> None:
        try:
            async for event in self._read_events():
                if isinstance(event, messages.Close):
                    break
                response = await self._handle_event(event)
                if self._protocol.needs_response(event):
                    self._send_response(response or messages.Continue())
                    await self._writer.drain()
                if isinstance(event, messages.EndOfMessage | messages.Abort):
                    self._dispatcher.admission.release_slot(self)
        except Exception as error:
            get_error_reply(error)
        finally:
            self._dispatcher.admission.release_slot(self)
            self._spool.file.close()
            self._writer.close()

    async def _read_events(self) -> AsyncIterator[MTAMessage]:
        buffer = SimpleBuffer(_BUFFER_BYTES)
        while data := await self._reader.read(min(buffer.available, self._read_size)):
            buffer[:] = data
            if self._field_count and ProtocolFlags.NR_HEADER in self._flags:
                self._consume_header_packets(buffer)
                if self._field_count > limits.HEADER_FIELDS:  # let small writes accumulate
                    self._read_size = _BUFFER_BYTES
                    await asyncio.sleep(_DISCARD_INTERVAL_SECONDS)
            for event in self._protocol.read_from(buffer):
                event.freeze()
                yield event

    def _consume_header_packets(self, buffer: SimpleBuffer) -> None:
        """Bypass kilter for the leading header packets, as it decodes them ten times slower."""
        data, offset = bytes(buffer[:]), 0
        while True:
            # Past the limit, enough fields are spooled to reject the message.
            is_discarding = self._field_count > limits.HEADER_FIELDS
            if is_discarding and (packets := _SHORT_HEADER_PACKETS.match(data, offset)):
                offset = packets.end()
            start = offset + 4
            end = start + int.from_bytes(data[offset:start])
            if end > len(data) or not data.startswith((b"L", b"DL"), start):
                break
            if not is_discarding and data.startswith(b"L", start):
                self._write_field(*data[start + 1 : end - 1].split(b"\0", 1))
            offset = end
        del buffer[:offset]

    def _write_field(self, name: bytes, value: bytes) -> None:
        self._field_count += 1
        value = value.replace(CRLF, LF).replace(LF, CRLF)
        self._spool.write(name + b":" + self._header_value_prefix + value + CRLF)

    async def _handle_event(self, event: MTAMessage) -> FilterMessage | None:
        match event:
            case messages.Body():
                self._spool.write(bytes(event.content))
            case messages.Header():
                self._write_field(event.name.encode(), bytes(event.value))
            case messages.EndOfHeaders():
                self._field_count, self._read_size = 0, _BUFFER_BYTES
                self._spool.write(CRLF)
            case messages.Negotiate():
                flags = self._flags = _REQUESTED_FLAGS & event.protocol_flags
                self._header_value_prefix = (
                    b"" if ProtocolFlags.HEADER_LEADING_SPACE in flags else b" "
                )
                return messages.Negotiate(6, ActionFlags.SETSYMLIST, flags, _MACROS)
            case messages.Macro() if event.stage == messages.EnvelopeFrom.ident:
                self._macros = {name.strip("{}"): value for name, value in event.macros.items()}
            case messages.Macro() if event.stage == messages.EndOfMessage.ident:
                self._envelope = replace(self._envelope, queue_id=event.macros.get("i", ""))
            case messages.Macro() if event.stage == messages.EnvelopeRecipient.ident:
                self._resolved_recipient = event.macros.get("{rcpt_addr}", "")
            case messages.Helo():
                self._client = Client(helo_name=event.hostname)
            case messages.EnvelopeFrom():
                self._begin_message(_parse_address(event.sender))
                self._envelope.dsn.mail_parameters = _get_dsn_parameters(event.arguments)
            case messages.EnvelopeRecipient():
                recipient = _parse_address(event.recipient)
                if "@" not in recipient or recipient.endswith("."):  # Postfix completes these
                    recipient = self._resolved_recipient or recipient
                if rejection := await self._add_recipient(recipient):
                    return rejection
                parameters = _get_dsn_parameters(event.arguments)
                self._envelope.dsn.recipient_parameters[recipient] = parameters
            case messages.EndOfMessage():
                self._spool.write(bytes(event.content))
                return await self._finish_message()
            case messages.Abort():
                self._spool.file.close()
        return None

    def _create_spool(self) -> MessageSpool:
        return MessageSpool(self._settings.spool, self._settings.max_message_bytes)

    def _begin_message(self, sender: str) -> None:
        macros, self._macros = self._macros, {}
        self._field_count, self._read_size = 0, _HEADER_READ_BYTES
        self._spool.file.close()
        self._spool, self._recipients = self._create_spool(), []
        client = macros.get("client_addr", "").removeprefix("IPv6:")
        login = macros.get("auth_authen") or (
            f"[{client}]" if macros.get("daemon_name") == _RELAY_DAEMON else ""
        )
        self._client = self._client._replace(
            address=client,
            name=macros.get("client_name", ""),
            login=macros.get("auth_authen", ""),
            port=macros.get("daemon_port", ""),
        )
        origin = Origin.SUBMITTED if login else Origin.INBOUND
        self._envelope = Envelope(origin, login, sender, self._recipients, all_or_nothing=True)
        if origin is Origin.INBOUND:  # a milter does not receive the MTA's Received field
            host = macros.get("j", "localhost")
            received_field = f"Received: from [{client}] by {host};\r\n\t{formatdate()}\r\n"
            self._spool.write(received_field.encode())

    async def _add_recipient(self, recipient: str) -> FilterMessage | None:
        envelope, gateway, rejection = self._envelope, self._dispatcher.gateway, None
        single_recipient_envelope = replace(envelope, recipients=[recipient])
        if deferral := self._dispatcher.admission.acquire_slot(self, single_recipient_envelope):
            self._dispatcher.reporter.add_rejection(single_recipient_envelope, deferral)
            return _build_reply_code(deferral)
        if len(self._recipients) == limits.RECIPIENTS:
            rejection = TOO_MANY_RECIPIENTS
        elif envelope.origin is Origin.SUBMITTED:
            check = partial(
                gateway.check_recipient,
                single_recipient_envelope,
                check_keys=self._milter_settings.refuse_at_rcpt,
            )
            rejection = await self._dispatcher.run_check(check)
        if rejection:
            record_result(envelope, RecipientResult(recipient, rejection))
            self._dispatcher.reporter.add_rejection(single_recipient_envelope, rejection)
            return _build_reply_code(rejection)
        self._recipients.append(recipient)
        return None

    async def _finish_message(self) -> FilterMessage:
        spool, self._spool = self._spool, self._create_spool()
        envelope, failure = self._envelope, spool.failure
        try:
            envelope = await self._add_access_actions()
        except Exception as error:
            failure = failure or get_error_reply(error)
        if failure:
            spool.file.close()
            record_unprocessed_recipients(envelope, failure)
            self._dispatcher.reporter.add_rejection(envelope, failure)
            return _build_reply_code(failure)
        transaction = Transaction(
            envelope.login, "", envelope.sender, envelope.recipients, spool.file, spool.size
        )
        task = asyncio.ensure_future(self._dispatcher.process_message(envelope, transaction))
        try:
            while not (await asyncio.wait([task], timeout=_PROGRESS_SECONDS))[0]:
                self._send_response(messages.Progress())  # type: ignore[arg-type]
                await self._writer.drain()
        finally:
            transaction.abandoned.set()
        return _build_final_response(envelope.recipients, task.result())

    async def _add_access_actions(self) -> Envelope:
        if not (postfix := self._dispatcher.gateway.context.postfix):
            return self._envelope
        tables = postfix.get_tables()
        check = partial(find_access_actions, tables, self._client, self._envelope)
        return replace(self._envelope, actions=await self._dispatcher.run_check(check))

    def _send_response(self, message: FilterMessage) -> None:
        buffer = SimpleBuffer(2 * limits.KIB)
        self._protocol.write_to(buffer, message)
        self._writer.write(bytes(buffer[:]))


def _parse_address(path: bytes | memoryview) -> str:
    return bytes(path).decode(errors="surrogateescape").strip().removeprefix("<").removesuffix(">")


def _get_dsn_parameters(arguments: Sequence[bytes | memoryview]) -> list[str]:
    parameters = (bytes(each).decode(errors="surrogateescape") for each in arguments)
    return list(filter(is_dsn_parameter, parameters))


def _build_final_response(recipients: Sequence[str], replies: Sequence[Reply]) -> FilterMessage:
    reply = merge_replies(replies)
    if reply.outcome == "delivered":
        return messages.Discard()
    if reply.outcome == "refused" and any(each.outcome == "delivered" for each in replies):
        refused = (
            recipient
            for recipient, each in zip(recipients, replies, strict=True)
            if each.outcome == "refused"
        )
        reply = Reply(reply.code, f"{reply.text} (for {', '.join(refused)}; the others have it)")
    return _build_reply_code(reply)


def _build_reply_code(reply: Reply) -> FilterMessage:
    """The MTA needs an enhanced status code of the same class, and reads the text as a format."""
    status, _, text = reply.text.partition(" ")
    if not (status.startswith(f"{reply.code // 100}.") and status.replace(".", "").isdigit()):
        status, text = f"{reply.code // 100}.0.0", reply.text
    line = str(Reply(reply.code, f"{status} {text}")).replace("%", "%%")
    return messages.ReplyCode(line.encode() + b"\0")
