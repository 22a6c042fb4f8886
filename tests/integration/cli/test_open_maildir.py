"""`twinseal open` on a concurrently modified Maildir, and on forwarded mail."""

import base64
import quopri
import random
import signal
import subprocess
from pathlib import Path

import pytest

from support.mail import build_sample_message, generate_base64_lines, seal_bytes
from support.programs import run_expecting_error, run_twinseal
from support.sandbox import wait_until
from twinseal.mail.maildir import list_message_files
from twinseal_cli.opening import maildir, stored
from twinseal_cli.opening.credentials import Credentials
from twinseal_cli.opening.options import KeyOptions
from twinseal_sandbox.programs import TWINSEAL

OPEN = ("open", "--key", "bob.key", "--trust", "alice.key.pub")
OPEN_MAILDIR = (*OPEN, "-o", "out", "mail")


@pytest.fixture
def deliver_message(alice, bob):
    def write_message(name, recipient=bob, body=b""):
        message = build_sample_message(body=name.encode() + b"\r\n" + body)
        path = Path("mail", name)
        for directory in ("cur", "new", "tmp"):
            path.parent.with_name(directory).mkdir(parents=True, exist_ok=True)
        path.write_bytes(seal_bytes(message, alice, recipient))
        return message

    return write_message


def read_copies():
    return sorted(path.read_bytes() for path in list_message_files(Path("out")))


def test_open_maildir_handles_changes_between_listing_and_copying(deliver_message, monkeypatch):
    expected = [deliver_message(f"new/{index},S=9") for index in range(5)]
    open_to_spool = stored.open_to_spool

    def change_maildir_and_open(*arguments):
        if Path("mail/new/0,S=9").exists():
            Path("mail/new/0,S=9").rename("mail/cur/0,S=9:2,S")  # the one being copied
            Path("mail/new/1,S=9").rename("mail/cur/1,S=9:2,S")
            Path("mail/new/2,S=9").unlink()
            expected[2] = deliver_message(".Archive/new/5")
            Path("mail/new/3,S=9").rename("mail/.Archive/cur/moved:2,")
        elif Path("mail/cur/0,S=9:2,S").exists():
            Path("mail/cur/0,S=9:2,S").rename("mail/.Archive/cur/copied-then-moved:2,S")
        return open_to_spool(*arguments)

    monkeypatch.setattr(stored, "open_to_spool", change_maildir_and_open)
    credentials = Credentials(KeyOptions([Path("bob.key")], None, [Path("alice.key.pub")]))
    assert maildir.open_maildir(Path("mail"), Path("out"), credentials) == 0
    assert read_copies() == sorted(expected)
    assert Path("out/.Archive/cur/copied-then-moved:2,S").read_bytes() == expected[0]


def test_open_maildir_resumes_after_sigkill_while_flags_change(deliver_message):
    expected = sorted(
        deliver_message(f"new/{n}", body=generate_base64_lines(50_000, seed=n)) for n in range(300)
    )
    with subprocess.Popen([*TWINSEAL, *OPEN_MAILDIR]) as process:
        wait_until(lambda: len(list(Path("out").glob("new/*"))) > 10)
        process.send_signal(signal.SIGKILL)
    assert set(read_copies()) < set(expected)

    paths, generator = list_message_files(Path("mail")), random.Random(0)
    with subprocess.Popen([*TWINSEAL, *OPEN_MAILDIR], stderr=subprocess.PIPE) as process:
        while process.poll() is None:
            path = paths[index := generator.randrange(len(paths))]
            name = f"{path.name.partition(':')[0]}:2,{generator.choice('DFRS')}"
            paths[index] = path.rename(Path("mail/cur", name))
        assert (process.returncode, process.stderr.read()) == (0, b"300 verified\n")
    assert read_copies() == expected


