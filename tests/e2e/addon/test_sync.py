"""Two computers of one person. thunderbird-addon/test/sync.test.ts has the races and replays."""

import base64

import pytest

from e2e.addon.harness import SECRET, wait_for_label
from e2e.addon.native import build_message, wait_for_subject
from e2e.addon.test_codes import query_key_server, send_with_new_code
from e2e.addon.test_keys import look_up_address, save_backup
from support.mail import seal_bytes
from support.reader import open_with_code
from support.sandbox import ALICE, BOB
from twinseal.keys.secret import SecretKey
from twinseal_sandbox.drivers.thunderbird import desktop
from twinseal_sandbox.drivers.thunderbird.native_reader import read_native_message


@pytest.fixture
def computers(harness):
    """The second has the bridge."""
    address = harness.create_user(enrolled=True)
    with (
        harness.start_thunderbird(address) as first,
        harness.start_thunderbird(address, bridge=True) as second,
    ):
        for user in (first, second):
            desktop.import_user_keys(harness.sandbox, user)
        second.wait_for_bridge()
        yield first, second


def read_stored_state(harness, address):
    query = "SELECT container FROM sync_states WHERE address = ?"
    return base64.b64decode(query_key_server(harness, query, address)[0][0])


def rotate_key(harness, user, *, share):
    """Replace the key on the settings page, and return the new public key."""
    address = user.account.address
    old_key = look_up_address(harness, address).key
    user.open_settings()
    user.wait_for_text("settings", "Your computers")
    user.click_element("settings", "rotate")
    assert "Linux, added on" in user.answer_dialog(
        "includeComputers" if share else "excludeComputers"
    )
    user.wait_for_text("settings", "Last step")
    new_key = look_up_address(harness, address).key
    assert new_key.fingerprint != old_key.fingerprint
    return new_key


def deliver_new_message(harness, address, key):
    sealed = seal_bytes(build_message(), harness.load_key(ALICE), SecretKey(key, {}))
    return harness.deliver_message(address, sealed)


def check_code_is_shared(harness, first, second):
    outsider = harness.sandbox.add_user("shared-code@c.test").address
    first.compose_message(to=[outsider], subject=SECRET)
    _, code = send_with_new_code(first)
    second.compose_message(to=[outsider], subject=f"{SECRET} again")
    wait_for_label(second, "Sealed, with access code")
    second.send_message()
    assert f"{SECRET} again".encode() in open_with_code(code, harness.get_latest_message(outsider))
    state = read_stored_state(harness, first.account.address)
    assert state.startswith(b"twinseal/v1\n")
    assert not any(text.encode() in state for text in (code, outsider, '"keys"'))


@pytest.mark.slow
def test_second_computer_gets_codes_and_new_keys_until_it_is_removed(harness, computers):
    first, second = computers
    check_code_is_shared(harness, first, second)

    address = first.account.address
    key = rotate_key(harness, first, share=True)
    save_backup(first, f"{address}.key")
    message_id = deliver_new_message(harness, address, key)
    wait_for_subject(second, message_id, SECRET)  # before it is selected
    shown = read_native_message(second, message_id)
    assert (shown["verdict"], shown["text"].strip()) == (f"Verified: {ALICE}", SECRET)
    assert "replaced on another computer" in second.answer_dialog("close")
    second.compose_message(to=[BOB], subject=SECRET)
    second.send_message()
    assert harness.open_verified_message(BOB)["Subject"] == SECRET
    second.open_settings()
    second.wait_for_text("settings", "Ready.")  # the first computer's backup counts

    key = rotate_key(harness, first, share=False)
    second.open_settings()
    second.wait_for_text("settings", "no longer publishes the key that is on this computer")
    message_id = deliver_new_message(harness, address, key)
    shown = second.read_message("INBOX", message_id)
    assert (shown["verdict"], SECRET in str(shown)) == ("Failed", False)
    assert SECRET in first.read_message("INBOX", message_id)["text"]
