"""Runs Thunderbird and evaluates JavaScript in it. The add-on has no test hooks."""

import json
import os
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import psutil

from twinseal_sandbox.drivers.thunderbird.profile import MailAccount, Prefs, write_profile
from twinseal_sandbox.errors import SandboxError
from twinseal_sandbox.polling import wait_until
from twinseal_sandbox.programs import Daemon, allocate_endpoint

ADDON_ID = "addon@twinseal"
BRIDGE_ID = "bridge@twinseal"
_SCRIPT_TIMEOUT_SECONDS, _SOCKET_TIMEOUT_SECONDS = 40, 900

_IN_CHROME = """
const [args, done] = [JSON.parse(arguments[0]), arguments[1]];
const { MailServices } = ChromeUtils.importESModule("resource:///modules/MailServices.sys.mjs");
const main = Services.wm.getMostRecentWindow("mail:3pane");
const composer = Services.wm.getMostRecentWindow("msgcompose");
const reader = main.document.getElementById("tabmail").currentAboutMessage;
const inside = (browser, body, values) => browser.browsingContext.currentWindowGlobal
  .getActor("MarionetteCommands").executeScript(
    `const args = JSON.parse(arguments[0]), messenger = window.messenger;
     return (async () => { ${body} })().then((value) => JSON.stringify(value ?? null));`,
    [JSON.stringify(values)], { timeout: 900000, sandboxName: null, newSandbox: true },
  ).then(JSON.parse);
(async () => { BODY })().then(
  (value) => done(JSON.stringify({ value })),
  (error) => done(JSON.stringify({ error: `${error}` })));
"""
_IN_BACKGROUND = """
const { extension } = WebExtensionPolicy.getByID(args[0]);
await extension.wakeupBackground();
const view = [...extension.views].find((one) => one.viewType == "background");
return inside(view.xulBrowser, args[1], args[2]);
"""
_IN_PAGE = """
const views = [...WebExtensionPolicy.getByID(args[0]).extension.views];
const view = views.findLast((one) => one.uri?.filePath == `/${args[1]}.html`);
return view?.xulBrowser?.browsingContext ? inside(view.xulBrowser, args[2], args[3]) : null;
"""
_LOG_IN = """
for (const origin of args[2]) {
  if ((await Services.logins.searchLoginsAsync({ origin })).length) continue;
  const login = Cc["@mozilla.org/login-manager/loginInfo;1"].createInstance(Ci.nsILoginInfo);
  login.init(origin, null, origin, args[0], args[1], "", "");
  await Services.logins.addLoginAsync(login);
}
"""
_SET_ENABLED = """
const { AddonManager } = ChromeUtils.importESModule("resource://gre/modules/AddonManager.sys.mjs");
const addon = await AddonManager.getAddonByID(args[0]);
await (args[1] ? addon.enable() : addon.disable());
"""
_GET_BRIDGE_STATUS = """
return messenger.runtime.sendMessage(args[0], window.JSON.parse('{"name": "getStatus"}'));
"""


class ScriptError(SandboxError):
    """A script threw an exception, or its page was unloaded."""


def poll_until[T](condition: Callable[[], T | None], description: str, timeout: float = 30) -> T:
    """Poll `condition`, retrying on `ScriptError`: a page can unload while a script runs."""
    return wait_until(
        condition, description, timeout, interval=0.04, max_interval=0.15, retry_on=(ScriptError,)
    )


