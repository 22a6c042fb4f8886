"""The status, the summary and the wording of a recipient's path."""

from collections.abc import Collection, Iterable, Iterator
from itertools import pairwise
from typing import Literal

from twinseal.address import get_domain
from twinseal.directory.links import Link, LinkState
from twinseal.limits import CLOCK_SKEW_SECONDS
from twinseal.tracking.events import NULL_SENDER, Event, EventKind
from twinseal.tracking.model import Status, Step, Story
from twinseal_keyserver.tracking.paths import FINAL_KINDS, WAITING_KINDS, Hop, Path

# A copy that no mail server has reported for this long has the status `unknown`.
REPORT_TIMEOUT_SECONDS = 120
_GATEWAY_KINDS = (EventKind.PROCESSED, EventKind.GENERATED)
_FAILURE_KINDS = (EventKind.BOUNCED, EventKind.REFUSED, EventKind.DISCARDED)
_STEP_KINDS = {EventKind.FORWARDED: "queued", EventKind.RETURNED: "bounced"}
_NO_GATEWAY_RECORD = "The gateway has not reported this step"
_TREATMENTS = {
    "sealed": "Sealed",
    "openpgp": "Encrypted with OpenPGP",
    "smime": "Encrypted with S/MIME",
    "code": "Sealed with an access code",
    "link": "Sealed with an access code, and sent as a link",
    "tls": "Not encrypted; it may leave only over verified TLS",
    "plain": "Not encrypted",
    "relayed": "Passed on unchanged",
    "end-to-end": "Encrypted by its sender, and passed on unchanged",
    "opened": "Opened",
    "unverified": "Opened, with an unverified sender",
    "reduced": "Reduced to a report with no subject or content",
    "journal": "A journal copy, sealed for the archive",
    "code-mail": "A notification of an access code",
    "refusal-notice": "A notification of a refusal",
}


def build_story(message_key: int, path: Path, domains: Collection[str], now: float) -> Story:
    """The story of `path` as of `now`, without its steps. `domains` are the site's own."""
    first, last = path[0], path[-1]
    events = [each for hop in path for each in (*hop.received, *hop.events)]
    results = [each for each in events if each.kind in _GATEWAY_KINDS]
    # The gateway's values come first: it has them from the message, and not from a log.
    arrival = [*first.select_events(*_GATEWAY_KINDS), *first.received, *first.events, *events]
    updated = max(each.last_time or each.time for each in events)
    status, cause = _get_status(last, now - updated)
    sender, origin = _find_value(arrival, "sender"), _find_value(results, "origin")
    original_recipient = first.original_recipient or first.recipient
    treatments = [each.treatment for each in results if each.treatment not in ("", "none")]
    # An alias's first pass relays what its second pass encrypts, and the reverse for opened mail.
    treatments.sort(key=lambda each: (each != "relayed", each != "end-to-end"))
    is_waiting = status in (Status.QUEUED, Status.DEFERRED, Status.HELD)
    queue_events = last.select_events(*WAITING_KINDS) if is_waiting else []
    content_rules = _find_value(reversed(results), "content_rules")
    return Story(
        message_key,
        time=min(each.time for each in (*first.received, *first.events)),
        updated=updated,
        message_id=_find_value(arrival, "message_id"),
        sender=sender,
        author=_find_value(arrival, "author"),
        login=_find_value(arrival, "login"),
        origin=origin,
        direction=_get_direction(origin, sender, last.recipient, domains),
        recipient=last.recipient,
        original_recipient="" if original_recipient == last.recipient else original_recipient,
        status=status,
        reply=cause.reply if cause else "",
        remote_host=cause.remote_host if cause else "",
        treatment=treatments[-1] if treatments else "none",
        key_fingerprint=_find_value(reversed(results), "key_fingerprint"),
        rule=_find_value(reversed(results), "rule"),
        content_rules=content_rules.split(", ") if content_rules else [],
        queue_id=last.queue_id,
        mail_server=_find_value(queue_events, "node"),
    )


def _find_value(events: Iterable[Event], field_name: str) -> str:
    index = Event._fields.index(field_name)
    for event in events:
        if value := event[index]:
            return str(value)
    return ""


