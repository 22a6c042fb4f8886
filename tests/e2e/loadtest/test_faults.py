"""A short fault campaign on each MTA, and tests that its audit detects failures."""

import multiprocessing
import shutil
import time
from concurrent.futures import ProcessPoolExecutor

import pytest

from support.loadtest import SavedReport
from support.programs import require_sandbox_programs, run_twinseal
from twinseal.tracking.events import Event, EventKind
from twinseal_keyserver.server import KeyServer
from twinseal_keyserver.settings import KeyServerSettings
from twinseal_loadtest.faults import accounts, canaries, incoming
from twinseal_loadtest.faults.audit import audit_messages
from twinseal_loadtest.faults.campaign import run_messages
from twinseal_loadtest.faults.copies import find_message
from twinseal_loadtest.faults.environment import start_fault_environment
from twinseal_loadtest.faults.injector import FaultPlan
from twinseal_loadtest.faults.mix import Kind, Message, generate_messages
from twinseal_loadtest.faults.soak import check_resource_growth, get_resource_usage
from twinseal_loadtest.faults.traffic import Sender
from twinseal_loadtest.report.model import Finding
from twinseal_sandbox.polling import wait_until

MESSAGE_COUNT = 90  # one cycle of the special cases
MAX_FAULT_SECONDS = 0.5
# Each part of a name selects one fault.
EXIM_FAULTS = ("six days", "relays", "worker", "tracker", "spool", "network", "hangs", "4xx", "DNS")
POSTFIX_FAULTS = ("sender's gateway", "server is killed during", "link store", "locked", "drops")
# For each, the copies of the first such message are damaged.
TAMPERED_COPIES = [
    (Kind.ORDINARY, accounts.MEMBER_WITHOUT_KEY),
    (Kind.ORDINARY, accounts.EXTERNAL_MEMBER),
    (Kind.PRESEALED, accounts.PINNED),
    (Kind.PLAIN_INCOMING, accounts.NO_KEY_INSIDE),
    (Kind.REPLY, accounts.OWN_KEY),
    (Kind.ANSWER, accounts.CODE_HOLDER),
]


