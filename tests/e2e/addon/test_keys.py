"""First-run setup and the key lifecycle, each test in its own Thunderbird."""

import pytest

from e2e.addon.harness import SECRET, wait_for_label
from support.mail import build_sample_message, seal_bytes
from support.sandbox import ALICE, BOB, ERIN
from twinseal.directory.client import DirectoryClient
from twinseal.keys.files import load_keyring, save_keyring
from twinseal.keys.public import format_fingerprint
from twinseal.keys.secret import SecretKey
from twinseal_sandbox.drivers.thunderbird import desktop
from twinseal_sandbox.drivers.thunderbird.session import ADDON_ID, poll_until

PASSPHRASE = "correct hôrse battery"
LOCAL_DRAFTS = "mailbox://nobody@Local%20Folders/Drafts"
ADD_IDENTITY = """
const identity = MailServices.accounts.createIdentity();
identity.email = args[0];
MailServices.accounts.getAccount("account1").addIdentity(identity);
return identity.key;
"""


def look_up_address(harness, address):
    return DirectoryClient(harness.sandbox.get_pin()).look_up_addresses([address])[address]


def start_setup(user, button="setUp"):
    user.list_message_ids("INBOX")  # as Thunderbird does at start, outside tests
    user.click_element("settings", button)


def save_backup(user, name):
    user.wait_for_text("settings", "Last step: save a backup")
    user.click_element("settings", "saveBackup", passphrase=PASSPHRASE, passphraseAgain=PASSPHRASE)
    user.wait_for_text("settings", "Ready.")
    return user.wait_for_download(name)


def test_managed_setup_enrols_rotates_revokes_and_replaces_key(harness):
    def set_post_quantum_without_codes(policies):
        policies["3rdparty"]["Extensions"][ADDON_ID].update(
            scheme="post-quantum", accessCodes=False
        )

    address = harness.create_user()
    with harness.start_thunderbird(address, set_post_quantum_without_codes) as user:
        page = user.wait_for_text("settings", "Set up")
        assert "set by your organisation" in page
        assert "cannot read it on your phone" in page
        permissions_script = """const { AddonManager } =
                ChromeUtils.importESModule("resource://gre/modules/AddonManager.sys.mjs");
            const { permissions } = await AddonManager.getAddonByID(args[0]);
            const { PERM_CAN_DISABLE, PERM_CAN_UNINSTALL } = AddonManager;
            return permissions & (PERM_CAN_DISABLE | PERM_CAN_UNINSTALL)"""
        assert user.run_in_chrome(permissions_script, ADDON_ID) == 0
        start_setup(user)
        user.wait_for_text("settings", "Last step")
        user.click_element("settings", "saveBackup", passphrase="short", passphraseAgain="short")
        user.wait_for_text("settings", "at least 12 characters")
        first = load_keyring(save_backup(user, f"{address}.key"), lambda: PASSPHRASE).keys[0]
        assert look_up_address(harness, address).key.fingerprint == first.public.fingerprint
        assert first.public.scheme == "post-quantum"
        user.compose_message(to=[ERIN])
        wait_for_label(user, "Cannot seal for 1")
        user.run_in_chrome("composer.close()")

        user.click_element("settings", "rotate")
        keys = load_keyring(save_backup(user, f"{address}(1).key"), lambda: PASSPHRASE).keys
        assert look_up_address(harness, address).key.fingerprint == keys[0].public.fingerprint
        assert keys[1].public.fingerprint == first.public.fingerprint

        user.click_element("settings", "revoke")
        user.answer_dialog("revokeStolen")
        user.wait_for_text("settings", "Your key was revoked")
        assert look_up_address(harness, address).withdrawn == "compromised"
        user.compose_message(to=[BOB], subject=SECRET)
        user.run_menu_command("cmd_sendNow")
        assert "Send unsealed" not in user.answer_dialog("goBack")
        user.run_in_chrome("composer.close()")

        start_setup(user, "makeNewKey")
        page = user.wait_for_text("settings", "administrator must approve the new one")
        (waiting,) = harness.sandbox.create_admin_client().list_items("waiting")
        assert format_fingerprint(waiting["fingerprint"]) in page
        harness.sandbox.create_admin_client().post_update(
            "approvals", fingerprint=waiting["fingerprint"], old_key="compromised"
        )
        user.click_element("settings", "checkAgain")
        save_backup(user, f"{address}(2).key")
        old_mail = seal_bytes(
            build_sample_message(body=SECRET.encode()), harness.load_key(ALICE), first
        )
        assert harness.display_message(user, old_mail)["text"].strip() == SECRET


