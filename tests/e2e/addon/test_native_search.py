"""With the bridge, search and filters find sealed mail, and store none of its text unsealed."""

from contextlib import suppress

import pytest

from e2e.addon.harness import SECRET
from e2e.addon.native import (
    COPY_TO_LOCAL_FOLDER,
    add_subject_filters,
    build_message,
    deliver_sealed_message,
    find_files_with_secret,
    read_if_present,
    wait_for_subject,
)
from support.mail import open_bytes
from support.sandbox import ALICE
from twinseal.errors import OpenFailedError
from twinseal_sandbox.drivers.thunderbird.desktop import import_user_keys
from twinseal_sandbox.drivers.thunderbird.native_reader import (
    list_rows,
    read_native_message,
    run_quick_filter,
)
from twinseal_sandbox.drivers.thunderbird.session import poll_until

BODY_SECRET = "OkapiBudgetSevenThousand"
GLOBAL_SEARCH = "mailnews.database.global.indexer.enabled"
SEARCH_DIALOG = """
const dialog = Services.wm.getMostRecentWindow("mailnews:search");
const row = dialog?.gSearchTerms?.[0]?.obj;
if (!row) return null;
row.searchattribute.value = Ci.nsMsgSearchAttrib.Body;
row.searchoperator.value = Ci.nsMsgSearchOp[args[0]];
row.searchvalue.querySelector("input").value = args[1];
dialog.onSearch();
const { view } = dialog.gFolderDisplay;
while (view.searching) await new Promise((resolve) => main.setTimeout(resolve));
return [Array.from({length: view.dbView.rowCount}, (_, i) => view.dbView.getMsgHdrAt(i).messageId)];
"""
SEARCH_WITH_TERMS = """
const { gViewWrapper: view } = main.document.getElementById("tabmail").currentAbout3Pane;
view.search.userTerms = args[0].map(([attribute, operator, str]) => {
  const [attrib, op] = [Ci.nsMsgSearchAttrib[attribute], Ci.nsMsgSearchOp[operator]];
  const term = Object.assign(view.search.session.createTerm(), {attrib, op, booleanAnd: args[1]});
  return Object.assign(term, {value: Object.assign(term.value, {attrib, str})});
});
while (view.searching) await new Promise((resolve) => main.setTimeout(resolve));
const { dbView } = view;
const ids = Array.from({length: dbView.rowCount}, (_, row) => dbView.getMsgHdrAt(row).messageId);
view.search.userTerms = null;
return ids;
"""
SET_OFFLINE_FLAG = """
const { gFolder } = main.document.getElementById("tabmail").currentAbout3Pane;
gFolder[args[0]](Ci.nsMsgFolderFlags.Offline);
"""
FILTER_BY_BODY = """
const { quickFilterBar } = main.document.getElementById("tabmail").currentAbout3Pane;
quickFilterBar.filterer.setFilterValue("text", { text: args[0], states: { body: true } });
quickFilterBar.updateSearch();
"""
LIST_DISPLAYED = """
const view = main.document.getElementById("tabmail").currentAbout3Pane.gDBView;
return Array.from({ length: view.rowCount }, (_, row) => view.getMsgHdrAt(row).messageId);
"""
# Without a display there is no real drag, so this writes the file as Gecko would.
DRAG_ATTACHMENT = """
const target = reader.document.getElementById("attachmentList");
const dataTransfer = { mozSetDataAt() {} };
reader.setupDataTransfer({ target, dataTransfer }, []);
const directory = PathUtils.join(PathUtils.tempDir, "dnd_file");
await IOUtils.makeDirectory(directory);
await IOUtils.writeUTF8(PathUtils.join(directory, "report.txt"), args[0]);
target.dispatchEvent(new reader.Event("dragend"));
"""
SAVE_SEARCH = """
const { VirtualFolderHelper } = ChromeUtils.importESModule(
  "resource:///modules/VirtualFolderWrapper.sys.mjs");
const { gFolder } = main.document.getElementById("tabmail").currentAbout3Pane;
main.savedSearch = VirtualFolderHelper.createNewVirtualFolder(
  "Saved", gFolder.rootFolder, [gFolder], `AND (subject,contains,${args[0]})`, false).virtualFolder;
"""
REPAIR = """
const about = main.document.getElementById("tabmail").currentAbout3Pane;
await about.folderPane.rebuildFolderSummary(about.gFolder);
"""
GLOBAL_SEARCH_SUBJECT = """
const { Gloda } = ChromeUtils.importESModule("resource:///modules/gloda/GlodaPublic.sys.mjs");
const about = main.document.getElementById("tabmail").currentAbout3Pane;
const header = about.gFolder.msgDatabase.getMsgHdrForMessageID(args[0]);
const { GlodaMsgIndexer } = ChromeUtils.importESModule("resource:///modules/gloda/IndexMsg.sys.mjs");
if (!Gloda.isMessageIndexed(header)) return void GlodaMsgIndexer.indexFolder(header.folder);
return new Promise((resolve) => Gloda.getMessageCollectionForHeader(header, {
  onItemsAdded() {}, onItemsModified() {}, onItemsRemoved() {},
  onQueryCompleted: ({ items }) => resolve(items[0]?.conversation.subject),
}));
"""
DELETE = """
const folder = main.document.getElementById("tabmail").currentAbout3Pane.gFolder;
const headers = args[0].map((id) => folder.msgDatabase.getMsgHdrForMessageID(id));
folder.deleteMessages(headers, null, true, false, null, false);
"""
DELETE_LOCAL_FOLDER = """
const { rootFolder } = MailServices.accounts.localFoldersServer;
rootFolder.propagateDelete(rootFolder.getChildNamed("Other"), true);
"""
LIST_STARRED = """
const { rootFolder } = MailServices.accounts.getAccount("account1").incomingServer;
return rootFolder.descendants.flatMap((folder) => [...folder.messages])
  .filter((header) => header.isFlagged).map((header) => header.messageId);
"""


