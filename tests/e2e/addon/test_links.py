"""Mail from Thunderbird that goes as a link, and its status in the add-on's settings."""

from e2e.addon.harness import SECRET, contains_secret, wait_for_label
from e2e.addon.test_codes import send_with_new_code
from support.links import download_link, find_link_id
from support.reader import get_body_text, open_with_code
from support.sandbox import BOB, wait_until
from twinseal_sandbox.drivers.thunderbird.session import poll_until


def test_link_is_sent_listed_and_withdrawn(harness, sender):
    sandbox, pin = harness.sandbox, harness.sandbox.get_pin()
    author = sender.account.address
    recipient = sandbox.add_user(f"for-{author.partition('@')[0]}@c.test").address
    mail_count = harness.count_messages(author)
    sandbox.set_policy(f'[[rule]]\nto = "{recipient}"\nlink = "always"\nlanguage = "fr"')
    try:
        sender.compose_message(to=[recipient, BOB], subject=SECRET, body=SECRET)
        wait_for_label(sender, "Access code needed for 1")
        _, code = send_with_new_code(sender)
        notice = harness.get_latest_message(recipient)
    finally:
        sandbox.set_policy("")
    assert "ouvrez ce lien" in get_body_text(notice)
    assert harness.open_verified_message(BOB)["Subject"] == SECRET
    wait_until(lambda: harness.count_messages(author) > mail_count)
    assert contains_secret(open_with_code(code, download_link(pin, find_link_id(notice)).data))
    admin = sandbox.create_admin_client()
    wait_until(lambda: admin.list_items("links", sender=author)[0]["fetched"])

    def get_settings_text():
        return sender.run_in_page("settings", "return document.body.textContent") or ""

    sender.open_settings()
    poll_until(lambda: "Fetched: " in get_settings_text(), "the link's status")
    sender.click_element("settings", "withdrawLink")
    assert recipient in sender.answer_dialog("withdrawLink")
    poll_until(lambda: "Withdrawn: " in get_settings_text(), "the withdrawal")
    assert download_link(pin, find_link_id(notice)).status == 410
