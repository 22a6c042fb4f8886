"""The tracker's loop. It keeps no state of its own: the key server has its position in the log."""

import logging
import re
import socket
import threading
import time
from collections import deque
from queue import SimpleQueue
from typing import Any

from cachetools import LRUCache

from twinseal.errors import LookupFailedError
from twinseal.keys.jose import Json
from twinseal.tracking.client import InvalidReportError, ReportClient
from twinseal.tracking.events import QUEUE_ID_PATTERN, Event, EventKind, LostEvents, encode_batches
from twinseal_milter.tracker.exim import Exim
from twinseal_milter.tracker.mta import Mta, MtaCommandError
from twinseal_milter.tracker.postfix import Postfix
from twinseal_milter.tracker.queue import QueueReconciler
from twinseal_milter.tracker.settings import TrackerSettings

log = logging.getLogger("twinseal.tracker")
_POLL_SECONDS = 0.5
_IDLE_REPORT_SECONDS = 2  # its response has the retry requests
_FAILURE_BACKOFF_SECONDS = 2
_MIN_LISTING_SECONDS, _MAX_LISTING_SECONDS = 5, 60
_MAX_LISTING_SHARE = 0.05  # of the time, so that a long queue is listed less often
_CLOCK_ERROR_SECONDS = 300
_RETRY_THREADS = 8
_MAX_WAITING_RECIPIENTS = 100_000


def create_mta(settings: TrackerSettings) -> Mta:
    if settings.mta == "postfix":
        return Postfix(settings.command, settings.log, settings.domain or "")
    assert settings.log
    return Exim(settings.command, settings.log)


