"""The tracking store, on SQLite and PostgreSQL."""

import itertools
import random
import time
from collections import Counter

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import func, select

from support.keyserver import expect_refusal
from support.sandbox import wait_until
from support.tracking import build_story_events
from twinseal.directory.owner import sign_request
from twinseal.keys.files import load_keyring
from twinseal.tracking.admin import TrackingAdminClient
from twinseal.tracking.client import ReportClient
from twinseal.tracking.events import REPORT_ACTION, Event, EventKind, LostEvents, encode_event
from twinseal.tracking.model import TraceQuery
from twinseal_keyserver.errors import NotFoundError, UnavailableError
from twinseal_keyserver.settings import KeyServerSettings
from twinseal_keyserver.storage.database import Database, run_alembic_upgrade
from twinseal_keyserver.tracking import schema
from twinseal_keyserver.tracking.database import MIGRATIONS
from twinseal_keyserver.tracking.reports import Report
from twinseal_keyserver.tracking.store import TrackingStore

ALICE, DAVE, DAY = "alice@a.test", "dave@c.test", 86400


def open_store(server, **changes):
    settings = KeyServerSettings.load(server.config)
    directory_database = Database(settings.database_url)
    directory_database.engine.dispose()
    return TrackingStore(settings.model_copy(update=changes), directory_database)


@pytest.fixture
def store(server, request, tmp_path):
    """An empty store, in the same kind of database as `server`."""
    changes = {"sqlite_file": tmp_path / "keys.db", "domains": ["a.test", "b.test"]}
    if KeyServerSettings.load(server.config).database:
        changes["database"] = request.getfixturevalue("postgres").create_database()
    store = open_store(server, **changes)
    yield store
    store.database.close()


def search(store, domains=None, **filters):
    return store.search_stories(TraceQuery(**filters), domains).stories


def count_statuses(store, **options):
    totals = Counter()
    for each in store.count_stories(0, **options):
        totals[each.status] += each.count
    return dict(totals)


def test_migrations_match_the_declared_schema(store):
    with store.database.begin_write() as connection:
        schema.metadata.drop_all(connection)
        schema.version.drop(connection)
        run_alembic_upgrade(connection, MIGRATIONS)
        context = MigrationContext.configure(
            connection, opts={"version_table": schema.version.name}
        )
        assert compare_metadata(context, schema.metadata) == []


def test_order_and_repetition_of_events_do_not_change_a_story(store):
    generator = random.Random(1)
    for index in range(8):
        events = build_story_events(ALICE, f"user{index}@c.test") * 2
        generator.shuffle(events)
        for batch in itertools.batched(events, 1 + index % 3, strict=False):
            store.add_events(batch)
    stories = search(store)
    assert [[(step.kind, step.count) for step in each.steps] for each in stories] == [
        [("accepted", 1), ("gateway", 1), ("delivered", 1)]
    ] * 8
    assert count_statuses(store) == {"delivered": 8}


def test_each_filter_and_the_scope(store):
    now = time.time()
    for age, sender, recipient, status, treatment in (
        (4, "Alice@A.test", "dave+news@c.test", "delivered", "openpgp"),
        (3, ALICE, "erin@c.test", "refused", "none"),
        (2, "carol@b.test", DAVE, "deferred", "sealed"),
        (1, "zoe@bücher.test", "carol@b.test", "bounced", "relayed"),
    ):
        store.add_events(
            build_story_events(sender, recipient, status, treatment, now - age * 60, f"<{age}@x>")
        )

    def find_ages(domains=None, **filters):
        return [int(each.message_id[0]) for each in search(store, domains, **filters)]

    assert find_ages() == [1, 2, 3, 4]
    assert find_ages(sender=" Alice <ALICE@a.test> ") == find_ages(sender="@a.test") == [3, 4]
    assert find_ages(sender="BÜCHER.test") == [1]
    assert find_ages(recipient=DAVE) == [2, 4]
    assert find_ages(recipient=DAVE, sender="b.test") == find_ages(status="deferred") == [2]
    assert find_ages(address="carol@b.test") == find_ages(["b.test"]) == [1, 2]
    assert find_ages(message_id="Message-ID: <3@x>") == find_ages(message_id="3@x") == [3]
    assert find_ages(status="delivered") == find_ages(treatment="openpgp") == [4]
    assert find_ages(since=now - 190, until=now - 70) == [2, 3]
    assert find_ages(["b.test"], sender=ALICE) == find_ages([]) == find_ages(queue_id="x") == []
    assert count_statuses(store, domains=["b.test"]) == {"deferred": 1, "bounced": 1}
    assert store.count_queue() == {"queued": 0, "deferred": 1, "held": 0}
    assert store.count_queue(["a.test"])["deferred"] == 0
    (waiting,) = store.list_queue().stories
    assert find_ages(queue_id=waiting.queue_id) == [2]
    assert store.get_message(waiting.message_key, ["b.test"]).stories == [waiting]
    with pytest.raises(NotFoundError):
        store.get_message(waiting.message_key, ["a.test"])


