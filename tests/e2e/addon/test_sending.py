import base64
import random
import urllib.request
from email.message import EmailMessage

import pytest

from e2e.addon.harness import (
    PNG_IMAGE,
    SECRET,
    contains_secret,
    get_compose_details,
    parse_message,
    suspend_background,
    wait_for_label,
)
from e2e.addon.outgoing import send_unsent_messages, wait_for_sent_copy
from support.mail import extract_container
from support.sandbox import ALICE, BOB, CAROL, ERIN
from twinseal_sandbox.drivers.thunderbird.session import poll_until

MAKE_LISTS = """
const books = messenger.addressBooks, book = await books.create({name: "Colleagues"});
for (const [name, description, members] of args[0]) {
  const list = await books.mailingLists.create(book, {name, description});
  for (const [name, member] of members) {
    const emails = ["EMAIL:old@c.test", `EMAIL;PREF=1:${member}`];
    const card = ["BEGIN:VCARD", "VERSION:4.0", `FN:${name}`, ...emails, "END:VCARD"]
      .join("\\r\\n");
    await books.mailingLists.addMember(list, await books.contacts.create(book, card));
  }
}
"""
# Speeds up the clock, then fails the send with an error that lists the button's labels.
SLOW_SEAL_THAT_FAILS = """
const { compose, composeAction } = messenger, { performance } = window;
const [add, setLabel, labels] = [compose.addAttachment, composeAction.setLabel, []];
let time = performance.now();
performance.now = () => (time += 300);
composeAction.setLabel = (details) => (labels.push(details.label), setLabel(details));
compose.addAttachment = () => {
  [compose.addAttachment, composeAction.setLabel] = [add, setLabel];
  delete performance.now;
  throw new Error(`the disk is full, after ${labels}`);
};
"""


def test_all_message_content_round_trips_between_addons(harness, sender, reader, tmp_path):
    attachment = tmp_path / f"{SECRET} für Q4.bin"
    attachment.write_bytes(SECRET.encode() * 9 + random.Random(0).randbytes(1_500_000))
    (attached := tmp_path / "earlier.eml").write_text(f"Subject: Before\n\n{SECRET}\n")
    (empty := tmp_path / "empty.txt").touch()
    earlier_files = set(sender.temporary.iterdir())
    picture = f'<img src="data:image/png;base64,{base64.b64encode(PNG_IMAGE).decode()}">'
    sender.compose_message(
        [attachment, attached, empty],
        to=[f'"Bøb, B." <{BOB}>'],
        subject=f"{SECRET} — Überraschung",
        body=f"<head><title>{SECRET}</title></head><body><p><b>{SECRET}</b>{picture}</p></body>",
        customHeaders=[{"name": "X-Project", "value": SECRET}],
        attachVCard=True,
        priority="high",
    )
    wait_for_label(sender, "Sealed end to end")
    sender.send_message()

    shown = harness.display_latest_message(reader)
    assert shown["verdict"] == f"Verified: {ALICE}"
    assert shown["subject"] == f"{SECRET} — Überraschung"
    assert shown["fields"][:2] == [f"Alice <{ALICE}>", f'"Bøb, B." <{BOB}>']
    assert f"<b>{SECRET}</b>" in shown["html"]
    assert (shown["pictures"], shown["notes"]) == ([1], [])
    assert shown["files"] == [attachment.name, "earlier.eml", "empty.txt"]
    reader.click_attachment_button(attachment.name, "save")
    assert reader.wait_for_download(attachment.name).read_bytes() == attachment.read_bytes()
    assert harness.display_latest_message(sender, "Sent")["subject"] == shown["subject"]

    inner = harness.open_verified_message(
        BOB
    )  # once, so the gateway saw that it was sealed already
    assert (inner["X-Project"], inner["X-Priority"]) == (SECRET, "2 (High)")
    assert not [defect for part in inner.walk() for defect in part.defects]
    assert [part.get_content_type() for part in inner.walk()] == [
        *("multipart/mixed", "multipart/alternative", "text/plain", "multipart/related"),
        *("text/html", "image/png", "application/octet-stream", "message/rfc822"),
        *("text/plain", "text/plain"),
    ]
    assert all(b"message.twinseal" in proxy.get_traffic() for proxy in harness.proxies.values())
    new_files = set(sender.temporary.iterdir()) - earlier_files
    assert not [path for path in new_files if path.is_file() and contains_secret(path.read_bytes())]


