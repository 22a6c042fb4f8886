"""The tracker's unit beside Debian's Postfix, which would retry only after five minutes."""

from support.internet import send_from_host
from support.keys import make_key
from support.mail import build_sample_message
from support.tracking import check_deferral_and_retry

from .harness import ALICE

LATE = "late@c.test"


def test_queue_lists_a_deferral_and_retries_it(harness):
    def submit_message(recipient):
        route = harness.host.hosts["staff"], harness.host.address, 587
        message = build_sample_message(ALICE)
        send_from_host(*route, message, recipient, sender=ALICE, login=(ALICE, "password"))

    def run_twinseal(*arguments):
        return harness.machine.run_shell(
            f"cd /srv/twinseal; twinseal {' '.join(arguments)} 2>/dev/null"
        )

    harness.machine.get_path(f"/srv/twinseal/pinned/{LATE}").write_text(make_key(LATE).public.text)
    check_deferral_and_retry(run_twinseal, harness.internet, submit_message, LATE)
