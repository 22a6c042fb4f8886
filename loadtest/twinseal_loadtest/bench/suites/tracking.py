"""Searches among 5 million tracking records, and what tracking costs the gateway and look-ups."""

import random
import secrets
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import uvloop

from twinseal.directory.admin import AdminClient
from twinseal.directory.settings import AdminSettings
from twinseal.keys.secret import SecretKey
from twinseal.tracking.admin import TrackingAdminClient
from twinseal.tracking.client import ReportClient
from twinseal.tracking.events import encode_batches
from twinseal.tracking.model import TraceQuery
from twinseal_deploy.site.files import parse_toml
from twinseal_deploy.site.model import Site
from twinseal_gateway.model import Origin
from twinseal_loadtest.bench.harness import tracking_data as data
from twinseal_loadtest.bench.harness.direct import send_file
from twinseal_loadtest.bench.harness.results import (
    Measurement,
    SuiteOptions,
    create_upper_bound,
    time_call,
)
from twinseal_loadtest.bench.harness.sink import start_sink
from twinseal_loadtest.bench.suites.keyserver import generate_lookup_load
from twinseal_milter.listeners.lmtp import LMTP_LOGIN, format_origin_parameter
from twinseal_milter.smtp.client import Peer, SmtpClient
from twinseal_sandbox import samples
from twinseal_sandbox.errors import SandboxError
from twinseal_sandbox.polling import wait_until
from twinseal_sandbox.programs import TWINSEAL, Daemon, allocate_endpoint
from twinseal_sandbox.servers.postgres import has_postgres

_RECORD_COUNT, _QUICK_RECORD_COUNT = 5_000_000, 2000
_SEARCH_COUNT = 100
_MESSAGES_PER_SECOND = 30  # at the peak of a site with 10,000 mailboxes
_ROUND_MESSAGES = 50
_AUTHOR, _RECIPIENT = "alice@a.test", "fay@c.test"


def get_record_count(options: SuiteOptions) -> int:
    return _QUICK_RECORD_COUNT if options.quick else options.scale_size(_RECORD_COUNT)


def measure_tracking(options: SuiteOptions) -> Iterator[Measurement]:
    for name, use_postgresql in (("SQLite", False), ("PostgreSQL", True)):
        if use_postgresql and not has_postgres():
            yield Measurement(f"trace, {name}", None, "ms", note="PostgreSQL is not installed")
            continue
        directory, record_count = options.directory / f"tracking-{name}", get_record_count(options)
        workers = {"workers": 1} if options.quick else {}
        with data.start_filled_server(
            directory, record_count, use_postgresql=use_postgresql, **workers
        ) as site:
            yield from _measure_searches(options, site, name)
            yield from _measure_reports(options, site, name)
            if not use_postgresql:
                yield _measure_gateway_cost(options, site)


def _create_admin_client(site: Site) -> TrackingAdminClient:
    return TrackingAdminClient(AdminClient(AdminSettings.load(site.directory / "admin.toml")))


def _measure_searches(options: SuiteOptions, site: Site, database: str) -> Iterator[Measurement]:
    """Through the command's client: each search has a new TLS connection and a signed response."""
    client, pick = _create_admin_client(site), random.SystemRandom().randrange
    message_count = get_record_count(options) // 2
    builders: dict[str, Callable[[int], TraceQuery]] = {
        "address": lambda index: (
            TraceQuery(sender=data.BULK_SENDER),
            TraceQuery(sender=data.build_user_address(pick(data.USER_COUNT))),
            TraceQuery(recipient=data.build_user_address(pick(data.USER_COUNT))),
            TraceQuery(recipient=data.build_partner_address(pick(data.PARTNER_COUNT))),
        )[index % 4],
        "Message-ID": lambda _: TraceQuery(
            message_id=data.build_message_id(1 + pick(message_count))
        ),
    }
    client.list_nodes()
    for kind, build_query in builders.items():
        seconds, story_count = [], 0
        for query in map(build_query, range(max(options.scale_size(_SEARCH_COUNT), 2))):
            start = time.perf_counter()
            story_count += len(client.search_stories(query, query.limit).stories)
            seconds.append(time.perf_counter() - start)
        if not story_count:
            raise SandboxError(f"no search by {kind} found a record")
        note = f"the slowest; median {statistics.median(seconds) * 1000:.0f} ms"
        note += f", {story_count / len(seconds):.0f} stories each"
        name = f"trace by {kind}, {database}"
        yield Measurement(name, max(seconds) * 1000, "ms", create_upper_bound(100), note=note)


