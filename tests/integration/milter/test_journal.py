"""The tracker's reader of the systemd journal, against a private journald."""

import os
import socket
import time
from contextlib import ExitStack
from pathlib import Path

from support.programs import skip_or_fail
from support.sandbox import wait_until
from twinseal_milter.tracker.logs import SystemdJournal
from twinseal_milter.tracker.postfix import Postfix
from twinseal_sandbox.programs import Daemon

JOURNALD = Path("/lib/systemd/systemd-journald")
SCRIPT = f"""\
mount --bind run /run; mount -t tmpfs none /var/log; mount --bind machine-id /etc/machine-id
exec {JOURNALD}
"""


def test_journal_is_read_from_a_cursor_and_a_lost_one_is_a_discontinuity(tmp_path, monkeypatch):
    if os.getuid() or not (JOURNALD.exists() and Path("/etc/machine-id").exists()):
        skip_or_fail("root, and systemd-journald")
    (tmp_path / "run").mkdir()
    (tmp_path / "machine-id").write_text("a" * 32 + "\n")
    monkeypatch.chdir(tmp_path)  # a socket's path is limited to 108 bytes
    journal = SystemdJournal(f"--directory={tmp_path}/run/log/journal")

    def log_and_read(position, *lines):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as client:
            for line in lines:
                wait_until(lambda: not client.connect_ex("run/systemd/journal/dev-log"))
                client.send(line)
        return wait_until(lambda: (chunk := journal.read_chunk(position, 0)).lines and chunk)

    (tmp_path / "run/log/journal").mkdir(parents=True)
    daemon = Daemon(["unshare", "-mn", "sh", "-ec", SCRIPT], None, tmp_path / "log", cwd=tmp_path)
    with ExitStack() as stack:
        stack.callback(daemon.stop)
        daemon.start(wait=False)
        first = log_and_read("", b"<14>cron[1]: x", b"<22>postfix/qmgr[7]: 4AB12C: removed")
        second = log_and_read(first.position, b"<22>postfix/cleanup[8]: 4AB12D: message-id=\xff")
        assert journal.read_chunk(second.position, 0).lines == []
    lines = first.lines + second.lines
    events = [each for line in lines for each in Postfix([], None).parse_line(line, time.time())]
    assert [(each.kind, each.queue_id) for each in events] == [
        ("completed", "4AB12C"),
        ("received", "4AB12D"),
    ]
    vacuumed = "s=" + "0" * 32 + ";i=1;b=" + "0" * 32 + ";m=1;t=1;x=1"
    assert (second.is_discontinuous, journal.read_chunk(vacuumed, 0).is_discontinuous) == (
        False,
        True,
    )
