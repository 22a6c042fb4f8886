"""Following each recipient through a message's queue ids, whatever order the events came in."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from twinseal.tracking.events import REINJECTED, Event, EventKind

FINAL_KINDS = frozenset(
    {EventKind.DELIVERED, EventKind.BOUNCED, EventKind.REFUSED, EventKind.DISCARDED}
    | {EventKind.FILTERED, EventKind.FORWARDED, EventKind.RETURNED}
)
WAITING_KINDS = (EventKind.QUEUED, EventKind.HELD, EventKind.DEFERRED)
_LOG_TIME_ERROR_SECONDS = 2  # a log may have only whole seconds
_MAX_PATH_LENGTH = 50  # an MTA ends a mail loop at about this many hops


@dataclass(eq=False, slots=True)
class Hop:
    """The events of one recipient under one queue id."""

    queue_id: str
    recipient: str
    original_recipient: str = ""
    events: list[Event] = field(default_factory=list)
    received: list[Event] = field(default_factory=list)  # Postfix logs the arrival in three lines
    completed: Event | None = None

    def select_events(self, *kinds: EventKind) -> list[Event]:
        return [each for each in self.events if each.kind in kinds]

    @property
    def is_reinjected(self) -> bool:
        return any(each.origin == REINJECTED for each in self.received)

    @property
    def is_final(self) -> bool:
        return any(each.kind in FINAL_KINDS for each in self.events)


type Path = tuple[Hop, ...]


def build_paths(events: Iterable[Event]) -> list[Path]:
    """One path for each final recipient, from the hop at which the site accepted the message."""
    by_queue_id: defaultdict[str, list[Event]] = defaultdict(list)
    returns: defaultdict[str, list[Event]] = defaultdict(list)
    for event in sorted(events, key=lambda each: (each.last_time or each.time, each)):
        if event.kind is EventKind.RETURNED:
            returns[event.recipient].append(event)
        else:
            by_queue_id[event.queue_id].append(event)
    queues = {queue_id: _QueueEntry(queue_id, each) for queue_id, each in by_queue_id.items()}
    hops = [hop for entry in queues.values() for hop in entry.hops.values()]
    for hop in hops if returns else ():
        if any(each.remote_host for each in hop.select_events(EventKind.DELIVERED)):
            hop.events += returns.get(hop.recipient, ())
    successors = {hop: _find_successors(hop, queues) for hop in hops}
    reached = {each for each_successors in successors.values() for each in each_successors}

    def extend_path(path: Path) -> Iterator[Path]:
        last = path[-1]
        following = [each for each in successors.get(last, ()) if each not in path]
        if not following or len(path) == _MAX_PATH_LENGTH:
            yield path
            return
        results = last.select_events(EventKind.PROCESSED)
        is_partial = results and not results[-1].reply.startswith("2")  # some members have no copy
        if is_partial or last.select_events(EventKind.DELIVERED):
            yield path
        for hop in following:
            yield from extend_path((*path, hop))

    return [path for hop in hops if hop not in reached for path in extend_path((hop,))]


class _QueueEntry:
    """The hops of one queue id."""

    def __init__(self, queue_id: str, events: list[Event]) -> None:
        self.received = [each for each in events if each.kind is EventKind.RECEIVED]
        self.completed = _find_completion(events)
        self.hops: dict[str, Hop] = {}  # by recipient; a repeated one is followed by its alias
        self.members: defaultdict[str, list[Hop]] = defaultdict(list)  # by alias
        shared = []
        for event in events:
            if event.recipient:
                self._add_event(event)
            elif event.kind not in (EventKind.RECEIVED, EventKind.COMPLETED):
                shared.append(event)
        if not self.hops:  # Exim's log names no recipient for a message that it refuses after DATA
            for event in shared:
                if event.kind is EventKind.REFUSED:
                    self._add_event(event)
        for hop in self.hops.values():
            if hop.original_recipient not in ("", hop.recipient):
                self.members[hop.original_recipient].append(hop)
        for key, hop in list(self.hops.items()):
            if self._is_superseded(hop):
                del self.hops[key]
            elif shared:
                is_final = hop.is_final
                hop.events += [e for e in shared if not is_final or e.kind is EventKind.HELD]

    def _add_event(self, event: Event) -> None:
        hop = self.hops.get(key := event.recipient)
        alias = hop.original_recipient if hop and not hop.select_events(EventKind.PROCESSED) else ""
        if alias and event.original_recipient not in ("", alias):  # Postfix delivers for each alias
            hop = self.hops.get(key := f"{key} {event.original_recipient}")
        if not hop:
            hop = Hop(event.queue_id, event.recipient, "", [], self.received, self.completed)
            self.hops[key] = hop
        hop.original_recipient = hop.original_recipient or event.original_recipient
        hop.events.append(event)

    def _is_superseded(self, hop: Hop) -> bool:
        """Whether other events describe `hop`. If they are its members', they inherit its own."""
        if hop.select_events(EventKind.PROCESSED):
            return False
        if hop.is_reinjected and hop.select_events(EventKind.REFUSED):
            return True  # the gateway reports that refusal
        if hop.is_final:
            return False
        successors = self.members.get(hop.recipient, [])
        if not successors and self.completed:
            successors = self.find_local_deliveries(hop)
        for each in successors:
            each.events[:0] = hop.select_events(EventKind.DEFERRED, EventKind.GENERATED)
        return bool(successors)

    def find_local_deliveries(self, member: Hop) -> list[Hop]:
        """The delivery to an alias's `member`, which is logged under another local domain."""
        local_part = member.recipient.rpartition("@")[0]
        return [
            each
            for each in self.members.get(member.original_recipient, ())
            if each.is_final and each.recipient.rpartition("@")[0] == local_part
        ]

    def find_hops(self, recipient: str) -> list[Hop]:
        """The hop of `recipient`, and those of the members that the MTA has expanded it to."""
        own = [self.hops[recipient]] if recipient in self.hops else []
        return own + [
            each
            for each in self.members.get(recipient, ())
            if each.recipient in self.hops and not (own and _is_gateway_member(each))
        ]