def test_a_login_is_in_its_domains_scope_and_an_unquoted_address_is_one_recipient(store):
    received, refusal, _ = build_story_events(ALICE, '"no <b>, x"@c.test', "refused")
    bounce = Event(EventKind.BOUNCED, refusal.time, refusal.queue_id, "mx", "no <b>, x@c.test")
    store.add_events([received, refusal._replace(login="dan@b.test"), bounce])
    assert [each.status for each in search(store, ["b.test"])] == ["refused"]


def test_pages_list_each_story_once_when_times_are_equal(store):
    now = time.time()
    for index in range(7):
        store.add_events(build_story_events(ALICE, f"u{index}@a.test", time=now - index // 4))
    recipients, cursor = [], ""
    for _ in range(3):
        page = store.search_stories(TraceQuery(address="a.test", limit=3, cursor=cursor))
        recipients += [each.recipient for each in page.stories]
        cursor = page.next_cursor
    assert (sorted(recipients), cursor) == ([f"u{index}@a.test" for index in range(7)], "")


def test_repeated_deferrals_are_counted_and_distinct_ones_are_bounded(store):
    *events, deferral = build_story_events(ALICE, DAVE, "deferred")
    store.add_events([*events, *(deferral._replace(time=deferral.time + n) for n in range(3))])
    assert search(store)[0].steps[-1].count == 3
    store.add_events(
        [deferral._replace(time=deferral.time + n, reply=f"451 id {n}") for n in range(3, 300)]
    )
    (story,) = search(store)
    counts = [each.count for each in story.steps if each.kind == "deferred"]
    assert (len(counts), sum(counts), story.reply) == (100, 300, "451 id 299")


def test_a_reused_queue_id_starts_another_message(store):
    for age, recipient in ((DAY, DAVE), (0, "erin@c.test")):
        events = build_story_events(ALICE, recipient, "refused", time=time.time() - age)
        store.add_events([each._replace(queue_id="4AB12C") for each in events])
    newer, older = search(store)
    assert newer.message_key != older.message_key
    assert newer.time - older.time == pytest.approx(DAY, abs=60)


def test_missing_events_are_shown_as_gaps(store):
    received, result, completed, reinjected, delivery = build_story_events(ALICE, DAVE)
    filtered = Event(EventKind.FILTERED, result.time, result.queue_id, "mx", DAVE)
    link = filtered._replace(next_queue_id=delivery.queue_id)
    store.add_events([received, link, completed, reinjected, delivery])
    assert [step.kind for step in search(store)[0].steps] == ["accepted", "gap", "delivered"]

    unreported = build_story_events(ALICE, "erin@c.test", time=time.time() - 119)[1]
    store.add_events([unreported])
    wait_until(
        lambda: store.run_maintenance() or time.sleep(0.3) or search(store, status="unknown")
    )
    assert search(store, status="unknown")[0].steps[-1].kind == "gap"
    assert count_statuses(store) == {"delivered": 1, "unknown": 1}


def test_a_silent_gateway_is_a_gap_until_it_reports_or_restarts(store):
    def send_report(reporter_id, **members):
        report = {"node": "gw", "proof": "verified", "started": time.time()} | members
        store.add_report(Report(reporter_id=reporter_id, **report))

    def age_reports():
        with store.database.begin_write() as connection:
            connection.execute(schema.reporters.update().values(last_seen=time.time() - 60))

    def get_state():
        (node,) = store.list_nodes()
        return node.state, [each.end is None for each in store.list_gaps() if each.node == "gw"]

    send_report("first")
    assert "No mail server has reported" in store.list_gaps()[0].cause
    age_reports()
    assert get_state() == ("silent", [True])
    send_report("first", error="out of disk space")
    assert get_state() == ("unready", [])
    age_reports()
    send_report("second")
    assert get_state() == ("ready", [False])
    send_report("second", is_stopped=True, lost=[LostEvents(1e9, time.time(), "dropped")])
    assert get_state() == ("stopped", [False, False])


def test_retention_deletes_a_message_after_its_last_event(store):
    old_time = time.time() - 31 * DAY
    *events, deferral = build_story_events(ALICE, DAVE, "deferred", time=old_time)
    store.add_events([*events, deferral, deferral._replace(time=time.time())])
    for index in range(210):
        events += build_story_events(ALICE, f"u{index}@c.test", time=old_time)
    store.add_events(events)
    store.run_maintenance()
    assert [each.recipient for each in search(store)] == [DAVE]
    assert count_statuses(store) == {"deferred": 1}
    with store.database.begin_read() as connection:
        assert connection.scalar(select(func.count()).select_from(schema.queue_ids)) == 2
    assert store.search_stories(TraceQuery(since=old_time)).gaps[0].start == old_time


def test_tracking_and_the_directory_do_not_share_a_write_lock(server):
    store = open_store(server)
    directory_database = Database(KeyServerSettings.load(server.config).database_url)
    with store.database.begin_write():
        assert server.look_up_address(server.enrol_new_key().public.name).key
    with directory_database.begin_write("test"):
        store.add_events(build_story_events(ALICE, "while-locked@c.test"))
    assert search(store, recipient="while-locked@c.test")
    store.database.close()
    directory_database.engine.dispose()


def test_reports_need_a_gateway_key_or_the_trackers_secret(server):
    events = list(map(encode_event, build_story_events(ALICE, "rep\0or\udcffted@c.test")))
    identity = {"node": "mx", "reporter_id": "mx"}
    for token, proof in (
        ("", {}),
        ("wrong", {}),
        ("", sign_request(server.enrol_new_key(), REPORT_ACTION)),
    ):
        with expect_refusal("token does not match|gateway|domain"):
            ReportClient(server.pin, identity, token).send_report(events=events, **proof)
    admin = TrackingAdminClient(server.admin)
    query = TraceQuery(recipient="rep?or?ted@c.test")
    assert admin.search_stories(query).stories == []
    gateway_key = load_keyring(server.site_directory / "gateway.key").current
    proof = sign_request(gateway_key, REPORT_ACTION)
    ReportClient(server.pin, identity).send_report(events=events, **proof)
    assert admin.search_stories(query).stories[0].status == "delivered"


def test_a_retry_request_is_audited_and_reaches_its_tracker_once(server):
    secret = (server.site_directory / "tracking.secret").read_text().strip()
    tracker = ReportClient(server.pin, {"node": "mx-2", "reporter_id": "mx-2"}, secret)
    events = build_story_events(ALICE, "retried@c.test", "deferred")
    tracker.send_report(events=list(map(encode_event, events)), log_position="7")
    queue_id, admin = events[-1].queue_id, TrackingAdminClient(server.admin)
    assert admin.request_retries([queue_id, "other"]) == [queue_id]
    assert list(server.admin.list_audit_entries())[-1]["detail"] == queue_id
    first, second = (tracker.send_report(lists_queue=True) for _ in range(2))
    assert (first["retry_ids"], second["retry_ids"]) == ([queue_id], [])
    assert (second["waiting_ids"], second["log_position"]) == ([queue_id], "7")


@pytest.mark.parametrize("server", ["sqlite"], indirect=True)
def test_records_move_from_sqlite_to_postgresql(server, postgres, tmp_path):
    source = open_store(server, sqlite_file=tmp_path / "keys.db")
    source.add_events(build_story_events(ALICE, DAVE))
    expected = search(source)
    source.database.close()
    target = open_store(
        server, sqlite_file=tmp_path / "keys.db", database=postgres.create_database()
    )
    target.run_maintenance()
    assert (search(target), list(tmp_path.iterdir())) == (expected, [])
    target.database.close()


@pytest.mark.parametrize("server", ["sqlite"], indirect=True)
def test_a_damaged_file_makes_the_store_unavailable(server, tmp_path):
    (tmp_path / "keys.db.tracking").write_bytes(b"damaged" * 1000)
    store = open_store(server, sqlite_file=tmp_path / "keys.db")
    store.run_maintenance()
    with pytest.raises(UnavailableError, match="not a database"):
        search(store)
