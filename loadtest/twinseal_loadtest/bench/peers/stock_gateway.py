"""The peer: a gateway as an admin would assemble it from aiosmtpd, email, python-gnupg and dkimpy.

usage: python -m twinseal_loadtest.bench.peers.stock_gateway PORT NEXT_PORT GPG GNUPG_HOME DKIM_KEY
"""

import asyncio
import email
import email.policy
import smtplib
import sys
import threading
from email.message import Message
from email.mime.multipart import MIMEMultipart
from pathlib import Path

import dkim
import gnupg
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import SMTP, Envelope, Session

_POLICY = email.policy.compat32.clone(linesep="\r\n")


class _Handler:
    def __init__(self, next_port: str, gpg: str, home: str, dkim_key: str) -> None:
        self._next_port = int(next_port)
        self._gpg = gnupg.GPG(gpg, home)
        self._dkim_key = Path(dkim_key).read_bytes()

    async def handle_DATA(self, _server: SMTP, _session: Session, envelope: Envelope) -> str:
        await asyncio.to_thread(self._encrypt_and_relay, envelope)
        return "250 OK"

    def _encrypt_and_relay(self, envelope: Envelope) -> None:
        message = email.message_from_bytes(envelope.original_content or b"", policy=_POLICY)
        fastest_options = ["-z0", "--digest-algo", "SHA256"]
        result = self._gpg.encrypt(
            message.as_bytes(),
            envelope.rcpt_tos,
            sign=True,
            always_trust=True,
            extra_args=fastest_options,
        )
        if not result.ok:
            raise RuntimeError(result.status)
        outer = MIMEMultipart("encrypted", protocol="application/pgp-encrypted", policy=_POLICY)
        for name in ("From", "To", "Date", "Message-ID"):
            outer[name] = message[name]
        for kind, text in (("pgp-encrypted", "Version: 1\n"), ("octet-stream", str(result))):
            part = Message()
            part["Content-Type"] = f"application/{kind}"
            part.set_payload(text)
            outer.attach(part)
        data = outer.as_bytes()
        signature = dkim.sign(data, b"stock", b"a.test", self._dkim_key)
        with smtplib.SMTP("127.0.0.1", self._next_port, "stock") as smtp:
            smtp.sendmail(envelope.mail_from or "", envelope.rcpt_tos, signature + data)


if __name__ == "__main__":
    port, *others = sys.argv[1:]
    options = {"data_size_limit": 0, "timeout": 3600, "server_hostname": "stock"}
    Controller(_Handler(*others), "127.0.0.1", int(port), **options).start()  # type: ignore[arg-type]
    threading.Event().wait()
