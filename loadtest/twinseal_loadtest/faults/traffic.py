"""A sender that retries each message until the server accepts or refuses it."""

import hashlib
import io
import json
import ssl
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from functools import partial
from http import HTTPStatus
from http.client import HTTPException
from urllib.error import HTTPError

from twinseal.address import strip_subaddress
from twinseal.container.stanzas import Recipient
from twinseal.directory.owner import attach_certificate
from twinseal.directory.replies import generate_reply_message_id
from twinseal.io.background_writer import WriteFunction
from twinseal.keys.files import load_public_key
from twinseal.keys.public import Kind as KeyKind
from twinseal.keys.public import PublicKey
from twinseal.keys.secret import SecretKey
from twinseal.mail.outer import find_container
from twinseal.sealing import seal_message
from twinseal_loadtest.faults import accounts, canaries, incoming
from twinseal_loadtest.faults.environment import STALL_TIMEOUT_SECONDS, FaultEnvironment
from twinseal_loadtest.faults.incoming import Shape
from twinseal_loadtest.faults.mix import Kind, Message
from twinseal_loadtest.load.messages import SyntheticMessage
from twinseal_loadtest.load.tracking_id import ReadMode, TrackingId
from twinseal_milter.smtp.client import Peer, SmtpClient
from twinseal_sandbox.layout import HOME, PARTNER

_LOOKED_UP = (accounts.OWN_KEY, accounts.BEHIND_GATEWAY, accounts.DOMAIN_KEY)
_SENDER_COUNT = 8
_MAX_QUEUE_LENGTH = 60
_RETRY_INTERVAL_SECONDS = 0.3
_TEST_ID = "0" * 12
# Exim stops asking for prechecks on a connection once one has had no answer.
_RECONNECT_INTERVAL = 25
_SILENT_DKIM_INTERVAL = 4

# Sends a message once to the given recipients, and returns those to retry.
type _Attempt = Callable[[list[str]], list[str]]


class Sender:
    def __init__(self, environment: FaultEnvironment) -> None:
        self._environment, sandbox = environment, environment.sandbox
        tls = ssl.create_default_context(cafile=sandbox.ca)
        password = sandbox.users[accounts.AUTHOR].password
        self._submission = SmtpClient(
            Peer(sandbox.home.submission, accounts.AUTHOR, password, tls=tls)
        )
        self._mx = SmtpClient(Peer(sandbox.home.mx))
        self._partner_key = load_public_key(sandbox.sites[PARTNER].directory / "gateway.key.pub")
        self._reader_url = environment.directory.get_document().reader
        self._has_replied, self._stop = threading.Event(), threading.Event()

    def send_messages(
        self, messages: Sequence[Message], on_sent: Callable[[], object], rate: float | None
    ) -> None:
        """`rate` is in messages a second. With None, only the queues' lengths limit it."""
        start = time.monotonic()

        def send_on_schedule(message: Message) -> None:
            if rate:
                self._stop.wait(max(start + message.number / rate - time.monotonic(), 0))
            self.send_message(message)
            on_sent()

        with ThreadPoolExecutor(_SENDER_COUNT) as senders:
            try:
                list(senders.map(send_on_schedule, messages))
            except BaseException:
                self._stop.set()
                senders.shutdown(wait=False, cancel_futures=True)
                raise

    def send_message(self, message: Message) -> None:
        """A message that is still deferred after `STALL_TIMEOUT_SECONDS` counts as lost."""
        if message.number % _RECONNECT_INTERVAL == 0:
            self.close_connections()
        attempt, pending = self._prepare_attempt(message), _list_envelope_recipients(message)
        mtas = self._environment.sandbox.mtas.values()
        deadline = time.monotonic() + STALL_TIMEOUT_SECONDS
        while pending and not self._stop.is_set() and time.monotonic() < deadline:
            is_early = message.kind is Kind.ANSWER and not self._has_replied.is_set()
            if not is_early and max(mta.get_queue_length() for mta in mtas) < _MAX_QUEUE_LENGTH:
                pending = attempt(pending)
            self._stop.wait(_RETRY_INTERVAL_SECONDS if pending else 0)

    def close_connections(self) -> None:
        self._submission.close()
        self._mx.close()

    def _prepare_attempt(self, message: Message) -> _Attempt:
        """Also sets `message.digest` and `message.message_ids`."""
        tracking_id = TrackingId(_TEST_ID, message.number, ReadMode.WARM)
        message.message_ids.append(f"load@{tracking_id}")
        if isinstance(message.kind, Shape):
            content = _build_encrypted_incoming(
                message, message.kind, tracking_id, self._environment
            )
        else:
            content = _build_plaintext(message, tracking_id)
        match message.kind:
            case Kind.REPLY:
                return partial(self._upload_reply, message, content, f"<load@{tracking_id}>")
            case Kind.PLAIN_INCOMING | Shape():
                if message.number % _SILENT_DKIM_INTERVAL == 0:
                    content = incoming.SILENT_DKIM_FIELD + content
                return partial(_send_by_smtp, self._mx, message, content)
            case Kind.ANSWER:
                content = f"In-Reply-To: {generate_reply_message_id(HOME)}\r\n".encode() + content
            case Kind.PRESEALED:
                recipients = list(map(self._get_recipient, message.to))
                signer = self._environment.keys[accounts.AUTHOR]
                content = self._seal_content(content, signer, recipients)
        return partial(_send_by_smtp, self._submission, message, content)

    def _get_recipient(self, address: str) -> Recipient:
        if address == accounts.BY_LINK:
            return Recipient.of(self._environment.code)
        key = self._environment.keys.get(address)
        return Recipient.of(key.public if key else self._partner_key, address)

    def _seal_content(self, content: bytes, signer: SecretKey, to: list[Recipient]) -> bytes:
        sealed = io.BytesIO()
        seal_message(io.BytesIO(content), sealed, signer, to, reader=self._reader_url)
        return sealed.getvalue()

    def _upload_reply(
        self, message: Message, content: bytes, parent_id: str, to: list[str]
    ) -> list[str]:
        """Make the reader's two requests. `parent_id` carries the tracking id outside the seal."""
        fetch_url, token = self._environment.fetch_url, self._environment.code.token
        key, is_uploading = SecretKey.generate("", KeyKind.ANONYMOUS, lifetime_days=None), False
        try:
            request = json.dumps({"token": token, "key": key.public.token, "addresses": to})
            grant = json.loads(fetch_url("/v1/replies/certificates", request.encode()))
            recipients = [
                Recipient(PublicKey.parse(each["key"]), each["name"])
                for each in grant["recipients"]
            ]
            signer = attach_certificate(key, grant["certificate"])
            _, container = find_container([self._seal_content(content, signer, recipients)])
            envelope = {"token": token, "to": to, "message_id": grant["message_id"]}
            line = json.dumps(envelope | {"references": [parent_id]}) + "\n"
            message.message_ids.append(grant["message_id"].strip("<>"))
            is_uploading = True
            fetch_url("/v1/replies/uploads", b"".join([line.encode(), *container]))
        except (OSError, HTTPException) as error:
            if not _is_permanent_error(error):
                message.unacknowledged_count += is_uploading
                return to
            message.refusals |= dict.fromkeys(to, str(error))
        self._has_replied.set()
        return []


