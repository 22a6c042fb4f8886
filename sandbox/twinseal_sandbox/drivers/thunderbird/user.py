"""Drives Thunderbird's commands and the add-on's pages as a user would."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from twinseal_sandbox.drivers.thunderbird.session import ADDON_ID, Session, poll_until

_FOLDER = """
const root = MailServices.accounts.getAccount(args[0].startsWith("/") ? "account2" : "account1")
  .incomingServer.rootFolder;
const name = args[0].replace("/", "").toLowerCase();
const folder = root.subFolders.find((one) => one.name.toLowerCase() == name);
if (!folder && root.server.type == "imap") root.server.performExpand(null);
if (!folder) return null;
"""
_SELECT = """
const header = [...folder.messages].findLast((one) => !args[1] || one.messageId == args[1]);
if (!header) return void folder.updateFolder(null);
const tabmail = main.document.getElementById("tabmail");
tabmail.switchToTab(0);
const about = tabmail.currentAbout3Pane;
if (about.gFolder != folder) about.displayFolder(folder);
const pane = tabmail.currentAboutMessage;
if (pane?.gMessage != header) return void about.selectMessage(header);
// Thunderbird can miss the start of its first message, if that is selected as its pane is made.
const page = pane.getMessagePaneBrowser().contentDocument;
const missed = page.readyState == "complete" && page.URL != "about:blank" && !pane.msgLoading;
if (missed && !pane.msgLoaded && !pane.getMessagePaneBrowser().webProgress.isLoadingDocument) {
  main.stuck = (main.stuck ?? 0) + 1;
  if (main.stuck % 10 == 0) pane.ReloadMessage();
}
return pane.msgLoaded;
"""
_DESELECT = """
const tabmail = main.document.getElementById("tabmail");
tabmail.switchToTab(0);
if (tabmail.currentAbout3Pane.gDBView) tabmail.currentAbout3Pane.threadTree.selectedIndex = -1;
"""
_REQUESTED_VERDICT = """
const { ExtensionParent } =
  ChromeUtils.importESModule("resource://gre/modules/ExtensionParent.sys.mjs");
const extension = WebExtensionPolicy.getByID(args[0])?.extension;
const action = extension && ExtensionParent.apiManager.global.messageDisplayActionFor?.(extension);
const requested = action?.getContextData(action.getTargetFromWindow(main)).label ?? "Twinseal";
"""
# Thunderbird draws a label at the next frame, so a pane that was hidden still has its last verdict.
_GET_VERDICT = """
const label = reader?.document.getElementById("addon_twinseal-messageDisplayAction-toolbarbutton")
  ?.getAttribute("label");
return label == requested ? label : "Twinseal";
"""
_GET_COMPOSE_LABEL = """
return composer?.document.getElementById("addon_twinseal-composeAction-toolbarbutton")
  ?.getAttribute("label") ?? "Twinseal";
"""
_ATTACH = """
const attachments = args[0].map((path) => {
  const file = Cc["@mozilla.org/file/local;1"].createInstance(Ci.nsIFile);
  file.initWithPath(path);
  return composer.FileToAttachment(file);
});
await composer.AddAttachments(attachments);
"""
_GET_DISPLAYED = """
const shadow = document.getElementById("twinseal")?.shadowRoot;
const rich = shadow?.querySelector(".content > div")?.shadowRoot;
if ([...rich?.querySelectorAll("img") ?? []].some((one) => !one.complete)) return null;
const text = (selector) => shadow.querySelector(selector)?.textContent ?? "";
const all = (selector) => [...shadow.querySelectorAll(selector)].map((one) => one.textContent);
return shadow && { subject: text("header h1"), fields: all("dd"), files: all(".name"),
  notes: all(".note"), status: text(".status"),
  text: text(".plain") + (rich?.lastChild.textContent ?? ""),
  html: rich?.innerHTML ?? "",
  pictures: [...rich?.querySelectorAll("img") ?? []].map((one) => one.naturalWidth),
  drawn: !!shadow.querySelector("article") };
