"""Reporting events from a background thread, so that mail never waits for the tracking store."""

import logging
import secrets
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile
from typing import Any

from prometheus_client import Counter

from twinseal.directory.owner import sign_request
from twinseal.errors import TwinsealError
from twinseal.tracking.client import InvalidReportError, ReportClient
from twinseal.tracking.events import (
    HEARTBEAT_SECONDS,
    REPORT_ACTION,
    Event,
    EventKind,
    LostEvents,
    encode_batches,
)
from twinseal_gateway.errors import get_error_reply
from twinseal_gateway.keys.resolver import KeyResolver
from twinseal_gateway.model import Envelope, MessageTrail, RecipientResult, Reply
from twinseal_gateway.settings import GatewaySettings
from twinseal_gateway.tracking.events import build_events

log = logging.getLogger("twinseal.gateway")
MAX_BUFFERED_EVENTS = 20_000
_FLUSH_SECONDS = 1
_BOUNCE_DELAY_SECONDS = 2 * _FLUSH_SECONDS
_STOP_SECONDS = 2  # the supervisor allows three
_LOST_EVENTS = Counter("twinseal_tracking_lost_events", "Events that were never stored.")


class Reporter:
    """Thread-safe. While the store is unavailable, events wait in a bounded buffer."""

    def __init__(self, settings: GatewaySettings, get_keys: Callable[[], KeyResolver]) -> None:
        self._node = settings.tracking.name or socket.gethostname()
        self._client = None
        if settings.tracking.enabled and settings.keyserver:
            identity = {"node": self._node, "reporter_id": secrets.token_hex(8)}
            pin = settings.keyserver.load_pin()
            self._client = ReportClient(pin, identity | {"started": time.time()})
        self._get_keys = get_keys
        self._events: deque[Event] = deque()
        self._lost: LostEvents | None = None
        self._lost_lock = threading.Lock()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run_flush_loop, daemon=True)
        self.readiness_error = ""

    @property
    def is_enabled(self) -> bool:
        return self._client is not None

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """If the last report fails, the store shows a gap from the one before it."""
        self._stopped.set()
        if self._thread.is_alive():
            self._thread.join(_STOP_SECONDS)

    def add_message(self, envelope: Envelope) -> None:
        """Queue the events of `envelope.trail`. This never blocks or raises."""
        if not self._client:
            return
        now = time.time()
        try:
            events = build_events(envelope, now)
        except Exception as error:
            get_error_reply(error)
            self._record_loss(1, now, now, "an internal error")
            return
        if len(self._events) < MAX_BUFFERED_EVENTS:
            self._events.extend(events)
        else:
            self._record_loss(len(events), now, now, "the store was unavailable for too long")

    def add_rejection(self, envelope: Envelope, reply: Reply) -> None:
        """For recipients who are refused or deferred before the message is read."""
        results = [RecipientResult(each, reply) for each in envelope.recipients]
        self.add_message(replace(envelope, trail=MessageTrail([results])))

    def flush_events(self, *, is_stopped: bool = False) -> None:
        """Send the buffered events, or a heartbeat. They stay buffered until they are stored."""
        events = self._events.copy()  # atomic, unlike an iteration
        if not is_stopped:
            # Another process may not have reported the message that a bounce is about yet.
            deadline = time.time() - _BOUNCE_DELAY_SECONDS
            events = deque(
                takewhile(lambda e: e.kind is not EventKind.RETURNED or e.time < deadline, events)
            )
        if not events:
            self._send_report([], is_stopped)
        unsent_count = len(events)
        for batch in encode_batches(events):
            unsent_count -= len(batch)
            try:
                self._send_report(batch, is_stopped and not unsent_count)
            except InvalidReportError as error:
                self._record_loss(len(batch), batch[0][1], batch[-1][1], str(error))
            for _ in batch:
                self._events.popleft()

    def _record_loss(self, event_count: int, start: float, end: float, reason: str) -> None:
        _LOST_EVENTS.inc(event_count)
        cause = f"The gateway {self._node} dropped events: {reason}"
        with self._lost_lock:
            if lost := self._lost:
                start, end = min(start, lost.start), max(end, lost.end)
            self._lost = LostEvents(start, end, cause)

    def _send_report(self, batch: list[list[Any]], is_stopped: bool) -> None:
        assert self._client
        key, lost = next(iter(self._get_keys().get_keyrings().values())).current, self._lost
        self._client.send_report(
            **sign_request(key, REPORT_ACTION),
            events=batch,
            lost=[lost] if lost else [],
            error=self.readiness_error,
            is_stopped=is_stopped,
        )
        with self._lost_lock:
            if self._lost is lost:
                self._lost = None

    def _run_flush_loop(self) -> None:
        heartbeat_due, is_failing = 0.0, False
        while True:
            is_stopped = self._stopped.is_set()
            try:
                if self._events or is_stopped or time.monotonic() >= heartbeat_due:
                    self.flush_events(is_stopped=is_stopped)
                    heartbeat_due, is_failing = time.monotonic() + HEARTBEAT_SECONDS, False
            except (TwinsealError, OSError) as error:
                if not is_failing:
                    log.warning("tracking events are buffered: %s", error)
                is_failing = True
            except Exception as error:  # if this thread ended, tracking would too
                get_error_reply(error)
            if is_stopped:
                return
            self._stopped.wait(_FLUSH_SECONDS * (5 if is_failing else 1))
