"""An embedded substitute for Exim. It has no queue, so it passes deferrals to its client."""

import asyncio
import os
import secrets
import ssl
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import IO

import bcrypt

from twinseal.address import canonicalize_address, get_domain, strip_subaddress
from twinseal.errors import AddressError
from twinseal.io.background_writer import WriteFunction
from twinseal.io.output import copy_spool, open_atomic_file
from twinseal.io.streams import read_blocks
from twinseal.mail.compose import compose_message
from twinseal_deploy.site.model import Site
from twinseal_gateway.model import Origin, RelayPermission, Reply
from twinseal_milter.listeners.lmtp import LMTP_LOGIN, format_origin_parameter
from twinseal_milter.smtp.client import Peer, SmtpClient
from twinseal_milter.smtp.server import SmtpService, Transaction

_ACCEPTED = Reply(250, "2.0.0 OK")
_NO_MAILBOX = Reply(550, "5.1.1 No such mailbox")
_Handler = Callable[[Transaction], Mapping[str, Reply]]


class StubMta:
    """With `filtered` false, it is a plain mail server without a gateway."""

    def __init__(self, site: Site, *, filtered: bool = True) -> None:
        self._site = site
        self._filtered = filtered
        self._gateway = SmtpClient(
            Peer(site.lmtp, LMTP_LOGIN, self._read_site_file("lmtp.secret"), lmtp=True)
        )
        tls = ssl.create_default_context(cafile=site.directory / "ca.crt")
        self._routes = {domain: SmtpClient(Peer(mx, tls=tls)) for domain, mx in site.routes.items()}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._servers: list[asyncio.Server] = []

    def start(self) -> None:
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start_listeners(), self._loop).result()

    def stop(self) -> None:
        if self._thread.is_alive():
            asyncio.run_coroutine_threadsafe(self._close_connections(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    async def _start_listeners(self) -> None:
        site, size = self._site, self._site.max_message_bytes
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(site.directory / "tls.crt", site.directory / "tls.key")
        submitted = _run_in_thread(self._handle_submission)
        inbound = _run_in_thread(
            self._handle_inbound_message if self._filtered else self._route_message
        )
        services = {
            site.submission: SmtpService(submitted, size, self._is_user, tls=tls),
            site.mx: SmtpService(inbound, size, None, self._check_mailbox, tls=tls),
            site.reinject: SmtpService(
                _run_in_thread(self._handle_reinjection), 2 * size, self._is_gateway
            ),
        }
        self._servers = [await service.listen(endpoint) for endpoint, service in services.items()]

    async def _close_connections(self) -> None:
        for server in self._servers:
            server.close()
        for client in (self._gateway, *self._routes.values()):
            client.close()
        sessions = asyncio.all_tasks() - {asyncio.current_task()}
        for session in sessions:
            session.cancel()
        await asyncio.gather(*sessions, return_exceptions=True)

    def _read_site_file(self, name: str) -> str:
        return (self._site.directory / name).read_text("utf-8-sig").strip()

    def _is_user(self, login: str, password: str) -> bool:
        digests = dict(line.split(":") for line in self._read_site_file("passwords").splitlines())
        digest = digests.get(login.lower())
        return digest is not None and bcrypt.checkpw(password.encode()[:72], digest.encode())

    def _is_gateway(self, login: str, password: str) -> bool:
        return login in tuple(RelayPermission) and password == self._read_site_file(
            "reinject.secret"
        )

    def _find_maildir(self, recipient: str) -> Path | None:
        with suppress(AddressError):
            local_part, _, domain = strip_subaddress(canonicalize_address(recipient)).rpartition(
                "@"
            )
            if (
                domain == self._site.domain
                and local_part in self._read_site_file("mailboxes").split()
            ):
                return self._site.get_maildir(local_part)
        return None

    def _check_mailbox(self, recipient: str) -> Reply | None:
        # The plain server also relays, for an MTA that can have only one relay host.
        is_relayed = not self._filtered and get_domain(recipient).lower() in self._routes
        return None if is_relayed or self._find_maildir(recipient) else _NO_MAILBOX

    def _handle_submission(self, transaction: Transaction) -> Mapping[str, Reply]:
        if self._filtered:
            replies = self._filter_message(transaction, Origin.SUBMITTED)
        else:
            replies = self._route_message(transaction)
        for recipient, reply in replies.items():
            if reply.outcome == "refused":
                self._write_bounce(transaction.login, recipient, reply)
        return {each: _ACCEPTED if r.outcome == "refused" else r for each, r in replies.items()}

    def _handle_inbound_message(self, transaction: Transaction) -> Mapping[str, Reply]:
        return self._filter_message(transaction, Origin.INBOUND)

    def _filter_message(self, transaction: Transaction, origin: Origin) -> dict[str, Reply]:
        queue_id = self._log_arrival(transaction, "H=[127.0.0.1]")
        parameter = format_origin_parameter(origin, transaction.login, queue_id)
        return _forward_message(transaction, self._gateway, transaction.recipients, parameter)

    def _handle_reinjection(self, transaction: Transaction) -> Mapping[str, Reply]:
        queue_id = self._log_arrival(transaction, f"A=twinseal:{transaction.login}")
        replies = self._route_message(transaction)
        for recipient, reply in replies.items():
            if reply.outcome == "delivered":
                route = self._site.routes.get(get_domain(recipient).lower())
                fields = f'H=[{route.host}] C="{reply}"' if route else "T=maildir"
                self._write_log(f"{queue_id} => {recipient} {fields}")
                replies[recipient] = Reply(250, f"2.0.0 OK id={queue_id}")
        return replies

    def _log_arrival(self, transaction: Transaction, fields: str) -> str:
        """Return a new queue id."""
        queue_id = f"{secrets.token_hex(3)}-{secrets.token_hex(3)}-00"
        self._write_log(f"{queue_id} <= {transaction.sender or '<>'} {fields}")
        return queue_id

    def _write_log(self, text: str) -> None:
        """In the format of Exim's main log, for the site's tracker."""
        timestamp = datetime.now().isoformat(" ", "milliseconds")
        with (self._site.directory / "log/mainlog").open("a", errors="replace") as log:
            log.write(f"{timestamp} {text}\n")

    def _route_message(self, transaction: Transaction) -> dict[str, Reply]:
        replies = {}
        for recipient in transaction.recipients:
            next_hop = self._routes.get(get_domain(recipient).lower())
            if maildir := self._find_maildir(recipient):
                with self._create_message_file(maildir) as file:
                    copy_spool(transaction.spool, file)
                replies[recipient] = _ACCEPTED
            elif next_hop and transaction.login not in (
                RelayPermission.INSIDE,
                RelayPermission.MAILBOX,
            ):
                replies |= _forward_message(transaction, next_hop, [recipient])
            else:
                replies[recipient] = _NO_MAILBOX
        return replies

    def _write_bounce(self, author: str, recipient: str, reply: Reply) -> None:
        daemon, text = f"mailer-daemon@{self._site.domain}", f"{recipient}\n{reply}\n"
        if maildir := self._find_maildir(author):
            with self._create_message_file(maildir) as file:
                file.writelines(compose_message(daemon, [author], "Mail delivery failed", text))

    def _create_message_file(self, maildir: Path) -> AbstractContextManager[IO[bytes]]:
        name = f"{time.time_ns()}.{os.urandom(8).hex()}.{self._site.hostname}"
        return open_atomic_file(maildir / "new" / name, mode=0o644, replace=False)


def _run_in_thread(handler: _Handler) -> Callable[[Transaction], asyncio.Future[Sequence[Reply]]]:
    def handle_transaction(transaction: Transaction) -> Sequence[Reply]:
        with transaction.spool:
            replies = handler(transaction)
        return [replies[recipient] for recipient in transaction.recipients]

    return lambda transaction: asyncio.ensure_future(
        asyncio.to_thread(handle_transaction, transaction)
    )


def _forward_message(
    transaction: Transaction, client: SmtpClient, recipients: Sequence[str], origin: str = ""
) -> dict[str, Reply]:
    transaction.spool.seek(0)
    write_to = partial(_write_spool, transaction)
    return client.send_message(transaction.sender, recipients, write_to, auth_parameter=origin)


def _write_spool(transaction: Transaction, write: WriteFunction) -> None:
    for block in read_blocks(transaction.spool):
        write([block])
