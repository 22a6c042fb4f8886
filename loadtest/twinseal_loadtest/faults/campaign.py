"""Running a campaign or a soak, and its report."""

import shutil
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from twinseal_loadtest.faults import soak
from twinseal_loadtest.faults.audit import AuditResult, audit_messages
from twinseal_loadtest.faults.environment import (
    STALL_TIMEOUT_SECONDS,
    FaultEnvironment,
    start_fault_environment,
)
from twinseal_loadtest.faults.injector import FaultInjector, FaultPlan
from twinseal_loadtest.faults.mix import Message, generate_messages
from twinseal_loadtest.faults.mta_logs import count_precheck_approvals
from twinseal_loadtest.faults.traffic import Sender
from twinseal_loadtest.load.progress import Progress
from twinseal_loadtest.report.model import (
    Block,
    Cell,
    Finding,
    Report,
    Section,
    Table,
    build_measured_cell,
)
from twinseal_sandbox.errors import SandboxError

SOAK_RATE = 10


def run_campaign(
    mta: str, message_count: int, seed: int, plan: FaultPlan | None, directory: Path
) -> tuple[Report, bool]:
    """Return the report and whether all checks passed. `plan=None` runs a soak.

    Server logs and damaged messages are saved in `directory`.
    """
    Progress().print_message("Starting two sites.")
    with start_fault_environment(mta, seed) as environment:
        messages = generate_messages(message_count, seed, environment.skipped)
        with run_messages(environment, messages, seed, plan, directory) as report:
            blocks = report.sections[0].blocks
            return report, all(each.held for each in blocks if isinstance(each, Finding))


@contextmanager
def run_messages(
    environment: FaultEnvironment,
    messages: list[Message],
    seed: int,
    plan: FaultPlan | None,
    directory: Path,
) -> Iterator[Report]:
    """Send and audit `messages`. The daemons that a fault has restarted run until the exit."""
    progress, start = Progress(), time.monotonic()
    sandbox, sender = environment.sandbox, Sender(environment)
    report_progress = _create_progress_reporter(progress, len(messages))
    for name, reason in environment.skipped.items():
        progress.print_message(f"Left out: {name}, as {reason}.")
    with ExitStack() as stack:
        for domain in sandbox.mtas:
            logs = sandbox.sites[domain].directory / "log"
            stack.callback(shutil.copytree, logs, directory / "logs" / domain, dirs_exist_ok=True)
        if plan:
            # A daemon exits with the thread that started it, so this one must outlive the audit.
            thread = stack.enter_context(ThreadPoolExecutor(1))
            injector = FaultInjector(environment, sender, messages, seed, plan)
            blocks = _send_with_faults(sender, list(messages), injector, thread, report_progress)
        else:
            blocks = _send_with_sampling(sender, messages, environment, report_progress)
        sender.close_connections()
        _drain_queues(environment, progress)
        facts = {"Mail server": "Postfix" if sandbox.is_postfix else "Exim", "Seed": str(seed)}
        facts["Messages"] = f"{len(messages):,} in {time.monotonic() - start:,.0f} s"
        if not sandbox.is_postfix:
            facts["Approved by the precheck"] = f"{count_precheck_approvals(sandbox):,}"
        facts |= {f"Left out: {name}": reason for name, reason in environment.skipped.items()}
        progress.print_message("Opening every copy.")
        result = audit_messages(messages, environment, directory / "damaged")
        kind_counts = Counter(each.kind.name.lower().replace("_", " ") for each in messages)
        blocks = [
            *_build_findings(result, sandbox.smtp_proxy.bytes_seen),
            *blocks,
            _build_count_table("Messages", "Kind", kind_counts),
            _build_count_table("Copies and refusals due", "Recipient", result.expected_counts),
        ]
        title = "Fault campaign" if plan else "Soak"
        yield Report(title=title, facts=facts, sections=[Section(title="Audit", blocks=blocks)])


def _create_progress_reporter(progress: Progress, message_count: int) -> Callable[[], int]:
    """The function counts one sent message, and returns the total."""
    counter, lock = count(1), threading.Lock()

    def report_progress() -> int:
        with lock:
            if (sent_count := next(counter)) % max(message_count // 20, 1) == 0:
                progress.print_message(f"{sent_count:,} of {message_count:,} sent")
        return sent_count

    return report_progress


def _send_with_faults(
    sender: Sender,
    messages: Sequence[Message],
    injector: FaultInjector,
    thread: ThreadPoolExecutor,
    report_progress: Callable[[], int],
) -> list[Block]:
    def record_sent() -> None:
        injector.record_sent()
        report_progress()

    faults = thread.submit(injector.inject_faults)
    try:
        sender.send_messages(messages, record_sent, None)
        faults.result()
    finally:
        injector.stop()
    return [_build_count_table("Faults", "Fault", injector.fault_counts)]


def _send_with_sampling(
    sender: Sender,
    messages: Sequence[Message],
    environment: FaultEnvironment,
    report_progress: Callable[[], int],
) -> list[Block]:
    samples = list[soak.ResourceUsage]()

    def take_sample() -> None:
        if report_progress() % SOAK_RATE == 0 and (usage := soak.get_resource_usage(environment)):
            samples.append(usage)

    sender.send_messages(messages, take_sample, SOAK_RATE)
    return list(soak.check_resource_growth(samples))


def _drain_queues(environment: FaultEnvironment, progress: Progress) -> None:
    progress.print_message("Waiting for the queues to empty.")
    try:
        for mta in [*environment.sandbox.mtas.values()] * 2:
            mta.wait_until_idle(STALL_TIMEOUT_SECONDS)
    except SandboxError as error:
        progress.print_message(f"Queued mail counts as lost: {error}.")


def _build_count_table(title: str, column: str, counts: Counter[str]) -> Table:
    rows: list[list[Cell]] = [
        [name, build_measured_cell([value], "")] for name, value in sorted(counts.items())
    ]
    return Table(title=title, columns=[column, "Count"], rows=rows)


def _build_findings(result: AuditResult, wire_bytes: int) -> Iterator[Finding]:
    searched = f"{wire_bytes / 1e6:,.0f} MB of outgoing wire, {result.files_searched:,} files"
    searched += f", {result.stories_searched:,} tracking stories"
    expected_count = result.expected_counts.total()
    claims = {
        "No mail was lost": (result.lost, f"of {expected_count:,} copies and refusals due"),
        "No mail was damaged": (result.damaged, "each was opened, and its body's hash compared"),
        "No secret got out": (result.leaks, f"searched: {searched}, and every bounce"),
        "Each duplicate follows a lost acknowledgement": (
            result.unexplained,
            f"duplicates in all: {result.duplicates:,}",
        ),
        "Tracking has every accepted message": (result.untracked, "by its Message-ID"),
    }
    for claim, (violations, basis) in claims.items():
        examples = f": {'; '.join(violations[:10])}" if violations else ""
        evidence = f"Cases to the contrary: {len(violations):,} ({basis}){examples}"
        yield Finding(claim=claim, held=not violations, evidence=evidence)
