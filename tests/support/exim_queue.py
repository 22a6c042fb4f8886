"""Backdating Exim's retry records and queued messages, to simulate a long outage."""

import re
import time

DAY_SECONDS = 24 * 3600


def backdate_retry_records(run_command, spool_directory, days):
    """Set each record's first failure to `days` ago, and return the keys.

    `run_command(words, stdin)` runs a program as Exim's account.
    """
    dump = run_command(["exim_dumpdb", spool_directory, "retry"], b"")
    keys = re.findall(r"(?m)^  ([RT]:\S+)", dump)
    first_failure = time.gmtime(time.time() - days * DAY_SECONDS)
    timestamp = time.strftime("%y%m%d%H%M", first_failure)
    commands = "".join(f"{key}\n2 {timestamp}\n" for key in keys)  # field 2 is "first failed"
    run_command(["exim_fixdb", spool_directory, "retry"], commands.encode())
    date = time.strftime("%d-%b-%Y", first_failure)
    assert run_command(["exim_dumpdb", spool_directory, "retry"], b"").count(date) >= len(keys)
    return keys


def backdate_messages(spool_path, days):
    """Set each queued message's arrival time to `days` ago, and return the message count."""
    header_files = list(spool_path.glob("input/*-H"))
    arrival_time = int(time.time()) - days * DAY_SECONDS
    for path in header_files:
        # Line 4 holds the arrival time and the count of delay warnings (Exim spec, chapter 57).
        lines = path.read_bytes().split(b"\n")
        lines[3] = b"%d %s" % (arrival_time, lines[3].split()[1])
        path.write_bytes(b"\n".join(lines))
    return len(header_files)
