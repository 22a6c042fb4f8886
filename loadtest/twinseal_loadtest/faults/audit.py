"""The audit after a campaign: checks for lost, damaged, duplicated and leaked messages."""

import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from twinseal.access_code import AccessCode
from twinseal.errors import LookupFailedError
from twinseal.io.polling import poll_until
from twinseal.io.streams import BlockReader
from twinseal.mail.headers import Headers
from twinseal.mail.outer import NotSealedError
from twinseal.opening import open_message
from twinseal.tracking.admin import TrackingAdminClient
from twinseal.tracking.model import TraceQuery
from twinseal_loadtest.faults import accounts, canaries
from twinseal_loadtest.faults.copies import PLAINTEXT_MAILBOXES, CopyVerifier, find_message
from twinseal_loadtest.faults.environment import STALL_TIMEOUT_SECONDS, FaultEnvironment
from twinseal_loadtest.faults.mix import Message
from twinseal_loadtest.faults.mta_logs import count_unacknowledged_attempts

_ALWAYS_REFUSED = (accounts.REFUSED, accounts.TAGGED_ONLY)
_EXTERNAL_SENDERS = (accounts.OPENPGP, accounts.SMIME, accounts.PLAIN_SENDER, accounts.CODE_HOLDER)
_REFUSED_RECEIPT = re.compile(re.escape(accounts.REFUSED).replace("@", r"\+(\d+)@").encode())
_JOURNAL_PREFIX = "the journal of "

type _DeliveryCounts = Counter[tuple[int, str]]  # by message number and mailbox


@dataclass
class AuditResult:
    expected_counts: Counter[str] = field(default_factory=Counter)  # by mailbox
    lost: list[str] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)
    leaks: list[str] = field(default_factory=list)
    duplicates: int = 0
    unexplained: list[str] = field(default_factory=list)
    untracked: list[str] = field(default_factory=list)
    files_searched: int = 0
    stories_searched: int = 0


def audit_messages(
    messages: Sequence[Message],
    environment: FaultEnvironment,
    evidence_directory: Path,
    tracking_timeout: float = STALL_TIMEOUT_SECONDS,
) -> AuditResult:
    result, counts = AuditResult(), Counter[tuple[int, str]]()
    copy_ids = defaultdict[int, list[str]](list)
    verifier = CopyVerifier(environment, _read_authors_mail(environment, messages, counts, result))
    for mailbox, content in _read_mailboxes(environment):
        message, recipients = find_message(messages, content), []
        if mailbox == accounts.ARCHIVE:
            if journal := verifier.open_journal_copy(messages, content):
                message, recipients = journal[0], [_JOURNAL_PREFIX + each for each in journal[1]]
        elif message and mailbox not in _ALWAYS_REFUSED:
            recipients = [mailbox] if verifier.is_intact(message, mailbox, content) else []
        if message and recipients:
            counts.update((message.number, each) for each in recipients)
            if mailbox != accounts.ARCHIVE:
                copy_ids[message.number] += [
                    each.strip("<>")
                    for each in Headers.read(BlockReader([content])).get_values("message-id")
                ]
        else:
            result.damaged.append(f"{message.number if message else 'a copy'} to {mailbox}")
            evidence_directory.mkdir(parents=True, exist_ok=True)
            (evidence_directory / f"{result.damaged[-1]}.eml").write_bytes(content)
    _compare_counts(environment, messages, counts, result)
    _search_tracking(environment, messages, copy_ids, tracking_timeout, result)
    _search_files(environment, result)
    result.leaks += ["the wire"] * environment.sandbox.smtp_proxy.leaks
    return result


def _read_mailboxes(environment: FaultEnvironment) -> Iterator[tuple[str, bytes]]:
    for mailbox, user in environment.sandbox.users.items():
        for path in user.list_messages() if mailbox != accounts.AUTHOR else ():
            content = path.read_bytes()
            # A sender gets a delay warning after a long outage.
            if not (mailbox in _EXTERNAL_SENDERS and b"Action: delayed" in content):
                yield mailbox, content


def _list_expected_mailboxes(message: Message) -> list[str]:
    mailboxes = [member for each in message.to for member in accounts.MEMBERS.get(each, [each])]
    return mailboxes + [
        _JOURNAL_PREFIX + each for each in message.to if each in accounts.JOURNALLED
    ]


