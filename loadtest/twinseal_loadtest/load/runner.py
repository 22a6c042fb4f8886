"""The sender role: run one load test against a running target."""

import secrets
import smtplib
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

from twinseal.address import get_domain
from twinseal.directory.client import DirectoryClient
from twinseal.errors import LookupFailedError, TwinsealError
from twinseal.keys.public import Scheme
from twinseal.service.metrics import SizeClass
from twinseal_gateway.model import Reply
from twinseal_loadtest.load.environment import LoadEnvironment
from twinseal_loadtest.load.ledger import DeliveryStatus, Entry, Ledger
from twinseal_loadtest.load.messages import generate_message
from twinseal_loadtest.load.progress import Progress
from twinseal_loadtest.load.reader import Arrival, ReceiveEvent
from twinseal_loadtest.load.scenario import Load, ScheduledMessage
from twinseal_loadtest.load.sender import Sender, SendResult
from twinseal_loadtest.load.tracking_id import ReadMode, TrackingId, find_tracking_id
from twinseal_loadtest.testbed.web import fetch_json
from twinseal_sandbox.errors import SandboxError

_MIN_BYTES_PER_SECOND = 2_000_000
# The warm-up keeps heap growth and the NumPy import out of the first scheme's timings.
_WARM_UP_BYTES = 50_000_000
_DUPLICATE_WAIT_SECONDS = 1


@dataclass
class Span:
    """An interval on Prometheus's clock, and the entries sent during it."""

    start: float
    end: float = 0
    entries: list[Entry] = field(default_factory=list)


@dataclass
class LoadTestResult:
    load: Load
    skipped: dict[Scheme, str]
    spans: list[Span]
    down_targets: list[str]

    @property
    def entries(self) -> list[Entry]:
        return [entry for span in self.spans for entry in span.entries]

    @property
    def schemes(self) -> list[Scheme]:
        return [scheme for scheme in self.load.schemes if scheme not in self.skipped]


def get_size_class(scheduled: ScheduledMessage) -> SizeClass:
    return SizeClass.from_size(
        scheduled.message.size + 1
    )  # the headers push it past a class boundary


