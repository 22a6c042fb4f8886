"""The limits of docs/admins/addon-admin.md, tested just below and far above."""

from e2e.addon.harness import SECRET, get_compose_details
from support.sandbox import BOB
from twinseal_sandbox.drivers.thunderbird.session import poll_until


def test_send_rejects_too_many_recipients(harness, sender):
    sender.compose_message(
        to=[", ".join(f"person{number}@b.test" for number in range(1000))], subject=SECRET
    )
    sender.run_menu_command("cmd_sendNow")
    assert "at most 999 people" in sender.answer_dialog("close")
    assert b"MAIL FROM" not in harness.proxies["smtp"].get_traffic()


def test_size_limit_uses_current_attachment_size(harness, sender, tmp_path):
    (attachment := tmp_path / "film.bin").write_text(SECRET)
    sender.compose_message([attachment], to=[BOB], subject=SECRET)
    for size, button, expected_text in (
        (779_900_000, "goBack", "will pause"),
        (780_000_001, "close", "can send sealed is 780 MB"),
        (80_000_000_000, "close", "This message is 80 GB"),
    ):
        with attachment.open("r+b") as sparse:
            sparse.truncate(size)
        sender.run_menu_command("cmd_sendNow")
        assert expected_text in sender.answer_dialog(button)
        poll_until(lambda: not sender.run_in_chrome("return composer.gWindowLocked"), "the window")
        assert get_compose_details(sender)["files"] == ["film.bin"]
    assert b"MAIL FROM" not in harness.proxies["smtp"].get_traffic()
