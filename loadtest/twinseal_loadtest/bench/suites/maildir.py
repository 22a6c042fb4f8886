"""`twinseal open` and `twinseal search` on a sealed Maildir, as whole commands."""

import io
import random
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from twinseal.container.stanzas import Recipient
from twinseal.keys.files import load_keyring
from twinseal.keys.secret import SecretKey
from twinseal.mail.compose import Attachment, compose_message
from twinseal.mail.maildir import list_message_paths
from twinseal.sealing import seal_message
from twinseal_loadtest.bench.harness.results import (
    Measurement,
    SuiteOptions,
    compute_time_ratio,
    create_upper_bound,
    time_call,
    time_implementations,
)
from twinseal_loadtest.bench.peers.contenders import AUTHOR, Command, ensure_key_file, run_pipeline
from twinseal_sandbox.errors import SandboxError
from twinseal_sandbox.programs import TWINSEAL

_MESSAGE_COUNTS = (1000, 10_000)
_BASELINE_TARGET = create_upper_bound(0.5)
_MATCH_INTERVAL = 10  # every Nth message has the phrase and the partner's address
_PHRASE, _PARTNER = "project zebra", "teller@bank.test"
_ATTACHMENT_SHARE, _MAX_ATTACHMENT_BYTES = 0.1, 200_000


def measure_maildir(options: SuiteOptions) -> Iterator[Measurement]:
    key_path = ensure_key_file(options.directory)
    maildir, output = options.directory / "maildir", options.directory / "maildir-output"

    def time_command(
        name: str, arguments: list[str], expected_count: int, program: Command = TWINSEAL
    ) -> float:
        command: Command = [*program, name, "--key", key_path, maildir, "-o", output, *arguments]
        seconds = time_call(lambda: run_pipeline(command))
        if len(list_message_paths(output) or list(output.glob("*.eml"))) != expected_count:
            raise SandboxError(f"twinseal {name} did not write {expected_count} messages")
        shutil.rmtree(output)
        return seconds

    for nominal_count in _MESSAGE_COUNTS:
        count = options.scale_size(nominal_count)
        write_maildir(maildir, load_keyring(key_path).current, count)
        match_count = count // _MATCH_INTERVAL
        for label, timed_run in {
            "open": partial(time_command, "open", [], count),
            "search by address": partial(time_command, "search", ["--to", _PARTNER], match_count),
            "search by text": partial(time_command, "search", ["--text", _PHRASE], match_count),
        }.items():
            contenders = {"Twinseal": timed_run}
            if options.baseline and label == "open":  # version 0.1 cannot search
                contenders["baseline"] = partial(timed_run, program=[options.baseline])
            seconds = time_implementations(contenders, options.runs)
            name, own_seconds = f"{label}, {nominal_count:,} messages", seconds["Twinseal"]
            rate = count / min(own_seconds)
            yield Measurement(name, rate, "a second", None, {"Twinseal": own_seconds})
            if "baseline" in seconds:
                target = _BASELINE_TARGET if nominal_count == _MESSAGE_COUNTS[-1] else None
                yield compute_time_ratio(f"{name}, to baseline", seconds, target, by_median=True)
        shutil.rmtree(maildir)


def write_maildir(maildir: Path, key: SecretKey, count: int) -> None:
    """Each message has up to 6 KB of text, and one in ten has a binary attachment."""
    (maildir / "cur").mkdir(parents=True)
    generator = random.Random(0)
    words = [generator.randbytes(generator.randrange(1, 5)).hex() for _ in range(5000)]
    for index in range(count):
        is_match = index % _MATCH_INTERVAL == 0
        lines = [" ".join(generator.choices(words, k=10)) for _ in range(generator.randrange(100))]
        text = "\n".join([*lines, _PHRASE * is_match])
        attachments = []
        if generator.random() < _ATTACHMENT_SHARE:
            content = generator.randbytes(generator.randrange(_MAX_ATTACHMENT_BYTES))
            attachments.append(Attachment("scan.jpg", [content]))
        to = [_PARTNER if is_match else AUTHOR]
        message = b"".join(compose_message(AUTHOR, to, f"Lot {index}", text, attachments))
        with (maildir / "cur" / f"{index}:2,S").open("wb") as file:
            seal_message(io.BytesIO(message), file, key, [Recipient.of(key.public)])
