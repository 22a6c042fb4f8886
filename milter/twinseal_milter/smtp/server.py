"""An aiosmtpd server that streams DATA and BDAT and replies for each recipient.

Only this module uses private names of aiosmtpd, whose version pyproject.toml pins, and of asyncio.
tests/unit/milter/test_private_names.py fails if one of them is removed.
"""

import asyncio
import logging
import re
import socket
import ssl
import threading
import warnings
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import IO, Any, cast

from aiosmtpd.smtp import SMTP, AuthResult, Envelope, LoginPassword, Session

from twinseal import limits
from twinseal.config import Endpoint
from twinseal.service.smtp_login import MECHANISM
from twinseal_gateway import model
from twinseal_gateway.errors import get_error_reply
from twinseal_gateway.metrics import record_unprocessed_recipients
from twinseal_gateway.model import DsnRequest, Reply, merge_replies
from twinseal_milter.admission import Admission
from twinseal_milter.smtp.dot_stuffing import DataDecoder
from twinseal_milter.spool import TOO_MANY_RECIPIENTS, MessageSpool, build_size_limit_reply

BACKLOG = 512
_PROCESSING_TIMEOUT_SECONDS = 30 * 60  # Exim's final_timeout in our template
_MAX_COMMAND_BYTES = 2048  # fits a long address and a long AUTH= parameter
_PATH = re.compile(r'\s*<((?:"(?:[^"\\]++|\\.)*"|[^">]++)*)>(.*)')
_BDAT = re.compile(r"([0-9]{1,18})( +LAST)?", re.IGNORECASE)

# aiosmtpd logs each line that it parses as a command, which could be message content.
logging.getLogger("mail.log").disabled = True
warnings.filterwarnings("ignore", "Requiring AUTH while not|Session.login_data", module="aiosmtpd")


@dataclass
class SmtpEnvelope:
    """The values of the AUTH, MAIL and RCPT commands that precede a message."""

    login: str
    auth_parameter: str  # MAIL FROM's AUTH= (RFC 4954 section 5), decoded
    sender: str
    recipients: Sequence[str]
    dsn: DsnRequest = field(default_factory=DsnRequest, kw_only=True)


@dataclass
class Transaction(SmtpEnvelope):
    """A received message. The `deliver` callback closes `spool`."""

    spool: IO[bytes]
    size: int
    abandoned: threading.Event = field(default_factory=threading.Event)  # set on disconnect


@dataclass(frozen=True)
class SmtpService:
    deliver: Callable[[Transaction], Awaitable[Sequence[Reply]]]
    max_bytes: int
    check_password: Callable[[str, str], bool] | None = None
    check_recipient: Callable[[str], Reply | None] = lambda _address: None
    check_sender: Callable[[str, str], Reply | None] = lambda _auth_parameter, _address: None
    lmtp: bool = False
    tls: ssl.SSLContext | None = None
    spool: Path | None = None
    admission: Admission | None = None
    build_envelope: Callable[[SmtpEnvelope], model.Envelope | None] = lambda _smtp_envelope: None
    precheck: Callable[[bytes, Callable[[int], AsyncIterator[bytes]]], Awaitable[str]] | None = None

    async def listen(self, address: Endpoint | socket.socket) -> asyncio.Server:
        loop, connection = asyncio.get_running_loop(), partial(_Connection, self)
        if isinstance(address, Endpoint):
            return await loop.create_server(connection, *address, backlog=BACKLOG)
        return await loop.create_server(connection, sock=address, backlog=BACKLOG)


class _Envelope(Envelope):
    auth_parameter = ""
    spool: MessageSpool | None = None

    def __init__(self) -> None:
        super().__init__()
        self.dsn = DsnRequest()


class _Hooks:
    def __init__(self, service: SmtpService) -> None:
        self._service = service

    async def handle_EHLO(
        self, _server: SMTP, session: Session, _envelope: Envelope, name: str, lines: list[str]
    ) -> list[str]:
        session.host_name = name
        # Never PIPELINING: with it Exim half-closes early, and aiosmtpd cancels the delivery.
        # A filter passes DSN requests on (RFC 3461 section 5.2.1).
        extensions = ["250-CHUNKING", *["250-DSN"] * self._service.lmtp]
        return ["\r\n".join([lines[0], *extensions, *lines[1:]])]

    async def handle_RCPT(
        self, _server: SMTP, _session: Session, envelope: Envelope, address: str, _options: object
    ) -> str:
        if len(envelope.rcpt_tos) == limits.RECIPIENTS:
            return str(TOO_MANY_RECIPIENTS)
        mail, service = cast(_Envelope, envelope), self._service
        sender_rejection = service.check_sender(mail.auth_parameter, mail.mail_from or "")
        if rejection := sender_rejection or service.check_recipient(address):
            return str(rejection)
        envelope.rcpt_tos.append(address)
        return "250 2.1.5 OK"

    async def handle_exception(self, error: Exception) -> str:
        return str(get_error_reply(error))


