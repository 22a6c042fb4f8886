"""Configures Thunderbird for a sandbox user, with the policy that `twinseal init` writes."""

import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from twinseal_keyserver.web.addon import BUILT_ADDON
from twinseal_sandbox.drivers.thunderbird.profile import (
    MailAccount,
    Prefs,
    create_private_installation,
    find_thunderbird,
)
from twinseal_sandbox.drivers.thunderbird.session import BRIDGE_ID
from twinseal_sandbox.drivers.thunderbird.user import ThunderbirdDriver
from twinseal_sandbox.errors import SandboxError

if TYPE_CHECKING:
    from twinseal_sandbox.sandbox import Sandbox

ADDON_DIRECTORY = Path(__file__).parents[4] / "thunderbird-addon"
XPI = Path(os.environ.get("TWINSEAL_XPI", BUILT_ADDON)).absolute()
BRIDGE_XPI = XPI.with_name("twinseal-bridge.xpi")
JIT = "javascript.options.baselinejit"


def format_jit_label(jit: bool) -> str:
    return "JIT on" if jit else "Debian's default"


def build_mail_account(sandbox: Sandbox, address: str) -> MailAccount:
    if not sandbox.imap:
        raise SandboxError("Dovecot is missing")
    password = sandbox.users[address].password
    return MailAccount(address, password, sandbox.imap, sandbox.home.submission)


def keep_only_certificate_policy(policies: dict[str, Any]) -> None:
    for name in policies.keys() - {"Certificates"}:
        del policies[name]


def create_thunderbird_driver(
    sandbox: Sandbox,
    account: MailAccount,
    directory: Path,
    prefs: Prefs,
    change_policies: Callable[[dict[str, Any]], object] = len,
    display: str = "",
    *,
    bridge: bool = False,
) -> ThunderbirdDriver:
    """Return an unstarted driver. Its policy installs the add-on, and the bridge if `bridge`."""
    if not (installation := find_thunderbird()):
        raise SandboxError("Thunderbird is missing")
    site = sandbox.home
    for name, xpi in (("twinseal.xpi", XPI), (BRIDGE_XPI.name, BRIDGE_XPI)):
        if xpi.exists() and not (site.directory / name).exists():
            shutil.copy(xpi, site.directory / name)
    policy = json.loads(
        site.render_template("policies.json", fingerprint=sandbox.get_pin().fingerprint)
    )
    extensions = policy["policies"]["ExtensionSettings"]
    if bridge:
        extensions.setdefault(
            BRIDGE_ID, {"installation_mode": "force_installed", "install_url": BRIDGE_XPI.as_uri()}
        )
    else:
        extensions.pop(BRIDGE_ID, None)
    change_policies(policy["policies"])
    program = create_private_installation(
        installation, directory / "program", json.dumps(policy), sandbox.ca
    )
    return ThunderbirdDriver(program, directory, account, prefs, display)


def import_user_keys(sandbox: Sandbox, person: ThunderbirdDriver) -> None:
    """Import the user's sandbox key file through the first-run settings page."""
    key = sandbox.users[person.account.address].key
    if not key:
        raise SandboxError(f"{person.account.address} has no key")
    person.restore_backup(key)
    person.wait_for_text("settings", "Ready.", timeout=120)  # Thunderbird is still starting
