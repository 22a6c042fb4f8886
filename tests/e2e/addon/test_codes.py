"""Access codes, from Thunderbird to Chromium."""

import itertools
import random
import sqlite3
from contextlib import closing

import pytest

from e2e.addon.harness import (
    SECRET,
    contains_secret,
    get_compose_details,
    suspend_background,
    wait_for_label,
)
from support.mail import build_sample_message
from support.reader import (
    READER_URL,
    find_access_codes,
    find_reader_link,
    launch_browser,
    open_with_code,
    seal_with_code,
    visit_reader,
)
from support.sandbox import ALICE, BOB
from twinseal.access_code import AccessCode
from twinseal.keys.files import load_keyring
from twinseal_keyserver.settings import KeyServerSettings
from twinseal_sandbox.drivers.thunderbird import desktop
from twinseal_sandbox.drivers.thunderbird.session import poll_until

PASSPHRASE = "correct hôrse battery"
DELETE_CODES = """
const key = `account:${args[0]}`, { [key]: account } = await messenger.storage.local.get(key);
delete account.keyring.access_codes;
await messenger.storage.local.set({ [key]: account });
"""
_numbers = itertools.count()


@pytest.fixture
def external_address(harness):
    return harness.sandbox.add_user(f"outsider{next(_numbers)}@c.test").address


def query_key_server(harness, statement, *parameters):
    settings = KeyServerSettings.load(harness.sandbox.home.directory / "keyserver.toml")
    with closing(sqlite3.connect(settings.sqlite_file, timeout=30, autocommit=True)) as database:
        return database.execute(statement, parameters).fetchall()


def delete_codes(harness, user):
    """Leave the codes only in the backup, as if they had never been synced."""
    address = user.account.address
    user.run_in_background(DELETE_CODES, address)
    query_key_server(harness, "DELETE FROM sync_states WHERE address = ?", address)


def send_with_new_code(user, button="sendWithCode"):
    user.run_menu_command("cmd_sendNow")
    offer, dialog_text = user.answer_dialog("useCode"), user.answer_dialog(button)
    assert "by phone or text message, never by mail" in dialog_text
    if button == "sendWithCode":
        user.wait_until_sent()
    return offer, *find_access_codes(dialog_text)


def test_access_code_is_offered_stored_reused_and_cancelled(
    harness, sender, reader, external_address, tmp_path
):
    attachment, saved = tmp_path / "figures.bin", tmp_path / "message.eml"
    attachment.write_bytes(random.Random(1).randbytes(700_000))
    sender.compose_message(
        [attachment], to=[external_address, BOB], subject=SECRET, body=f"<b>{SECRET} é</b>"
    )
    wait_for_label(sender, "Access code needed for 1")
    _, first_code = send_with_new_code(sender, "goBack")
    poll_until(lambda: get_compose_details(sender)["isModified"], "the restored message")
    _, code = send_with_new_code(sender)
    assert code == first_code
    saved.write_bytes(sealed := harness.get_latest_message(external_address))
    assert not any(contains_secret(proxy.get_traffic(), code) for proxy in harness.proxies.values())
    assert harness.display_latest_message(reader)["verdict"] == f"Verified: {ALICE}"
    reader.run_in_background("await messenger.messageDisplayAction.openPopup()")
    details = "return document.body.textContent"
    poll_until(
        lambda: "an access code" in (reader.run_in_page("panel", details) or ""),
        "the weakest scheme",
    )

    with launch_browser() as context, visit_reader(context, find_reader_link(sealed)) as visitor:
        assert visitor.open_message(saved, code).startswith(f"Verified: signed by {ALICE}")
        assert visitor.page.get_by_text(f"{SECRET} é").is_visible()
        assert visitor.save_download("Save: figures.bin").read_bytes() == attachment.read_bytes()

        suspend_background(sender)
        sender.compose_message(to=[external_address.upper()], subject=f"{SECRET} again")
        wait_for_label(sender, "Sealed, with access code")
        sender.send_message()
        assert f"{SECRET} again".encode() in open_with_code(
            code, harness.get_latest_message(external_address)
        )
        assert visitor.cancel_code(code).startswith("The code is cancelled")

    sender.compose_message(to=[external_address], subject=f"{SECRET} anew")
    offer, new_code = send_with_new_code(sender)
    assert "their access code was cancelled" in offer
    assert new_code != code
    assert f"{SECRET} anew".encode() in open_with_code(
        new_code, harness.get_latest_message(external_address)
    )


@pytest.mark.slow
def test_access_code_is_backed_up_and_cancellable_by_sender(harness, external_address):
    address = harness.create_user(enrolled=True)
    with harness.start_thunderbird(address) as user:
        desktop.import_user_keys(harness.sandbox, user)
        user.compose_message(to=[external_address], subject=SECRET)
        _, code = send_with_new_code(user)
        user.open_settings()
        user.wait_for_text("settings", "in no backup yet")
        user.click_element(
            "settings", "saveBackup", passphrase=PASSPHRASE, passphraseAgain=PASSPHRASE
        )
        backup = user.wait_for_download(f"{address}.key")
        poll_until(
            lambda: "in no backup" not in user.get_page_text("settings"), "the reminder to go"
        )
        stored = load_keyring(backup, lambda: PASSPHRASE).other_members["access_codes"]
        assert stored[external_address]["code"] == code

        delete_codes(harness, user)
        user.open_settings()
        assert "Access codes" not in user.wait_for_text("settings", "Ready.")
        user.restore_backup(backup, PASSPHRASE)
        user.wait_for_text("settings", "Access codes")
        assert find_access_codes(
            user.run_in_page("settings", "return document.body.innerHTML")
        ) == [code]

        user.click_element("settings", "resetCode")
        user.answer_dialog("resetCode")
        poll_until(lambda: "Access codes" not in user.get_page_text("settings"), "the code to go")
        delete_codes(harness, user)  # as on another computer, with the old backup
        user.restore_backup(backup, PASSPHRASE)
        user.wait_for_text("settings", "are now on this computer")
        user.compose_message(to=[external_address], subject=SECRET)
        wait_for_label(user, "Access code needed for 1")


def test_access_code_is_not_offered_if_policy_requires_key(harness, sender, external_address):
    harness.sandbox.set_policy(f'[[rule]]\nto = "{external_address}"\naccept = "own-key"')
    try:
        sender.compose_message(to=[external_address], subject=SECRET)
        wait_for_label(sender, "Cannot seal for 1")
        sender.run_menu_command("cmd_sendNow")
        assert "access code" not in sender.answer_dialog("goBack")
    finally:
        harness.sandbox.set_policy("")


@pytest.mark.parametrize("size", [0, 3_000_000])  # a large one shows progress first
def test_display_keeps_notice_of_access_code_message(harness, reader, size):
    sealed = seal_with_code(
        AccessCode.generate(), build_sample_message(body=bytes(size)), harness.load_key(ALICE)
    )
    reader.select_message("INBOX", harness.deliver_message(BOB, sealed))
    poll_until(
        lambda: reader.get_button_label("read") == "Needs an access code", "the button to say so"
    )
    assert READER_URL in reader.run_in_message_pane("return document.body.innerText")
