"""A code holder's reply to mail from the add-on: its verdict, and the answer to it."""

from e2e.addon.harness import SECRET, get_compose_details, wait_for_label
from e2e.addon.test_codes import send_with_new_code
from support.reader import open_with_code
from support.replies import CodeHolder
from support.sandbox import BOB, ERIN, wait_until_queues_empty
from twinseal.access_code import AccessCode
from twinseal_sandbox.drivers.thunderbird.session import poll_until


def test_reply_has_its_own_verdict_and_its_answer_is_sealed(harness, each_sender, colleague):
    user, author = each_sender, each_sender.account.address
    address = harness.sandbox.add_user(f"holder-of-{author.partition('@')[0]}@c.test").address
    user.compose_message(to=[address], cc=[colleague], bcc=[BOB], subject=SECRET)
    _, code = send_with_new_code(user)
    holder = CodeHolder(harness.sandbox.get_pin(), AccessCode.parse(code), address)
    assert holder.list_reachable(colleague, BOB, author) == [colleague, author]

    for claimed_author, verdict in (
        (ERIN, "Not verified"),
        (address, f"By access code: {address}"),
    ):
        message_id = holder.send_reply(author, author=claimed_author, body=SECRET.encode())
        wait_until_queues_empty(harness.sandbox)
        user.clear_selection()
        user.select_message("INBOX", message_id.strip("<>"))
        poll_until(lambda expected=verdict: user.get_button_label("read") == expected, verdict)

    user.run_menu_command("cmd_reply")
    poll_until(lambda: SECRET in get_compose_details(user)["plainTextBody"], "the quote")
    wait_for_label(user, "Sealed, with access code")
    user.send_message()
    assert b"Re: figures" in open_with_code(code, harness.get_latest_message(address))