@pytest.mark.slow
def test_manual_setup_supports_gateway_delivery_and_second_identity(harness):
    address, second, pin = (
        harness.create_user(),
        harness.create_user(enrolled=True),
        harness.sandbox.get_pin(),
    )
    with harness.start_thunderbird(address, desktop.keep_only_certificate_policy) as user:
        user.install_addon(desktop.XPI)
        user.click_element("settings", "findServer", serverAddress=pin.url.replace("https", "http"))
        user.wait_for_text("settings", "not an https:// address")
        user.click_element("settings", "findServer", serverAddress=f" {pin.url}/ ")
        user.wait_for_text("settings", format_fingerprint(pin.fingerprint))
        user.click_element("settings", "itMatches")
        start_setup(user)
        user.wait_for_text("settings", "keeps your drafts on the mail server")
        assert look_up_address(harness, address).own is None

        user.set_pref("mail.identity.id1.draft_folder", LOCAL_DRAFTS)
        user.run_in_page("settings", "document.querySelector('input[value=gateway]').click()")
        start_setup(user)
        save_backup(user, f"{address}.key")
        assert look_up_address(harness, address).key.kind == "gateway"
        harness.sandbox.submit_message(
            ALICE, [address], [build_sample_message(ALICE, address, body=b"For a phone")]
        )
        assert b"For a phone" in harness.get_latest_message(address)

        identity = user.run_in_chrome(ADD_IDENTITY, second)
        private = user.run_in_chrome(ADD_IDENTITY, "private@c.test")
        server_drafts = user.account.build_prefs()["mail.identity.id1.draft_folder"]
        for identity_id in (identity, private):
            user.set_pref(f"mail.identity.{identity_id}.draft_folder", server_drafts)
        user.open_settings()
        user.wait_for_text("settings", "not on this computer")
        user.wait_for_text("settings", "so its mail goes as it always has")
        user.restore_backup(harness.sandbox.users[second].key)
        assert "The keys for" not in user.wait_for_text("settings", "keeps your drafts on the")
        user.set_pref(f"mail.identity.{identity}.draft_folder", LOCAL_DRAFTS)
        user.restore_backup(harness.sandbox.users[second].key)
        user.wait_for_text("settings", f"The keys for {second} are now")
        poll_until(lambda: user.get_page_text("settings").count("Ready.") == 2, "both addresses")
        for_second = seal_bytes(
            build_sample_message(body=SECRET.encode()),
            harness.load_key(ALICE),
            harness.load_key(second),
        )
        assert harness.display_message(user, for_second)["text"].strip() == SECRET
        user.compose_message(to=[BOB], **{"from": second})
        wait_for_label(user, "Sealed end to end")
        user.run_in_chrome("composer.close()")

        user.set_pref("mail.identity.id1.draft_folder", server_drafts)
        user.list_message_ids("Drafts")
        quotes_sealed_mail = [{"name": "X-Twinseal-Must-Seal", "value": "yes"}]
        for author, fields in (("id1", []), (private, quotes_sealed_mail)):
            user.compose_message(
                to=[BOB], subject="A draft", identityId=author, customHeaders=fields
            )
            user.run_menu_command("cmd_saveAsDraft")
            assert "A draft reached the mail server" in user.answer_dialog("close")


@pytest.mark.slow
def test_restored_key_works_offline_and_replacement_is_reported(harness, tmp_path):
    address = harness.create_user(enrolled=True)
    backup = tmp_path / "backup.key"
    save_keyring(backup, load_keyring(harness.sandbox.users[address].key), PASSPHRASE)
    backup.write_text(backup.read_text().replace("\n", "\r\n"), encoding="utf-8-sig")
    sealed = harness.seal_message(build_sample_message(body=SECRET.encode()), ALICE, address)
    with harness.start_thunderbird(address, **{desktop.JIT: False}) as user:
        user.wait_for_text("settings", "not on this computer")
        user.restore_backup(backup, "wrong")
        user.wait_for_text("settings", "That is not this backup")
        user.restore_backup(backup.with_suffix(".key.pub"))
        user.wait_for_text("settings", "not a backup")
        user.restore_backup(backup, PASSPHRASE)
        user.wait_for_text("settings", "Ready.")
        message_id = harness.deliver_message(address, sealed)
        assert user.read_message("INBOX", message_id)["verdict"] == f"Verified: {ALICE}"

        server = harness.sandbox.keyservers["a.test"]
        server.stop()
        try:
            user.restart()
            user.run_in_chrome("Services.io.offline = true")
            shown = user.read_message("INBOX", message_id)
            assert (shown["verdict"], shown["text"].strip()) == (f"Verified: {ALICE}", SECRET)
            user.run_in_background("await messenger.messageDisplayAction.openPopup()")
            user.wait_for_text("panel", "not checked whether this key has been revoked")
            user.run_in_chrome("Services.io.offline = false")
        finally:
            server.start()

        list(
            harness.sandbox.create_admin_client().import_keys(
                [SecretKey.generate(address).public], replace=True
            )
        )
        user.restart()
        assert "no longer publishes the key that is on this computer" in user.answer_dialog("close")


def test_addon_rejects_keyserver_with_wrong_pin(harness):
    def set_wrong_pin(policies):
        settings = policies["3rdparty"]["Extensions"][ADDON_ID]
        settings["directoryFingerprint"] = harness.sandbox.get_pin("b.test").fingerprint

    with harness.start_thunderbird(harness.create_user(), set_wrong_pin) as user:
        assert "Set up" not in user.wait_for_text("settings", "not the one that was set up")
        user.compose_message(to=[BOB], subject=SECRET)
        user.run_menu_command("cmd_sendNow")
        assert "not the one that was set up" in user.answer_dialog("close")
