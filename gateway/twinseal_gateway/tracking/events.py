"""Converting a message's trail to tracking events."""

import secrets

from twinseal.tracking.events import NULL_SENDER, Event, EventKind, parse_next_queue_id
from twinseal_gateway.model import Envelope, RecipientResult, Reply, SentCopy

_OWN_TREATMENTS = frozenset({"journal", "code-mail", "refusal-notice"})  # not of the message itself
_REDIRECTED = Reply(250, "2.0.0 Redirected by one of the mail server's tables")
_PASS_SECONDS = 0.001


def build_events(envelope: Envelope, now: float) -> list[Event]:
    """An event for each recipient, for each alias's member, and for the gateway's own messages."""
    trail, events = envelope.trail, []
    queue_id = envelope.queue_id or f"noqueue-{secrets.token_hex(8)}"
    copies: dict[str, SentCopy] = {}
    for sent in trail.copies:
        for recipient, reply in sent.replies.items():
            if sent.treatment not in _OWN_TREATMENTS:
                copies[recipient] = sent
            elif copy_id := parse_next_queue_id(reply.text):
                event = Event(EventKind.GENERATED, sent.start_time, copy_id, "", recipient)
                events.append(event._replace(sender=NULL_SENDER, treatment=sent.treatment))
    # A result is dated before its copy's delivery, and an alias's before those of its members.
    first_time = trail.copies[0].start_time - _PASS_SECONDS if trail.copies else now

    results = [each for pass_results in reversed(trail.results) for each in pass_results]
    reported = {each.recipient for each in results}
    results += [
        RecipientResult(each, _REDIRECTED) for each in envelope.recipients if each not in reported
    ]
    addressed = set(envelope.recipients)
    aliases = {member: alias for member, alias in trail.aliases.items() if member not in addressed}
    results += [
        RecipientResult(member, sent.replies[member], sent.treatment)
        for member, sent in copies.items()
        if member not in reported and member not in addressed
    ]
    last_results = {each.recipient: each for each in results}
    expanded = {alias for member, alias in aliases.items() if member in last_results}
    for result in results:
        recipient, reply = result.recipient, result.reported_refusal or result.reply
        copy = copies.get(recipient) if result is last_results[recipient] else None
        is_skipped = reply.code < 400 and recipient not in copies and recipient not in expanded
        is_end_to_end = result.treatment == "relayed" and recipient in trail.end_to_end
        treatment = "end-to-end" if is_end_to_end else result.treatment
        events.append(
            Event(
                EventKind.PROCESSED,
                copy.start_time if copy else first_time,
                queue_id,
                recipient=recipient,
                reply=str(reply),
                original_recipient=aliases.get(recipient, ""),
                next_queue_id=parse_next_queue_id(copy.replies[recipient].text) if copy else "",
                sender=envelope.sender or NULL_SENDER,
                message_id=result.message_id,
                origin=envelope.origin.value,
                login=envelope.login,
                author=result.author,
                treatment="none" if is_skipped else treatment,
                key_fingerprint=result.key_fingerprint,
                rule=result.rule,
                content_rules=", ".join(result.content_rules),
                verdict=trail.verdicts.get(recipient, ""),
            )
        )
    return events + [
        Event(
            EventKind.RETURNED,
            now,
            queue_id,
            recipient=each.recipient,
            reply=each.diagnostic,
            remote_host=each.reporting_host,
            sender=envelope.recipients[0],
            message_id=each.message_id,
        )
        for each in trail.failures
    ]