class LoadTestRunner:
    def __init__(
        self, load: Load, environment: LoadEnvironment, sender: Sender, progress: Progress
    ) -> None:
        self._load, self._environment, self._sender, self._progress = (
            load,
            environment,
            sender,
            progress,
        )
        self._target, self._ledger, self._test_id = (
            environment.target,
            Ledger(),
            secrets.token_hex(6),
        )
        self._spans: list[Span] = []
        self._down_targets: dict[str, None] = {}

    def run_test(self) -> LoadTestResult:
        load = self._load
        self._environment.check_disk_space(load, load.build_schedule(load.schemes))
        with self._collect_arrivals():
            skipped = {
                each: reason for each in load.schemes if (reason := self._get_skip_reason(each))
            }
            for scheme, reason in skipped.items():
                self._progress.print_message(f"Skipping {scheme}: {reason}.")
            result = LoadTestResult(load, skipped, self._spans, [])
            if not result.schemes:
                raise SandboxError("the target takes none of the schemes, so nothing was measured")
            schedule = load.build_schedule(result.schemes)
            largest = max(scheduled.message.size for scheduled in schedule)
            self._send_probe(min(largest, _WARM_UP_BYTES), result.schemes[0])
            self._start_span()
            with self._progress.track_entries(len(schedule), lambda: result.entries):
                (
                    self._send_scheduled_messages
                    if load.scenario
                    else self._send_messages_sequentially
                )(schedule)
            time.sleep(_DUPLICATE_WAIT_SECONDS)
            tracking_ids = filter(None, map(find_tracking_id, self._environment.get_queued_ids()))
            self._ledger.record_queued_message(
                {each.number for each in tracking_ids if each.test_id == self._test_id}
            )
            self._start_span()
        self._spans.pop()
        result.down_targets = list(self._down_targets)
        return result

    def _get_skip_reason(self, scheme: Scheme) -> str:
        """Return "" if `scheme` is usable. The probe also opens connections before timing."""
        recipients = self._target.get_recipients(scheme)[: self._load.recipients]
        if len(recipients) < self._load.recipients:
            return (
                f"the test needs {self._load.recipients} recipients with such a key, and the target"
                f" lists {len(recipients)}"
            )
        responses = DirectoryClient(self._target.keyserver.load_pin()).look_up_addresses(
            r.address for r in recipients
        )
        for account in recipients:
            if isinstance(response := responses[account.address], LookupFailedError):
                raise response
            if response.key != account.keyring.current.public:
                return f"the key server does not give out the key in {account.key.name}"
        for status, reason in self._send_probe(1000, scheme).get_statuses().values():
            if status is DeliveryStatus.REFUSED:
                return f"the target refuses it ({reason})"
            if status is not DeliveryStatus.INTACT:
                raise SandboxError(f"the {scheme} probe message was {status} ({reason})")
        return ""

    def _send_probe(self, size: int, scheme: Scheme) -> Entry:
        entry = self._add_entry(
            scheduled := ScheduledMessage(generate_message(size, 0), scheme), time.monotonic()
        )
        self._send_entry(entry)
        self._wait_for_delivery([scheduled])
        return entry

    def _send_messages_sequentially(self, schedule: Sequence[ScheduledMessage]) -> None:
        series, unread = set[tuple[Scheme, SizeClass]](), list[ScheduledMessage]()
        for scheduled in schedule:
            # Timings are counter deltas, so a span may hold only one message per label set.
            if (
                self._load.is_paper_experiment
                and (scheduled.scheme, get_size_class(scheduled)) in series
            ):
                self._wait_for_delivery(unread)
                self._start_span()
                series.clear()
            series.add((scheduled.scheme, get_size_class(scheduled)))
            self._spans[-1].entries.append(entry := self._add_entry(scheduled, time.monotonic()))
            self._send_entry(entry)
            unread = [*unread[-1:], scheduled]
            self._wait_for_delivery(
                unread, max_pending=int(self._load.overlaps and self._wait_for_gateway(entry))
            )
        self._wait_for_delivery(unread)

    def _wait_for_gateway(self, entry: Entry) -> bool:
        """Wait until `entry` leaves the gateway, so nothing competes with it while timed."""
        deadline = time.monotonic() + self._compute_timeout([entry.scheduled])
        while self._environment.is_gateway_busy():
            if entry.is_complete or time.monotonic() > deadline:
                return False
        return True

    def _send_scheduled_messages(self, schedule: Sequence[ScheduledMessage]) -> None:
        assert self._load.scenario
        senders, start = ThreadPoolExecutor(self._load.scenario.concurrency), time.monotonic()
        try:
            for scheduled in schedule:
                time.sleep(max(start + scheduled.due - time.monotonic(), 0))
                self._spans[-1].entries.append(
                    entry := self._add_entry(scheduled, start + scheduled.due)
                )
                senders.submit(self._send_entry, entry)
            self._wait_for_delivery(schedule)
        finally:
            senders.shutdown(wait=False, cancel_futures=True)

    def _wait_for_delivery(
        self, schedule: Sequence[ScheduledMessage], max_pending: int = 0
    ) -> None:
        self._ledger.wait_until_complete(self._compute_timeout(schedule), max_pending)

    def _compute_timeout(self, schedule: Sequence[ScheduledMessage]) -> float:
        largest = max(scheduled.message.size for scheduled in schedule)
        return self._load.timeout + largest / _MIN_BYTES_PER_SECOND

    def _add_entry(self, scheduled: ScheduledMessage, due: float) -> Entry:
        recipients = self._target.get_recipients(scheduled.scheme)[: self._load.recipients]
        return self._ledger.add_entry(scheduled, [each.address for each in recipients], due)

    def _send_entry(self, entry: Entry) -> None:
        is_cold, to = self._load.is_paper_experiment, list(entry.mailboxes)
        read_mode = ReadMode.COLD if is_cold else ReadMode.WARM
        read_mode = ReadMode.THUNDERBIRD if self._load.client == "thunderbird" else read_mode
        if is_cold and self._target.subaddresses:  # a unique subaddress misses every key cache
            tag = f"{self._test_id}{entry.number}"
            to = [f"{each.rpartition('@')[0]}+{tag}@{get_domain(each)}" for each in to]
        author = self._target.get_sender(entry.scheduled.scheme)
        tracking_id, entry.started_at = (
            TrackingId(self._test_id, entry.number, read_mode),
            time.monotonic(),
        )
        try:
            sent = self._sender.send_message(author, to, entry.scheduled.message, tracking_id)
        except smtplib.SMTPResponseException as error:
            text = error.smtp_error
            reply = Reply(
                error.smtp_code, text if isinstance(text, str) else text.decode("latin-1")
            )
            if isinstance(error, smtplib.SMTPAuthenticationError):
                self._ledger.set_error(SandboxError(f"{author.address} cannot log in: {reply}"))
            sent = SendResult(dict.fromkeys(to, reply))
        except (OSError, TwinsealError) as error:  # temporary: a mail client would retry
            sent = SendResult(dict.fromkeys(to, Reply(451, f"It could not be sent: {error}")))
        except Exception as error:
            self._ledger.set_error(error)
            raise
        self._ledger.record_sent(entry, map(sent.replies.__getitem__, to), sent)

    def _start_span(self) -> None:
        now, down = self._environment.prometheus.wait_for_scrape()
        self._down_targets |= dict.fromkeys(down)
        if self._spans:
            self._spans[-1].end = now
        self._spans.append(Span(now))

    @contextmanager
    def _collect_arrivals(self) -> Iterator[None]:
        stop = threading.Event()

        def poll_reader() -> None:
            seen = 0
            try:
                while not stop.is_set():
                    arrivals = fetch_json(
                        "the reader", self._environment.reader, "/arrivals", test=test, seen=seen
                    )
                    seen += len(arrivals)
                    for number, recipient, kind, detail in arrivals:
                        self._ledger.record_arrival(
                            Arrival(number, recipient, ReceiveEvent(kind), detail)
                        )
            except SandboxError as error:
                self._ledger.set_error(error)

        test = self._test_id
        threading.Thread(target=poll_reader, daemon=True).start()
        try:
            yield
        finally:
            stop.set()
