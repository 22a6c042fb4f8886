"""Postfix's log, in a file or in the systemd journal, and its queue listing."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from twinseal.tracking.events import NULL_SENDER, REINJECTED, Event, EventKind, parse_next_queue_id
from twinseal_milter.tracker.logs import LogFile, LogSource, SystemdJournal
from twinseal_milter.tracker.mta import (
    GATEWAY_HOST,
    NO_GATEWAY_PREFIX,
    QUOTED_STRING,
    Mta,
    QueueEntry,
    derive_queue_id,
)

_LINE = re.compile(
    r"(\d{4}-\S++|\w{3} [ \d]\d [\d:]{8})\S* \S+ (postfix[^\s\[]*)\[\d+\]: "
    r"(NOQUEUE|[0-9A-F]{6,}|[0-9A-Za-z]{10,}z[0-9A-Za-y]+): (.*)"
)
_ADDRESS = rf'(?:{QUOTED_STRING}|[^">])*+'
_ATTEMPT = re.compile(
    rf"to=<({_ADDRESS})>, (?:orig_to=<({_ADDRESS})>, )?relay=([^,]+), .*?\bstatus=(\w+) \((.*)\)"
)
# Only the end of a rejection by header_checks is kept, since its start quotes the field.
_REJECTION = re.compile(
    r"(?:milter-)?reject: (?:(?P<stage>[A-Z-]+) from (?P<client>\S+): (?P<reason>.*?)|.*);"
    rf" from=<(?P<sender>{_ADDRESS})>(?: to=<(?P<recipient>{_ADDRESS})>)?"
    r"(?: proto=\w+)?(?: helo=<\S*>)?(?:: (?P<text>.*))?"
)
_GATEWAY_SOCKET = re.compile(r"\[twinseal/(?:local|forwarded)\]")
_KINDS = {"sent": EventKind.DELIVERED, "deferred": EventKind.DEFERRED, "bounced": EventKind.BOUNCED}
_DAY_SECONDS = 86400


class Postfix(Mta):
    """`command` is postqueue. `domain` is the one in which Unix accounts have their addresses."""

    def __init__(
        self, command: Sequence[str], log: Path | None, domain: str = "", **subprocess_options: Any
    ) -> None:
        super().__init__(command, **subprocess_options)
        self._log_path = log
        self._log: LogSource | None = None
        self._domain = domain
        self._is_domain_local = False

    def get_log(self) -> LogSource:
        if not self._log:
            postconf = [str(Path(self._command[0]).with_name("postconf")), *self._command[1:]]
            output = self._run_command([*postconf, "-xh", "maillog_file", "mydestination"])
            maillog_file, _, local_domains = output.partition("\n")
            self._is_domain_local = self._domain in re.findall(r"[^\s,]+", local_domains.lower())
            has_file = self._log_path or maillog_file not in ("", "/dev/stdout")
            self._log = (
                LogFile(self._log_path or Path(maillog_file)) if has_file else SystemdJournal()
            )
        return self._log

    def parse_line(self, line: str, now: float) -> Iterator[Event]:
        if not (match := _LINE.fullmatch(line)):
            return
        timestamp, program, queue_id, text = match.groups()
        queue_id = derive_queue_id(line) if queue_id == "NOQUEUE" else queue_id
        event = Event(EventKind.RECEIVED, _parse_timestamp(timestamp, now), queue_id)
        if attempt := _ATTEMPT.fullmatch(text):
            recipient, original, relay, status, reply = attempt.groups("")
            if original and relay == "local" and self._is_domain_local:
                # Postfix completes an alias's members with $myorigin, by default the host's name.
                recipient = f"{recipient.rpartition('@')[0]}@{self._domain}"
            yield from _parse_attempt(event, program, recipient, original, relay, status, reply)
        elif client := re.match(r"client=([^\s,]+)(?:.*, sasl_username=([^\s,]+))?", text):
            if "twinseal" in program:  # the syslog_name of the services for re-injection
                yield event._replace(origin=REINJECTED)
            else:
                yield event._replace(remote_host=client[1], login=client[2] or "")
        elif text.startswith("message-id="):
            yield event._replace(message_id=text.removeprefix("message-id="))
        elif sender := re.match(rf"from=<({_ADDRESS})>, (size=|status=[\w-]*expired)", text):
            if sender[2] == "size=":
                yield event._replace(sender=sender[1] or NULL_SENDER)
            else:
                yield event._replace(kind=EventKind.BOUNCED)
        elif requeued := re.fullmatch(rf"uid=\d+ from=<{_ADDRESS}> orig_id=(\w+)", text):
            yield Event(EventKind.FORWARDED, event.time, requeued[1], next_queue_id=queue_id)
        elif text == "removed" or text.startswith("milter-discard: END-OF-MESSAGE"):
            if program.endswith("postsuper"):
                yield event._replace(kind=EventKind.DISCARDED, reply="removed by postsuper")
            yield event._replace(kind=EventKind.COMPLETED)
        elif "twinseal" not in program:
            yield from _parse_rejection(event, text)

    def list_queue(self) -> list[QueueEntry]:
        lines = self._run_command([*self._command, "-j"]).split("\n")[:-1]
        return [
            QueueEntry(
                message["queue_id"],
                message["sender"].replace("MAILER-DAEMON", NULL_SENDER),
                message["queue_name"] == "hold",
                {
                    each["address"]: _describe_deferral(each.get("delay_reason", ""))
                    for each in message["recipients"]
                },
            )
            for message in map(json.loads, lines)
        ]

    def retry_message(self, queue_id: str) -> None:
        self._run_command([*self._command, "-i", queue_id])


def _parse_timestamp(timestamp: str, now: float) -> float:
    """The traditional format is in local time, and has no year (RFC 3164 section 4.1.2)."""
    if timestamp[0].isdigit():
        return datetime.fromisoformat(timestamp).timestamp()
    latest = now + _DAY_SECONDS
    for year in (last_year := datetime.fromtimestamp(latest).year, last_year - 1):
        with suppress(ValueError):  # February 29
            time = datetime.strptime(f"{year} {timestamp}", "%Y %b %d %H:%M:%S").timestamp()
            if time <= latest:
                return time
    return now


def _describe_deferral(reason: str) -> str:
    is_unanswered = _GATEWAY_SOCKET.search(reason) and " said: " not in reason
    return NO_GATEWAY_PREFIX + reason if is_unanswered else reason


def _parse_attempt(
    event: Event, program: str, recipient: str, original: str, relay: str, status: str, reply: str
) -> Iterator[Event]:
    if not (kind := _KINDS.get(status)):  # an address verification probe
        return
    is_gateway, host = _GATEWAY_SOCKET.search(relay), relay if "[" in relay else ""
    event = event._replace(kind=kind, recipient=recipient, original_recipient=original)
    if kind is not EventKind.DELIVERED:
        host = GATEWAY_HOST if is_gateway else host
        yield event._replace(remote_host=host, reply=_describe_deferral(reply))
    elif is_gateway or (relay == "local" and reply.startswith("forwarded as ")):
        kind = EventKind.FILTERED if is_gateway else EventKind.FORWARDED
        yield event._replace(kind=kind, next_queue_id=parse_next_queue_id(reply))
    elif program.endswith("/discard"):
        yield event._replace(kind=EventKind.DISCARDED, reply=reply)
    else:
        yield event._replace(remote_host=host, reply=reply)


def _parse_rejection(event: Event, text: str) -> Iterator[Event]:
    """The gateway itself reports the recipients that it rejects as a milter."""
    if (match := _REJECTION.fullmatch(text)) and not text.startswith("milter-reject: RCPT"):
        yield event._replace(
            kind=EventKind.REFUSED,
            sender=match["sender"] or NULL_SENDER,
            recipient=match["recipient"] or "",
            remote_host=match["client"] or "",
            reply=match["reason"] or match["text"] or "",
        )