def test_gateway_opens_message_and_bcc_stays_hidden(harness, sender):
    sender.compose_message(
        cc=[CAROL], bcc=[BOB], subject=SECRET, plainTextBody=f"{SECRET}\n.\nFrom é"
    )
    wait_for_label(sender, "Sealed, via gateway")
    sender.send_message()
    sealed, carols_copy = harness.get_latest_message(BOB), harness.get_latest_message(CAROL)
    assert parse_message(carols_copy)["Subject"] == SECRET
    assert parse_message(carols_copy).get_content().splitlines() == [SECRET, ".", "From é"]
    assert "twinseal=pass" in parse_message(carols_copy)["Authentication-Results"]
    assert BOB.encode() not in carols_copy
    assert BOB not in harness.open_verified_message(BOB).as_string()
    assert extract_container(sealed)[12:14] == (8).to_bytes(2)


def test_bcc_only_message_is_sealed(harness, sender):
    sender.compose_message(bcc=[BOB], subject=f"{SECRET} blind", plainTextBody=SECRET)
    sender.send_message()
    assert harness.open_verified_message(BOB)["Subject"] == f"{SECRET} blind"


def test_subaddress_uses_key_of_base_address(harness, sender):
    sender.compose_message(to=["Bob+News@A.test"], subject=f"{SECRET} news", plainTextBody=SECRET)
    wait_for_label(sender, "Sealed end to end")
    sender.send_message()
    assert (
        harness.open_verified_message(BOB, harness.get_latest_message(ALICE, ".Sent"))["Subject"]
        == f"{SECRET} news"
    )


def test_recovery_key_opens_message_for_its_domain(harness, sender, recovery_key):
    address = harness.sandbox.add_user("dan@b.test").address
    sender.compose_message(to=[address], subject=f"{SECRET} kept", plainTextBody=SECRET)
    sender.send_message()
    sent = harness.get_latest_message(ALICE, ".Sent")
    assert (
        harness.open_verified_message(address, sent, [recovery_key])["Subject"] == f"{SECRET} kept"
    )


def test_slow_seal_shows_progress(sender, tmp_path):
    (tmp_path / "film.bin").write_bytes(bytes(3_000_000))
    sender.compose_message([tmp_path / "film.bin"], to=[BOB], subject=SECRET)
    sender.run_in_background(SLOW_SEAL_THAT_FAILS)
    sender.run_menu_command("cmd_sendNow")
    dialog_text = sender.answer_dialog("close")
    assert "the disk is full" in dialog_text
    assert "Sealing… 34%" in dialog_text
    assert get_compose_details(sender)["files"] == ["film.bin"]


def test_address_book_lists_are_expanded(harness, each_sender):
    lists = [["Team", "", [[r"Bøb\, B.", BOB]]], ["Our partners", "Those at b.test", [["", CAROL]]]]
    each_sender.run_in_background(MAKE_LISTS, lists)
    to = ["Team <Team>", 'Our partners <"Those at b.test">']
    each_sender.compose_message(to=to, subject=f"{SECRET} team", plainTextBody=SECRET)
    wait_for_label(each_sender, "Sealed, via gateway")
    each_sender.send_message()
    assert harness.open_verified_message(BOB)["To"] == f'"Bøb, B." <{BOB}>, {CAROL}'
    assert parse_message(harness.get_latest_message(CAROL))["Subject"] == f"{SECRET} team"


def test_send_later_is_sealed_in_the_outbox(harness, sender):
    sender.compose_message(to=[BOB], subject=f"{SECRET} later", plainTextBody=SECRET)
    sender.send_message("cmd_sendLater")
    (outbox,) = sender.directory.glob("profile/Mail/*/Unsent Messages")
    assert b"message.twinseal" in outbox.read_bytes()
    assert not contains_secret(outbox.read_bytes())
    send_unsent_messages(sender)
    sealed = harness.get_latest_message(BOB)
    assert harness.open_verified_message(BOB, sealed)["Subject"] == f"{SECRET} later"
    assert wait_for_sent_copy(harness, ALICE, sealed)


def test_compose_button_updates_when_recipients_change(sender):
    sender.compose_message(subject=SECRET)
    for to, label in (([BOB], "Sealed end to end"), ([BOB, ERIN], "Access code needed for 1")):
        get_compose_details(sender, to=to)
        wait_for_label(sender, label)
    sender.run_in_background("await messenger.composeAction.openPopup()")
    panel = sender.wait_for_text("panel", ERIN)
    assert "End to end" in panel
    assert "Has no Twinseal key" in panel


def test_send_prompts_for_recipients_without_key(harness, sender):
    before = harness.count_messages(BOB)
    sender.compose_message(to=[BOB, ERIN], subject=f"{SECRET} choice", plainTextBody=SECRET)
    sender.run_menu_command("cmd_sendNow")
    dialog_text = sender.answer_dialog("goBack")
    assert f"{ERIN}: Has no Twinseal key. Your gateway would refuse it" in dialog_text
    assert "Send unsealed" not in dialog_text
    wait_for_label(sender, "Access code needed for 1")
    poll_until(lambda: get_compose_details(sender)["isModified"], "the restored message")
    assert harness.count_messages(BOB) == before
    sender.run_menu_command("cmd_sendNow")
    sender.answer_dialog("leaveOut")
    sender.wait_until_sent()
    assert harness.open_verified_message(BOB)["To"] == BOB
    assert ERIN.encode() not in harness.proxies["smtp"].get_traffic()


