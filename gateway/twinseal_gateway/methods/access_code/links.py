"""Sending a container as a link: it is uploaded once, and each recipient gets their own notice."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from http import HTTPStatus
from weakref import WeakKeyDictionary

from twinseal.address import get_domain, strip_subaddress
from twinseal.directory.link_upload import LinkClient
from twinseal.directory.links import build_link_url, format_size, format_time
from twinseal.directory.transport import RefusedError
from twinseal.errors import LookupFailedError
from twinseal.io.background_writer import WriteFunction
from twinseal.io.base64_lines import CRLF, LF
from twinseal.io.streams import Piece
from twinseal.io.worker_pool import release_worker_slot
from twinseal.keys.secret import DAY_SECONDS
from twinseal.mail.headers import Headers
from twinseal.mail.notices import encode_text_part, format_notice
from twinseal_gateway.keys.resolver import KeyResolver
from twinseal_gateway.methods.access_code.language import select_language
from twinseal_gateway.model import Message, Plan, Rejection, RelayPermission, Reply
from twinseal_gateway.pipeline.copies import ObservedMessage
from twinseal_gateway.pipeline.message_context import MessageContext
from twinseal_gateway.pipeline.thread_references import MESSAGE_ID

type Writer = Callable[[WriteFunction], None]

log = logging.getLogger("twinseal.gateway")
STORE_FULL = Reply(452, "4.3.1 The store for large mail is full; try again later")
STORE_UNAVAILABLE = Reply(451, "4.4.3 The store for large mail is unavailable; try again later")
# A container holds base64 lines of 76 characters and CRLF as 57 bytes.
_MIN_CONTAINER_RATIO = 57 / 78
# Uploads give up their worker slot when the store is slow, so this is what bounds their memory.
_upload_semaphore = threading.BoundedSemaphore(4)
_UPLOAD_QUEUE_SECONDS = 120


class _LimitReachedError(Exception):
    """Stops a writer whose output has passed the limit."""


def measure_output(write_to: Writer, limit: int) -> int:
    """The size of what `write_to` writes, or any number above `limit` if it is larger."""
    size = 0

    def count_batch(batch: list[Piece]) -> None:
        nonlocal size
        size += sum(map(len, batch))
        if size > limit:
            raise _LimitReachedError

    with suppress(_LimitReachedError):
        write_to(count_batch)
    return size


class LinkPlanner:
    def __init__(self, keys: KeyResolver) -> None:
        self._keys = keys
        # Each copy of a message with no Message-ID gets its own, and the first stands for all.
        self._message_ids = WeakKeyDictionary[Message, str]()

    @cached_property
    def _client(self) -> LinkClient:
        assert self._keys.directory
        return LinkClient(self._keys.directory)

    @property
    def has_store(self) -> bool:
        return bool(self._keys.directory and self._keys.directory.get_document().has_link_store)

    def select_recipients(
        self, context: MessageContext, recipients: Sequence[str], measure_size: Callable[[int], int]
    ) -> list[str]:
        """Those whose rule asks for a link. `measure_size` is like `measure_output`."""
        if not (context.author and self.has_store):
            return []
        deliveries = {each: context.get_policy(each).code_delivery for each in recipients}
        limits = {each.link_bytes for each in deliveries.values() if each.link == "large"}
        size = measure_size(max(limits)) if limits else 0
        return [
            recipient
            for recipient, each in deliveries.items()
            if each.link == "always" or (each.link == "large" and size > each.link_bytes)
        ]

    def plan_notices(
        self,
        context: MessageContext,
        recipients: Sequence[str],
        write_container: Writer,
        outer_fields: bytes,
        reader_url: str,
    ) -> Plan:
        """Upload first, so that a full store defers the recipients before anything is sent.

        `outer_fields` are the notices' header fields, with LF line ends.
        """
        link_ids = {each: secrets.token_hex(16) for each in recipients}
        undelivered_ids = set(link_ids.values())
        takes_replies = bool(
            self._keys.directory and self._keys.directory.get_document().takes_replies
        )
        try:
            token = self._start_upload(context, outer_fields)
            context.spools.callback(self._finish_upload, token, undelivered_ids)
            with _acquire_upload_slot():
                size = self._client.upload_container(token, write_container)
            expiries = {each: _compute_expiry(context, each) for each in recipients}
            links = {link_ids[each]: (context.addresses[each], expiries[each]) for each in link_ids}
            self._client.create_links(token, size, links)
        except LookupFailedError as error:
            log.warning("mail for a link waits: %s", error)
            status = error.status if isinstance(error, RefusedError) else 0
            is_full = status == HTTPStatus.INSUFFICIENT_STORAGE
            yield Rejection(recipients, STORE_FULL if is_full else STORE_UNAVAILABLE)
            return
        header = (outer_fields + b"MIME-Version: 1.0\n").replace(LF, CRLF)
        for recipient, link_id in link_ids.items():
            text = format_notice(
                "link",
                select_language(context, recipient),
                advises_reply=takes_replies,
                url=build_link_url(reader_url, link_id),
                size=format_size(size),
                expiry=format_time(expiries[recipient]),
            )
            pieces = [header, encode_text_part(text).replace(LF, CRLF)]
            yield ObservedMessage(
                [recipient],
                context.envelope.sender,
                RelayPermission.ANYWHERE,
                "link",
                partial(_write_pieces, pieces),
                on_possible_delivery=partial(undelivered_ids.discard, link_id),
            )

    def _start_upload(self, context: MessageContext, outer_fields: bytes) -> str:
        login = context.envelope.login.lower()
        login = login if "@" in login else f"{login}@{context.home_domain}"
        match = MESSAGE_ID.search("".join(Headers(outer_fields).get_values("message-id")[:1]))
        message_size = sum(map(len, context.message.read_blocks()))
        return self._client.start_upload(
            self._keys.get_keyrings()[get_domain(context.sender)].current,
            context.sender,
            strip_subaddress(login),
            self._message_ids.setdefault(context.message, match[0] if match else ""),
            int(message_size * _MIN_CONTAINER_RATIO),
        )

    def _finish_upload(self, token: str, undelivered_ids: set[str]) -> None:
        try:
            self._client.finish_upload(token, sorted(undelivered_ids))
        except LookupFailedError as error:
            log.warning("an upload is left for the key server to time out: %s", error)


def _write_pieces(pieces: Sequence[bytes], write: WriteFunction) -> None:
    write(list(pieces))


def _compute_expiry(context: MessageContext, recipient: str) -> int:
    return int(time.time() + context.get_policy(recipient).code_delivery.link_days * DAY_SECONDS)


@contextmanager
def _acquire_upload_slot() -> Iterator[None]:
    if not _upload_semaphore.acquire(blocking=False):
        with release_worker_slot():
            if not _upload_semaphore.acquire(timeout=_UPLOAD_QUEUE_SECONDS):
                raise LookupFailedError("too many uploads are waiting for the link store")
    try:
        yield
    finally:
        _upload_semaphore.release()
