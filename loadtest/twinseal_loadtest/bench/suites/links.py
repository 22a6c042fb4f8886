"""Large mail as a link, through Exim to Chromium, compared with mailing the same message."""

import re
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from twinseal import limits
from twinseal.access_code import AccessCode
from twinseal.io.streams import read_blocks
from twinseal_gateway.keys.resolver import KeyResolver
from twinseal_gateway.methods.access_code.store import AccessCodeStore
from twinseal_loadtest.bench.harness.results import (
    Measurement,
    SuiteOptions,
    compute_speedup,
    create_lower_bound,
    create_upper_bound,
    time_implementations,
)
from twinseal_loadtest.bench.suites.reader import (
    check_attachment,
    find_chromium,
    list_missing_requirements,
)
from twinseal_milter.settings import ServiceSettings
from twinseal_sandbox import samples
from twinseal_sandbox.errors import SandboxError
from twinseal_sandbox.layout import HOME
from twinseal_sandbox.programs import find_program
from twinseal_sandbox.samples import MB
from twinseal_sandbox.sandbox import Sandbox

if TYPE_CHECKING:
    from playwright.sync_api import BrowserContext

_ALICE, _LINKED, _MAILED = "alice@a.test", "erin@c.test", "fay@c.test"
_POLICY = f"""
[[rule]]
to = "{_MAILED}"
link = "never"

[[rule]]
without_key = "code"
link_bytes = 100_000
"""
_GIB = 1024 * limits.MIB
_TIMEOUT_SECONDS = 600
_MAX_MEMORY_GROWTH = create_upper_bound(1.1)


def measure_links(options: SuiteOptions) -> Iterator[Measurement]:
    missing = list_missing_requirements() + ([] if find_program("exim4", "exim") else ["Exim"])
    if missing or not (program := find_chromium()):
        yield Measurement("link", None, "s", note=f"missing: {', '.join(missing)}")
        return
    from twinseal_sandbox.drivers.chromium import launch_chromium

    directory, plain = options.directory / "links", options.directory / "plain.eml"
    with (
        # The default limit of 1 GiB counts the base64 of an attachment.
        Sandbox(
            directory, use_exim=True, use_dovecot=False, max_message_bytes=_GIB * 3 // 2
        ) as sandbox,
        launch_chromium(program) as browser,
    ):
        sandbox.add_user(_MAILED)
        sandbox.set_policy(_POLICY)
        size = options.scale_size(500 * MB)
        _write_message(plain, size)
        contenders = {
            "link": partial(_time_delivery, sandbox, plain, _LINKED),
            "mailed": partial(_time_delivery, sandbox, plain, _MAILED),
        }
        seconds = time_implementations(contenders, options.runs)
        yield compute_speedup("link against mailing, 500 MB", seconds, create_lower_bound(1.7))
        runs = [_time_open(sandbox, browser) for _ in range(options.runs)]
        # A recipient opens a message only once, so the slowest run counts.
        name = "link, click until open, 500 MB, slowest"
        yield Measurement(name, max(runs), "s", create_upper_bound(8), {"fastest": runs})

        daemons = {"gateway": sandbox.gateways[HOME], "key server": sandbox.keyservers[HOME]}
        peaks = {name: each.get_peak_memory_bytes() for name, each in daemons.items()}
        _write_message(plain, size := options.scale_size(_GIB))
        yield Measurement("link, 1 GiB, delivered", _time_delivery(sandbox, plain, _LINKED), "s")
        plain.unlink()
        open_seconds = _time_open(sandbox, browser, expected_size=size)
        yield Measurement("link, 1 GiB, click until open", open_seconds, "s", note="saved intact")
        for name, daemon in daemons.items():
            peak = daemon.get_peak_memory_bytes()
            yield Measurement(
                f"link, 1 GiB, memory of the {name}",
                peak / peaks[name],
                "x 500 MB's",
                _MAX_MEMORY_GROWTH,
                note=f"{peak / MB:.0f} MB",
            )


def _write_message(path: Path, size: int) -> None:
    message = samples.generate_attachment_message(_ALICE, [_LINKED, _MAILED], [size])
    samples.save_blocks(message, path)


def _time_delivery(sandbox: Sandbox, plain: Path, recipient: str) -> float:
    """From the start of the submission until the outside mailbox has the mail."""
    user = sandbox.users[recipient]
    for earlier in user.list_messages():
        earlier.unlink()
    start = time.perf_counter()
    with plain.open("rb") as source:
        sandbox.submit_message(_ALICE, [recipient], read_blocks(source))
    user.wait_for_mail(timeout=_TIMEOUT_SECONDS)
    seconds = time.perf_counter() - start
    sandbox.mtas[HOME].wait_until_idle()
    return seconds


def _get_access_code(sandbox: Sandbox) -> AccessCode:
    keys = KeyResolver(ServiceSettings.load(sandbox.home.directory / "gateway.toml"))
    return AccessCodeStore(keys, _ALICE).find_codes([_LINKED])[_LINKED].code


def _time_open(sandbox: Sandbox, browser: BrowserContext, expected_size: int = 0) -> float:
    """From following the latest link until the verdict shows, with the code typed at once."""
    from twinseal_sandbox.drivers.chromium import ReaderDriver

    (notice,) = sandbox.users[_LINKED].list_messages()
    (url,), code = re.findall(r"https://\S+", notice.read_text()), _get_access_code(sandbox)
    with browser.new_page() as page:
        driver, start = ReaderDriver(page, url), time.perf_counter()
        driver.load_page()
        page.fill("#code", code.text)
        page.press("#code", "Enter")
        if not (verdict := driver.wait_for_outcome(_TIMEOUT_SECONDS)).startswith("Verified"):
            raise SandboxError(f"the reader did not verify the link's message: {verdict}")
        seconds = time.perf_counter() - start
        if expected_size:
            check_attachment(driver, expected_size)
    return seconds