@pytest.fixture
def set_rule(harness, sender):
    def apply_rule(text):
        harness.sandbox.set_policy(text and f"[[rule]]\n{text}")
        sender.run_in_background("")
        suspend_background(sender)

    yield apply_rule
    apply_rule("")


def test_end_to_end_is_not_offered_if_gateway_refuses_it(harness, sender, set_rule):
    set_rule(f'to = ["{CAROL}"]\nend_to_end = "refuse"')
    sender.compose_message(to=[CAROL], subject=SECRET)
    wait_for_label(sender, "Cannot seal for 1")
    sender.run_menu_command("cmd_sendNow")
    assert "does not allow end-to-end mail" in sender.answer_dialog("goBack")


def test_unsealed_send_requires_confirmation_and_is_plaintext(harness, sender, set_rule):
    set_rule(f'to = ["{ERIN}"]\nwithout_key = "plain"')
    sender.compose_message(
        to=[BOB, ERIN], subject="Lunch", plainTextBody="Sandwiches in the garden, é"
    )
    sender.run_menu_command("cmd_sendNow")
    assert "may cross the internet unencrypted" in sender.answer_dialog("sendUnsealed")
    poll_until(
        lambda: contains_secret(harness.proxies["smtp"].get_traffic(), "Sandwiches in the garden"),
        "plain mail",
    )
    sender.wait_until_sent()
    assert harness.open_verified_message(BOB)["Subject"] == "Lunch"  # the gateway sealed it for Bob


def test_send_seals_after_background_page_suspension(harness, sender):
    sender.compose_message(to=[BOB], subject=f"{SECRET} asleep", plainTextBody=SECRET)
    wait_for_label(sender, "Sealed end to end")
    suspend_background(sender)
    sender.send_message()
    assert harness.open_verified_message(BOB)["Subject"] == f"{SECRET} asleep"


@pytest.mark.parametrize("encrypting", [True, False])
def test_send_defers_to_native_openpgp_only_if_encrypting(harness, sender, encrypting):
    sender.make_openpgp_key()
    try:
        choice = {"encryptBody": encrypting, "encryptSubject": encrypting, "signMessage": True}
        technology = {"name": "OpenPGP", **choice}
        sender.compose_message(to=[ALICE], subject=SECRET, plainTextBody=SECRET)
        get_compose_details(sender, selectedEncryptionTechnology=technology)
        wait_for_label(sender, "OpenPGP" if encrypting else "Sealed end to end")
        sender.send_message()
    finally:
        sender.set_pref("mail.identity.id1.openpgp_key_id", "")
    sent = parse_message(harness.get_latest_message(ALICE, ".Sent"))
    assert sent.get_content_type() == ("multipart/encrypted" if encrypting else "multipart/mixed")


def get_client_sample_counts(harness, size_class):
    """Return the key server's count of client samples in `size_class`, for each step."""
    url = f"http://{harness.sandbox.sites['a.test'].keyserver_metrics}/metrics"
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
        lines = page.read().decode().splitlines()
    markers = ("_seconds_count", '"client"', f'"{size_class}"')
    samples = [line for line in lines if all(marker in line for marker in markers)]
    steps = ("lookup", "key_exchange", "encrypt", "sign", "decrypt", "verify")
    return [
        sum(float(line.split()[-1]) for line in samples if f"_{step}_" in line) for step in steps
    ]


@pytest.mark.slow
def test_timings_are_reported_only_if_policy_enables_them(harness, sender, reader):
    # Samples have no user label, so Bob, whose policy disables them, gets his own size class.
    large = EmailMessage()
    large["From"] = ALICE
    large.add_attachment(bytes(6_000_000), "application", "octet-stream", filename="large.bin")
    shown = harness.display_message(reader, harness.seal_message(large.as_bytes(), ALICE, BOB))
    assert shown["verdict"] == f"Verified: {ALICE}"

    sender.compose_message(to=[BOB], subject=SECRET, plainTextBody=SECRET)
    wait_for_label(sender, "Sealed end to end")
    before = get_client_sample_counts(harness, "small")
    sender.send_message()
    harness.display_latest_message(sender, "Sent")
    expected = [count + added for count, added in zip(before, [2, 2, 1, 1, 1, 1], strict=True)]
    poll_until(lambda: get_client_sample_counts(harness, "small") == expected, "Alice's timings")
    assert get_client_sample_counts(harness, "10MB") == [0] * 6