def _compare_counts(
    environment: FaultEnvironment,
    messages: Sequence[Message],
    counts: _DeliveryCounts,
    result: AuditResult,
) -> None:
    unacknowledged = count_unacknowledged_attempts(environment.sandbox)
    for message in messages:
        allowance = message.unacknowledged_count
        allowance += sum(unacknowledged[each] for each in message.message_ids)
        for mailbox in _list_expected_mailboxes(message):
            name, count = f"{message.number} to {mailbox}", counts.pop((message.number, mailbox), 0)
            count += mailbox in _ALWAYS_REFUSED and mailbox in message.refusals
            result.expected_counts[mailbox] += 1
            if not count:
                result.lost.append(" ".join([name, *message.refusals.values()]))
            # A journal copy is sent first, so any later deferral repeats it.
            elif not mailbox.startswith(_JOURNAL_PREFIX):
                result.duplicates += count - 1
                result.unexplained += [name] if count - 1 > allowance else []
    result.leaks += [f"{number} misdelivered to {mailbox}" for number, mailbox in counts]


def _read_authors_mail(
    environment: FaultEnvironment,
    messages: Sequence[Message],
    counts: _DeliveryCounts,
    result: AuditResult,
) -> list[AccessCode]:
    """Count the author's bounces as deliveries to refused recipients; return the access codes.

    A bounce may quote the Subject but not the body.
    """
    keys, code_texts = [environment.keys[accounts.AUTHOR]], set[str]()
    for path in environment.sandbox.users[accounts.AUTHOR].list_messages():
        content = path.read_bytes()
        with suppress(NotSealedError):
            open_message(io.BytesIO(content), opened := io.BytesIO(), keys)
            code_texts.update(re.findall(r"(?:\w{4}-){5}\w{4}", opened.getvalue().decode()))
            continue
        if canaries.contains_body(content):
            result.leaks.append(f"the bounce {path.name}")
        failed = Headers.read(BlockReader([content])).get_addresses("x-failed-recipients")
        if message := find_message(messages, content):
            counts.update((message.number, each) for each in _ALWAYS_REFUSED if each in failed)
        elif notice := _REFUSED_RECEIPT.search(content):
            counts[int(notice[1]), accounts.REFUSED] += 1
    return list(map(AccessCode.parse, code_texts))


def _search_tracking(
    environment: FaultEnvironment,
    messages: Sequence[Message],
    copy_ids: Mapping[int, list[str]],
    timeout: float,
    result: AuditResult,
) -> None:
    """Wait until each accepted message has a story, and search the stories for canaries.

    A killed gateway loses its unreported events. On Postfix, only the copies then have stories.
    """
    client = TrackingAdminClient(environment.sandbox.create_admin_client())
    accepted = [each for each in messages if each.refusals.keys() != set(each.to)]
    result.untracked, leaks = [str(each.number) for each in accepted], set[str]()

    def has_all_stories() -> bool:
        with suppress(LookupFailedError):
            stories = client.search_stories(TraceQuery()).stories
            tracked_ids = {story.message_id for story in stories}
            result.stories_searched = len(stories)
            result.untracked = [
                str(each.number)
                for each in accepted
                if tracked_ids.isdisjoint([*each.message_ids, *copy_ids[each.number]])
            ]
            leaks.update(s.message_id for s in stories if canaries.contains_any(repr(s).encode()))
        return not result.untracked

    poll_until(has_all_stories, timeout, 1, 15)
    result.leaks += [f"the tracking of {each}" for each in sorted(leaks)]


def _search_files(environment: FaultEnvironment, result: AuditResult) -> None:
    """Search all files for canaries, except mailboxes that are expected to hold plaintext."""
    root = environment.sandbox.directory.parent
    plaintext_directories = {
        environment.sandbox.users[each].maildir / "new"
        for each in (*PLAINTEXT_MAILBOXES, accounts.AUTHOR)
    }
    for path in _list_files(root):
        if path.parent not in plaintext_directories:
            result.files_searched += 1
            with suppress(FileNotFoundError):
                if canaries.contains_any(path.read_bytes()):
                    result.leaks.append(str(path.relative_to(root)))


def _list_files(directory: Path) -> Iterator[Path]:
    return (path for path in directory.rglob("*") if path.is_file() and not path.is_symlink())
