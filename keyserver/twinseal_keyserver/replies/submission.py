"""Handing a reply to the site's MX as incoming mail. The connection has no login."""

import logging
import smtplib
import ssl
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from email.utils import formatdate
from typing import IO
from urllib.parse import urlsplit

from twinseal.directory.transport import is_loopback
from twinseal.io.base64_lines import CRLF, LineEncoder
from twinseal.io.streams import read_blocks
from twinseal.mail.headers import Headers
from twinseal.mail.outer import build_container_wrapper, build_visible_fields
from twinseal_keyserver.errors import RequestError, UnavailableError
from twinseal_keyserver.replies.settings import ReplySettings
from twinseal_keyserver.settings import KeyServerSettings

log = logging.getLogger("twinseal.keyserver")
_COMMAND_TIMEOUT_SECONDS = 8
_DATA_TIMEOUT_SECONDS = 240  # the MTA's scanners and milters run before it replies
# MTAs trust 127.0.0.1 as a local program, which may relay and skips their checks of incoming mail.
_LOOPBACK_SOURCE = ("127.0.0.2", 0)
_WRAPPER_BYTES = 128 * 1024  # the outer message, and the fields that the MTA adds
_BASE64_RATIO = 57 / 78


class ReplyTooLargeError(RequestError):
    """The reply exceeds `max_bytes`, or the MTA's limit."""


class ReplyRefusedError(RequestError):
    """The MTA refused the reply permanently."""


class ReplySubmitter:
    def __init__(self, settings: KeyServerSettings, replies: ReplySettings) -> None:
        self._server = replies.server
        self._max_bytes = replies.max_bytes
        self._helo_name = urlsplit(settings.reader_url or "").hostname or settings.domains[0]

    def fetch_max_bytes(self) -> int:
        """`max_bytes`, or less if the MTA's SIZE (RFC 1870) requires it. Raises OSError."""
        with self._connect() as smtp:
            size = smtp.esmtp_features.get("size", "")
        if not (size.isdecimal() and int(size)):
            return self._max_bytes
        return min(self._max_bytes, max(int((int(size) - _WRAPPER_BYTES) * _BASE64_RATIO), 0))

    def submit_reply(
        self, holder: str, recipients: Sequence[str], fields: dict[str, str], container: IO[bytes]
    ) -> list[str]:
        """Returns those of `recipients` that the MTA refused, if it accepted any other."""
        fields = {"From": holder, "Date": formatdate(usegmt=True), **fields}
        header = "".join(f"{name}: {value}\r\n" for name, value in fields.items() if value)
        visible = build_visible_fields(Headers(f"{header}\r\n".encode()), show_subject=False)
        prefix, suffix = build_container_wrapper(visible, CRLF, None, "en")
        try:
            with self._connect() as smtp:
                _check_reply(*smtp.mail(holder, [] if header.isascii() else ["SMTPUTF8"]))
                refused = _send_recipients(smtp, recipients)
                _check_reply(*smtp.docmd("DATA"))
                assert smtp.sock
                smtp.sock.settimeout(_DATA_TIMEOUT_SECONDS)
                # No field, notice line or base64 line starts with a dot, so none needs stuffing.
                smtp.send(prefix)
                encoder = LineEncoder(CRLF)
                for block in read_blocks(container):
                    smtp.send(b"".join(encoder.feed(block)))
                smtp.send(b"".join([*encoder.finish(), suffix, b".\r\n"]))
                _check_reply(*smtp.getreply())
                return refused
        except OSError as error:
            log.warning("cannot hand a reply to %s: %s", self._server, error)
            raise UnavailableError("the mail server cannot take the reply now; retry") from None

    @contextmanager
    def _connect(self) -> Iterator[smtplib.SMTP]:
        host, port = self._server
        source = _LOOPBACK_SOURCE if is_loopback(host) and ":" not in host else None
        smtp = smtplib.SMTP(host, port, self._helo_name, _COMMAND_TIMEOUT_SECONDS, source)
        with closing(smtp):
            smtp.ehlo_or_helo_if_needed()
            if smtp.has_extn("starttls"):
                # Opportunistic, as between MTAs (RFC 7435): the content is sealed already.
                context = ssl.create_default_context()
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
                smtp.starttls(context=context)
                smtp.ehlo()
            try:
                yield smtp
            finally:
                with suppress(OSError):
                    smtp.putcmd("QUIT")


def _send_recipients(smtp: smtplib.SMTP, recipients: Sequence[str]) -> list[str]:
    """A deferral of one recipient defers all, so that a retry gives nobody a second copy."""
    refusals = {}
    for recipient in recipients:
        code, text = smtp.rcpt(recipient)
        if code < 500:
            _check_reply(code, text)
        else:
            refusals[recipient] = code, text
    if len(refusals) == len(recipients):
        _check_reply(*refusals[recipients[0]])
    return list(refusals)


def _check_reply(code: int, text: bytes) -> None:
    reason = f"{code} {' '.join(text.decode(errors='replace').split())}"
    if code == 552:
        raise ReplyTooLargeError(reason)
    if code >= 500:
        raise ReplyRefusedError(reason)
    if not 200 <= code < 400:
        raise smtplib.SMTPResponseException(code, text)
