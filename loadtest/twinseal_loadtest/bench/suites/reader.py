"""The browser reader in real Chromium: its size, large attachments, slow HTML and replies."""

import hashlib
import ssl
import urllib.request
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from twinseal.access_code import AccessCode
from twinseal.container.stanzas import Recipient
from twinseal.directory.client import DirectoryClient
from twinseal.io.streams import BlockReader, read_blocks
from twinseal.keys.files import load_keyring
from twinseal.keys.secret import SecretKey
from twinseal.mail.headers import Headers
from twinseal.mail.outer import find_container
from twinseal.sealing import write_sealed
from twinseal_keyserver.web.reader import BUILT_PAGE
from twinseal_loadtest.bench.harness.results import (
    Measurement,
    SuiteOptions,
    create_lower_bound,
    create_upper_bound,
)
from twinseal_loadtest.bench.suites.replies import measure_replies, seal_html
from twinseal_loadtest.bench.suites.slow_html import build_slow_documents
from twinseal_sandbox import samples
from twinseal_sandbox.errors import SandboxError
from twinseal_sandbox.programs import find_program
from twinseal_sandbox.samples import MB
from twinseal_sandbox.sandbox import Sandbox

if TYPE_CHECKING:
    from twinseal_sandbox.drivers.chromium import ReaderDriver

_ALICE = "alice@a.test"
_TIMEOUT_SECONDS = 300
# From the click to the first frame with the verdict. A frozen tab shows as a gap between frames.
_TIMED_OPEN = """async () => {
  const bar = document.getElementById("progress"), seen = new Set();
  const start = performance.now();
  let last = start, pause = 0;
  document.querySelector("button[type=submit]").click();
  for (let done = false; !done; ) {
    done = !document.getElementById("form").dataset.busy;
    await new Promise(requestAnimationFrame);
    pause = Math.max(pause, performance.now() - last);
    last = performance.now();
    if (bar.checkVisibility() && bar.position > 0) seen.add(Math.floor(100 * bar.position));
  }
  return { seconds: (last - start) / 1000, pause, steps: seen.size };
}"""


def find_chromium() -> Path | None:
    return find_program("chromium", "chromium-browser", "google-chrome")


def list_missing_requirements() -> list[str]:
    requirements = {
        "Chromium": find_chromium(),
        "playwright (pip install playwright)": find_spec("playwright"),
        "the reader (make addon)": BUILT_PAGE.exists(),
    }
    return [name for name, found in requirements.items() if not found]


def measure_reader(options: SuiteOptions) -> Iterator[Measurement]:
    if (missing := list_missing_requirements()) or not (program := find_chromium()):
        yield Measurement("reader", None, "s", note=f"missing: {', '.join(missing)}")
        return
    from twinseal_sandbox.drivers.chromium import ReaderDriver, launch_chromium

    with (
        Sandbox(options.directory / "reader", use_exim=False, use_dovecot=False) as sandbox,
        launch_chromium(program) as browser,
    ):
        url, code = f"{sandbox.get_pin().url}/read", AccessCode.generate()
        yield Measurement(
            "reader, page as sent",
            _measure_transfer_bytes(url, sandbox.ca) / 1000,
            "KB",
            create_upper_bound(150),
        )
        for megabytes in (25, 500):
            size = options.scale_size(megabytes * MB)
            for file in _create_sealed_files(sandbox, options.directory, [size], code, url):
                runs = []
                for number in range(options.runs):
                    with browser.new_page() as page:
                        runs.append(_time_open(driver := ReaderDriver(page, url), file, code))
                        if number == 0:
                            check_attachment(driver, size)
                file.unlink()
                yield from _summarize_runs(
                    f"reader, {megabytes} MB in {file.suffix}", megabytes, runs
                )
        seconds: dict[str, list[float]] = {}
        for count in (options.scale_size(300), 10 * options.scale_size(300)):
            file, _ = _create_sealed_files(sandbox, options.directory, [12_000] * count, code, url)
            for _ in range(options.runs):
                with browser.new_page() as page:
                    run = _time_open(ReaderDriver(page, url), file, code)
                seconds.setdefault(f"{count:,}", []).append(run["seconds"])
        small_seconds, large_seconds = map(min, seconds.values())
        yield Measurement(
            "reader, attachments",
            large_seconds / small_seconds,
            "x the time",
            create_upper_bound(10),
            seconds,
        )
        key_file = sandbox.users[_ALICE].key
        assert key_file
        key, driver = load_keyring(key_file).current, ReaderDriver(browser.new_page(), url)
        yield _measure_slow_html(options, key, driver)
        yield from measure_replies(options, DirectoryClient(sandbox.get_pin()), key, driver)


