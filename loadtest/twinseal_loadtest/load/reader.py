"""The reader role: fetch by IMAP, open, hash and delete each message, and report the result."""

import email
import email.policy
import imaplib
import logging
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from enum import StrEnum
from typing import IO, NamedTuple, cast

from twinseal import limits
from twinseal.address import strip_subaddress
from twinseal.config import Endpoint
from twinseal.directory.client import DirectoryClient
from twinseal.errors import OpenFailedError, TwinsealError
from twinseal.io.streams import BlockReader
from twinseal.mail.headers import Headers
from twinseal.mail.outer import NotSealedError
from twinseal.opening import open_to_spool
from twinseal.service import metrics
from twinseal.stopwatch import Stopwatch
from twinseal_loadtest.load.imap import Mailbox
from twinseal_loadtest.load.messages import BodyDigest
from twinseal_loadtest.load.target import Account, Target
from twinseal_loadtest.load.thunderbird import ThunderbirdPool
from twinseal_loadtest.load.tracking_id import ReadMode, TrackingId, find_tracking_id
from twinseal_loadtest.testbed.web import serve_routes

log = logging.getLogger("twinseal.reader")
_POLL_SECONDS = 0.005  # multiplied by the recipient count, to bound the server's load
_IDLE_POLL_SECONDS = 0.5
_LONG_POLL_SECONDS = 1
_MAX_RETAINED_TESTS = 4


class ReceiveEvent(StrEnum):
    OPENED = "opened"
    UNSEALED = "unsealed"
    FAILED = "faulty"
    BOUNCED = "bounced"
    DELAYED = "delayed"


class Arrival(NamedTuple):
    number: int
    recipient: str
    event: ReceiveEvent
    detail: str  # the body digest if OPENED, otherwise the reason


class ArrivalLog:
    """The sender long-polls this log, so latency is measured on the sender's clock only."""

    def __init__(self) -> None:
        self._tests: dict[str, list[Arrival]] = {}
        self._changed = threading.Condition()
        self._last_poll_time = -float("inf")

    @property
    def is_polled(self) -> bool:
        return time.monotonic() - self._last_poll_time < 2 * _LONG_POLL_SECONDS

    def add_arrival(
        self, tracking_id: TrackingId, recipient: str, event: ReceiveEvent, detail: str
    ) -> None:
        with self._changed:
            arrival = Arrival(tracking_id.number, recipient, event, detail)
            self._tests.setdefault(tracking_id.test_id, []).append(arrival)
            for test in list(self._tests)[:-_MAX_RETAINED_TESTS]:
                del self._tests[test]
            self._changed.notify_all()

    def poll_arrivals(self, query: Mapping[str, str]) -> list[Arrival]:
        self._last_poll_time, seen_count = time.monotonic(), int(query["seen"])
        with self._changed:
            get_unseen = lambda: self._tests.get(query["test"], [])[seen_count:]  # noqa: E731
            return self._changed.wait_for(get_unseen, _LONG_POLL_SECONDS)


@contextmanager
def run_reader(target: Target, endpoint: Endpoint) -> Iterator[None]:
    """Poll every account of `target`, senders too for bounces, and serve /arrivals."""
    arrivals, stop = ArrivalLog(), threading.Event()
    directory = DirectoryClient(target.keyserver.load_pin(), count_lookup=metrics.count_lookup)
    accounts = {each.address: each for each in (*target.senders, *target.recipients)}
    with ExitStack() as stack:
        thunderbird = stack.enter_context(ThunderbirdPool(target))
        stack.callback(stop.set)
        for account in accounts.values():
            poller = _MailboxPoller(target, account, directory, thunderbird, arrivals)
            threading.Thread(target=poller.poll_mailbox, args=[stop], daemon=True).start()
        stack.enter_context(serve_routes(endpoint, {"/arrivals": arrivals.poll_arrivals}))
        yield