def _measure_reports(options: SuiteOptions, site: Site, database: str) -> Iterator[Measurement]:
    pin = AdminSettings.load(site.directory / "admin.toml").load_pin()
    secret = (site.directory / "tracking.secret").read_text().strip()
    tracker = ReportClient(pin, {"node": "mail", "reporter_id": "mail"}, secret)

    def report_messages(count: int) -> None:
        """The gateway's events and the log's come separately, so each message is written twice."""
        events = [
            event
            for index in random.sample(range(data.USER_COUNT), count)
            for event in data.build_message_events(
                data.MessageShape("submitted", "sealed"),
                time.time(),
                *(secrets.token_hex(8), f"{secrets.token_hex(8)}@mail.example"),
                data.build_user_address(index),
                [data.build_partner_address(index)],
            )
        ]
        for node in ("gateway", "mail"):
            for batch in encode_batches(each for each in events if each.node == node):
                tracker.send_report(events=batch)

    count = options.scale_size(2000)
    rate = count / time_call(partial(report_messages, count))
    yield Measurement(f"messages recorded, {database}", rate, "a second")

    is_reporting, stopped = threading.Event(), threading.Event()

    def report_steadily() -> None:
        while not stopped.wait(1):
            if is_reporting.is_set():
                report_messages(_MESSAGES_PER_SECOND)

    results: dict[bool, list[tuple[float, float]]] = {True: [], False: []}
    with ThreadPoolExecutor(1) as pool:
        reporting = pool.submit(report_steadily)
        try:
            for has_reports in [True, False] * options.runs:
                is_reporting.set() if has_reports else is_reporting.clear()
                load = generate_lookup_load(site, data.USER_COUNT, options.scale_size(5000))
                results[has_reports].append(uvloop.run(load))
        finally:
            stopped.set()
        reporting.result()
    (busy_rate, busy_p99), (idle_rate, idle_p99) = (
        map(statistics.median, zip(*results[each], strict=True)) for each in (True, False)
    )
    note = f"{busy_rate:,.0f} against {idle_rate:,.0f} a second;"
    note += f" p99 {busy_p99 * 1000:.0f} against {idle_p99 * 1000:.0f} ms"
    name = f"look-ups while recording, {database}"
    yield Measurement(name, busy_rate / idle_rate, "x the rate", note=note)


def _measure_gateway_cost(options: SuiteOptions, site: Site) -> Measurement:
    """Two gateways, with and without tracking, seal the same 4 KB message in alternate rounds."""
    blocks = samples.generate_attachment_message(_AUTHOR, [_RECIPIENT], [2500])
    message = samples.save_blocks(blocks, site.directory / "small.eml")
    (site.directory / "pinned/fay.pub").write_text(SecretKey.generate(_RECIPIENT).public.text)
    sink, secret = allocate_endpoint(), (site.directory / "lmtp.secret").read_text().strip()
    gateways: dict[bool, tuple[Daemon, SmtpClient]] = {}
    with ExitStack() as stack:
        stack.enter_context(start_sink(sink, b"DKIM-Signature"))
        for is_enabled in (True, False):
            config, lmtp = parse_toml(site.directory / "gateway.toml"), allocate_endpoint()
            del config["metrics"], config["outcomes"]
            config.update(workers=1, tracking={"enabled": is_enabled})
            config["lmtp"]["address"], config["reinject"]["address"] = str(lmtp), str(sink)
            (path := site.directory / f"gateway-{is_enabled}.toml").write_text(config.as_string())
            daemon = Daemon([*TWINSEAL, "gateway", "-c", path], lmtp, path.with_suffix(".log"))
            gateways[is_enabled] = daemon, SmtpClient(Peer(lmtp, LMTP_LOGIN, secret, lmtp=True))
            stack.callback(daemon.stop)
            stack.callback(gateways[is_enabled][1].close)
            daemon.start()
        rounds = options.scale_size(20 * options.runs)
        _send_rounds(gateways, message, 1, site)
        before = {key: daemon.get_cpu_seconds() for key, (daemon, _) in gateways.items()}
        _send_rounds(gateways, message, rounds, site)
        tracked, untracked = (
            (daemon.get_cpu_seconds() - before[key]) / (rounds * _ROUND_MESSAGES)
            for key, (daemon, _) in gateways.items()
        )
    note = f"{tracked * 1e6:,.0f} against {untracked * 1e6:,.0f} µs a message"
    target = create_upper_bound(1.05)
    return Measurement("gateway with tracking", tracked / untracked, "x the CPU", target, note=note)


def _send_rounds(
    gateways: dict[bool, tuple[Daemon, SmtpClient]], message: Path, rounds: int, site: Site
) -> None:
    """Return once the last message is stored, so that the cost of reporting it is included."""
    for is_enabled in [False, True] * rounds:
        for _ in range(_ROUND_MESSAGES):
            queue_id = secrets.token_hex(8)
            origin = format_origin_parameter(Origin.SUBMITTED, _AUTHOR, queue_id)
            send_file(gateways[is_enabled][1], origin, _AUTHOR, [_RECIPIENT], message)
    search = partial(_create_admin_client(site).search_stories, TraceQuery(queue_id=queue_id))
    wait_until(lambda: search().stories, "the last message's record", 120, interval=0.1)
