import gzip
import hashlib
import io

import pytest

from support.mail import build_sample_message, seal_bytes
from support.programs import run_expecting_error
from twinseal.config import ConfigError
from twinseal.container.stanzas import Recipient
from twinseal.errors import NotMailError
from twinseal.keys.public import Scheme
from twinseal_loadtest.load.messages import BodyDigest, generate_message, load_replay_messages
from twinseal_loadtest.load.scenario import Load, Scenario, Thresholds
from twinseal_loadtest.load.tracking_id import ReadMode, TrackingId, find_tracking_id

TRACKING_ID = TrackingId("0123456789ab", 5, ReadMode.COLD)
CLEAN = 'rate = 50\nduration = 20\nschemes = ["ecc", "hybrid"]\n[sizes]\n"4 KB" = 9\n"1 MB" = 1\n'


def load_scenario(tmp_path, content):
    (tmp_path / "s.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return Scenario.load(tmp_path / "s.toml")


def build_schedule(scenario):
    load = Load(scenario.schemes, [], 1, "gateway", "headless", Thresholds(), 1, scenario)
    return [
        (scheduled.due, scheduled.message.size, scheduled.scheme)
        for scheduled in load.build_schedule(load.schemes)
    ]


def test_schedule_is_seeded_and_matches_size_weights(tmp_path):
    schedule = build_schedule(load_scenario(tmp_path, CLEAN))
    assert (
        schedule
        == build_schedule(load_scenario(tmp_path, CLEAN))
        != build_schedule(load_scenario(tmp_path, "seed=1\n" + CLEAN))
    )
    due_times, sizes, schemes = zip(*schedule, strict=True)
    assert (len(schedule), list(due_times)) == (1000, sorted(due_times))
    assert 0 <= due_times[0] < 1 < 19 < due_times[-1] <= 20
    assert 70 < sizes.count(1_000_000) == 1000 - sizes.count(4000) < 130
    assert set(schemes) == {Scheme.ECC, Scheme.HYBRID}


def test_scenario_accepts_bom_crlf_case_and_whitespace(tmp_path):
    typed = CLEAN.replace("4 KB", " 4kb ").replace("ecc", "ECC ").replace("\n", "\r\n")
    assert load_scenario(tmp_path, typed.encode("utf-8-sig")) == load_scenario(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("4 KB", "4", "with its unit"),
        *(("4 KB", each, "no comma") for each in ("1,000 KB", "1,5 MB", "4-10 KB", "1 MB 5 KB")),
        ("4 KB", "4 parsecs", "unit"),
        ("4 KB", "1000 KB", "the same size twice"),
        ("rate = 50", "rate = 0", "rate: Input should be greater than 0"),
        ("rate = 50", "rate = 1e9", "past the limit of 200,000"),
        ("rate = 50", "rate = 50\nrecipients = 101", "less than or equal to 100"),
        ("rate = 50", "rate = 50\nconcurrency = 257", "less than or equal to 256"),
        ("1 MB", "11 GB", "less than or equal to 10000000000"),
        ("rate", "rates", "rates: this name is unknown"),
    ],
)
def test_invalid_scenario_error_names_cause(tmp_path, old, new, cause):
    with pytest.raises(ConfigError, match=cause):
        load_scenario(tmp_path, CLEAN.replace(old, new))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--sizes=10,big"], "give megabytes"),
        (["--sizes=10001"], "up to 10,000"),
        (["--schemes=des"], "rsa, ecc, hybrid"),
        (["--threshold=p42=1"], "there are deferred"),
        (["--client=thunderbird", "--seal-at=gateway"], "seals at the client"),
        (["--replay=."], "nothing to send"),
        (["--json=/nowhere/x.json"], "cannot write in /nowhere"),
    ],
)
def test_loadtest_rejects_invalid_options(tmp_path, arguments, cause):
    assert cause in run_expecting_error("loadtest", *arguments, expect=2, cwd=tmp_path)


