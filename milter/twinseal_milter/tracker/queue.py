"""Comparing the MTA's queue with the store's, which covers what the log does not show."""

from collections.abc import Collection, Sequence

from twinseal.tracking.events import Event, EventKind
from twinseal_milter.tracker.mta import QueueEntry


class QueueReconciler:
    """A difference counts only if two consecutive listings have it: the log reports most first."""

    def __init__(self) -> None:
        self._unconfirmed_ids: set[str] = set()
        self._held_ids: set[str] | None = None

    @property
    def has_unconfirmed_ids(self) -> bool:
        return bool(self._unconfirmed_ids)

    def build_events(
        self, entries: Sequence[QueueEntry], stored_ids: Collection[str], time: float
    ) -> list[Event]:
        """`entries` were listed at `time`, and `stored_ids` are what the store has as waiting."""
        listed_ids = {each.queue_id for each in entries}
        differing_ids = listed_ids.symmetric_difference(stored_ids)
        confirmed_ids = differing_ids & self._unconfirmed_ids
        self._unconfirmed_ids = differing_ids - confirmed_ids
        held_ids = {each.queue_id for each in entries if each.is_held}
        # At the start, any hold may have changed while no tracker ran.
        changed_ids = (
            held_ids ^ self._held_ids if self._held_ids is not None else {*held_ids, *stored_ids}
        )
        self._held_ids = held_ids
        events = [Event(EventKind.COMPLETED, time, each) for each in confirmed_ids - listed_ids]
        for entry in entries:
            if entry.queue_id in confirmed_ids or entry.queue_id in changed_ids:
                kind = EventKind.HELD if entry.is_held else EventKind.QUEUED
                events += [
                    Event(kind, time, entry.queue_id, "", recipient, reason, sender=entry.sender)
                    for recipient, reason in entry.reasons.items()
                ]
        return events