@pytest.fixture(scope="module")
def mailbox(harness):
    """A Thunderbird whose account had mail before the add-ons had a key, and that mail's ids."""
    address = harness.create_user(enrolled=True)
    messages = {
        "text": build_message(f"{SECRET} plan", f"Der Große\nPlan: {BODY_SECRET}"),
        "html": b"Subject: Lunch\nContent-Type: text/html\n\n<style>b {}</style><p>Soup<p>at noon",
        "visible": build_message("Visible", "Soup tomorrow"),
    }
    sealed = {name: harness.seal_message(data, ALICE, address) for name, data in messages.items()}
    sealed["visible"] = sealed["visible"].replace(b"Subject: Sealed message", b"Subject: Visible")
    sealed["unsealed"] = build_message("Menu", "Soup of the day")
    ids = {name: harness.deliver_message(address, data) for name, data in sealed.items()}
    with harness.start_thunderbird(address, bridge=True, **{GLOBAL_SEARCH: True}) as user:
        user.wait_for_bridge()
        poll_until(lambda: len(user.list_message_ids("INBOX")) == len(ids), "the inbox")
        import_user_keys(harness.sandbox, user)
        wait_until_searchable((user, ids))
        yield user, ids


def find_names(mailbox, text, *fields):
    user, ids = mailbox
    found, _ = run_quick_filter(user, text, *fields)
    return {name for name, message_id in ids.items() if message_id in found}


def wait_until_searchable(mailbox):
    """Each of the fixture's messages is then in the index or, if unsealed, downloaded."""
    user, ids = mailbox
    read_native_message(user, ids["unsealed"])
    poll_until(lambda: find_names(mailbox, "soup|plan", "body") == ids.keys(), "the index")


def restart_thunderbird(mailbox):
    user, _ = mailbox
    user.restart()
    user.wait_for_bridge()
    wait_until_searchable(mailbox)


@pytest.mark.parametrize(
    ("text", "fields", "expected"),
    [
        (SECRET.lower(), ["subject"], {"text"}),
        (BODY_SECRET[3:12], ["body"], {"text"}),
        ('"GROßE plan"', ["body"], {"text"}),
        ("soup", ["body"], {"html", "visible", "unsealed"}),
        ("soup noon", ["body"], {"html"}),
        ("noon|tomorrow", ["body"], {"html", "visible"}),
        ("lunch soup", ["subject", "body"], {"html"}),
        ("menu|noon soup", ["sender", "subject", "body"], {"html", "unsealed"}),
        ("soup", ["subject"], set()),
        ("ALICE@", ["sender", "recipients"], {"text", "visible", "unsealed"}),
        ("ALICE@", ["recipients"], set()),
        ("recipients", ["body"], set()),  # a word of the notice
    ],
)
def test_quick_filter_finds_old_mail(mailbox, text, fields, expected):
    assert find_names(mailbox, text, *fields) == expected