class Session:
    """A context manager. Thunderbird is headless unless `display` names an X display."""

    def __init__(
        self, program: Path, directory: Path, account: MailAccount, prefs: Prefs, display: str = ""
    ) -> None:
        self.directory, self.account = directory, account
        self.downloads, self.temporary = directory / "downloads", directory / "tmp"
        self._endpoint = allocate_endpoint()
        for path in (self.downloads, self.temporary):
            path.mkdir(parents=True)
        session_prefs: Prefs = {
            "marionette.port": self._endpoint.port,
            "browser.download.useDownloadDir": True,
            "browser.download.folderList": 2,
            "browser.download.dir": str(self.downloads),
        }
        write_profile(directory / "profile", {**account.build_prefs(), **session_prefs, **prefs})
        environment = {
            "PATH": os.defpath,
            "HOME": str(directory),
            "TMPDIR": str(self.temporary),
            "LANG": "C.UTF-8",
            "MOZ_CRASHREPORTER_DISABLE": "1",
            "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1",
            **({"DISPLAY": display} if display else {"MOZ_HEADLESS": "1"}),
        }
        flags = ["--marionette", "--remote-allow-system-access", "--no-remote", "--profile"]
        command: list[str | Path] = [program, *flags, directory / "profile"]
        self.daemon = Daemon(
            command, self._endpoint, directory / "thunderbird.log", env=environment
        )
        self._marionette: Any = None

    def __enter__(self) -> Self:
        try:
            self._start_session()
        except BaseException:
            self.daemon.stop()
            raise
        return self

    def __exit__(self, *_error: object) -> None:
        self._marionette.client.close()
        self._marionette.session = None  # or its finaliser would talk to the closed socket
        self.daemon.stop()

    def restart(self) -> None:
        self.run_in_chrome(
            "main.setTimeout(() => Services.startup.quit(Ci.nsIAppStartup.eForceQuit), 50)"
        )
        process = psutil.Process(self.daemon.pid)
        wait_until(lambda: process.status() == psutil.STATUS_ZOMBIE, "Thunderbird to quit")
        self.__exit__()
        self._start_session()

    def _start_session(self) -> None:
        self.daemon.start()
        driver = import_module("marionette_driver.marionette")
        self._marionette = driver.Marionette(
            *self._endpoint, socket_timeout=_SOCKET_TIMEOUT_SECONDS
        )
        self._marionette.start_session({"unhandledPromptBehavior": "ignore"})
        self._marionette.set_context("chrome")
        self.set_script_timeout(_SCRIPT_TIMEOUT_SECONDS)
        self.run_in_chrome(_LOG_IN, self.account.user, self.account.password, self.account.origins)

    def set_script_timeout(self, timeout: float) -> None:
        """Set the timeout of each script, in seconds."""
        self._marionette.timeout.script = timeout

    def run_in_chrome(self, body: str, *args: object) -> Any:
        """Run `body` as an async function with chrome privileges; it receives `args`."""
        script = _IN_CHROME.replace("BODY", body)
        reply = self._marionette.execute_async_script(
            script, [json.dumps(args)], new_sandbox=False, sandbox="system"
        )
        outcome = json.loads(reply)
        if "error" in outcome:
            raise ScriptError(outcome["error"])
        return outcome.get("value")

    def run_in_background(self, body: str, *args: object, addon: str = ADDON_ID) -> Any:
        return self.run_in_chrome(_IN_BACKGROUND, addon, body, args)

    def run_in_page(self, name: str, body: str, *args: object) -> Any:
        """Run `body` in the add-on's newest page `name`. Return None if none is open."""
        return self.run_in_chrome(_IN_PAGE, ADDON_ID, name, body, args)

    def run_in_message_pane(self, body: str, *args: object) -> Any:
        script = "return inside(reader.getMessagePaneBrowser(), args[0], args[1])"
        return self.run_in_chrome(script, body, args)

    def install_addon(self, xpi: Path, *, temporary: bool = False) -> None:
        addons = import_module("marionette_driver.addons").Addons(self._marionette)
        addons.install(str(xpi), temp=temporary)

    def set_addon_enabled(self, addon: str, *, enabled: bool) -> None:
        """Enable or disable `addon` as the Add-ons Manager does."""
        self.run_in_chrome(_SET_ENABLED, addon, enabled)
        if enabled and addon == BRIDGE_ID:
            self.wait_for_bridge()

    def wait_for_bridge(self) -> None:
        """Wait until the bridge answers the main add-on. Raise if it installed no hooks."""
        status = poll_until(
            lambda: self.run_in_background(_GET_BRIDGE_STATUS, BRIDGE_ID), "the bridge", 60
        )
        if missing_hooks := status["value"]["missingHooks"]:
            raise SandboxError(f"the bridge does not support this Thunderbird: {missing_hooks}")

    def set_pref(self, name: str, value: str | int | bool) -> None:
        kind = {str: "String", int: "Int", bool: "Bool"}[type(value)]
        self.run_in_chrome(f"Services.prefs.set{kind}Pref(...args)", name, value)
