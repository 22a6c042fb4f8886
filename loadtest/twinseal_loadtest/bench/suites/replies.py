"""The reader suite's measurement of replies."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from twinseal.access_code import AccessCode
from twinseal.container.stanzas import Recipient
from twinseal.directory.client import DirectoryClient
from twinseal.directory.owner import sign_request
from twinseal.directory.replies import GRANT_ACTION
from twinseal.keys.secret import SecretKey
from twinseal.sealing import seal_message
from twinseal_loadtest.bench.harness.results import Measurement, SuiteOptions
from twinseal_sandbox import samples
from twinseal_sandbox.samples import MB

if TYPE_CHECKING:
    from twinseal_sandbox.drivers.chromium import ReaderDriver

_MAX_RUNS = 10  # for each of two sizes: a code may send 20 replies an hour
_TIMED_REPLY = """async () => {
  const getElement = (id) => document.getElementById(id), start = performance.now();
  getElement("reply-send").click();
  while (getElement("reply-sent").hidden) {
    const problem = getElement("reply-problem").textContent;
    if (problem) throw Error(problem);
    await new Promise(requestAnimationFrame);
  }
  return (performance.now() - start) / 1000;
}"""


def seal_html(path: Path, html: str, signer: SecretKey, code: AccessCode, url: str) -> Path:
    message = f"From: {signer.public.name}\nContent-Type: text/html; charset=utf-8\n\n{html}"
    with path.open("wb") as target:
        seal_message(io.BytesIO(message.encode()), target, signer, [Recipient.of(code)], reader=url)
    return path


def measure_replies(
    options: SuiteOptions, directory: DirectoryClient, key: SecretKey, driver: ReaderDriver
) -> Iterator[Measurement]:
    """From the click on Send until the page says that the mail server has the reply."""
    code, page = AccessCode.generate(), driver.page
    check = sign_request(key, "code-check", handles=[code.handle])
    grant = sign_request(key, GRANT_ACTION, holders={code.handle: "erin@c.test"}, addresses=[])
    directory.transport.post_update("/v1/codes/checks", check)
    directory.transport.post_update("/v1/replies/grants", grant)
    original = seal_html(options.directory / "original.eml", "Hello", key, code, driver.url)
    driver.open_message(original, code.text)
    for megabytes in (2, 20):
        blocks = samples.generate_random_blocks(options.scale_size(megabytes * MB))
        attachment = samples.save_blocks(blocks, options.directory / "attachment.bin")
        seconds = []
        for _ in range(min(options.runs, _MAX_RUNS)):
            page.click("#reply")
            page.wait_for_selector("#reply-text:focus")
            page.set_input_files("#reply-files", attachment)
            seconds.append(page.evaluate(_TIMED_REPLY))
        name = f"reader, reply with {megabytes} MB, slowest"
        yield Measurement(name, max(seconds), "s", seconds={"fastest": seconds})