@pytest.mark.parametrize("is_conjunction", [True, False])
def test_body_term_combines_with_other_terms(mailbox, is_conjunction):
    user, ids = mailbox
    terms = [("Body", "Contains", "soup"), ("Subject", "Is", "Lunch"), ("Body", "Contains", "o")]
    if not is_conjunction:
        terms = [
            ("Body", "Contains", "day"),
            ("Subject", "Is", "Lunch"),
            ("Body", "Contains", "plan"),
        ]
    found = user.run_in_chrome(SEARCH_WITH_TERMS, terms, is_conjunction)
    expected = {"html"} if is_conjunction else {"unsealed", "html", "text"}
    assert {name for name in ids if ids[name] in found} == expected


def test_search_dialog_finds_body(mailbox):
    user, ids = mailbox
    user.run_in_chrome("main.searchAllMessages()")
    for operator, expected in (("Contains", {"html"}), ("DoesntContain", ids.keys() - {"html"})):
        (found,) = poll_until(
            lambda operator=operator: user.run_in_chrome(SEARCH_DIALOG, operator, "NOON"), "results"
        )
        assert {name for name in ids if ids[name] in found} == expected
    user.run_in_chrome('Services.wm.getMostRecentWindow("mailnews:search").close()')


@pytest.mark.parametrize(
    ("text", "expected"), [("soup", {"html", "visible", "unsealed"}), ("recipients", set())]
)
def test_search_on_server_takes_sealed_mail_from_index(harness, mailbox, text, expected):
    user, _ = mailbox
    user.run_in_chrome(SET_OFFLINE_FLAG, "clearFlag")
    try:
        assert find_names(mailbox, text, "body") == expected
    finally:
        user.run_in_chrome(SET_OFFLINE_FLAG, "setFlag")
    assert f'BODY "{text}"'.encode() in harness.proxies["imap"].get_traffic()


def test_search_finds_each_of_many_hits(harness, mailbox):
    """The bridge selects the hits by a decision tree, which needs several levels for these."""
    user, _ = mailbox
    texts = [f"{'odd' if number % 2 else 'even'}numbered {number}" for number in range(24)]
    ids = deliver_indexed_messages(harness, user, *texts)
    assert set(run_quick_filter(user, "oddnumbered", "body")[0]) == set(ids[1::2])
    assert set(run_quick_filter(user, "numbered 2", "body")[0]) == {ids[2], ids[12], *ids[20:]}


def test_search_covers_plain_alternative_and_text_files(harness, mailbox):
    user, _ = mailbox
    files = [("a.txt", "text/plain", "Übersicht".encode()), ("b.bin", "application/zip", b"binary")]
    message = build_message("Note", "Shared plainonly", "<p>Shared", files)
    message_id = deliver_sealed_message(harness, user, message)
    wait_for_subject(user, message_id, "Note")
    for word, expected in {
        "plainonly": [message_id],
        "übersicht": [message_id],
        "binary": [],
    }.items():
        assert run_quick_filter(user, word, "body")[0] == expected


def test_displayed_results_gain_new_mail(harness, mailbox):
    user, _ = mailbox
    user.run_in_chrome(FILTER_BY_BODY, "latecomer")
    try:
        message_id = deliver_sealed_message(harness, user, build_message("Note", "A latecomer"))
        wait_for_subject(user, message_id, "Note")
        poll_until(lambda: user.run_in_chrome(LIST_DISPLAYED) == [message_id], "the new result")
    finally:
        user.run_in_chrome(FILTER_BY_BODY, None)


def test_saved_search_counts_new_mail(harness, mailbox):
    user, _ = mailbox
    user.run_in_chrome(SAVE_SEARCH, "wombat")
    message_id = deliver_sealed_message(harness, user, build_message("Größe wombat"))
    wait_for_subject(user, message_id, "Größe wombat")
    get_unread_count = "return main.savedSearch.getNumUnread(false)"
    poll_until(lambda: user.run_in_chrome(get_unread_count) == 1, "the unread count")
    user.run_in_chrome("main.savedSearch.parent.propagateDelete(main.savedSearch, true)")


def test_folder_repair_restores_subjects(mailbox):
    user, ids = mailbox
    user.run_in_chrome(REPAIR)
    assert not wait_for_subject(user, ids["text"], f"{SECRET} plan")["paperclip"]
    wait_until_searchable(mailbox)


def test_global_search_stores_outer_subject(harness, mailbox):
    user, _ = mailbox
    user.set_pref(GLOBAL_SEARCH, False)
    message_id = deliver_sealed_message(harness, user, build_message())
    wait_for_subject(user, message_id, SECRET)
    user.set_pref(GLOBAL_SEARCH, True)
    subject = poll_until(lambda: user.run_in_chrome(GLOBAL_SEARCH_SUBJECT, message_id), "Gloda")
    assert subject == "Sealed message"
    assert list_rows(user)[message_id]["subject"] == SECRET