def _measure_slow_html(options: SuiteOptions, key: SecretKey, driver: ReaderDriver) -> Measurement:
    code, seconds = AccessCode.generate(), {}
    for name, html in list(build_slow_documents().items())[: 1 if options.quick else None]:
        file = seal_html(options.directory / "slow.eml", html, key, code, driver.url)
        seconds[name] = [_time_open(driver, file, code)["pause"] / 1000]
    (longest,) = max(seconds.values())
    return Measurement("reader, slow HTML, pause", longest, "s", create_upper_bound(0.5), seconds)


def _summarize_runs(name: str, megabytes: int, runs: list[dict[str, Any]]) -> Iterator[Measurement]:
    """A recipient opens a message only once, so report the slowest run."""
    seconds = [run["seconds"] for run in runs]
    target = create_upper_bound(1) if megabytes == 25 else None
    yield Measurement(f"{name}, slowest", max(seconds), "s", target, {"fastest": seconds})
    if megabytes == 500:
        yield Measurement(
            f"{name}, pause", max(run["pause"] for run in runs), "ms", create_upper_bound(200)
        )
        yield Measurement(
            f"{name}, progress", min(run["steps"] for run in runs), "steps", create_lower_bound(20)
        )


def _measure_transfer_bytes(url: str, ca: Path) -> int:
    tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=ca))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), tls)
    with opener.open(urllib.request.Request(url, headers={"Accept-Encoding": "gzip"})) as page:
        return len(page.read())


def _create_sealed_files(
    sandbox: Sandbox, directory: Path, sizes: list[int], code: AccessCode, url: str
) -> tuple[Path, Path]:
    """Return the paths of the sealed attachment and of the complete message."""
    key_file, message_path = sandbox.users[_ALICE].key, directory / "message.eml"
    assert key_file
    signer, to = load_keyring(key_file).current, [Recipient.of(code)]
    message = BlockReader(samples.generate_attachment_message(_ALICE, ["erin@c.test"], sizes))
    with message_path.open("wb") as target:
        write_sealed(Headers.read(message), message, target.writelines, signer, to, reader=url)
    with message_path.open("rb") as source:
        container = find_container(read_blocks(source))[1]
        return samples.save_blocks(container, directory / "message.twinseal"), message_path


def _time_open(driver: ReaderDriver, file: Path, code: AccessCode) -> dict[str, Any]:
    driver.load_page()
    driver.fill_form(file, code.text)
    run: dict[str, Any] = driver.page.evaluate(_TIMED_OPEN)
    if not (verdict := driver.wait_for_outcome(_TIMEOUT_SECONDS)).startswith("Verified"):
        raise SandboxError(f"the reader did not verify {file.name}: {verdict}")
    return run


def check_attachment(driver: ReaderDriver, size: int) -> None:
    expected = hashlib.sha256()
    for block in samples.generate_random_blocks(size):
        expected.update(block)
    saved = driver.save_download("Save: figures-0.bin")
    if samples.compute_digest(saved) != expected.hexdigest():
        raise SandboxError("the attachment that the reader saved differs from the one sent")
    saved.unlink()
