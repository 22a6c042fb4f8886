"""A gateway's reporter, and the commands, against a real key server."""

import time

import pytest
from click.testing import CliRunner

from support.tracking import build_story_events
from twinseal.errors import LookupFailedError
from twinseal.tracking.admin import TrackingAdminClient
from twinseal.tracking.model import TraceQuery
from twinseal_cli.main import twinseal
from twinseal_gateway.keys.resolver import KeyResolver
from twinseal_gateway.model import Envelope, Origin, Reply
from twinseal_gateway.tracking import reporter as reporter_module
from twinseal_keyserver.settings import KeyServerSettings
from twinseal_keyserver.tracking.database import TrackingDatabase
from twinseal_milter.settings import ServiceSettings

from .test_tracking_store import open_store

sqlite_only = pytest.mark.parametrize("server", ["sqlite"], indirect=True)


def run_command(server, *arguments):
    admin = str(server.site_directory / "admin.toml")
    return CliRunner().invoke(twinseal, [*arguments, "--admin", admin])


@sqlite_only
def test_a_blocked_store_delays_no_message_and_an_overflow_is_a_gap(server, monkeypatch):
    monkeypatch.setattr(reporter_module, "MAX_BUFFERED_EVENTS", 3)
    settings = ServiceSettings.load(server.site_directory / "gateway.toml")
    reporter = reporter_module.Reporter(settings, lambda: KeyResolver(settings))
    database = TrackingDatabase(KeyServerSettings.load(server.config).tracking_url)
    start_time = time.time()
    with database.begin_write():
        for index in range(5):
            envelope = Envelope(Origin.INBOUND, "", "overflow@c.test", [f"u{index}@a.test"])
            reporter.add_rejection(envelope, Reply(550, "5.7.1 No"))
        with pytest.raises(LookupFailedError, match="tracking database"):
            reporter.flush_events()
    database.close()
    reporter.flush_events(is_stopped=True)
    result = TrackingAdminClient(server.admin).search_stories(TraceQuery(sender="overflow@c.test"))
    assert sorted(each.recipient[:2] for each in result.stories) == ["u0", "u1", "u2"]
    (gap,) = (each for each in result.gaps if "dropped events" in each.cause)
    assert start_time <= gap.start <= gap.end <= time.time()
    assert "dropped events" in run_command(server, "trace", "--from", "overflow@c.test").stdout


@sqlite_only
def test_trace_pages_through_results_and_prints_no_control_character(server):
    store = open_store(server)
    store.add_events(
        [
            event
            for index in range(205)
            for event in build_story_events("many@a.test", f"u{index}@c.test", reply="250 \x1b[2J")
        ]
    )
    store.database.close()
    output = run_command(server, "trace", "--from", "many@a.test", "--limit", "0").stdout
    assert (output.count("DELIVERED"), "\x1b" in output) == (205, False)
    output = run_command(server, "trace", "--from", "many@a.test", "--status", "Delivered").stdout
    assert (output.count("DELIVERED"), "raise --limit" in output) == (50, True)


@sqlite_only
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("trace --since yesterday", "not an age like"),
        ("trace --since 1h --until 2h", "earlier than --until"),
        ("trace --to a@b@", "--to: "),
        ("queue retry 1xmGSo-0002Ow-0e", "is not in a queue"),
    ],
)
def test_bad_arguments_name_their_cause(server, arguments, cause):
    result = run_command(server, *arguments.split())
    assert result.exit_code and cause in result.output + str(result.exception)
