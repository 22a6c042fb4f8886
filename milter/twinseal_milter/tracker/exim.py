"""Exim's main log and queue listing: chapters 53 and 5 of its specification."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from twinseal.address import get_domain, strip_subaddress
from twinseal.tracking.events import NULL_SENDER, REINJECTED, Event, EventKind, parse_next_queue_id
from twinseal_gateway.model import SELF_ALIAS_PREFIX
from twinseal_milter.tracker.logs import LogFile
from twinseal_milter.tracker.mta import (
    GATEWAY_HOST,
    NO_GATEWAY_PREFIX,
    QUOTED_STRING,
    Mta,
    QueueEntry,
    derive_queue_id,
)

_ID = r"[0-9A-Za-z]{6}-[0-9A-Za-z]{6,11}-[0-9A-Za-z]{2,4}"  # longer since Exim 4.97
_LINE = re.compile(
    rf"(\d{{4}}-\d\d-\d\d [\d:.]+)(?: ([+-]\d{{4}}))?(?: \[\d+\])? (?:({_ID}) )?(.*)"
)
_ADDRESS = rf'(?:{QUOTED_STRING}|[^\s"<>()])++'
_ARRIVAL = re.compile(rf"<= (<>|{_ADDRESS})(.*)")
# A file or a pipe may have spaces. It is followed by its parent, and then by the original address.
_ATTEMPT = re.compile(
    rf"(=>|->|>>|==|\*\*) ((?:{QUOTED_STRING}|:blackhole:)?.*?)"
    rf"(?: \(({_ADDRESS})[^()]*\))?(?: <({_ADDRESS})>)?"
    r"((?:: | [A-Z]{1,3}=| (?:routing )?defer \().*|)"
)
_FIELDS_AND_REASON = re.compile(rf'((?:{QUOTED_STRING}|[^"])*?)(?:: (.*))?')
_HOST = re.compile(r"(?:^| )H=(?:([^\s(\[]\S*) )?(?:\(\S*\) )?(\[[\w.:]+\])")
_REJECTION = re.compile(
    rf"(?P<client>.*?)\bF=<(?P<sender>{_ADDRESS})?> (?P<login>A=\S+ )?(?P<temporary>temporarily )?"
    rf"rejected (?:RCPT <(?P<recipient>{_ADDRESS})>|after DATA|by non-SMTP ACL)"
    r"(?:: (?P<reason>.*))?"
)
_GATEWAY_LOGIN = r"A=twinseal:(?:anywhere|tls|inside|mailbox)\b"
_LISTED_MESSAGE = re.compile(rf"\s*\S+ +\S+ ({_ID}) <({_ADDRESS})?>(.*)")


class Exim(Mta):
    def __init__(self, command: Sequence[str], log: Path, **subprocess_options: Any) -> None:
        super().__init__(command, **subprocess_options)
        self._log = LogFile(log)

    def get_log(self) -> LogFile:
        return self._log

    def parse_line(self, line: str, now: float) -> Iterator[Event]:
        if not (match := _LINE.fullmatch(line)):
            return
        timestamp, zone, queue_id, text = match.groups("")
        time = datetime.fromisoformat(timestamp + zone).timestamp()
        event = Event(EventKind.COMPLETED, time, queue_id)
        if not queue_id:
            yield from _parse_rejection(event._replace(queue_id=derive_queue_id(line)), text)
        elif text.startswith("Completed"):
            yield event
        elif arrival := _ARRIVAL.fullmatch(text):
            yield _parse_arrival(event, *arrival.groups())
        elif attempt := _ATTEMPT.fullmatch(text):
            yield _parse_attempt(event, *attempt.groups(""))
        elif text.startswith(("Frozen", "frozen by")):
            yield event._replace(kind=EventKind.HELD)
        elif text.startswith(("Unfrozen", "unfrozen")):
            yield event._replace(kind=EventKind.QUEUED)
        elif re.fullmatch(r"(?:removed|cancelled) by \S+", text):
            yield event._replace(kind=EventKind.DISCARDED, reply=text)
        else:
            yield from _parse_rejection(event, text)

    def list_queue(self) -> list[QueueEntry]:
        entries: list[QueueEntry] = []
        for line in self._run_command([*self._command, "-bpr"]).split("\n"):
            if header := _LISTED_MESSAGE.fullmatch(line):
                queue_id, sender, flags = header.groups("")
                entries.append(QueueEntry(queue_id, sender or NULL_SENDER, "frozen" in flags, {}))
            elif entries and (
                recipient := re.fullmatch(r" {10}(\S.*)", line)
            ):  # D marks the others
                entries[-1].reasons[recipient[1]] = ""
        return entries

    def retry_message(self, queue_id: str) -> None:
        self._run_command([*self._command, "-M", queue_id], timeout=None)


def _find_host(fields: str) -> str:
    match = _HOST.search(fields)
    return " ".join(filter(None, match.groups())) if match else ""


def _parse_arrival(event: Event, sender: str, fields: str) -> Event:
    fields = fields.partition(' T="')[0]  # the Subject, with log_selector = +subject
    message_id = re.match(r"(?>.*? S=\d+).*? id=(\S+)", fields)
    login = re.search(r" A=[^\s:]+:([^\s:]+)", fields)
    is_reinjected = re.search(f" {_GATEWAY_LOGIN}", fields)
    return event._replace(
        kind=EventKind.RECEIVED,
        sender=sender,
        message_id=message_id[1] if message_id else "",
        remote_host="" if is_reinjected else _find_host(fields),
        origin=REINJECTED if is_reinjected else "",
        login=login[1] if login and not is_reinjected else "",
    )


def _parse_attempt(
    event: Event, flag: str, target: str, parent: str, original: str, rest: str
) -> Event:
    parts = _FIELDS_AND_REASON.fullmatch(rest)
    fields, reason = parts.groups("") if parts else (rest, "")
    reason = _unescape_reply(re.sub(r" DT=[\d.dhms]+$", "", reason))  # log_selector +deliver_time
    is_gateway = re.search(r" T=(?:twinseal_)?gateway\b", fields)
    host = GATEWAY_HOST if is_gateway else _find_host(fields)
    recipient = target.removeprefix(SELF_ALIAS_PREFIX)
    if target.startswith(("|", "/", ">", ":", "save ", "discarded")):
        recipient = parent or original
        host = {"|": "a program", ">": "an automatic reply"}.get(target[0], "a file")
    elif "@" not in recipient:  # a local delivery has only the local part
        recipient = _complete_local_part(recipient, parent or original)
    event = event._replace(
        recipient=recipient,
        original_recipient="" if original == recipient else original,
        remote_host=host,
    )
    if flag == "**":
        return event._replace(kind=EventKind.BOUNCED, reply=reason)
    if flag == "==":
        is_unanswered = is_gateway and not re.search(r"\b4\d\d[ -]", reason)
        is_attempt = "retry time not reached" not in reason
        return event._replace(
            kind=EventKind.DEFERRED if is_attempt else EventKind.QUEUED,
            reply=NO_GATEWAY_PREFIX + reason if is_unanswered else reason,
        )
    if target in (":blackhole:", "discarded", "/dev/null"):
        return event._replace(kind=EventKind.DISCARDED, remote_host="", reply=target)
    confirmation = re.search(f" C=({QUOTED_STRING})", rest)
    reply = _unescape_reply(confirmation[1][1:-1]) if confirmation else ""
    if is_gateway:
        next_queue_id = parse_next_queue_id(reply)
        return event._replace(kind=EventKind.FILTERED, remote_host="", next_queue_id=next_queue_id)
    return event._replace(kind=EventKind.DELIVERED, reply=reply)


def _unescape_reply(text: str) -> str:
    """The lines of a reply are joined with spaces."""
    return re.sub(r'\\(["\\nrt])', lambda match: " " if match[1].isalpha() else match[1], text)


def _complete_local_part(local_part: str, ancestor: str) -> str:
    address = f"{local_part}@{get_domain(ancestor)}"
    return ancestor if address.lower() == strip_subaddress(ancestor).lower() else address


def _parse_rejection(event: Event, text: str) -> Iterator[Event]:
    """The gateway itself reports the rejection of a copy."""
    match = _REJECTION.fullmatch(text)
    if match and not re.match(_GATEWAY_LOGIN, match["login"] or ""):
        # After a callout, the log has the reply of the gateway or of the mail service.
        reason = re.sub(r"^.* after RCPT TO:<\S*>: ", "", match["reason"] or "no reason was logged")
        needs_code = match["temporary"] and not reason.startswith("4")
        yield event._replace(
            kind=EventKind.REFUSED,
            sender=match["sender"] or NULL_SENDER,
            recipient=match["recipient"] or "",
            remote_host=_find_host(match["client"]),
            reply=f"451 {reason}" if needs_code else reason,
        )