class _MailboxPoller:
    def __init__(
        self,
        target: Target,
        account: Account,
        directory: DirectoryClient,
        thunderbird: ThunderbirdPool,
        arrivals: ArrivalLog,
    ) -> None:
        self._target, self._account = target, account
        self._directory, self._thunderbird, self._arrivals = directory, thunderbird, arrivals
        self._mailbox: Mailbox | None = Mailbox(target, account)  # fail fast on a wrong password
        self._last_uid = 0  # prevents duplicate reports after a reconnect

    def poll_mailbox(self, stop: threading.Event) -> None:
        is_recipient = self._account in self._target.recipients
        active_interval = _POLL_SECONDS * max(len(self._target.recipients), 4)
        while not stop.wait(
            active_interval if is_recipient and self._arrivals.is_polled else _IDLE_POLL_SECONDS
        ):
            try:
                self._mailbox = self._mailbox or Mailbox(self._target, self._account)
                for uid in self._mailbox.search_new_uids(self._last_uid):
                    self._process_message(self._mailbox, uid)
            except (OSError, imaplib.IMAP4.error, TwinsealError) as error:
                log.warning("IMAP poll failed for %s; retrying: %s", self._account.address, error)
                with suppress(OSError, AttributeError):
                    cast(Mailbox, self._mailbox).shutdown()
                self._mailbox = None
                stop.wait(1)

    def _process_message(self, mailbox: Mailbox, uid: int) -> None:
        headers = Headers(mailbox.fetch_message_id_header(uid))
        message_id = "".join(headers.get_values("message-id"))
        if not (tracking_id := find_tracking_id(message_id)):
            mailbox.stream_message(uid, self._read_bounce)
        elif tracking_id.read_mode is ReadMode.THUNDERBIRD:
            is_verified, detail = self._thunderbird.read_message(
                self._account, message_id.strip("<>")
            )
            self._report_event(
                tracking_id, ReceiveEvent.OPENED if is_verified else ReceiveEvent.FAILED, detail
            )
        else:
            mailbox.stream_message(
                uid,
                lambda blocks: self._report_event(
                    tracking_id, *self._open_message(tracking_id, blocks)
                ),
            )
        self._last_uid = uid
        mailbox.delete_message(uid)

    def _report_event(self, tracking_id: TrackingId, event: ReceiveEvent, detail: str) -> None:
        self._arrivals.add_arrival(tracking_id, self._account.address, event, detail)

    def _open_message(
        self, tracking_id: TrackingId, blocks: Iterator[bytes]
    ) -> tuple[ReceiveEvent, str]:
        directory, digest, stopwatch = self._directory, BodyDigest(), Stopwatch()
        if tracking_id.read_mode is ReadMode.COLD:
            cached_document = directory.get_document().raw
            directory = DirectoryClient(
                directory.pin, cached_document=cached_document, count_lookup=metrics.count_lookup
            )
            directory.transport = self._directory.transport
        spool, keys = cast(IO[bytes], digest), self._account.keyring.keys
        try:
            opened = open_to_spool(
                blocks, spool, keys, directory.get_trust_status, stopwatch=stopwatch
            )
        except NotSealedError:
            return ReceiveEvent.UNSEALED, "it arrived unencrypted"
        except OpenFailedError as error:
            metrics.get_verdict_counter("failed").inc()
            return ReceiveEvent.FAILED, str(error)
        metrics.record_latencies(stopwatch, "client")
        if not opened.verdict.verified:
            metrics.get_verdict_counter("unverified").inc()
            return ReceiveEvent.FAILED, str(opened.verdict)
        metrics.get_verdict_counter("verified").inc()
        return ReceiveEvent.OPENED, digest.hexdigest()

    def _read_bounce(self, blocks: Iterator[bytes]) -> None:
        """Report the failed and delayed recipients of a DSN (RFC 3464 section 2.3)."""
        start = bytes(BlockReader(blocks).read(limits.MIB))
        if not (tracking_id := find_tracking_id(start.decode("latin-1"))):
            return
        for fields in email.message_from_bytes(start, policy=email.policy.default).walk():
            event = {"failed": ReceiveEvent.BOUNCED, "delayed": ReceiveEvent.DELAYED}.get(
                fields.get("Action", "").strip().lower()
            )
            if event and (final := fields.get("Final-Recipient")):
                recipient = strip_subaddress(final.partition(";")[2].strip().lower())
                reason = str(fields.get("Diagnostic-Code") or fields.get("Status"))
                self._arrivals.add_arrival(
                    tracking_id, recipient, event, reason.removeprefix("smtp; ")
                )