def _get_direction(
    origin: str, sender: str, recipient: str, domains: Collection[str]
) -> Literal["inbound", "outbound", "internal"]:
    is_foreign = sender not in ("", NULL_SENDER) and get_domain(sender) not in domains
    if origin == "inbound" or (not origin and is_foreign):
        return "inbound"
    return "internal" if get_domain(recipient) in domains else "outbound"


def _get_status(hop: Hop, idle_seconds: float) -> tuple[Status, Event | None]:
    """The status at the last hop of a path, and the event that gives the reason."""
    latest = {each.kind: each for each in hop.events}
    if notification := latest.get(EventKind.RETURNED):
        return Status.BOUNCED, notification
    if delivery := latest.get(EventKind.DELIVERED):
        return Status.DELIVERED, delivery
    result = latest.get(EventKind.PROCESSED)
    if result and result.reply.startswith("5"):
        return Status.REFUSED, result
    if result and result.reply.startswith("2"):
        if result.treatment == "none":
            return Status.DISCARDED, result
        result = None  # the message keeps its queue id, or this would not be the last hop
    waiting = [each for each in hop.events if each.kind in WAITING_KINDS]
    waiting.sort(key=lambda each: each.last_time or each.time)
    failure = next(filter(None, map(latest.get, _FAILURE_KINDS)), None)
    deferral = latest.get(EventKind.DEFERRED) or result
    if waiting and waiting[-1].kind is EventKind.HELD and not hop.completed:
        return Status.HELD, failure or deferral or waiting[-1]
    if failure and _is_temporary_refusal(failure):
        return Status.DEFERRED, result or failure
    if result and not (waiting or failure):  # a milter's deferral, which the client has received
        return Status.DEFERRED, result
    if failure:
        return Status(failure.kind), failure if failure.reply else deferral
    if hop.completed or hop.is_final:
        return Status.UNKNOWN, None
    if deferral:
        return Status.DEFERRED, deferral
    if waiting:
        cause = next((each for each in reversed(waiting) if each.reply), None)
        return Status.DEFERRED if cause else Status.QUEUED, cause
    return Status.QUEUED if idle_seconds < REPORT_TIMEOUT_SECONDS else Status.UNKNOWN, None


def _is_temporary_refusal(event: Event) -> bool:
    return event.kind is EventKind.REFUSED and event.reply.startswith("4")


def build_steps(path: Path, story: Story) -> list[Step]:
    """In the order of the hops, since the clocks of the reporting hosts may differ."""
    steps = [*_describe_arrival(path[0], story)]
    for index, hop in enumerate(path):
        is_expansion = not index or hop.recipient != path[index - 1].recipient
        steps += _describe_hop(hop, is_expansion=is_expansion)
    last, time = path[-1], story.updated
    if story.status is Status.UNKNOWN:
        summary = "No mail server has reported a result for this copy"
        if last.completed:
            summary = "It left the queue, but the mail server's log has no result for this address"
        steps.append(Step(time, time, 1, "gap", "", last.queue_id, summary))
    elif story.status is Status.QUEUED and not story.mail_server:
        summary = "The mail server has not reported a result yet"
        steps.append(Step(time, time, 1, "queued", "", last.queue_id, summary))
    elif story.status is Status.DEFERRED and not story.mail_server:
        summary = "It is not known to be in a queue here; an SMTP client must send it again"
        steps.append(Step(time, time, 1, "deferred", "", last.queue_id, summary))
    for previous, step in pairwise(steps):
        if 0 < previous.time - step.time < 1:  # Postfix's log has only whole seconds
            step.time, step.last_time = previous.time, max(previous.time, step.last_time)
    return steps


def build_link_steps(story: Story, links: Iterable[Link]) -> Iterator[Step]:
    """What became of the recipient's link, of those that the message has."""
    for link in links:
        if link.recipient == story.recipient and link.created >= story.time - CLOCK_SKEW_SECONDS:
            ending = "was withdrawn" if link.state is LinkState.WITHDRAWN else "expired"
            for time, summary in (
                (link.fetched, "The link was downloaded"),
                (link.ended, f"The link {ending}"),
            ):
                if time:
                    yield Step(time, time, 1, "link", "", story.queue_id, summary)