class _Connection(SMTP):
    line_length_limit = 256 * limits.KIB  # also sets how much the stream reader buffers

    def __init__(self, service: SmtpService) -> None:
        super().__init__(
            _Hooks(service),
            data_size_limit=service.max_bytes,
            enable_SMTPUTF8=True,
            hostname="twinseal",
            ident="LMTP" if service.lmtp else "ESMTP",
            tls_context=service.tls,
            auth_required=service.check_password is not None,
            auth_require_tls=bool(service.tls) or not service.check_password,
            authenticator=self._check_login,
            loop=asyncio.get_running_loop(),
        )
        self._service = service
        self.command_size_limits = defaultdict(lambda: _MAX_COMMAND_BYTES)
        if service.lmtp:  # RFC 2033 section 4.1
            self._smtp_methods["LHLO"] = self._smtp_methods.pop("EHLO")
            del self._smtp_methods["HELO"]
            self._auth_methods[MECHANISM] = self._auth_methods["PLAIN"]

    @property
    def _mail(self) -> _Envelope:
        return cast(_Envelope, self.envelope)

    def _create_envelope(self) -> _Envelope:
        self._discard_message()
        return _Envelope()

    def connection_lost(self, error: Exception | None) -> None:
        self._discard_message()
        super().connection_lost(error)

    def _discard_message(self) -> None:
        if self.envelope and self._mail.spool:
            self._mail.spool.file.close()
        if self._service.admission:
            self._service.admission.release_slot(self.envelope)

    def _check_login(self, *arguments: Any) -> AuthResult:
        credentials: LoginPassword = arguments[-1]
        login, password = (part.decode(errors="replace") for part in credentials)
        is_valid = bool(
            self._service.check_password and self._service.check_password(login, password)
        )
        return AuthResult(success=is_valid, handled=False, auth_data=login)

    def _getaddr(self, arg: str) -> tuple[str | None, str | None]:
        """Return the path unchanged. aiosmtpd's parser rewrites some paths, and is slow."""
        match = _PATH.fullmatch(arg)
        return (match[1] or "<>", match[2]) if match else (None, None)

    async def smtp_MAIL(self, arg: str | None) -> None:
        """aiosmtpd's method rejects AUTH=, and its SIZE rejection does not state the limit."""
        path = _PATH.fullmatch((arg or "")[len("FROM:") :])
        if not (arg and path) or self._mail.mail_from:
            await super().smtp_MAIL(arg)
            return
        other_parameters, auth, size = [], "", 0
        for parameter in path[2].split():
            name, _, value = parameter.partition("=")
            if name.upper() == "AUTH":
                auth = _decode_xtext(value)
            elif name.upper() == "SIZE" and re.fullmatch("[0-9]+", value):
                size = int(value)
            elif not is_dsn_parameter(parameter):
                other_parameters.append(parameter)
        self._mail.dsn.mail_parameters = list(filter(is_dsn_parameter, path[2].split()))
        self._mail.auth_parameter = auth
        if rejection := self._admit_message(path[1], size):
            await self.push(str(rejection))
            return
        await super().smtp_MAIL(" ".join([arg.removesuffix(path[2]), *other_parameters]))
        if not self._mail.mail_from:
            self._discard_message()

    async def smtp_RCPT(self, arg: str | None) -> None:
        """aiosmtpd's method rejects NOTIFY= and ORCPT=."""
        if arg and (path := _PATH.fullmatch(arg[len("TO:") :])) and path[2]:
            parameters = path[2].split()
            self._mail.dsn.recipient_parameters[path[1]] = [*filter(is_dsn_parameter, parameters)]
            arg = " ".join([arg.removesuffix(path[2]), *filterfalse(is_dsn_parameter, parameters)])
            if len(self._mail.dsn.recipient_parameters) > limits.RECIPIENTS:
                del self._mail.dsn.recipient_parameters[path[1]]
        await super().smtp_RCPT(arg)

    def _admit_message(self, sender: str, size: int) -> Reply | None:
        service = self._service
        is_authenticated = not service.check_password or cast(Session, self.session).authenticated
        envelope = (
            service.build_envelope(self._build_smtp_envelope(sender)) if is_authenticated else None
        )
        if size > service.max_bytes:
            if envelope:
                record_unprocessed_recipients(envelope, build_size_limit_reply(service.max_bytes))
            return build_size_limit_reply(service.max_bytes)
        if envelope and service.admission:
            return service.admission.acquire_slot(self.envelope, envelope, size)
        return None

    def _build_smtp_envelope(self, sender: str) -> SmtpEnvelope:
        login, mail = cast(Session, self.session).auth_data or "", self._mail
        return SmtpEnvelope(login, mail.auth_parameter, sender, mail.rcpt_tos, dsn=mail.dsn)

    async def smtp_DATA(self, arg: str) -> None:
        if arg or not self._mail.rcpt_tos or self._mail.spool:
            await self.push("503 5.5.1 DATA follows RCPT, alone and with no argument")
            return
        spool, decoder = self._get_or_create_spool(), DataDecoder()
        await self.push("354 End data with <CR><LF>.<CR><LF>")
        while decoder.rest is None:
            spool.write(decoder.feed(await self._read_block(limits.MIB)))
        self._reader._buffer[:0] = decoder.rest  # type: ignore[attr-defined]
        await self._finish_message(spool)

    async def smtp_BDAT(self, arg: str | None) -> None:
        """RFC 3030. A rejected chunk is still read, or it would be parsed as commands."""
        if not (match := _BDAT.fullmatch(arg or "")):
            await self.push("501 5.5.4 Syntax: BDAT size [LAST]")
            self._writer.close()
            return
        spool = self._get_or_create_spool() if self._mail.rcpt_tos else None
        remaining = int(match[1])
        while remaining:
            block = await self._read_block(min(remaining, limits.MIB))
            remaining -= len(block)
            if spool:
                spool.write(block)
        if not spool:
            await self.push("503 5.5.1 BDAT follows RCPT")
            return
        await (self._finish_message(spool) if match[2] else self.push("250 2.0.0 Chunk received"))

    async def smtp_XPRECHECK(self, _arg: str | None) -> None:
        """The next line is the request, which has its own credentials: see precheck.protocol."""
        if not self._service.precheck or (self._service.tls and not self._tls_protocol):
            await self.push("503 5.5.1 XPRECHECK is not available in this session")
            return
        try:
            request = await self._reader.readline()
        except ValueError:  # longer than `line_length_limit`
            raise ConnectionResetError from None
        await self.push(await self._service.precheck(request, self._read_precheck_body))

    async def _read_precheck_body(self, remaining: int) -> AsyncIterator[bytes]:
        await self.push("354 Send the body")
        while remaining:
            block = await self._read_block(min(remaining, limits.MIB))
            remaining -= len(block)
            yield block

    def _get_or_create_spool(self) -> MessageSpool:
        if self._writer.is_closing():  # aiosmtpd keeps processing buffered lines after a close
            raise ConnectionResetError
        if not self._mail.spool:
            self._mail.spool = MessageSpool(self._service.spool, self._service.max_bytes)
        return self._mail.spool

    async def _read_block(self, max_bytes: int) -> bytes:
        self._reset_timeout()
        if not (block := await self._reader.read(max_bytes)):
            raise ConnectionResetError
        return block

    async def _finish_message(self, spool: MessageSpool) -> None:
        sender, service = self._mail.mail_from or "", self._service
        mail = self._build_smtp_envelope("" if sender == "<>" else sender)
        self._mail.spool = None
        with service.admission.retain_slot(self.envelope) if service.admission else nullcontext():
            self._set_post_data_state()  # type: ignore[no-untyped-call]
            if spool.failure:
                replies: Sequence[Reply] = [spool.failure] * len(mail.recipients)
                if envelope := service.build_envelope(mail):
                    record_unprocessed_recipients(envelope, spool.failure)
            else:
                replies = await self._deliver_message(mail, spool)
            await self.push(
                "\r\n".join(map(str, replies if service.lmtp else [merge_replies(replies)]))
            )

    async def _deliver_message(self, mail: SmtpEnvelope, spool: MessageSpool) -> Sequence[Reply]:
        transaction = Transaction(**vars(mail), spool=spool.file, size=spool.size)
        self._reset_timeout(_PROCESSING_TIMEOUT_SECONDS)
        try:
            return await self._service.deliver(transaction)
        except Exception as error:
            return [get_error_reply(error)] * len(mail.recipients)
        finally:
            transaction.abandoned.set()
            if self.transport:  # aiosmtpd's timer fails if it outlives the connection
                self._reset_timeout()


def is_dsn_parameter(parameter: str) -> bool:
    return parameter.upper().startswith(("RET=", "ENVID=", "NOTIFY=", "ORCPT="))


def _decode_xtext(text: str) -> str:
    """RFC 3461 section 4."""
    encoded = text.encode(errors="surrogateescape")
    raw = re.sub(rb"\+([0-9A-Fa-f]{2})", lambda match: bytes.fromhex(match[1].decode()), encoded)
    return raw.decode(errors="replace")
