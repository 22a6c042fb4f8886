"""With the bridge, Thunderbird's own panes, bars and commands show sealed mail."""

import os
import socketserver
import threading

import pytest

from e2e.addon.harness import PNG_IMAGE, SECRET, parse_message
from e2e.addon.native import (
    COPY_TO_LOCAL_FOLDER,
    build_message,
    deliver_sealed_message,
    find_files_with_secret,
    open_compose_window,
    read_if_present,
    wait_for_subject,
)
from e2e.addon.test_reading import HOSTILE
from support.keys import make_key
from support.sandbox import ALICE
from twinseal_sandbox.drivers.thunderbird.native_reader import read_native_message
from twinseal_sandbox.drivers.thunderbird.session import ScriptError, poll_until

VERIFIED = f"Verified: {ALICE}"
BINARY = bytes(range(256)) * 4000 + SECRET.encode()
FILES = [("report.bin", "application/zip", BINARY), ("Größe.png", "image/png", PNG_IMAGE)]
INVITATION = f"""From: {ALICE}\nSubject: Invitation
Content-Type: multipart/alternative; boundary=x\n\n--x\nContent-Type: text/plain\n\nPlease come
--x\nContent-Type: text/calendar; method=REQUEST; charset=UTF-8\n
BEGIN:VCALENDAR\nVERSION:2.0\nMETHOD:REQUEST\nBEGIN:VEVENT\nUID:1@a.test\nSUMMARY:{SECRET}
DTSTAMP:20300101T090000Z\nDTSTART:20300102T090000Z\nDTEND:20300102T100000Z
ORGANIZER:mailto:{ALICE}\nATTENDEE;RSVP=TRUE:mailto:ADDRESS\nEND:VEVENT\nEND:VCALENDAR\n--x--\n"""
ENABLE_CALENDAR = """
const { cal } = ChromeUtils.importESModule("resource:///modules/calendar/calUtils.sys.mjs");
for (const calendar of cal.manager.getCalendars()) calendar.setProperty("disabled", false);
"""
GET_INVITATION_TEXT = """
const isShown = (id) => reader.document.getElementById(id).checkVisibility();
const { innerText } = reader.getMessagePaneBrowser().contentDocument.body;
return isShown("imip-bar") && isShown("imipAcceptButton") ? innerText : "";
"""
IMPORT_TO_LOCAL_FOLDER = """
const { rootFolder } = MailServices.accounts.localFoldersServer;
const folder = rootFolder.QueryInterface(Ci.nsIMsgLocalMailFolder).createLocalSubfolder("Large");
const file = await IOUtils.getFile(args[0]);
MailServices.copy.copyFileMessage(file, folder, null, false, 0, "", null, null);
"""
SAVE_ALL = """
for (const attachment of reader.currentAttachments) {
  await attachment.saveToFile(PathUtils.join(args[0], attachment.name));
}"""
LOAD_FOR_PRINTING = """
const uri = reader.gMessageURI;
const { spec } = MailServices.messageServiceFromURI(uri).getUrlForUri(uri);
await main.PrintUtils.loadPrintBrowser(spec);
return main.PrintUtils.printBrowser.contentDocument.body.textContent;
"""
GET_NOTIFICATION = """
const { MailNotificationManager } = ChromeUtils.importESModule(
  "resource:///modules/MailNotificationManager.sys.mjs");
return MailNotificationManager._getAlertBody(reader.gFolder, reader.gMessage);
"""
SUMMARIZE = """
const about = main.document.getElementById("tabmail").currentAbout3Pane;
const rows = args[0].map((id) => about.gDBView.findIndexOfMsgHdr(
  about.gFolder.msgDatabase.getMsgHdrForMessageID(id), true));
if (about.threadTree.selectedIndices.length != rows.length) about.threadTree.selectedIndices = rows;
return about.multiMessageBrowser.contentDocument.body.innerText;
"""
SWITCH = """
const about = main.document.getElementById("tabmail").currentAbout3Pane;
const headers = args[0].map((id) => about.gFolder.msgDatabase.getMsgHdrForMessageID(id));
const seen = [];
const sample = () => seen.push([
  headers.indexOf(reader.gMessage), reader.getMessagePaneBrowser().contentDocument.body.innerText]);
reader.addEventListener("MsgLoaded", sample);
for (let round = 0; round < 30; round++) {
  const loaded = new Promise((done) => reader.addEventListener("MsgLoaded", done, {once: true}));
  about.selectMessage(headers[round % headers.length]);
  await (round % 5 == 4 ? loaded : new Promise((done) => main.setTimeout(done, round * 7 % 60)));
}
reader.removeEventListener("MsgLoaded", sample);
return seen;
"""
# Watches the directory's modification time, since Thunderbird deletes such a file at once.
GET_TEMPORARY_TIME = "return (await IOUtils.stat(PathUtils.tempDir)).lastModified"


