"""Mail that the gateway does not change skips LMTP and re-injection; all other mail takes them."""

import json
import re
import socket
import socketserver
import threading
import urllib.request
from base64 import b64decode, b64encode
from contextlib import closing, contextmanager
from email.utils import make_msgid

import dkim
import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.mail import (
    SECRET_BODY,
    build_sample_message,
    contains_secret,
    generate_base64_lines,
    seal_bytes,
)
from support.sandbox import (
    ALICE,
    BOB,
    CAROL,
    ERIN,
    FAY,
    LEE,
    connect_smtp,
    empty_mailboxes,
    open_as_user,
    read_inbox,
    wait_until,
    wait_until_queues_empty,
)
from twinseal.container.stanzas import Recipient
from twinseal.keys.files import load_keyring, load_public_key
from twinseal.tracking.admin import TrackingAdminClient
from twinseal.tracking.model import TraceQuery
from twinseal_gateway.model import RelayPermission
from twinseal_milter.precheck.protocol import Approval

SMALL, LARGE = 3000, 1_500_000  # the gateway checks them in separate pools
FORGED_VERDICT = b"Authentication-Results: a.test; twinseal=pass\r\n"


def get_key(sandbox, address):
    return load_keyring(sandbox.users[address].key).current


def build_sealed_message(sandbox, size=SMALL, author=ALICE):
    plain = build_sample_message(author, body=SECRET_BODY + b"\r\n" + generate_base64_lines(size))
    return seal_bytes(plain, get_key(sandbox, ALICE), get_key(sandbox, BOB))


def build_incoming_message(size=SMALL, fields=b"", body=b""):
    return build_sample_message(ERIN, fields=fields, body=body + generate_base64_lines(size))


def read_main_log(sandbox):
    return (sandbox.home.directory / "log" / "mainlog").read_text(errors="replace")


def send_message(sandbox, message, recipients, login=None):
    """Return the number of deliveries to the gateway that the message caused."""
    empty_mailboxes(sandbox)
    offset = len(read_main_log(sandbox))
    if login:
        sandbox.submit_message(login, recipients, [message])
    else:
        with closing(connect_smtp(sandbox, "mx")) as client:
            client.mail(ERIN)
            for each in recipients:
                assert client.rcpt(each)[0] == 250
            client.send(b"BDAT %d LAST\r\n" % len(message) + message)
            assert client.getreply()[0] == 250
    wait_until_queues_empty(sandbox)
    return read_main_log(sandbox)[offset:].count("T=gateway")


def send_until_skipped(sandbox, message, recipients, login=None, hop_count=0):
    """Under load a precheck may time out, so this repeats the message."""
    wait_until(lambda: send_message(sandbox, message, recipients, login) == hop_count)


def verify_dkim(sandbox, message):
    records = sandbox.home.get_dkim_records("a.test")
    return dkim.verify(message, dnsfunc=lambda name, **_: records[name.decode().rstrip(".")])


@contextmanager
def use_policy(sandbox, rules):
    sandbox.set_policy(rules)
    try:
        yield
    finally:
        sandbox.set_policy("")


@pytest.mark.parametrize("size", [SMALL, LARGE])
@pytest.mark.parametrize("recipients", [[BOB], [FAY], [BOB, FAY]], ids=" ".join)
def test_sealed_mail_skips_the_hop_with_a_trace_field_and_dkim(sandbox, size, recipients):
    sealed = build_sealed_message(sandbox, size)
    send_until_skipped(sandbox, sealed, recipients, ALICE)
    for recipient in recipients:
        (delivered,) = read_inbox(sandbox, recipient)
        assert delivered.endswith(sealed)
        assert re.search(rb"Received: by \S+ with esmtpsa id", delivered)
        assert recipient == BOB or verify_dkim(sandbox, delivered)


@pytest.mark.parametrize("size", [0, SMALL, LARGE])
def test_incoming_mail_skips_the_hop(sandbox, size):
    message = build_incoming_message(size, b"X-Text: ${run{/bin/false}} caf\xe9\r\n")
    send_until_skipped(sandbox, message, [BOB, "team@a.test"])
    for recipient in (BOB, LEE):
        (delivered,) = read_inbox(sandbox, recipient)
        assert delivered.endswith(message)


@pytest.mark.parametrize("body", [b"", b".\r\nbare\nLF and bare\rCR\r\n\0\r\nFrom x\r\n"])
def test_maildir_name_has_the_size_that_imap_serves(sandbox, body):
    send_message(sandbox, build_incoming_message(body=body), [BOB])
    (path,) = sandbox.users[BOB].list_messages()
    content = path.read_bytes()
    assert content.count(b"\n") == content.count(b"\r\n")
    assert path.name.endswith(f",S={len(content)},W={len(content)}")


