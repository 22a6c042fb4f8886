"""Revoked signers and weakened messages, in Thunderbird."""

import time
from email.utils import formatdate

import pytest

from e2e.addon.harness import SECRET, wait_for_label
from support.mail import build_sample_message, seal_bytes
from support.sandbox import ALICE, wait_until
from twinseal.keys.files import load_keyring, save_keyring
from twinseal.keys.keyring import Keyring
from twinseal.keys.public import Scheme
from twinseal.keys.secret import SecretKey
from twinseal_sandbox.drivers.thunderbird.desktop import import_user_keys


@pytest.mark.slow
def test_revoked_and_weakened_verdicts_survive_offline_restart(harness):
    address, compromised, retired = (harness.create_user(enrolled=True) for _ in range(3))
    post_quantum_key = SecretKey.generate(address, scheme=Scheme.POST_QUANTUM)
    harness.create_owner(address).rotate_key(post_quantum_key.public)
    key_file = harness.sandbox.users[address].key
    save_keyring(
        key_file, Keyring((post_quantum_key,), load_keyring(key_file).other_members), replace=True
    )
    harness.create_owner(compromised).revoke_key("compromised")
    harness.create_owner(retired).revoke_key("retired")

    def deliver_signed_message(author, offset, *others):
        date = f"Date: {formatdate(time.time() + offset)}\r\n".encode()
        return harness.deliver_message(
            address,
            seal_bytes(
                build_sample_message(author, fields=date),
                harness.load_key(author),
                post_quantum_key,
                *others,
            ),
        )

    expected = {
        deliver_signed_message(compromised, -60): "Not verified",
        deliver_signed_message(retired, -600): f"Verified: {retired}",
        deliver_signed_message(retired, 1): "Not verified",
        deliver_signed_message(
            ALICE, 0, harness.load_key(ALICE)
        ): f"Verified: {ALICE} (not post-quantum)",
    }
    with harness.start_thunderbird(address) as user:
        import_user_keys(harness.sandbox, user)
        assert {
            message_id: user.read_message("INBOX", message_id)["verdict"] for message_id in expected
        } == expected
        server = harness.sandbox.keyservers["a.test"]
        server.stop()
        try:
            user.restart()
            assert {
                message_id: user.read_message("INBOX", message_id)["verdict"]
                for message_id in expected
            } == expected
        finally:
            server.start()


def test_compose_button_warns_if_sender_key_is_not_post_quantum(harness, sender):
    address = harness.create_user()
    post_quantum_key = SecretKey.generate(address, scheme=Scheme.POST_QUANTUM)
    list(harness.sandbox.create_admin_client().import_keys([post_quantum_key.public]))
    sender.compose_message(to=[address], subject=SECRET, plainTextBody=SECRET)
    wait_for_label(sender, "Sealed, not post-quantum")


def test_rotation_notice_is_delivered_sealed_to_old_key(harness):
    address = harness.create_user(enrolled=True)
    count, new_key = harness.count_messages(address), SecretKey.generate(address)
    harness.create_owner(address).rotate_key(new_key.public)
    wait_until(lambda: harness.count_messages(address) > count)
    assert harness.open_verified_message(address)["Subject"] == "Your Twinseal key was replaced"
