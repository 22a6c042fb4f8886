"""The LMTP listeners, for mail that the MTA has already queued."""

import hmac
import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from twinseal import limits
from twinseal.service.hops import ListeningHop
from twinseal_gateway.model import SELF_ALIAS_PREFIX, Envelope, Origin, Reply
from twinseal_milter.dispatcher import Dispatcher
from twinseal_milter.precheck.handler import PrecheckHandler
from twinseal_milter.settings import ServiceSettings
from twinseal_milter.smtp.server import SmtpEnvelope, SmtpService, Transaction

LMTP_LOGIN = "mta"
# Of an Exim that sends callouts and prefixes that version 0.1 would misread. That version rejects
# this login, so Exim tries the next gateway.
EXIM_LOGIN = "mta-v2"
# Prefixes of the origin and login in AUTH= when Exim has resolved the recipients to mailboxes:
# "expanded" on a message's second pass, "final" on its first.
_EXPANDED, _FINAL = "expanded", "final"
# The same prefix for recipients whom Exim does not know, and the company directory may.
_NO_MAILBOX = "no-mailbox"
log = logging.getLogger("twinseal.gateway")
_RECEIVED_QUEUE_ID = re.compile(rb"\)\s+(?:with \w+ )?id (\w+)")
_NO_ORIGIN = Reply(451, "4.3.5 The MTA did not say where this message came from")


def format_origin_parameter(origin: Origin, login: str = "", queue_id: str = "") -> str:
    """Format MAIL FROM's AUTH= value, as the MTA does."""
    return f"{origin}/{queue_id}:{login}" if queue_id else f"{origin}:{login}"


def create_exim_service(
    settings: ServiceSettings, hop: ListeningHop, dispatcher: Dispatcher
) -> SmtpService:
    """Create the service for Exim, which authenticates and sends the origin and login in AUTH=."""

    def check_password(login: str, password: str) -> bool:
        is_secret = hmac.compare_digest(password.encode(), hop.secret.encode())
        return is_secret and login in (LMTP_LOGIN, EXIM_LOGIN)

    def check_sender(auth_parameter: str, sender: str) -> Reply | None:
        """Answer Exim's callouts at RCPT, so that Exim needs no table of senders or of groups."""
        query_type, _, value = auth_parameter.partition(":")
        if query_type in ("may-receive", "is-user"):
            users_only = query_type == "is-user"
            return dispatcher.gateway.check_directory_address(value, users_only=users_only)
        return dispatcher.gateway.check_sender(value, sender) if query_type == "may-send" else None

    def build_envelope(mail: SmtpEnvelope) -> Envelope | None:
        source, _, login = mail.auth_parameter.partition(":")
        origin, _, queue_id = source.partition("/")
        has_no_mailbox, is_final = origin == _NO_MAILBOX, origin in (_EXPANDED, _FINAL)
        is_expanded, digests = has_no_mailbox or origin == _EXPANDED, ""
        if is_final or has_no_mailbox:
            source, _, login = login.partition(":")
            origin, _, digests = source.partition("/")
        if origin not in tuple(Origin):
            return None
        is_routed = not (is_final or has_no_mailbox) and origin in (Origin.SUBMITTED, Origin.LOCAL)
        recipients = {
            each: each.removeprefix(SELF_ALIAS_PREFIX) if is_routed else each
            for each in mail.recipients
        }
        parameters = {recipients.get(k, k): v for k, v in mail.dsn.recipient_parameters.items()}
        return Envelope(
            Origin(origin),
            login,
            mail.sender,
            [recipients[each] for each in mail.recipients],
            queue_id=queue_id,
            is_expanded=is_expanded,
            is_final=is_final,
            has_no_mailbox=has_no_mailbox,
            self_aliases=frozenset(new for old, new in recipients.items() if new != old),
            served_digests=frozenset(re.findall(r"\w+", digests)),
            dsn=replace(mail.dsn, recipient_parameters=parameters),
        )

    service = replace(
        _create_service(settings, dispatcher, build_envelope),
        check_password=check_password,
        check_sender=check_sender,
        tls=hop.create_server_tls_context(),
    )
    handler = PrecheckHandler(settings, dispatcher, service, LMTP_LOGIN)
    return replace(service, precheck=handler.answer_request)


def create_postfix_service(
    settings: ServiceSettings, origin: Origin, dispatcher: Dispatcher
) -> SmtpService:
    """Create the service for mail that bypasses the milter: local, forwarded and bounce mail.

    Postfix cannot send an origin, so each `origin` has its own socket.
    """

    def build_envelope(mail: SmtpEnvelope) -> Envelope:
        effective_origin = Origin.BOUNCE if origin is Origin.LOCAL and not mail.sender else origin
        queue_id = _read_queue_id(mail)
        return Envelope(
            effective_origin, "", mail.sender, mail.recipients, queue_id=queue_id, dsn=mail.dsn
        )

    return _create_service(settings, dispatcher, build_envelope)


def _read_queue_id(mail: SmtpEnvelope) -> str:
    """Read it from Postfix's topmost Received field. XFORWARD has no queue ID for local mail."""
    if not isinstance(mail, Transaction):
        return ""
    mail.spool.seek(0)
    match = _RECEIVED_QUEUE_ID.search(mail.spool.read(2 * limits.KIB))
    return match[1].decode() if match else ""


def _create_service(
    settings: ServiceSettings,
    dispatcher: Dispatcher,
    build_envelope: Callable[[SmtpEnvelope], Envelope | None],
) -> SmtpService:
    async def deliver_message(mail: Transaction) -> Sequence[Reply]:
        if envelope := build_envelope(mail):
            return await dispatcher.process_message(envelope, mail)
        mail.spool.close()
        log.error("no origin in AUTH=; check the MTA's transport to the gateway")
        return [_NO_ORIGIN] * len(mail.recipients)

    return SmtpService(
        deliver_message,
        settings.max_message_bytes,
        lmtp=True,
        spool=settings.spool,
        admission=dispatcher.admission,
        build_envelope=build_envelope,
    )