def test_copy_limit_applies_without_scenario(tmp_path):
    sizes = ",".join(map(str, range(1, 52)))
    output = run_expecting_error("loadtest", "--sizes", sizes, "--runs=1000", cwd=tmp_path)
    assert "204,000 messages are past the limit of 200,000" in output
    Load(list(Scheme), range(50), 1000, "gateway", "headless", Thresholds(), 1)


def render_message(message):
    headers, body = message.build_message_for_recipients(
        "s@load.test", ["r@load.test"], TRACKING_ID
    )
    return headers, b"".join(body)


def test_replay_keeps_body_and_removes_addresses(tmp_path):
    fields = ("Cc", "Bcc", "Resent-To", "Reply-To", "Sender", "Disposition-Notification-To")
    extra = "".join(f"{name}: someone@outside.test\n" for name in fields).encode()
    original = (
        b"\xef\xbb\xbf"
        + extra
        + build_sample_message(body=b"one\r\ntwo\r\n").replace(b"\r\n", b"\n")
    )
    (tmp_path / "a.eml").write_bytes(original)
    ((headers, body),) = map(render_message, load_replay_messages(tmp_path))
    assert b"outside" not in headers.raw
    assert b"@a.test" not in headers.raw
    assert find_tracking_id(headers.get_values("message-id")[0]) == TRACKING_ID
    assert body == b"one\r\ntwo\r\n"


def test_replay_attaches_already_sealed_message(tmp_path, alice):
    (tmp_path / "a.eml").write_bytes(
        seal_bytes(build_sample_message(), alice, Recipient.of(alice.public))
    )
    ((_, body),) = map(render_message, load_replay_messages(tmp_path))
    assert b'filename="message.eml"' in body


def test_replay_ignores_false_mbox_and_symlink_cycle(tmp_path):
    (tmp_path / "note.txt").write_text("From the desk of the director\nHello\n")
    (tmp_path / "again").symlink_to(tmp_path)
    assert [(each.name, each.is_message) for each in load_replay_messages(tmp_path)] == [
        ("note.txt", False)
    ]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.eml", build_sample_message().decode().encode("utf-16"), "UTF-16"),
        ("a.eml", b"no mail at all", "not a mail message"),
        ("Inbox", b"\xef\xbb\xbfFrom x\n" + build_sample_message(), "byte order mark"),
        ("a.mbox", b"\nFrom x\n" + build_sample_message(), "starts with a From line"),
    ],
    ids=range(4),
)
def test_replay_error_names_invalid_file(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(NotMailError, match=f"{name}: .*{cause}"):
        load_replay_messages(tmp_path)


def test_replay_error_lists_every_invalid_message_with_its_cause(tmp_path):
    (directory := tmp_path / "Maildir/new").mkdir(parents=True)
    message = build_sample_message()
    for name, content in enumerate([b"", gzip.compress(message), message]):
        (directory / str(name)).write_bytes(content)
    (tmp_path / "old.mbox").write_bytes(b"From x\n" + message + b"\nFrom now on\nno.\n")
    with pytest.raises(NotMailError) as error:
        load_replay_messages(tmp_path)
    causes = ["0: it is empty", "1: it is compressed with gzip", '"From " line as ">From "']
    lines = sorted(str(error.value).splitlines())
    assert all(cause in line for cause, line in zip(causes, lines, strict=True))


def test_body_digest_is_independent_of_chunk_size():
    headers, body = render_message(generate_message(300, 1))
    digests = set()
    for size in (1, 2, 7, 10_000):
        source, digest = io.BytesIO(b"Received: x\r\n" * size + headers.raw + body), BodyDigest()
        digest.writelines(iter(lambda: source.read(size), b""))  # noqa: B023
        digests.add(digest.hexdigest())
    assert digests == {hashlib.sha256(body).hexdigest()}