def _find_completion(events: list[Event]) -> Event | None:
    """None if the message was in the queue later: a listing can miss one that is being moved."""
    completion = None
    for event in events:
        if event.kind is EventKind.COMPLETED:
            completion = event
        elif completion and event.kind in WAITING_KINDS:
            delay = (event.last_time or event.time) - (completion.last_time or completion.time)
            completion = None if delay > _LOG_TIME_ERROR_SECONDS else completion
    return completion


def _is_gateway_member(hop: Hop) -> bool:
    """Whether the gateway, and not the MTA, expanded an alias to this recipient."""
    return any(each.original_recipient for each in hop.select_events(EventKind.PROCESSED))


def _find_successors(hop: Hop, queues: dict[str, _QueueEntry]) -> list[Hop]:
    results = hop.select_events(EventKind.PROCESSED)
    members = queues[hop.queue_id].members.get(hop.recipient, ()) if results else ()
    has_copy = any(each.next_queue_id for each in results)
    successors = [each for each in members if not has_copy or _is_gateway_member(each)]
    # The MTA's log has only one of the copies' ids, so it serves only if the gateway's is missing.
    is_reported = any(each.reply.startswith("2") for each in results)
    links = results if is_reported else hop.select_events(EventKind.FILTERED, EventKind.FORWARDED)
    for link in {each.next_queue_id: each for each in links if each.next_queue_id}.values():
        entry = queues.get(link.next_queue_id) or _QueueEntry(link.next_queue_id, [])
        found = entry.find_hops(hop.recipient)
        if not found and link.kind is EventKind.FORWARDED and link.recipient:
            # An alias with an owner loses its original recipient, but has the queue id to itself.
            found = entry.find_hops(hop.original_recipient) or list(entry.hops.values())
        found = found or entry.find_local_deliveries(hop)
        successors += found or [
            Hop(link.next_queue_id, hop.recipient, "", [], entry.received, entry.completed)
        ]
    return successors