def _is_permanent_error(error: Exception) -> bool:
    return (
        isinstance(error, HTTPError)
        and HTTPStatus(error.code).is_client_error
        and error.code != HTTPStatus.TOO_MANY_REQUESTS
    )


def _list_envelope_recipients(message: Message) -> list[str]:
    """A unique subaddress forces a look-up, and identifies a receipt in its refusal notice."""
    tagged: Sequence[str] = ()
    if message.kind is Kind.READ_RECEIPT:
        tagged = message.to
    elif message.kind is Kind.ORDINARY and message.number % 3 == 0:
        tagged = _LOOKED_UP
    tag = f"+{message.number}@"
    return [each.replace("@", tag) if each in tagged else each for each in message.to]


def _build_plaintext(message: Message, tracking_id: TrackingId) -> bytes:
    headers, body_reader = SyntheticMessage(
        "", 0, True, message.generate_blocks
    ).build_message_for_recipients(message.sender, message.to, tracking_id)
    message.digest = hashlib.sha256(body := b"".join(body_reader)).hexdigest()
    return headers.raw + body


def _build_encrypted_incoming(
    message: Message, shape: Shape, tracking_id: TrackingId, environment: FaultEnvironment
) -> bytes:
    line = b"%s, lot %d\r\n" % (canaries.BODY, message.number)
    plaintext = line * (message.size // len(line) + 1)
    message.digest = incoming.hash_text(plaintext)
    fields = (
        f"From: {shape.sender}\r\nTo: {message.to[0]}\r\nDate: {formatdate(usegmt=True)}\r\n"
        f"Subject: ...\r\nMessage-ID: <load@{tracking_id}>\r\nMIME-Version: 1.0\r\n"
    )
    return incoming.build_message(shape, fields.encode(), plaintext, environment)


def _send_by_smtp(client: SmtpClient, message: Message, content: bytes, to: list[str]) -> list[str]:
    is_all_sent = False

    def write_to(write: WriteFunction) -> None:
        nonlocal is_all_sent
        write([content])
        is_all_sent = True

    try:
        sender = "" if message.kind is Kind.READ_RECEIPT else message.sender
        replies = client.send_message(sender, to, write_to)
    except OSError:
        message.unacknowledged_count += is_all_sent
        return to
    message.refusals |= {
        strip_subaddress(each): str(reply)
        for each, reply in replies.items()
        if reply.outcome == "refused"
    }
    deferred = [each for each, reply in replies.items() if reply.outcome == "deferred"]
    # A milter has one reply, so it defers a message even if some of its copies are queued.
    is_accepted = any(reply.outcome == "delivered" for reply in replies.values())
    message.unacknowledged_count += is_all_sent and bool(deferred) and not is_accepted
    return deferred