def _describe_arrival(hop: Hop, story: Story) -> Iterator[Step]:
    if hop.select_events(EventKind.GENERATED, EventKind.REFUSED):
        return
    if hop.is_reinjected:
        yield Step(story.time, story.time, 1, "gap", "", hop.queue_id, _NO_GATEWAY_RECORD)
    elif hop.received:
        is_accepted = hop.completed or story.status not in (Status.REFUSED, Status.DEFERRED)
        client = _find_value(hop.received, "remote_host")
        summary = "Accepted" if is_accepted or story.mail_server else "Received"
        summary += f" from {client}" * bool(client) + f", login {story.login}" * bool(story.login)
        node = hop.received[0].node
        yield Step(story.time, story.time, 1, "accepted", node, hop.queue_id, summary)


def _describe_hop(hop: Hop, *, is_expansion: bool) -> Iterator[Step]:
    results = hop.select_events(EventKind.PROCESSED)
    prefix = ""
    if is_expansion and hop.original_recipient not in ("", hop.recipient):
        prefix = f"For {hop.recipient}, through {hop.original_recipient}: "
    for event in sorted(hop.events, key=_get_step_order):
        # The MTA logs the gateway's own reply again.
        is_echo = event.kind is not EventKind.PROCESSED and any(
            each.reply[4:100] in event.reply for each in results
        )
        kind, reply = str(event.kind), "" if is_echo else event.reply
        if event.kind is EventKind.FILTERED:
            if any(not each.reply.startswith("4") for each in results):
                continue
            kind, summary, reply = "gap", _NO_GATEWAY_RECORD, ""
        elif event.kind in _GATEWAY_KINDS:
            kind = {"4": "deferred", "5": "refused"}.get(event.reply[:1], "gateway")
            summary = _describe_result(event)
            reply = "" if kind == "gateway" and event.treatment != "none" else reply
        elif (is_echo and event.kind in (EventKind.DEFERRED, EventKind.REFUSED)) or (
            event.kind is EventKind.QUEUED and _is_uninformative(event, hop)
        ):
            continue
        else:
            kind = "deferred" if _is_temporary_refusal(event) else _STEP_KINDS.get(event.kind, kind)
            summary = _describe_attempt(event)
        times = event.time, event.last_time or event.time, event.repeat_count + 1
        yield Step(*times, kind, event.node, event.queue_id, prefix + summary, reply)
        prefix = ""


def _get_step_order(event: Event) -> tuple[bool, bool, float]:
    return event.kind is EventKind.RETURNED, event.kind in FINAL_KINDS, event.time


def _is_uninformative(queued: Event, hop: Hop) -> bool:
    """A queue listing adds a reason only if no attempt has given one."""
    return bool(hop.select_events(EventKind.DEFERRED)) if queued.reply else len(hop.events) > 1


def _describe_result(event: Event) -> str:
    if event.reply.startswith(("4", "5")):
        parts = [f"{'Deferred' if event.reply[0] == '4' else 'Refused'} by the gateway"]
    elif event.treatment == "none":
        parts = ["The gateway sent no copy"]
    else:
        parts = [_TREATMENTS.get(event.treatment, f"Treated as {event.treatment}")]
    for label, value in (
        ("incoming", event.verdict),
        ("key", event.key_fingerprint),
        ("policy:", event.rule),
        ("matched content rule", event.content_rules),
        ("re-injected as", event.next_queue_id),
    ):
        parts += [f"{label} {value}"] if value else []
    return "; ".join(parts)


def _describe_attempt(event: Event) -> str:
    host = event.remote_host
    match event.kind:
        case EventKind.DELIVERED:
            return f"Delivered to {host or 'the mailbox'}"
        case EventKind.DEFERRED:
            return f"Deferred on the way to {host}" if host else "Deferred"
        case EventKind.BOUNCED:
            return f"Failed permanently at {host}" if host else "Failed permanently"
        case EventKind.RETURNED:
            return f"The sender then got a bounce from {host or 'another server'}"
        case EventKind.REFUSED:
            verb = "Deferred" if _is_temporary_refusal(event) else "Refused"
            return f"{verb} by the mail server" + f", in a session with {host}" * bool(host)
        case EventKind.FORWARDED:
            return f"Queued again as {event.next_queue_id}"
        case EventKind.HELD:
            return "Held: the mail server makes no attempt until an admin releases it"
        case EventKind.DISCARDED:
            return "Discarded by the mail server"
    return "Waiting in the mail server's queue"