@pytest.fixture(autouse=True)
def server_check(harness, bridged):
    """After each test, assert that `SECRET` is in none of the user's files on the server."""
    yield
    assert find_files_with_secret(harness.sandbox.users[bridged.account.address].maildir) == []


def display_sealed_message(harness, user, message, outer_fields=b""):
    return read_native_message(user, deliver_sealed_message(harness, user, message, outer_fields))


def wait_for_notes(user, message_id, count):
    read_native_message(user, message_id)
    script = """const bar = reader.gMessageNotificationBar.msgNotificationBar;
        return bar.allNotifications.map((note) => note.getAttribute("value"))"""

    def get_notes():
        notes = user.run_in_chrome(script)
        return " ".join(notes) if len(notes) == count else None

    return poll_until(get_notes, f"{count} notifications")


def test_list_shows_subject_and_paperclip_before_selection(harness, bridged):
    bare = deliver_sealed_message(harness, bridged, build_message(f"Re: Größe {SECRET}"))
    with_files = deliver_sealed_message(harness, bridged, build_message(files=FILES))
    row = wait_for_subject(bridged, bare, f"Re: Größe {SECRET}")
    assert (row["paperclip"], row["read"]) == (False, False)
    assert wait_for_subject(bridged, with_files, SECRET)["paperclip"]


def test_display_uses_native_header_pane_and_attachment_bar(harness, bridged, tmp_path):
    shown = display_sealed_message(harness, bridged, build_message(files=FILES, Cc="carol@b.test"))
    assert shown["verdict"] == VERIFIED
    assert (shown["fields"]["subject"], shown["fields"]["cc"]) == (SECRET, "carol@b.test")
    assert shown["text"].split() == [SECRET, "Größe.png"]
    assert (shown["files"], shown["pictures"]) == (["report.bin", "Größe.png"], [1])
    assert bridged.run_in_chrome(GET_NOTIFICATION) == f"{SECRET} from {ALICE}"
    printout = bridged.run_in_chrome(LOAD_FOR_PRINTING)
    assert (printout.count(SECRET), "report.bin" in printout) == (2, True)
    bridged.run_in_chrome(SAVE_ALL, str(tmp_path))
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {
        name: content for name, _, content in FILES
    }


@pytest.mark.parametrize("location", ["tab", "window"])
def test_separate_tab_or_window_has_real_title_and_verdict(harness, bridged, location):
    message_id = deliver_sealed_message(harness, bridged, build_message())
    wait_for_subject(bridged, message_id, SECRET)
    opening = "return (await messenger.messageDisplay.open(args[0])).id"
    tab = bridged.run_in_background(opening, {"headerMessageId": message_id, "location": location})
    label = "return messenger.messageDisplayAction.getLabel({tabId: args[0]})"
    poll_until(lambda: bridged.run_in_background(label, tab) == VERIFIED, "the verdict")
    titles = "return [...Services.wm.getEnumerator(null)].map(({document}) => document.title)"
    poll_until(
        lambda: any(title.startswith(SECRET) for title in bridged.run_in_chrome(titles)),
        "the title",
    )


