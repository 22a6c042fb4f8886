"""The tracker's parsers, log reader and queue comparison."""

import gzip
import os
import time
from datetime import datetime
from pathlib import Path

import pytest

from twinseal.tracking.events import EventKind
from twinseal_milter.tracker.exim import Exim
from twinseal_milter.tracker.logs import LogFile
from twinseal_milter.tracker.mta import QueueEntry
from twinseal_milter.tracker.postfix import Postfix
from twinseal_milter.tracker.queue import QueueReconciler

EXIM, POSTFIX = Exim([], Path()), Postfix([], None)
EXIM_PREFIX = "2027-01-08 09:14:02.120 1xmGSo-0002Ow-0e "
POSTFIX_PREFIX = "Jan  8 09:14:02 mail postfix/smtp[12]: 4k5YHK4zP0z1ThDl: "
DELAYS = "delay=1, delays=0/0/0/1, dsn=2.0.0"


def parse_line(mta, line):
    return list(mta.parse_line(line, time.time()))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "=> bob <Bob+x@a.test> R=mailboxes T=maildir QT=1s",
            ("delivered", "Bob+x@a.test", "", "", ""),
        ),
        ("=> bob <sales@a.test> R=x T=y", ("delivered", "bob@a.test", "sales@a.test", "", "")),
        (
            "=> |/usr/bin/procmail -a x (bob@a.test) <team@a.test> R=x T=address_pipe",
            ("delivered", "bob@a.test", "team@a.test", "a program", ""),
        ),
        ("=> :blackhole: <x@a.test> R=aliases", ("discarded", "x@a.test", "", "", ":blackhole:")),
        (
            '-> "a R=b"@c.test R=r T=t H=mx.c.test [2001:db8::1]:25 DN="CN=a: b" C="250 \\"ok\\""',
            ("delivered", '"a R=b"@c.test', "", "mx.c.test [2001:db8::1]", '250 "ok"'),
        ),
        (
            "== x@c.test R=r T=verified_tls defer (-37) H=mx.c.test [192.0.2.1]: TLS session: bad",
            ("deferred", "x@c.test", "", "mx.c.test [192.0.2.1]", "TLS session: bad"),
        ),
        (
            "== x@c.test R=r T=twinseal_gateway defer (-53): retry time not reached for any host",
            (
                *("queued", "x@c.test", "", "the gateway"),
                "No gateway took it: retry time not reached for any host",
            ),
        ),
        (
            "** x@c.test <y@a.test>: retry timeout exceeded",
            ("bounced", "x@c.test", "y@a.test", "", "retry timeout exceeded"),
        ),
        (
            '=> twinseal-alias=pat@a.test <pat@a.test> R=r T=gateway C="250 OK id=1x"',
            ("filtered", "pat@a.test", "", "", ""),
        ),
        (
            "** x@c.test R=r T=smtp: SMTP error: 550 5.1.1 No such user DT=0.012s",
            ("bounced", "x@c.test", "", "", "SMTP error: 550 5.1.1 No such user"),
        ),
        ("Frozen (delivery error message)", ("held", "", "", "", "")),
        ("removed by root", ("discarded", "", "", "", "removed by root")),
    ],
)
def test_exim_attempt(text, expected):
    (event,) = parse_line(EXIM, EXIM_PREFIX + text)
    fields = event.recipient, event.original_recipient, event.remote_host, event.reply
    assert (event.kind, *fields) == expected


