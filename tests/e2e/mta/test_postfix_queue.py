"""The sandbox's wait for Postfix's queue."""

import fcntl
from contextlib import suppress

import pytest

from support.mail import build_sample_message
from support.sandbox import ALICE, FAY, read_inbox, wait_until

pytestmark = pytest.mark.parametrize("running_sandbox", ["postfix"], indirect=True)


def test_queue_empties_after_qmgr_postpones_a_locked_message(sandbox):
    site, gateway = sandbox.sites["a.test"], sandbox.gateways["a.test"]

    def open_deferred_message():
        for path in site.postfix_queue.glob("deferred/*/*"):
            with suppress(FileNotFoundError):  # a retry has moved it
                return path.open("rb")
        return None

    gateway.stop()
    try:
        sandbox.mtas["a.test"].run_sendmail("-f", ALICE, FAY, message=build_sample_message())
        with wait_until(open_deferred_message) as queue_file:
            fcntl.flock(queue_file, fcntl.LOCK_SH)
            wait_until(
                lambda: "still being delivered" in (site.directory / "log/mainlog").read_text()
            )
    finally:
        gateway.start()
    assert len(read_inbox(sandbox, FAY)) == 1