def test_summary_of_several_messages_shows_their_text(harness, bridged):
    texts = ["First of two", "Second of two"]
    ids = [deliver_sealed_message(harness, bridged, build_message(text=text)) for text in texts]
    read_native_message(bridged, ids[1])
    poll_until(
        lambda: all(text in bridged.run_in_chrome(SUMMARIZE, ids) for text in texts), "the snippets"
    )
    assert "twinseal open" not in bridged.run_in_chrome(SUMMARIZE, ids)


def test_invitation_gets_calendar_bar(harness, bridged):
    invitation = INVITATION.replace("ADDRESS", bridged.account.address).encode()
    bridged.run_in_chrome(ENABLE_CALENDAR)
    shown = display_sealed_message(harness, bridged, invitation)
    assert (shown["verdict"], shown["files"]) == (VERIFIED, [])
    poll_until(
        lambda: f"has invited you to {SECRET}" in bridged.run_in_chrome(GET_INVITATION_TEXT),
        "the invitation and its Accept button",
    )


def test_outer_sender_and_parts_are_flagged_and_never_used(harness, bridged):
    address = bridged.account.address
    sealed = harness.seal_message(build_message(To=address), ALICE, address)
    body, end = sealed.replace(ALICE.encode(), b"boss@a.test").rstrip().rsplit(b"\n", 1)
    footer = b"\nContent-Type: text/plain\n\nUnsubscribe\n"
    forged = (
        b"Reply-To: erin@c.test\r\nCc: erin@c.test\r\n" + body + b"\n" + end[:-2] + footer + end
    )
    message_id = harness.deliver_message(address, forged + b"\n")
    shown = read_native_message(bridged, message_id)
    assert shown["fields"]["from"] == ALICE
    assert "Unsubscribe" not in shown["html"]
    notes = wait_for_notes(bridged, message_id, 2)
    assert "boss@a.test" in notes
    assert "erin@c.test" in notes
    reply = open_compose_window(bridged, "cmd_replyall")
    assert (reply["to"], reply["cc"], reply["subject"]) == ([ALICE], [], f"Re: {SECRET}")
    assert reply["body"].count(SECRET) == 1
    assert "Unsubscribe" not in reply["body"]


def test_inline_forward_has_text_and_attachments(harness, bridged):
    display_sealed_message(harness, bridged, build_message("Figures", files=FILES))
    forward = open_compose_window(bridged, "cmd_forwardInline")
    assert (forward["subject"], forward["files"]) == ("Fwd: Figures", ["report.bin", "Größe.png"])
    assert forward["body"].count(SECRET) == 1


def test_unverified_message_has_warning_outside_body(harness, bridged):
    address = bridged.account.address
    sealed = harness.seal_message(build_message(), make_key(ALICE), address)
    message_id = harness.deliver_message(address, sealed)
    assert "does not know the key" in wait_for_notes(bridged, message_id, 1)
    assert bridged.get_button_label("read") == "Not verified"


def test_damaged_message_shows_no_content_or_subject(harness, bridged):
    address = bridged.account.address
    lines = harness.seal_message(build_message(), ALICE, address).splitlines(keepends=True)
    lines[-5] = lines[-5].swapcase()
    shown = read_native_message(bridged, harness.deliver_message(address, b"".join(lines)))
    assert (shown["verdict"], shown["fields"]["subject"]) == ("Failed", "Sealed message")
    assert SECRET not in shown["html"]


