"""With gateway delivery, the Sent copy on the server is readable, so a phone can show it."""

import random

import pytest

from e2e.addon.harness import SECRET, parse_message
from support.sandbox import ALICE, BOB, CAROL
from twinseal.directory.statements import Delivery
from twinseal_sandbox.drivers.thunderbird import desktop
from twinseal_sandbox.drivers.thunderbird.native_reader import read_native_message
from twinseal_sandbox.drivers.thunderbird.session import poll_until

SEALED_SUBJECT = "Sealed message"


def read_sent_copies(harness, address):
    paths = harness.list_messages(address, ".Sent")
    undeleted = [path for path in paths if "T" not in path.name.partition(":2,")[2]]
    return [parse_message(path.read_bytes()) for path in undeleted]


def wait_for_subjects(harness, address, *expected):
    def has_expected_subjects():
        try:
            subjects = [copy["Subject"] for copy in read_sent_copies(harness, address)]
        except FileNotFoundError:  # Dovecot renames a file when its flags change
            return False
        return sorted(subjects) == sorted(expected)

    poll_until(has_expected_subjects, f"the Sent copies {expected}")


@pytest.mark.parametrize("bridge", [pytest.param(False, marks=pytest.mark.slow), True])
def test_sent_copies_are_unsealed_only_by_the_users_choice(harness, tmp_path, bridge):
    address, attachment = harness.create_user(enrolled=True), tmp_path / "figures.bin"
    attachment.write_bytes(random.Random(1).randbytes(200_000))
    harness.create_owner(address).set_delivery_mode(Delivery.GATEWAY)  # as an admin can
    with harness.start_thunderbird(address, bridge=bridge) as user:
        desktop.import_user_keys(harness.sandbox, user)
        if bridge:
            user.wait_for_bridge()
        user.list_message_ids("INBOX")
        user.compose_message(to=[BOB], subject=SECRET)
        user.send_message()
        wait_for_subjects(harness, address, SEALED_SUBJECT)

        user.run_in_page("settings", "document.querySelector('input[name=readableSent]').click()")
        user.click_element("settings", "saveDelivery")
        consent = "return Object.values(await messenger.storage.local.get(args[0]))[0].sentCopies"
        poll_until(lambda: user.run_in_background(consent, f"account:{address}"), "the choice")
        body = "From Zürich\nFrom here"
        details = {"to": [BOB], "bcc": [ALICE], "isPlainText": True, "plainTextBody": body}
        user.compose_message([attachment], subject="For a phone", **details)
        user.send_message()
        wait_for_subjects(harness, address, SEALED_SUBJECT, "For a phone")
        assert b"For a phone" not in harness.get_latest_message(BOB)
        copies = {copy["Subject"]: copy for copy in read_sent_copies(harness, address)}
        copy = copies["For a phone"]
        assert copy["Bcc"] == ALICE
        assert [line.strip() for line in copy.get_body().get_content().splitlines()][:2] == [
            *body.splitlines()
        ]
        assert next(copy.iter_attachments()).get_content() == attachment.read_bytes()

        user.compose_message(to=[BOB], subject="Sent later")
        user.send_message("cmd_sendLater")
        user.run_menu_command("cmd_sendUnsentMsgs")
        wait_for_subjects(harness, address, SEALED_SUBJECT, "For a phone", "Sent later")
        assert b"Sent later" not in harness.get_latest_message(BOB)

        if bridge:  # test_relayed_verdicts.py has the case without it
            fields = f"From: {CAROL}\r\nMessage-ID: <opened@b.test>\r\n\r\nText\r\n"
            harness.sandbox.submit_message(CAROL, [address], [fields.encode()])
            verdict = read_native_message(user, "opened@b.test")["verdict"]
            assert verdict == f"Verified at your gateway: {CAROL}"
