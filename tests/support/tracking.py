"""Tracking events as a gateway and a mail server report them."""

import itertools
import json
from time import time as get_time

from twinseal.tracking.events import REINJECTED, Event, EventKind
from twinseal_sandbox.polling import wait_until

_numbers = itertools.count(1)
_REPLIES = {
    "delivered": "250 2.0.0 OK",
    "deferred": "451 4.7.1 Greylisted",
    "bounced": "550 5.1.1 No such user",
    "held": "",
    "queued": "",
}


def build_story_events(
    sender,
    recipient,
    status="delivered",
    treatment="sealed",
    time=None,
    message_id=None,
    reply=None,
):
    """The events of a new message whose one story has `status`."""
    number, time = next(_numbers), time or get_time()
    first_id, second_id = f"{int(time):x}-{number}-A", f"{int(time):x}-{number}-B"
    arrival = {"sender": sender, "message_id": message_id or f"message-{number}@test"}
    received = Event(EventKind.RECEIVED, time, first_id, "mx", remote_host="[192.0.2.1]", **arrival)
    result = Event(EventKind.PROCESSED, time + 0.01, first_id, "gw", recipient, **arrival)._replace(
        origin="submitted", login=sender, rule="default rule 2 (everyone else)"
    )
    completed = Event(EventKind.COMPLETED, time + 0.03, first_id, "mx")
    if status == "refused":
        refusal = result._replace(reply=reply or "550 5.7.1 Not sent: no key", treatment="none")
        return [received, refusal, completed]
    attempt = (time + 0.04, second_id, "mx", recipient, reply or _REPLIES[status], "mx.remote.test")
    return [
        received,
        result._replace(reply="250 OK", next_queue_id=second_id, treatment=treatment),
        completed,
        Event(EventKind.RECEIVED, time + 0.02, second_id, "mx", origin=REINJECTED, **arrival),
        Event(EventKind(status), *attempt),
    ]


def check_deferral_and_retry(run_twinseal, internet, submit_message, recipient):
    """On an installed site. `run_twinseal(*arguments)` returns the command's output."""

    def list_stories(*arguments):
        return json.loads(run_twinseal(*arguments, "--to", recipient, "--json"))["stories"]

    def find_story(command, reply):
        return next((each for each in list_stories(command) if reply in each["reply"]), None)

    internet.greylisted.add(recipient)
    try:
        submit_message(recipient)
        waiting = wait_until(lambda: find_story("queue", "451 4.7.1"), "a deferral", 60, interval=1)
    finally:
        internet.greylisted.clear()
    assert waiting["status"] == "deferred"
    list_stories("queue", "retry")
    story = wait_until(lambda: find_story("trace", "250 2.0.0 OK"), "the delivery", 60, interval=1)
    assert (story["status"], story["treatment"]) == ("delivered", "sealed")
    assert [each["kind"] for each in story["steps"]][-2:] == ["deferred", "delivered"]