def test_unsealed_mail_is_unchanged(harness, bridged, tmp_path):
    content = os.urandom(300_000)
    for text in ("Plain", "See message.twinseal"):
        message = build_message("Open", text, files=[("a.bin", "application/zip", content)])
        shown = read_native_message(
            bridged, harness.deliver_message(bridged.account.address, message)
        )
        assert (shown["verdict"], shown["text"].strip()) == ("Not sealed", text)
        bridged.run_in_chrome(SAVE_ALL, str(tmp_path))
        assert (tmp_path / "a.bin").read_bytes() == content
        assert bridged.run_in_chrome("return reader.CanDetachAttachments()")


def test_fast_selection_never_mixes_messages(harness, bridged):
    ids = [
        deliver_sealed_message(
            harness, bridged, build_message(text=f"Number {index}\n" * line_count)
        )
        for index, line_count in enumerate([1, 5000, 1])
    ]
    read_native_message(bridged, ids[-1])
    seen = bridged.run_in_chrome(SWITCH, ids)
    assert len(seen) >= 6
    assert [index for index, text in seen if not text.startswith(f"Number {index}")] == []


def test_remote_content_is_never_loaded(harness, bridged, tmp_path):
    connections = []
    with socketserver.TCPServer(("127.0.0.1", 0), lambda *_: connections.append(1)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        html = HOSTILE.replace("URL", f"http://127.0.0.1:{server.server_address[1]}/")
        attached = build_message("Earlier", html=html)
        message = parse_message(build_message(html=html))
        message.add_attachment(parse_message(attached), filename="earlier.eml")
        bridged.set_pref("mailnews.message_display.disable_remote_image", False)
        shown = display_sealed_message(harness, bridged, message.as_bytes())
        bridged.set_pref("mailnews.message_display.disable_remote_image", True)
        server.shutdown()
    assert connections == []
    assert "127.0.0.1" not in shown["html"]
    assert (shown["files"], "color: green" in shown["html"]) == (["earlier.eml"], True)


def test_attachment_is_refused_if_stored_message_changes(harness, bridged):
    address = bridged.account.address
    original, replacement = (
        harness.seal_message(build_message(files=[("a", "image/x", content)]), ALICE, address)
        for content in (b"original", b"replaced")
    )
    message_id = harness.deliver_message(address, original)
    read_native_message(bridged, message_id)
    bridged.run_in_chrome(COPY_TO_LOCAL_FOLDER)
    assert read_native_message(bridged, message_id, "/Other")["verdict"] == VERIFIED
    bridged.run_in_chrome("main.savedAttachment = reader.currentAttachments[0]")
    fetch = "return new TextDecoder().decode(await main.savedAttachment.fetchAttachment())"
    display_sealed_message(harness, bridged, build_message())  # which replaces the cached plaintext
    assert bridged.run_in_chrome(fetch) == "original"
    display_sealed_message(harness, bridged, build_message(text="Another"))
    (mbox,) = (bridged.directory / "profile" / "Mail").glob("*/Other")
    stored = mbox.read_bytes()
    for old, new in zip(original.splitlines(), replacement.splitlines(), strict=True):
        stored = stored.replace(old, new)
    mbox.write_bytes(stored)
    with pytest.raises(ScriptError, match="Failed to fetch"):
        bridged.run_in_chrome(fetch)


def test_attachment_names_stay_distinct_and_cannot_mislead(harness, bridged):
    long_names = [f"{'Lease 50% ' * 10}version {number}.pdf" for number in (1, 2)]
    names = [*long_names, "../a\u202efdp.exe"]
    message = build_message(files=[(name, "application/pdf", b"%PDF") for name in names])
    assert display_sealed_message(harness, bridged, message)["files"] == [
        *long_names,
        ".._a_fdp.exe",
    ]


def test_attached_message_opens_in_tab(harness, bridged):
    message = parse_message(build_message())
    message.add_attachment(parse_message(build_message("Earlier", "An earlier note")))
    assert (
        "An earlier note"
        not in display_sealed_message(harness, bridged, message.as_bytes())["text"]
    )
    bridged.run_in_chrome("await reader.currentAttachments[0].open(main.browsingContext)")
    script = """return [...Services.wm.getEnumerator(null)].map(({document}) => document.title)"""
    poll_until(lambda: "Earlier" in "".join(bridged.run_in_chrome(script)), "its tab")
    poll_until(lambda: bridged.get_button_label("read") == "Attached to sealed mail", "its label")


@pytest.mark.slow
def test_message_over_size_limit_uses_addon_reader(harness, bridged, tmp_path):
    message = build_message(files=[("big.bin", "application/zip", bytes(31 << 20))])
    path = tmp_path / "large.eml"
    path.write_bytes(harness.seal_message(message, ALICE, bridged.account.address))
    bridged.run_in_chrome(IMPORT_TO_LOCAL_FOLDER, str(path))
    shown = bridged.read_message("/Large", timeout=120)
    assert (shown["verdict"], shown["files"]) == (VERIFIED, ["big.bin"])
    get_subject = "return reader.gMessage.mime2DecodedSubject"
    poll_until(lambda: bridged.run_in_chrome(get_subject) == SECRET, "the subject")
    bridged.clear_selection()


def test_large_alternative_part_creates_no_temporary_file(harness, bridged):
    html = f"<p>{SECRET}</p>\n" * 4000
    sealed_id = deliver_sealed_message(harness, bridged, build_message(html=html))
    unsealed = build_message("Open", "Open", html.replace(SECRET, "Open to everyone on the way"))

    def changes_temporary_directory(message_id, expected_text):
        before = bridged.run_in_chrome(GET_TEMPORARY_TIME)
        assert expected_text in read_native_message(bridged, message_id)["text"]
        return bridged.run_in_chrome(GET_TEMPORARY_TIME) != before

    # Thunderbird may still be deleting the files of a closed window, so one clean display suffices.
    assert not all(changes_temporary_directory(sealed_id, SECRET) for _ in range(3))
    unsealed_id = harness.deliver_message(bridged.account.address, unsealed)
    assert changes_temporary_directory(unsealed_id, "Open")


@pytest.mark.parametrize(
    "call",
    [
        "deleteAttachments(reader.gMessage, reader.currentAttachments.slice(0, 1))",
        "detachAttachments(reader.gMessage, reader.currentAttachments.slice(0, 1), args[0])",
    ],
)
def test_attachment_cannot_be_deleted_or_detached(harness, bridged, tmp_path, call):
    display_sealed_message(harness, bridged, build_message(files=FILES))
    message_count = harness.count_messages(bridged.account.address)
    assert not bridged.run_in_chrome("return reader.CanDetachAttachments()")
    with pytest.raises(ScriptError, match="cannot be removed"):
        bridged.run_in_chrome(f"await reader.AttachmentInfo.{call}", str(tmp_path))
    assert harness.count_messages(bridged.account.address) == message_count


def test_return_receipt_quotes_only_outer_header(harness, bridged):
    requester = harness.create_user()
    message = build_message(X_Project=SECRET, Disposition_Notification_To=requester)
    message_id = deliver_sealed_message(harness, bridged, message)
    assert "mdnRequested" in wait_for_notes(bridged, message_id, 1)
    bridged.run_in_chrome("reader.SendMDNResponse()")
    (path,) = harness.sandbox.users[requester].wait_for_mail()
    assert parse_message(path.read_bytes())["Subject"].endswith("Sealed message")
    assert find_files_with_secret(harness.sandbox.users[requester].maildir) == []


@pytest.mark.parametrize("extension", ["html", "txt"])
def test_save_as_writes_displayed_text(harness, bridged, tmp_path, extension):
    display_sealed_message(harness, bridged, build_message("Saved"))
    path = tmp_path / f"saved.{extension}"
    script = "main.messenger.saveAs(reader.gMessageURI, true, null, args[0], true)"
    bridged.run_in_chrome(script, str(path))
    poll_until(lambda: SECRET.encode() in read_if_present(path), "the text in the file")