def test_exim_line_with_a_zone_a_pid_a_long_id_and_a_subject():
    (event,) = parse_line(
        EXIM,
        "2027-01-08 09:14:02 +0100 [77] 1xmGSo-00000002OwA-0e1B <= a@a.test"
        ' H=(pc) [192.0.2.7] P=esmtpsa A=plain:alice S=12 T="secret id=secret"',
    )
    assert event.time == datetime.fromisoformat("2027-01-08T08:14:02Z").timestamp()
    assert (event.login, event.remote_host, "secret" in str(event)) == (
        "alice",
        "[192.0.2.7]",
        False,
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            f'to=<"a>, b"@c.test>, orig_to=<x@a.test>, relay=mx[192.0.2.1]:25, {DELAYS},'
            " status=sent (250 queued as 1)",
            [("delivered", '"a>, b"@c.test', "", "250 queued as 1")],
        ),
        (
            f"to=<x@a.test>, relay=local, {DELAYS}, status=sent (forwarded as 4AB12C)",
            [("forwarded", "x@a.test", "4AB12C", "")],
        ),
        (f"to=<x@c.test>, relay=mx[192.0.2.1]:25, {DELAYS}, status=deliverable (250 OK)", []),
        ("from=<a@a.test>, status=expired, returned to sender", [("bounced", "", "", "")]),
        ("uid=0 from=<a@a.test> orig_id=4AB12C", [("forwarded", "", "4k5YHK4zP0z1ThDl", "")]),
        (
            "reject: header Subject: secret from pc[192.0.2.7]; from=<a@a.test> to=<x@c.test>"
            " proto=ESMTP helo=<pc>: 5.7.1 message content rejected",
            [("refused", "x@c.test", "", "5.7.1 message content rejected")],
        ),
        ("hold: header Subject: secret from pc[192.0.2.7]; from=<a@a.test> to=<x@c.test>", []),
    ],
)
def test_postfix_line(text, expected):
    events = parse_line(POSTFIX, POSTFIX_PREFIX + text)
    assert [(e.kind, e.recipient, e.next_queue_id, e.reply) for e in events] == expected
    assert "secret" not in str(events)


@pytest.mark.parametrize(
    ("timestamp", "expected"),
    [
        ("Dec 31 23:59:59", "2026-12-31 23:59:59"),
        ("Jan 01 00:00:01", "2027-01-01 00:00:01"),
        ("2027-01-01T03:00:01.5+03:00", "2027-01-01 00:00:01.5Z"),
    ],
)
def test_postfix_timestamp_at_the_turn_of_the_year(timestamp, expected):
    line = f"{timestamp} mail postfix/qmgr[1]: 4AB12C: removed"
    (event,) = POSTFIX.parse_line(line, datetime(2027, 1, 1, 0, 5).timestamp())
    assert event.time == datetime.fromisoformat(expected).timestamp()


def read_log(path, position):
    lines, is_discontinuous = [], False
    while True:
        chunk = LogFile(path).read_chunk(position, 0)
        lines, position = lines + chunk.lines, chunk.position
        is_discontinuous |= chunk.is_discontinuous
        if not chunk.has_more:
            return lines, position, is_discontinuous


def test_log_is_read_once_through_rotation_compression_and_a_partial_line(tmp_path):
    log = tmp_path / "mainlog"
    assert read_log(log, "") == ([], "", False)
    log.write_bytes(b"1\n2")
    lines, position, _ = read_log(log, "")
    assert lines == ["1"]
    (tmp_path / "mainlog.2.gz").write_bytes(gzip.compress(b"1\n2\n3\xff\n"))
    (tmp_path / "mainlog.1").write_bytes(b"4\n" * 3000)
    os.utime(tmp_path / "mainlog.2.gz", (1, 1))
    log.unlink()
    lines, position, is_discontinuous = read_log(log, position)
    assert (lines, is_discontinuous) == (["2", "3\ufffd", *["4"] * 3000], False)
    log.write_bytes(b"5\n")
    assert read_log(log, position)[::2] == (["5"], False)


def test_a_deleted_log_is_a_discontinuity(tmp_path):
    (log := tmp_path / "mainlog").write_bytes(b"1\n")
    _, position, _ = read_log(log, "")
    log.write_bytes(b"7\n8\n")
    assert read_log(log, position)[::2] == (["7", "8"], True)


def test_a_difference_in_the_queue_is_reported_once_it_is_seen_twice():
    reconciler, entry = QueueReconciler(), QueueEntry("new", "a@a.test", False, {"b@c.test": ""})

    def list_changes(entries, stored_ids):
        return [(e.kind, e.queue_id) for e in reconciler.build_events(entries, stored_ids, 1)]

    assert list_changes([entry, entry._replace(queue_id="in-flight")], ["gone"]) == []
    assert list_changes([entry], ["gone"]) == [
        (EventKind.COMPLETED, "gone"),
        (EventKind.QUEUED, "new"),
    ]
    assert list_changes([entry._replace(is_held=True)], ["new"]) == [(EventKind.HELD, "new")]
    assert list_changes([entry], ["new"]) == [(EventKind.QUEUED, "new")]
    assert list_changes([entry], ["new"]) == []