class Tracker:
    def __init__(self, settings: TrackerSettings, mta: Mta) -> None:
        self._node = node = settings.name or socket.gethostname()
        identity = {"node": node, "reporter_id": node, "started": time.time()}
        self._client = ReportClient(settings.keyserver.load_pin(), identity, settings.secret)
        self._mta = mta
        self._reconciler = QueueReconciler()
        self._unsent: deque[Json] = deque()
        self._retry_ids: SimpleQueue[str] = SimpleQueue()
        self._retry_thread_count = 0
        self._errors = {"log": "", "queue": ""}
        self._waiting: LRUCache[tuple[str, str], bool] = LRUCache(_MAX_WAITING_RECIPIENTS)
        self._position: str | None = None
        self._since = self._last_event_time = 0.0
        self._has_activity = True
        self._report_due = self._earliest_listing = self._latest_listing = 0.0

    def run(self, stopped: threading.Event) -> None:
        last_failure = ""
        while not stopped.is_set():
            try:
                delay, last_failure = 0 if self.run_cycle() else _POLL_SECONDS, ""
            except LookupFailedError as error:
                if last_failure != (last_failure := str(error)):
                    log.warning("the log is reported once the key server answers: %s", error)
                delay = _FAILURE_BACKOFF_SECONDS
            stopped.wait(delay)

    def run_cycle(self) -> bool:
        """Report a chunk of the log, or else the queue. Return whether the log has more."""
        if self._position is None:
            response = self._send_report({})
            self._since = response["since"] - _CLOCK_ERROR_SECONDS
            last_time, _, self._position = response["log_position"].partition(" ")
            self._last_event_time = float(last_time or self._since)
        self._send_unsent_reports()
        has_more = self._read_log(self._position)
        now = time.monotonic()
        is_listing_needed = self._has_activity or self._reconciler.has_unconfirmed_ids
        if not self._unsent and now >= self._report_due:
            self._unsent.append({})
        self._send_unsent_reports()
        listing_due = self._earliest_listing if is_listing_needed else self._latest_listing
        if not has_more and now >= listing_due:
            self._reconcile_queue()
        return has_more

    def _read_log(self, position: str) -> bool:
        # A rotated file that was last written before the last event cannot hold the position.
        since = self._last_event_time - _CLOCK_ERROR_SECONDS if position else self._since
        try:
            chunk = self._mta.get_log().read_chunk(position, since)
        except (OSError, EOFError, MtaCommandError) as error:
            self._set_error("log", f"cannot read the log: {error}")
            return False
        self._set_error("log", "")
        if chunk.position == position:
            return chunk.has_more
        now = time.time()
        events = [each for line in chunk.lines for each in self._parse_line(line, now)]
        lost = []
        if chunk.is_discontinuous:
            cause = f"A part of the log of {self._node} was deleted before its tracker read it"
            lost = [LostEvents(self._last_event_time, events[0].time if events else now, cause)]
        self._has_activity = self._has_activity or bool(chunk.lines)
        self._last_event_time = events[-1].time if events else self._last_event_time
        self._add_reports([each for each in events if self._is_new(each)])
        self._position = chunk.position
        if self._unsent or lost:
            last_report = self._unsent.pop() if self._unsent else {}
            stored_position = f"{self._last_event_time} {chunk.position}"
            self._unsent.append(last_report | {"lost": lost, "log_position": stored_position})
        return chunk.has_more

    def _parse_line(self, line: str, now: float) -> list[Event]:
        try:
            return list(self._mta.parse_line(line, now))
        except ValueError:  # a damaged timestamp
            return []

    def _is_new(self, event: Event) -> bool:
        """Exim logs that a retry time is not reached for each recipient, in each queue run."""
        if event.kind is EventKind.QUEUED and event.recipient:
            if (key := (event.queue_id, event.recipient)) in self._waiting:
                return False
            self._waiting[key] = True
        return event.time >= self._since

    def _reconcile_queue(self) -> None:
        stored_ids = self._send_report({"lists_queue": True})["waiting_ids"]
        start, listing_time = time.monotonic(), time.time()
        try:
            entries = self._mta.list_queue()
        except MtaCommandError as error:
            self._set_error("queue", f"cannot list the queue: {error}")
        else:
            self._set_error("queue", "")
            self._add_reports(self._reconciler.build_events(entries, stored_ids, listing_time))
            self._has_activity = False
        interval = (time.monotonic() - start) / _MAX_LISTING_SHARE
        self._earliest_listing = start + max(interval, _MIN_LISTING_SECONDS)
        self._latest_listing = start + max(interval, _MAX_LISTING_SECONDS)
        self._send_unsent_reports()

    def _set_error(self, source: str, message: str) -> None:
        if message and message != self._errors[source]:
            log.warning("%s", message)
        self._errors[source] = message

    def _add_reports(self, events: list[Event]) -> None:
        self._unsent.extend({"events": batch} for batch in encode_batches(events))

    def _send_unsent_reports(self) -> None:
        while self._unsent:
            try:
                self._send_report(report := self._unsent[0])
            except InvalidReportError as error:
                if not (times := [each[1] for each in report.get("events", ())]):
                    raise
                cause = f"The tracker of {self._node} dropped events: {error}"
                lost = [*report.get("lost", ()), LostEvents(min(times), max(times), cause)]
                self._unsent[0] = report | {"events": [], "lost": lost}
            else:
                self._unsent.popleft()

    def _send_report(self, report: dict[str, Any]) -> Json:
        error = "; ".join(filter(None, self._errors.values()))
        response = self._client.send_report(**report, error=error)
        self._report_due = time.monotonic() + _IDLE_REPORT_SECONDS
        for queue_id in response["retry_ids"]:
            self._retry_ids.put(queue_id)
            if self._retry_thread_count < _RETRY_THREADS:
                self._retry_thread_count += 1
                threading.Thread(target=self._run_retry_loop, daemon=True).start()
        return response

    def _run_retry_loop(self) -> None:
        while True:
            queue_id = self._retry_ids.get()
            try:
                # The id becomes an argument of a privileged command.
                if re.fullmatch(QUEUE_ID_PATTERN, queue_id):
                    self._mta.retry_message(queue_id)
            except MtaCommandError as error:
                log.warning("%s", error)