"""
_CLICK = """
const button = [...document.querySelectorAll(`button[name=${args[0]}]`)][0];
if (!button || button.matches(":disabled")) return false;
for (const [name, value] of Object.entries(args[1])) {
  button.form.querySelector(`input[name=${name}]`).value = value;
}
window.setTimeout(() => button.click());
return true;
"""
_CHOOSE_FILE = """
const transfer = new window.DataTransfer();
transfer.items.add(new window.File([window.Uint8Array.fromHex(args[0])], "backup.key"));
return (document.querySelector("input[type=file]").files = transfer.files).length;
"""
_CLICK_ATTACHMENT_BUTTON = """
const rows = [...document.getElementById("twinseal").shadowRoot.querySelectorAll("li")];
rows.find((row) => row.firstChild.textContent == args[0]).querySelector(`.${args[1]}`).click();
"""
_MAKE_OPENPGP_KEY = """
const load = (name) =>
  ChromeUtils.importESModule(`chrome://openpgp/content/modules/${name}.sys.mjs`);
const [{ RNP }, { EnigmailKeyRing }] = [load("RNP"), load("keyRing")];
await load("core").EnigmailCore.init();
const passphrase = await load("masterpass").OpenPGPMasterpass.retrieveOpenPGPPassword();
const id = await RNP.genKey(`<${args[0]}>`, "ECC", 0, 0, passphrase);
await RNP.saveKeyRings();
EnigmailKeyRing.clearCache();
await load("sqliteDb").PgpSqliteDb2.acceptAsPersonalKey(EnigmailKeyRing.getKeyById(id).fpr);
MailServices.accounts.getIdentity("id1")
  .setUnicharAttribute("openpgp_key_id", id.replace("0x", ""));
