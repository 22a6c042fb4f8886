"""A streaming SMTP and LMTP client that sends by BDAT (RFC 3030) or DATA."""

import re
import smtplib
import socket
import ssl
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from twinseal import limits
from twinseal.config import Endpoint
from twinseal.io.background_writer import WriteFunction
from twinseal.io.streams import Piece
from twinseal.service.smtp_login import authenticate_smtp
from twinseal_gateway.model import DsnRequest, Reply
from twinseal_milter.smtp.dot_stuffing import DataEncoder

_GREETING_TIMEOUT_SECONDS = 30
_TRANSFER_TIMEOUT_SECONDS = 10 * 60  # RFC 5321 section 4.5.3.2.6
_IDLE_TIMEOUT_SECONDS = 20
_MIN_CHUNK_BYTES = 32 * limits.KIB


class _ContentRejectedError(Exception):
    def __init__(self, reply: Reply) -> None:
        self.reply = reply


@dataclass(frozen=True)
class Peer:
    address: Endpoint | Path  # a path is a Unix socket
    login: str = ""
    password: str = field(default="", repr=False)
    lmtp: bool = False
    tls: ssl.SSLContext | None = None
    # Without bare CR or LF, DATA needs no normalization, and Exim reads it 25% faster than BDAT.
    is_crlf_only: bool = False
    helo_name: str = "twinseal"

    def connect(self) -> smtplib.SMTP:
        host, port = self.address if isinstance(self.address, Endpoint) else (str(self.address), 0)
        # Only smtplib.LMTP supports Unix sockets, and it differs from SMTP only in `ehlo_msg`.
        smtp = smtplib.LMTP(
            host, port, local_hostname=self.helo_name, timeout=_GREETING_TIMEOUT_SECONDS
        )
        smtp.ehlo_msg = "lhlo" if self.lmtp else "ehlo"
        try:
            smtp.command_encoding = "utf-8"
            if self.tls:
                smtp.starttls(context=self.tls)
            smtp.ehlo()
            if self.login:
                authenticate_smtp(smtp, self.login, self.password)
            assert smtp.sock
            if port:
                smtp.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            smtp.sock.settimeout(_TRANSFER_TIMEOUT_SECONDS)
        except BaseException:
            smtp.close()
            raise
        return smtp


class SmtpClient:
    """Keeps idle connections for reuse. Thread-safe."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._idle_connections: list[tuple[float, smtplib.SMTP]] = []
        self._lock = threading.Lock()

    def send_message(
        self,
        sender: str,
        recipients: Sequence[str],
        write_to: Callable[[WriteFunction], None],
        *,
        auth_parameter: str = "",
        dsn: DsnRequest | None = None,
    ) -> dict[str, Reply]:
        """Return the peer's reply for each recipient. On an exception, nothing was completed."""
        command = f"MAIL FROM:<{sender}> BODY=8BITMIME"
        if not all(address.isascii() for address in (sender, *recipients)):
            command += " SMTPUTF8"
        if auth_parameter:
            command += " AUTH=" + encode_xtext(auth_parameter)
        dsn = dsn or DsnRequest()
        smtp, reply = self._begin_transaction(command, dsn)
        try:
            if reply.code != 250:
                raise smtplib.SMTPSenderRefused(reply.code, reply.text.encode(), sender)
            replies, is_reusable = self._transfer_message(smtp, recipients, write_to, dsn)
        except BaseException:
            smtp.close()  # without the last chunk or terminator, the peer discards the message
            raise
        if is_reusable:
            with self._lock:
                self._idle_connections.append((time.monotonic(), smtp))
        else:
            _quit_session(smtp)
        return replies

    def close(self, idle_seconds: float = 0) -> None:
        """Close the connections that have been idle for at least `idle_seconds`."""
        with self._lock:
            while (
                self._idle_connections
                and time.monotonic() - self._idle_connections[0][0] >= idle_seconds
            ):
                _quit_session(self._idle_connections.pop(0)[1])

    def close_stale_connections(self) -> None:
        self.close(_IDLE_TIMEOUT_SECONDS)

    def _begin_transaction(self, command: str, dsn: DsnRequest) -> tuple[smtplib.SMTP, Reply]:
        def send_mail_command(smtp: smtplib.SMTP) -> Reply:
            return _send_command(smtp, command + _format_dsn_parameters(smtp, dsn.mail_parameters))

        with self._lock:
            idle_connection = self._idle_connections.pop()[1] if self._idle_connections else None
        if idle_connection:
            with suppress(OSError):  # the peer may have closed the idle connection
                if (reply := send_mail_command(idle_connection)).code == 250:
                    return idle_connection, reply
            idle_connection.close()
        smtp = self._peer.connect()
        return smtp, send_mail_command(smtp)

    def _transfer_message(
        self,
        smtp: smtplib.SMTP,
        recipients: Sequence[str],
        write_to: Callable[[WriteFunction], None],
        dsn: DsnRequest,
    ) -> tuple[dict[str, Reply], bool]:
        replies = {}
        for recipient in recipients:
            parameters = _format_dsn_parameters(smtp, dsn.recipient_parameters.get(recipient, []))
            replies[recipient] = _send_command(smtp, f"RCPT TO:<{recipient}>{parameters}")
        accepted = [each for each, reply in replies.items() if reply.outcome == "delivered"]
        if not accepted:
            return replies, False
        try:
            if smtp.has_extn("chunking") and not self._peer.is_crlf_only:
                final_reply = _send_bdat_chunks(smtp, write_to)
            else:
                final_reply = _send_data_stream(
                    smtp,
                    write_to,
                    DataEncoder(normalize_line_endings=not self._peer.is_crlf_only),
                )
        except _ContentRejectedError as rejection:
            return replies | dict.fromkeys(accepted, rejection.reply), False
        for index, recipient in enumerate(accepted):
            replies[recipient] = _read_reply(smtp) if index and self._peer.lmtp else final_reply
        # After it abandons a BDAT message, Exim 4.96 loses each later body on that connection.
        return replies, self._peer.lmtp or final_reply.code == 250


