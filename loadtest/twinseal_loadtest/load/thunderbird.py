"""Thunderbird with the add-on as sender and reader, with one instance per account."""

import json
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Self

from twinseal_gateway.model import Reply
from twinseal_loadtest.load.messages import SyntheticMessage
from twinseal_loadtest.load.sender import SendResult
from twinseal_loadtest.load.target import Account, Target
from twinseal_loadtest.load.tracking_id import TrackingId
from twinseal_sandbox import samples
from twinseal_sandbox.drivers.thunderbird.desktop import JIT, XPI
from twinseal_sandbox.drivers.thunderbird.profile import (
    MailAccount,
    Prefs,
    create_private_installation,
    find_thunderbird,
)
from twinseal_sandbox.drivers.thunderbird.session import ADDON_ID, poll_until
from twinseal_sandbox.drivers.thunderbird.user import ThunderbirdDriver
from twinseal_sandbox.errors import SandboxError

_TIMEOUT_SECONDS = 600
_ATTACHMENT_NAME = (
    "figures.bin"  # Thunderbird rewrites the line endings of files that it detects as text
)
_PREFS: Prefs = {
    JIT: True,
    "mail.identity.id1.fcc": False,
    "mail.identity.id1.draft_folder": "mailbox://nobody@Local%20Folders/Drafts",
    "mail.server.server1.offline_download": False,  # do not store messages on disk
}
_HAS_BUTTON = "return !!document.querySelector(`button[name=${args[0]}]`)"


def check_installed() -> Path:
    program = find_thunderbird()
    requirements = {
        "Thunderbird": program,
        "marionette-driver (pip install marionette-driver)": find_spec("marionette_driver"),
        "the add-on (make addon, or set TWINSEAL_XPI)": XPI.exists(),
    }
    if (missing := [name for name, found in requirements.items() if not found]) or not program:
        raise SandboxError(f"--client thunderbird needs {' and '.join(missing)}")
    return program


class ThunderbirdPool:
    """Starts each account's Thunderbird on first use, and serializes access to it."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._running: dict[str, tuple[ThunderbirdDriver, ExitStack]] = {}
        self._locks = defaultdict[str, threading.Lock](threading.Lock)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def close(self) -> None:
        while self._running:
            self._running.popitem()[1][1].close()

    def send_message(
        self, author: Account, to: Sequence[str], message: SyntheticMessage, tracking_id: TrackingId
    ) -> SendResult:
        with self._acquire_client(author) as client:
            file = samples.save_blocks(message.blocks(), client.directory / _ATTACHMENT_NAME)
            client.set_pref("mail.identity.id1.FQDN", str(tracking_id))
            client.compose_native_message(", ".join(to), samples.SUBJECT, [file])
            client.run_menu_command("cmd_sendNow")
            while (
                poll_until(lambda: _get_send_state(client), "the send", _TIMEOUT_SECONDS) == "asks"
            ):
                if not client.run_in_page("dialog", _HAS_BUTTON, "sendAnyway"):
                    raise SandboxError(" ".join(client.get_page_text("dialog").split()))
                client.answer_dialog("sendAnyway")
            sent = SendResult(dict.fromkeys(to, Reply(250, "OK")), samples.compute_digest(file))
            file.unlink()
            return sent

    def read_message(self, account: Account, message_id: str) -> tuple[bool, str]:
        """Return (True, attachment digest) if the message is verified, else (False, reason)."""
        try:
            with self._acquire_client(account) as client:
                display = client.read_message("INBOX", message_id, _TIMEOUT_SECONDS)
                if not display["verdict"].startswith("Verified"):
                    return False, f"Thunderbird says: {display['verdict']}"
                client.run_in_background("await messenger.downloads.erase({})")
                client.click_attachment_button(_ATTACHMENT_NAME, "save")
                saved = client.wait_for_download(_ATTACHMENT_NAME, _TIMEOUT_SECONDS)
                digest = samples.compute_digest(saved)
                saved.unlink()
                return True, digest
        except SandboxError as error:
            return False, str(error)

    @contextmanager
    def _acquire_client(self, account: Account) -> Iterator[ThunderbirdDriver]:
        with self._locks[account.address]:
            if account.address not in self._running:
                with ExitStack() as stack:
                    self._running[account.address] = (
                        self._start_client(account, stack),
                        stack.pop_all(),
                    )
            try:
                yield self._running[account.address][0]
            except SandboxError:  # discard the instance: its UI state would block the next message
                self._running.pop(account.address)[1].close()
                raise

    def _start_client(self, account: Account, stack: ExitStack) -> ThunderbirdDriver:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="twinseal-desk-")))
        target, server = self._target, self._target.keyserver
        settings = {"keyServer": server.url, "directoryFingerprint": server.fingerprint}
        settings_for_tests = {"timings": True, "allowBaselineSchemes": True}
        policies = {
            "Certificates": {"Install": ["twinseal-ca.crt"] if server.ca_file else []},
            "ExtensionSettings": {
                ADDON_ID: {"installation_mode": "force_installed", "install_url": XPI.as_uri()}
            },
            "3rdparty": {"Extensions": {ADDON_ID: settings | settings_for_tests}},
        }
        policy = json.dumps({"policies": policies})
        program = create_private_installation(
            check_installed(), directory / "program", policy, server.ca_file
        )
        mail = MailAccount(
            account.address, account.password, target.imap, target.submission, login=account.login
        )
        prefs = {**_PREFS, **({"mail.server.server1.socketType": 3} if target.has_imaps else {})}
        client = stack.enter_context(ThunderbirdDriver(program, directory, mail, prefs))
        client.set_script_timeout(_TIMEOUT_SECONDS)
        client.restore_backup(account.key)
        client.wait_for_text("settings", "Ready.")
        return client


def _get_send_state(client: ThunderbirdDriver) -> str:
    return "asks" if client.get_page_text("dialog") else "" if client.is_composing() else "sent"