"""
_NEW_MESSAGE = """
const make = (name, type) => Cc[`@mozilla.org/messengercompose/${name};1`].createInstance(type);
const params = make("composeparams", Ci.nsIMsgComposeParams);
params.composeFields = make("composefields", Ci.nsIMsgCompFields);
Object.assign(params.composeFields, { to: args[0], subject: args[1], body: args[1] });
params.identity = MailServices.accounts.getIdentity("id1");
MailServices.compose.OpenComposeWindowWithParams(null, params);
"""
BUSY_LABELS = ("Twinseal", "Opening…", "Checking the sender…")


class ThunderbirdDriver(Session):
    def get_page_text(self, page: str) -> str:
        return self.run_in_page(page, "return document.body.innerText") or ""

    def wait_for_text(self, page: str, text: str, timeout: float = 30) -> str:
        poll_until(
            lambda: text in self.get_page_text(page), f"{text!r} in the {page} page", timeout
        )
        return self.get_page_text(page)

    def click_element(self, page: str, button: str, **fields: str) -> None:
        poll_until(lambda: self.run_in_page(page, _CLICK, button, fields), f"the button {button}")

    def answer_dialog(self, button: str) -> str:
        """Click `button` in the add-on's dialog, and return the dialog's text."""
        dialog_text = poll_until(lambda: self.get_page_text("dialog"), "a dialog")
        address = self.run_in_page("dialog", "return location.href")
        self.click_element("dialog", button)
        poll_until(
            lambda: self.run_in_page("dialog", "return location.href") != address,
            "the dialog to close",
        )
        return dialog_text

    def open_settings(self) -> None:
        self.run_in_chrome("main.document.getElementById('tabmail').closeOtherTabs(0)")
        poll_until(lambda: not self.get_page_text("settings"), "the settings to close")
        self.run_in_background("await messenger.runtime.openOptionsPage()")
        self.wait_for_text("settings", "Restore a backup")

    def restore_backup(self, backup: Path, passphrase: str = "") -> None:
        poll_until(
            lambda: self.run_in_page("settings", _CHOOSE_FILE, backup.read_bytes().hex()),
            "settings",
        )
        self.click_element("settings", "restore", itsPassphrase=passphrase)

    def list_message_ids(self, folder: str) -> list[str]:
        """List the Message-IDs in `folder`: on the server, or in Local Folders after a slash."""
        listing = "folder.updateFolder(null); return [[...folder.messages].map((m) => m.messageId)]"
        return list(poll_until(lambda: self.run_in_chrome(_FOLDER + listing, folder), folder)[0])

    def select_message(self, folder: str, message_id: str = "", timeout: float = 30) -> None:
        poll_until(
            lambda: self.run_in_chrome(_FOLDER + _SELECT, folder, message_id),
            "the message",
            timeout,
        )

    def get_button_label(self, button: str) -> str:
        """Return the label of the add-on's "compose" or "read" toolbar button."""
        scripts = {"compose": _GET_COMPOSE_LABEL, "read": _REQUESTED_VERDICT + _GET_VERDICT}
        return str(self.run_in_chrome(scripts[button], ADDON_ID))

    def get_displayed_message(self) -> dict[str, Any] | None:
        return self.run_in_message_pane(_GET_DISPLAYED)  # type: ignore[no-any-return]

    def clear_selection(self) -> None:
        self.run_in_chrome(_DESELECT)
        is_cleared = _REQUESTED_VERDICT + "return requested == 'Twinseal'"
        poll_until(lambda: self.run_in_chrome(is_cleared, ADDON_ID), "the verdict to be cleared")

    def read_message(
        self, folder: str, message_id: str = "", timeout: float = 30
    ) -> dict[str, Any]:
        """Select a message, and wait for its verdict."""
        self.clear_selection()
        self.select_message(folder, message_id, timeout)
        return poll_until(self._get_final_display, "a verdict", timeout)

    def _get_final_display(self) -> dict[str, Any] | None:
        verdict = self.get_button_label("read")
        if verdict in BUSY_LABELS:
            return None
        shown = {} if verdict == "Not sealed" else self.get_displayed_message()
        return None if shown is None else {"verdict": verdict, **shown}

    def click_attachment_button(self, file_name: str, action: str) -> None:
        """Open or save an attachment of the message on display."""
        self.run_in_message_pane(_CLICK_ATTACHMENT_BUTTON, file_name, action)

    def wait_for_download(self, name: str, timeout: float = 30) -> Path:
        search_script = "return messenger.downloads.search({state: 'complete', filename: args[0]})"
        path = self.downloads / name
        poll_until(
            lambda: self.run_in_background(search_script, str(path)), f"{name} to be saved", timeout
        )
        return path

    def make_openpgp_key(self) -> None:
        self.run_in_chrome(_MAKE_OPENPGP_KEY, self.account.address)

    def compose_message(self, files: Sequence[Path] = (), **details: object) -> None:
        self.run_in_background("await messenger.compose.beginNew(args[0])", details)
        if files:
            self.run_in_chrome(_ATTACH, [str(path) for path in files])

    def compose_native_message(
        self, to: str, subject: str, files: Sequence[Path] = (), *, openpgp: bool = False
    ) -> None:
        """Compose without the add-on. With `openpgp`, Thunderbird signs and encrypts."""
        self.run_in_chrome(_NEW_MESSAGE, to, subject)
        poll_until(
            lambda: self.run_in_chrome("return composer?.composeEditorReady"), "the compose window"
        )
        self.run_in_chrome(_ATTACH, [str(path) for path in files])
        if openpgp:
            self.run_in_chrome("composer.onEncryptionChoice('enc')")
            poll_until(
                lambda: self.run_in_chrome(
                    "return composer.gSendEncrypted && composer.gSendSigned"
                ),
                "OpenPGP",
            )

    def run_menu_command(self, name: str) -> None:
        """Run the menu command `name` in the compose window, if open, else the main window."""
        self.run_in_chrome(
            "const w = composer ?? main; w.setTimeout(() => w.goDoCommand(args[0]))", name
        )

    def is_composing(self) -> bool:
        return bool(self.run_in_chrome("return !!composer"))

    def wait_until_sent(self, timeout: float = 30) -> None:
        poll_until(lambda: not self.is_composing(), "the compose window to close", timeout)

    def send_message(self, command: str = "cmd_sendNow") -> None:
        self.run_menu_command(command)
        self.wait_until_sent()