@pytest.mark.slow
def test_campaign_on_postfix_loses_damages_and_leaks_no_mail(tmp_path):
    require_sandbox_programs("postfix")
    options = ["--messages", MESSAGE_COUNT, "--every", MESSAGE_COUNT // len(POSTFIX_FAULTS)]
    options += ["--max-fault-seconds", MAX_FAULT_SECONDS, *(f"--fault={f}" for f in POSTFIX_FAULTS)]
    process = run_twinseal("faults", "--mta", "postfix", *options, "-o", tmp_path)
    report = SavedReport(tmp_path, process.stderr)
    assert list(report.findings.values()) == [True] * 5
    assert len(report.get_table("Faults")) == len(POSTFIX_FAULTS)


def list_copies(environment, messages, kind, mailbox):
    """The first message of `kind` that `mailbox` has, and the paths of its copies."""
    paths = environment.sandbox.users[mailbox].list_messages()
    found = [(path, find_message(messages, path.read_bytes())) for path in paths]
    number = min(message.number for _, message in found if message and message.kind is kind)
    return number, [path for path, message in found if message and message.number == number]


def damage_file(path):
    """Change a byte of the body, near its end: of the container, if the message is sealed."""
    content = bytearray(path.read_bytes())
    index = next(i for i in range(len(content) - 200, 0, -1) if content[i : i + 1].isalpha())
    content[index] ^= 0x20
    path.write_bytes(content)


def tamper_with_copies(environment, messages):
    """Return the names of the copies that it damages."""
    names = []
    for kind, mailbox in TAMPERED_COPIES:
        number, paths = list_copies(environment, messages, kind, mailbox)
        names.append(f"{number} to {mailbox}")
        for path in paths:
            damage_file(path)
    return names


def add_tracking_leak(site):
    server = KeyServer(KeyServerSettings.load(site.directory / "keyserver.toml"))
    fields = {"recipient": accounts.OWN_KEY, "reply": canaries.SUBJECT.decode()}
    event = Event(EventKind.DELIVERED, time.time(), "ABCDEF", **fields)
    received = Event(EventKind.RECEIVED, time.time(), "ABCDEF", message_id="leak@a.test")
    server.tracking.add_events([received, event])


def run_campaign_and_tamper(directory):
    with start_fault_environment("exim", 0) as environment:
        sandbox, messages = environment.sandbox, generate_messages(MESSAGE_COUNT, 0, ())
        plan = FaultPlan(MESSAGE_COUNT // len(EXIM_FAULTS), MAX_FAULT_SECONDS, EXIM_FAULTS)
        with run_messages(environment, messages, 0, plan, directory) as report:
            findings = [each for each in report.sections[0].blocks if isinstance(each, Finding)]
            damaged = tamper_with_copies(environment, messages)
            for path in sandbox.link_store.glob("*/0"):
                damage_file(path)
            for path in sandbox.users[accounts.ARCHIVE].list_messages():
                damage_file(path)
            number, paths = list_copies(environment, messages, Kind.ORDINARY, accounts.PINNED)
            for index in range(20):
                shutil.copy(paths[0], paths[0].with_name(f"duplicate-{index}"))
            _, paths = list_copies(environment, messages, Kind.ORDINARY, accounts.BEHIND_GATEWAY)
            shutil.copy(paths[0], sandbox.users[accounts.INCOMING].maildir / "new")
            (sandbox.home.directory / "log/careless.log").write_bytes(canaries.SUBJECT)
            add_tracking_leak(sandbox.home)
            messages.append(Message(len(messages), [accounts.OWN_KEY], 0))  # never sent
            result = audit_messages(messages, environment, directory, tracking_timeout=0)
            # Exim starts its precheck relay on demand, and an idle one exits.
            plain = Message(len(messages), [accounts.NO_KEY_INSIDE], 0, Kind.PLAIN_INCOMING)
            Sender(environment).send_message(plain)
            usage = wait_until(lambda: get_resource_usage(environment), "a sample")
    return findings, messages, damaged, number, result, usage


def test_campaign_on_exim_passes_and_its_audit_detects_tampering(tmp_path):
    require_sandbox_programs("exim")
    # Use a child process, because `start_fault_environment` unshares the network namespace.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        outcome = child.submit(run_campaign_and_tamper, tmp_path).result()
    findings, messages, damaged, duplicated_number, result, usage = outcome
    assert [each.held for each in findings] == [True] * 5, findings

    def list_copy_names(recipient, prefix=""):
        return [
            f"{each.number} to {prefix}{recipient}" for each in messages if recipient in each.to
        ]

    damaged += list_copy_names(accounts.BY_LINK)
    journalled = [n for to in accounts.JOURNALLED for n in list_copy_names(to, "the journal of ")]
    assert {each.split()[2] for each in damaged} > {accounts.BY_LINK}
    assert journalled
    assert set(result.damaged) == {*damaged, f"a copy to {accounts.ARCHIVE}"}
    assert set(result.lost) == {*damaged, *journalled, f"{MESSAGE_COUNT} to {accounts.OWN_KEY}"}
    assert result.unexplained == [f"{duplicated_number} to {accounts.PINNED}"]
    assert result.untracked == [str(MESSAGE_COUNT)]
    for expected in ("careless.log", "the tracking of leak@a.test", "misdelivered to kim@a.test"):
        assert any(each.endswith(expected) for each in result.leaks), result.leaks
    assert {"a.test tracker", "a.test precheck relay"} < usage.keys()


def test_incoming_audit_requires_plaintext_footer_and_verdict():
    def is_correct(shape, result, *parts):
        header = b"Authentication-Results: a.test; twinseal=%s\n" % result
        header += b"Content-Type: multipart/mixed; boundary=B\n\n"
        content = header + b"".join(b"--B\n\n%s\n" % each for each in parts) + b"--B--\n"
        return incoming.is_delivered_correctly(shape, incoming.hash_text(canaries.BODY), content)

    fully_signed, partly_signed = incoming.Shape.PGP_MIME, incoming.Shape.TRAILING_PART
    assert is_correct(fully_signed, b"pass", canaries.BODY)
    assert not is_correct(fully_signed, b"neutral", canaries.BODY)
    assert not is_correct(fully_signed, b"pass", b"ciphertext")
    assert is_correct(partly_signed, b"neutral", canaries.BODY, incoming.FOOTER)
    assert not is_correct(partly_signed, b"pass", canaries.BODY, incoming.FOOTER)
    assert not is_correct(partly_signed, b"neutral", canaries.BODY)
    assert not is_correct(partly_signed, b"neutral", canaries.BODY + incoming.FOOTER)


def test_soak_distinguishes_leak_from_filled_cache():
    def check_growth(memory, descriptors):
        samples = [{"gateway": (memory(n) * 10**6, descriptors(n))} for n in range(100)]
        return [each.held for each in check_resource_growth(samples) if isinstance(each, Finding)]

    assert check_growth(lambda n: 100 + min(n, 30), lambda n: 20 + n % 3) == [True, True]
    assert check_growth(lambda _n: 100, lambda n: 20 + n % 3 * n // 4) == [True, True]
    assert check_growth(lambda n: 100 + n, lambda _n: 20) == [False, True]
    assert check_growth(lambda _n: 100, lambda n: 20 + n // 2) == [True, False]