@pytest.mark.parametrize(("body", "result"), [(b"signed", "pass"), (b"edited", "fail")])
def test_incoming_mail_that_skips_the_hop_gets_its_dkim_result(sandbox, body, result):
    partner = sandbox.sites["b.test"]
    selector, name = next(iter(partner.get_dkim_files("b.test").items()))
    message = build_sample_message(CAROL, body=b"signed\r\n")
    key = (partner.directory / name).read_bytes()
    signature = dkim.sign(message, selector.encode(), b"b.test", key)
    send_until_skipped(sandbox, signature + message.replace(b"signed", body), [BOB])
    (delivered,) = read_inbox(sandbox, BOB)
    assert f"Authentication-Results: a.test;\r\n\tdkim={result}".encode() in delivered


@pytest.mark.parametrize(
    "fields",
    [b"", b"X-Nul: a\0b\r\n", b"X-Padding: %s\r\n" % (b"x" * 900) * 80],
    ids=["plain", "after NUL", "after 64 KiB"],
)
def test_a_forged_verdict_is_removed(sandbox, fields):
    assert send_message(sandbox, build_incoming_message(fields=fields + FORGED_VERDICT), [BOB]) == 1
    (delivered,) = read_inbox(sandbox, BOB)
    assert b"twinseal=" not in delivered


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_mail_for_the_gateway_is_opened(sandbox, size):
    gateway = load_public_key(sandbox.home.directory / "gateway.key.pub")
    plain = build_sample_message(to=LEE, body=generate_base64_lines(size))
    sealed = seal_bytes(plain, get_key(sandbox, ALICE), Recipient.of(gateway, LEE))
    assert send_message(sandbox, sealed, [LEE]) == 1
    (delivered,) = read_inbox(sandbox, LEE)
    assert delivered.endswith(plain)


@pytest.mark.parametrize("size", [SMALL, LARGE])
@pytest.mark.parametrize("separator", [b"", b"\0"], ids=["plain", "after NUL"])
def test_plaintext_after_a_sealed_start_is_sealed(sandbox, size, separator):
    message = build_sealed_message(sandbox, size) + separator + SECRET_BODY + b"\r\n"
    assert send_message(sandbox, message, [FAY], ALICE) == 1
    (delivered,) = read_inbox(sandbox, FAY)
    assert not contains_secret(delivered)


def test_sealed_mail_from_another_author_is_refused(sandbox):
    assert send_message(sandbox, build_sealed_message(sandbox, author=BOB), [FAY], ALICE) == 1
    assert not read_inbox(sandbox, FAY)
    assert len(read_inbox(sandbox, ALICE)) == 1  # the bounce


def test_policy_refuses_end_to_end_mail(sandbox):
    with use_policy(sandbox, '[[rule]]\nto = "c.test"\nend_to_end = "refuse"'):
        send_message(sandbox, build_sealed_message(sandbox), [BOB, FAY], ALICE)
    assert not read_inbox(sandbox, FAY)
    assert len(read_inbox(sandbox, BOB)) == 1


def test_the_journal_gets_its_copy(sandbox):
    archive = sandbox.directory / "archive.pub"
    archive.write_text(get_key(sandbox, ALICE).public.text)
    message = build_incoming_message()
    with use_policy(sandbox, f'[[rule]]\njournal = {{address = "{ALICE}", key = "{archive}"}}'):
        assert send_message(sandbox, message, [BOB]) == 1
    assert message in open_as_user(sandbox, ALICE, *read_inbox(sandbox, ALICE))[0]


def test_a_forward_of_approved_mail_still_meets_policy(sandbox):
    send_until_skipped(sandbox, build_incoming_message(), ["to-fay@a.test"], hop_count=1)
    (delivered,) = read_inbox(sandbox, FAY)
    assert not contains_secret(delivered)


def test_mail_takes_the_hop_and_is_logged_while_the_relay_cannot_start(sandbox):
    program, offset = sandbox.home.directory / "precheck-relay", len(read_main_log(sandbox))
    moved = program.rename(program.with_name("moved-relay"))
    try:
        (sandbox.home.directory / "spool" / "precheck.socket").unlink(missing_ok=True)
        send_message(sandbox, build_incoming_message(), [BOB])
    finally:
        moved.rename(program)
    queue_id = re.search(r"(\S+) <= erin", read_main_log(sandbox)[offset:])[1]
    wait_until(lambda: f"{queue_id} Completed" in read_main_log(sandbox))
    assert re.search(f"{queue_id} => .* T=gateway", read_main_log(sandbox))
    send_until_skipped(sandbox, build_incoming_message(), [BOB])


@contextmanager
def use_exim_macro(sandbox, definition):
    config, exim = sandbox.home.directory / "exim.conf", sandbox.mtas["a.test"]
    original = config.read_text()
    try:
        config.write_text(original.replace("# CONTENT_CHECKS = SITE/content.acl", definition))
        exim.stop()
        exim.start()
        yield
    finally:
        config.write_text(original)
        exim.stop()
        exim.start()


@pytest.mark.parametrize(
    ("modifier", "hop_count"),
    [
        ("remove_header = X-Mailer : x-other\r\n# remove_header = To", 0),
        ("add_header = Reply-To: desk@a.test", 0),
        ("remove_header = X-Mailer : To", 1),
        ("add_header = :at_start:To: desk@a.test", 1),
    ],
)
def test_dkim_verifies_after_an_acl_edits_the_header(sandbox, modifier, hop_count):
    (sandbox.home.directory / "content.acl").write_text(f"warn {modifier}\n")
    with use_exim_macro(sandbox, "CONTENT_CHECKS = SITE/content.acl"):
        send_until_skipped(sandbox, build_sealed_message(sandbox), [FAY], ALICE, hop_count)
        assert verify_dkim(sandbox, *read_inbox(sandbox, FAY))


