import email
import email.policy
import io
import re
import subprocess
from contextlib import contextmanager
from functools import cache

from support.programs import require_program
from twinseal.access_code import AccessCode
from twinseal.container.stanzas import Recipient
from twinseal.opening import open_message
from twinseal.sealing import seal_message
from twinseal_sandbox.drivers.chromium import ReaderDriver, launch_chromium
from twinseal_sandbox.drivers.thunderbird.desktop import ADDON_DIRECTORY

READER_URL = "https://keys.a.test/read"


@cache
def build_reader():
    require_program("npm")
    subprocess.run(["make", "--silent", "-C", ADDON_DIRECTORY, "xpi"], check=True)


def launch_browser():
    return launch_chromium(require_program("chromium"))


@contextmanager
def visit_reader(context, url):
    """Yield a reader driver for `url`, then assert that the page raised no uncaught error."""
    errors = []
    with context.new_page() as page:
        page.on("pageerror", errors.append)
        yield ReaderDriver(page, url)
    assert not errors


def seal_with_code(code, message, signer):
    sealed = io.BytesIO()
    seal_message(io.BytesIO(message), sealed, signer, [Recipient.of(code)], reader=READER_URL)
    return sealed.getvalue()


def open_with_code(code, sealed):
    plain = io.BytesIO()
    open_message(io.BytesIO(sealed), plain, [AccessCode.parse(code)])
    return plain.getvalue()


def get_body_text(mail):
    return email.message_from_bytes(mail, policy=email.policy.default).get_body().get_content()


def find_access_codes(text):
    return re.findall(r"\b\w{4}(?:-\w{4}){5}\b", text)


def find_reader_link(sealed):
    (link,) = set(re.findall(r"https://\S+", get_body_text(sealed)))
    return link
