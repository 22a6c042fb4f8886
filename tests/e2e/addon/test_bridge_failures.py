"""With the bridge, a send that is cancelled or cannot be checked sends nothing."""

import pytest

from e2e.addon.harness import SECRET, dismiss_prompt, get_compose_details
from e2e.addon.invitations import send_invitation
from e2e.addon.outgoing import (
    IS_SPOOL_EMPTY,
    assert_nothing_sent,
    open_only_message,
    wait_until_editable,
)
from support.sandbox import BOB
from twinseal_sandbox.drivers.thunderbird.session import ADDON_ID, BRIDGE_ID, poll_until

pytestmark = pytest.mark.usefixtures("file_leak_check")

# Holds every encryption until `window.resumeSeal()`. The search index's may come before the send's.
PAUSE_SEAL = """
const { subtle } = window.crypto, { promise, resolve } = window.Promise.withResolvers();
window.resumeSeal = null;
subtle.encrypt = (...values) => {
  window.resumeSeal = () => resolve(delete subtle.encrypt);
  return promise.then(() => subtle.encrypt(...values));
};
"""
FIND_PROGRESS = """
const dialog = [...Services.wm.getEnumerator(null)]
  .find((one) => one.location.href.includes("sendProgress"))?.document.querySelector("dialog");
"""
HAS_PROGRESS = FIND_PROGRESS + "return !!dialog;"
CANCEL_PROGRESS = FIND_PROGRESS + 'dialog?.getButton("cancel").click(); return !!dialog;'
# The error dialog is modal, and may open before the Add-ons Manager has finished.
DISABLE_WITHOUT_WAITING = """
const { AddonManager } = ChromeUtils.importESModule("resource://gre/modules/AddonManager.sys.mjs");
const addon = await AddonManager.getAddonByID(args[0]);
main.setTimeout(() => addon.disable(), 50);
"""
SEND_DIRECTLY = """
const file = await IOUtils.getFile(args[0]);
const identity = MailServices.accounts.getIdentity("id1");
const to = MailServices.headerParser.parseEncodedHeaderW(args[1]);
return new Promise((resolve) => MailServices.outgoingServer.defaultServer.sendMailMessage(
  file, to, [], identity, identity.email, null, null, false, "<direct@a.test>",
  { onSendStart() {}, onSendStop: (uri, status, security, text) => resolve([status, text]) }));
"""


def send_until_paused(user, recipient):
    user.compose_message(to=[recipient], subject=SECRET, plainTextBody=SECRET)
    user.run_in_background(PAUSE_SEAL)
    user.run_menu_command("cmd_sendNow")
    # Only this shows that the bridge has the send: an earlier test may have left a spool.
    poll_until(lambda: user.run_in_chrome(HAS_PROGRESS), "the progress dialog")
    poll_until(lambda: not user.run_in_background(IS_SPOOL_EMPTY), "the seal's spool")
    poll_until(lambda: user.run_in_background("return !!window.resumeSeal"), "the seal")


def test_cancel_during_the_seal_sends_nothing(harness, bridged, colleague):
    send_until_paused(bridged, colleague)
    poll_until(lambda: bridged.run_in_chrome(CANCEL_PROGRESS), "the progress dialog")
    wait_until_editable(bridged)
    bridged.run_in_background("window.resumeSeal()")
    get_compose_details(bridged, subject=f"{SECRET} again")
    bridged.send_message()
    assert open_only_message(harness, colleague)["Subject"] == f"{SECRET} again"


def test_smtp_guard_blocks_a_message_that_bypassed_the_hooks(harness, bridged, tmp_path):
    (path := tmp_path / "direct.eml").write_text(f"To: {BOB}\r\n\r\n{SECRET}\r\n")
    status, text = bridged.run_in_chrome(SEND_DIRECTLY, str(path), BOB)
    assert status != 0
    assert "without being checked" in text
    assert_nothing_sent(harness)


@pytest.mark.parametrize("addon", [ADDON_ID, BRIDGE_ID])
def test_disabling_an_addon_during_the_seal_sends_nothing(harness, bridged, colleague, addon):
    send_until_paused(bridged, colleague)
    bridged.run_in_chrome(DISABLE_WITHOUT_WAITING, addon)
    try:
        assert "not sent" in dismiss_prompt(bridged)
        wait_until_editable(bridged)
        send_invitation(bridged, "REQUEST", SECRET, bridged.account.address, colleague)
        assert "disabled" in dismiss_prompt(bridged)
        assert_nothing_sent(harness)
    finally:
        if addon == BRIDGE_ID:  # disabling the main add-on has ended its pause
            bridged.run_in_background("window.resumeSeal()")
        bridged.set_addon_enabled(addon, enabled=True)


def test_disabling_the_bridge_before_the_seal_falls_back(harness, bridged, colleague):
    bridged.compose_message(to=[colleague], plainTextBody=SECRET)
    bridged.run_menu_command("cmd_sendNow")
    has_prompt = "return [...Services.wm.getEnumerator(null)].some((one) => one.Dialog?.ui)"
    poll_until(lambda: bridged.run_in_chrome(has_prompt), "Thunderbird's question")
    bridged.set_addon_enabled(BRIDGE_ID, enabled=False)
    try:
        assert "subject" in dismiss_prompt(bridged)
        assert "Send it again" in dismiss_prompt(bridged)
        wait_until_editable(bridged)
        assert_nothing_sent(harness)
        get_compose_details(bridged, subject=SECRET)
        bridged.send_message()
    finally:
        bridged.set_addon_enabled(BRIDGE_ID, enabled=True)
    assert open_only_message(harness, colleague)["Subject"] == SECRET