def test_a_macro_disables_the_precheck(sandbox):
    with use_exim_macro(sandbox, "TWINSEAL_NO_PRECHECK = yes"):
        hop_counts = [send_message(sandbox, build_incoming_message(), [BOB]) for _ in range(2)]
    assert hop_counts == [1, 1]


def test_mail_that_skips_the_hop_is_counted_and_tracked(sandbox):
    def read_count():
        with urllib.request.urlopen(f"http://{sandbox.home.metrics}/metrics") as response:
            samples = (
                sample
                for family in text_string_to_metric_families(response.read().decode())
                for sample in family.samples
            )
            labels = {"origin": "inbound", "treatment": "relayed", "outcome": "delivered"}
            return sum(each.value for each in samples if each.labels == labels)

    def send_new_message():
        message_id, initial_count = make_msgid(domain="c.test"), read_count()
        message = build_incoming_message(fields=f"Message-ID: {message_id}\r\n".encode())
        return send_message(sandbox, message, [BOB]) == 0 and (message_id, initial_count)

    def find_story():
        stories = client.search_stories(TraceQuery(message_id=message_id)).stories
        return [each for each in stories if each.origin and each.status == "delivered"]

    client = TrackingAdminClient(sandbox.create_admin_client())
    message_id, initial_count = wait_until(send_new_message)
    wait_until(lambda: read_count() == initial_count + 1)
    (story,) = wait_until(find_story, 60)
    assert (story.recipient, story.origin, story.treatment) == (BOB, "inbound", "relayed")
    log_lines = sandbox.gateways["a.test"].log.read_text().splitlines()
    entries = [json.loads(each) for each in log_lines if message_id in each]
    assert [each["outcome"] for each in entries] == ["unchanged"]


def build_request(secret, message=b"From: erin@c.test\n"):
    fields = [secret, b"inbound/1:", ERIN.encode(), BOB.encode(), b"2", message, b"", b""]
    return b"XPRECHECK\r\n" + b",".join(map(b64encode, fields)) + b"\r\nQUIT\r\n"


@pytest.mark.parametrize(
    ("request_bytes", "reply"),
    [
        (build_request(b"x" * 40), b"535 "),
        (build_request(b""), b"535 "),
        (b"XPRECHECK\r\nnot base64\r\nQUIT\r\n", b"450 "),
    ],
    ids=["wrong secret", "no secret", "malformed"],
)
def test_a_request_needs_the_lmtp_secret(sandbox, request_bytes, reply):
    with socket.create_connection(sandbox.home.lmtp, 30) as client, client.makefile("rb") as reader:
        client.sendall(request_bytes)
        assert reader.readlines()[1].startswith(reply)


@contextmanager
def replace_gateway(sandbox, build_reply):
    """Answer prechecks with `build_reply(queue_id)`, or stay silent if that is None."""
    finished = threading.Event()

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"421 Not a gateway\r\n")
            if self.rfile.readline() == b"XPRECHECK\r\n":
                auth_parameter = b64decode(self.rfile.readline().split(b",")[1]).decode()
                if reply := build_reply(re.split("[/:]", auth_parameter)[1]):
                    self.wfile.write(reply.encode() + b"\r\n")
                else:
                    finished.wait()

    class Server(socketserver.ThreadingTCPServer):
        allow_reuse_address = True

    sandbox.gateways["a.test"].stop()
    try:
        with Server(tuple(sandbox.home.lmtp), Handler) as server:
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            try:
                yield
            finally:
                finished.set()
                server.shutdown()
    finally:
        sandbox.gateways["a.test"].start()


def test_a_forged_approval_or_a_silent_gateway_leaves_mail_in_the_queue(sandbox):
    approval = Approval(RelayPermission.ANYWHERE, "", (), (), b"")
    lmtp_secret, reinject_secret = (
        (sandbox.home.directory / f"{name}.secret").read_text().strip()
        for name in ("lmtp", "reinject")
    )
    builders = [
        lambda queue_id: approval.format_reply(queue_id, lmtp_secret),
        lambda _queue_id: approval.format_reply("another-message", reinject_secret),
        lambda _queue_id: "250 2.0.0 unchanged:${,!",
        lambda _queue_id: None,
    ]
    message_count = 0
    message = build_sealed_message(sandbox) + SECRET_BODY + b"\r\n"
    with replace_gateway(sandbox, lambda queue_id: builders and builders.pop()(queue_id)):
        while builders:  # under load, Exim may time out before a request arrives
            assert sandbox.submit_message(ALICE, [FAY], [message])[FAY].code == 250
            message_count += 1
            assert message_count < 30
    delivered = read_inbox(sandbox, FAY)
    assert len(delivered) == message_count
    assert not any(map(contains_secret, delivered))