def test_subject_filters_run_once_on_real_subject(harness, mailbox):
    user, _ = mailbox
    filters = [("Contains", "Invoice", "MoveToFolder"), ("DoesntContain", "Weekly", "MarkFlagged")]
    user.list_message_ids("Drafts")
    add_subject_filters(user, filters)
    weekly, invoice, other = (
        deliver_sealed_message(harness, user, build_message(subject))
        for subject in ("Weekly report", "Invoice 7", "Other")
    )
    for_another = harness.seal_message(build_message(), ALICE, ALICE)
    unreadable = harness.deliver_message(user.account.address, for_another)
    wait_for_subject(user, weekly, "Weekly report")
    wait_for_subject(user, invoice, "Invoice 7", "Drafts")
    poll_until(lambda: set(user.run_in_chrome(LIST_STARRED)) >= {other, unreadable}, "the stars")
    assert set(user.run_in_chrome(LIST_STARRED)) == {other, unreadable}
    poll_until(lambda: invoice not in list_rows(user), "the move to end")
    (rules,) = (user.directory / "profile" / "ImapMail").rglob("msgFilterRules.dat")
    assert "Invoice" in rules.read_text()
    assert "Twinseal" not in rules.read_text()


def read_index(harness, user):
    """The plaintext of all segments. One that is replaced meanwhile may be missing."""
    key = harness.load_key(user.account.address)
    paths = (user.directory / "profile" / "storage").glob("default/moz-extension*/fs/*/*")
    segments = [data for data in map(read_if_present, paths) if data.startswith(b"twinseal/v1\n")]
    try:
        return b"".join(open_bytes(segment, key)[0] for segment in segments).decode()
    except OpenFailedError:  # a segment is being written
        return ""


def wait_for_index(harness, user, present, absent=()):
    def is_index_current():
        index = read_index(harness, user)
        return all(text in index for text in present) and not any(text in index for text in absent)

    poll_until(is_index_current, f"an index with {present} and without {absent}")


def deliver_indexed_messages(harness, user, *texts):
    ids = [deliver_sealed_message(harness, user, build_message("Note", text)) for text in texts]
    for message_id in ids:
        wait_for_subject(user, message_id, "Note")
    wait_for_index(harness, user, texts)
    return ids


def delete_on_server(harness, user, message_id):
    def unlink_file():
        paths = harness.list_messages(user.account.address)
        with suppress(FileNotFoundError, StopIteration):  # Dovecot is renaming it
            next(path for path in paths if path.name.startswith(message_id)).unlink()
            return True

    poll_until(unlink_file, "the message's file")


def test_index_drops_deleted_mail_and_keeps_its_copy(harness, mailbox):
    user, _ = mailbox
    deleted, copied = deliver_indexed_messages(harness, user, "deleted here", "copied text")
    read_native_message(user, copied)
    user.run_in_chrome(COPY_TO_LOCAL_FOLDER)
    assert read_native_message(user, copied, "/Other")["text"].strip() == "copied text"
    user.select_message("INBOX", deleted)
    user.clear_selection()
    user.run_in_chrome(DELETE, [copied, deleted])
    wait_for_index(harness, user, ["copied text"], ["deleted here"])
    user.run_in_chrome(DELETE_LOCAL_FOLDER)
    wait_for_index(harness, user, [BODY_SECRET.lower()], ["copied text"])


def test_index_is_sealed_survives_restart_and_forgets_deleted_mail(harness, mailbox):
    user, _ = mailbox
    (deleted,) = deliver_indexed_messages(harness, user, "deleted elsewhere")
    delete_on_server(harness, user, deleted)
    restart_thunderbird(mailbox)
    poll_until(lambda: deleted not in list_rows(user), "the deletion")
    wait_for_index(harness, user, [BODY_SECRET.lower()], ["deleted elsewhere"])
    for secret in (BODY_SECRET, BODY_SECRET.lower()):
        assert find_files_with_secret(user.directory / "profile", secret) == []
    assert {path.suffix for path in find_files_with_secret(user.directory / "profile")} == {".msf"}
    assert find_files_with_secret(harness.sandbox.users[user.account.address].maildir) == []


@pytest.mark.slow
def test_dragged_attachment_is_deleted_at_exit(mailbox):
    user, ids = mailbox
    read_native_message(user, ids["html"])
    user.run_in_chrome(DRAG_ATTACHMENT, SECRET)
    assert len(find_files_with_secret(user.temporary)) == 1
    restart_thunderbird(mailbox)
    assert find_files_with_secret(user.temporary) == []