def test_open_maildir_rerun_adds_repairs_and_retries_messages(deliver_message, alice):
    expected = [
        deliver_message("new/1"),
        deliver_message("new/2"),
        deliver_message("new/3", recipient=alice),
    ]
    assert run_twinseal(*OPEN_MAILDIR, expect=1).stderr.endswith("2 verified, 1 failed\n")
    Path("out/new/1").rename("out/cur/1:2,S")
    run_twinseal("open", "--key", "alice.key", "-o", "out", "mail")
    assert read_copies() == sorted(expected)

    Path("out/new/2").write_bytes(b"")  # simulates truncation by a power failure
    with Path("out/twinseal-open.jsonl").open("a") as journal:
        journal.write('{"source_na')
    expected.append(deliver_message("new/4"))
    for _ in range(2):
        assert run_twinseal(*OPEN_MAILDIR).stderr == "4 verified\n"
        assert read_copies() == sorted(expected)


def test_open_maildir_rejects_an_unrelated_output_directory(deliver_message):
    deliver_message("new/1")
    Path("documents").mkdir()
    Path("documents/notes").touch()
    assert "never overwritten" in run_expecting_error(*OPEN, "-o", "documents", "mail")
    run_twinseal(*OPEN_MAILDIR)
    Path("mail").rename("other")
    assert "another Maildir" in run_expecting_error(*OPEN, "-o", "out", "other")


def build_forward(*messages, content_type=b"message/rfc822", encoding=b"7bit"):
    encode = {b"base64": base64.encodebytes, b"quoted-printable": quopri.encodestring}
    boundary = b"forward%d" % sum(map(len, messages))
    parts = [b"Content-Type: text/plain\r\n\r\nSee the attachment."] + [
        b"Content-Type: %s\r\nContent-Transfer-Encoding: %s\r\n\r\n%s"
        % (content_type, encoding, encode.get(encoding, bytes)(message))
        for message in messages
    ]
    return (
        b"From: erin@c.test\r\nContent-Type: multipart/mixed; boundary=%s\r\n\r\n" % boundary
        + b"".join(b"--%s\r\n%s\r\n" % (boundary, part) for part in parts)
        + b"--%s--\r\n" % boundary
    )


@pytest.mark.parametrize(
    ("content_type", "encoding", "depth"),
    [
        (b"message/rfc822", b"7bit", 1),
        (b"message/rfc822", b"8bit", 3),
        (b"application/octet-stream", b"base64", 1),
        (b'text/plain; name="Sealed message.EML"', b"quoted-printable", 1),
    ],
)
def test_open_extracts_a_forwarded_sealed_message(alice, bob, content_type, encoding, depth):
    original = build_sample_message(body=generate_base64_lines(5_000_000))
    message = seal_bytes(original, alice, bob)
    for _ in range(depth):
        message = build_forward(message, content_type=content_type, encoding=encoding)
    Path("forward.eml").write_bytes(message)
    for result in (run_twinseal(*OPEN, "forward.eml"), run_twinseal(*OPEN, stdin=message)):
        assert result.stdout == original
        assert "of that attachment alone" in result.stderr
        assert "Verified" in result.stderr


def test_open_reports_why_a_forward_cannot_be_opened(alice, bob, deliver_message):
    sealed = seal_bytes(build_sample_message(), alice, bob)
    foreign = seal_bytes(build_sample_message(), bob, alice)
    assert "none of its attached" in run_expecting_error(
        *OPEN, stdin=build_forward(foreign, foreign)
    )
    assert "not sealed mail" in run_expecting_error(
        *OPEN, stdin=build_forward(build_sample_message())
    )
    assert "another of your keys" in run_expecting_error(*OPEN, stdin=build_forward(foreign))
    deliver_message("new/1")
    Path("mail/new/2").write_bytes(build_forward(sealed, foreign))
    stderr = run_twinseal(*OPEN_MAILDIR, expect=3).stderr
    assert "new/2: Nested message 2: Still encrypted: the message is not sealed to" in stderr
    assert build_sample_message() in Path("out/new/2").read_bytes()