def encode_xtext(text: str) -> str:
    """RFC 3461 section 4."""
    encoded = text.encode(errors="surrogateescape")
    return re.sub(rb"[^!-*,-<>-~]", lambda match: b"+%02X" % match[0][0], encoded).decode()


def _format_dsn_parameters(smtp: smtplib.SMTP, parameters: Sequence[str]) -> str:
    return "".join(f" {each}" for each in parameters) if smtp.has_extn("dsn") else ""


def _send_bdat_chunks(smtp: smtplib.SMTP, write_to: Callable[[WriteFunction], None]) -> Reply:
    """Buffer small batches, so that a small message takes one chunk and one round trip."""
    buffered: list[Piece] = []

    def write_batch(batch: list[Piece]) -> None:
        buffered.extend(batch)
        if sum(map(len, buffered)) >= _MIN_CHUNK_BYTES:
            if (reply := _send_chunk(smtp, buffered, b"")).code != 250:
                raise _ContentRejectedError(reply)
            buffered.clear()

    write_to(write_batch)
    return _send_chunk(smtp, buffered, b" LAST")


def _send_chunk(smtp: smtplib.SMTP, batch: list[Piece], last_marker: bytes) -> Reply:
    size = sum(map(len, batch))
    pieces = [b"BDAT %d%s\r\n" % (size, last_marker), *batch]
    assert smtp.sock
    for piece in pieces if size > len(pieces) * _MIN_CHUNK_BYTES else [b"".join(pieces)]:
        smtp.sock.sendall(piece)
    return _read_reply(smtp)


def _send_data_stream(
    smtp: smtplib.SMTP, write_to: Callable[[WriteFunction], None], encoder: DataEncoder
) -> Reply:
    if (reply := _send_command(smtp, "DATA", expected_class=3)).code != 354:
        raise _ContentRejectedError(reply)
    write_to(lambda batch: smtp.send(encoder.feed(b"".join(batch))))
    smtp.send(encoder.finish())
    return _read_reply(smtp)


def _send_command(smtp: smtplib.SMTP, command: str, expected_class: int = 2) -> Reply:
    if "\r" in command or "\n" in command:
        raise ValueError("the SMTP command contains CR or LF")
    smtp.send(command.encode(errors="surrogateescape") + b"\r\n")
    return _read_reply(smtp, expected_class)


def _read_reply(smtp: smtplib.SMTP, expected_class: int = 2) -> Reply:
    code, text = smtp.getreply()
    if code // 100 not in (expected_class, 4, 5) or code == 530:
        # An invalid reply, or our own authentication failure (530), must not bounce the message.
        raise smtplib.SMTPResponseException(code, text)
    return Reply(code, text.decode(errors="replace"))


def _quit_session(smtp: smtplib.SMTP) -> None:
    # Exim takes 200 ms to reply to QUIT, so the reply is not read.
    with suppress(OSError):
        smtp.putcmd("QUIT")
    smtp.close()
