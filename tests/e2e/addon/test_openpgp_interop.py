"""Thunderbird's built-in OpenPGP, with no add-on, as someone outside who writes to our gateway."""

import base64
import shutil
import subprocess
import tempfile
from dataclasses import replace

from e2e.addon.harness import SECRET, contains_secret, parse_message
from support.mail import SECRET_SUBJECT, build_sample_message
from support.programs import require_program
from support.sandbox import DAVE
from twinseal_sandbox.drivers.thunderbird import desktop
from twinseal_sandbox.drivers.thunderbird.session import poll_until

IMPORT_KEYS = """
const load = (name) =>
  ChromeUtils.importESModule(`chrome://openpgp/content/modules/${name}.sys.mjs`);
const [{ RNP }, { EnigmailKeyRing }] = [load("RNP"), load("keyRing")];
await load("core").EnigmailCore.init();
const own = await RNP.importSecKeyBlockImpl(main, () => "", false, args[0]);
await RNP.importPubkeyBlockAutoAcceptImpl(main, atob(args[1]), "verified");
EnigmailKeyRing.clearCache();
const key = EnigmailKeyRing.getKeyById(own.importedKeys[0]);
await load("sqliteDb").PgpSqliteDb2.acceptAsPersonalKey(key.fpr);
MailServices.accounts.getIdentity("id1").setUnicharAttribute("openpgp_key_id", key.keyId);
"""
STATUS = """
const icon = (id) => reader.document.getElementById(id).getAttribute("src") ?? "";
return icon("encryptedHdrIcon").includes("-ok") && icon("signedHdrIcon").includes("-verified");
"""


def export_secret_key(sandbox):
    with tempfile.TemporaryDirectory() as home:  # a short path, for the agent's sockets
        shutil.copytree(sandbox.gnupg_home, home, dirs_exist_ok=True)
        try:
            command = [require_program("gpg"), "--homedir", home, "--armor", "--export-secret-keys"]
            return subprocess.run(command, check=True, capture_output=True, text=True).stdout
        finally:
            subprocess.run(["gpgconf", "--homedir", home, "--kill", "gpg-agent"], check=True)


def test_thunderbird_openpgp_interoperates_with_gateway(harness, tmp_path):
    sandbox, colleague = harness.sandbox, harness.create_user()
    sandbox.submit_message(
        colleague, [DAVE], [build_sample_message(colleague, DAVE, body=SECRET.encode())]
    )
    sent = harness.get_latest_message(DAVE)
    assert not contains_secret(sent)
    colleagues_key = base64.b64decode(parse_message(sent)["Autocrypt"].partition("keydata=")[2])

    account = replace(
        desktop.build_mail_account(sandbox, DAVE), submission=sandbox.sites["a.test"].mx
    )
    prefs = {"mail.smtpserver.smtp1.authMethod": 1, "mail.identity.id1.fcc": False}
    with desktop.create_thunderbird_driver(
        sandbox, account, tmp_path, prefs, desktop.keep_only_certificate_policy
    ) as dave:
        keys = export_secret_key(sandbox), base64.b64encode(colleagues_key).decode()
        dave.run_in_chrome(IMPORT_KEYS, *keys)
        dave.select_message("INBOX")
        poll_until(
            lambda: SECRET in dave.run_in_message_pane("return document.body.textContent"),
            "the text",
        )
        poll_until(
            lambda: dave.run_in_chrome(STATUS), "Thunderbird to call it encrypted and verified"
        )
        dave.run_menu_command("cmd_reply")
        is_ready = """return composer?.composeEditorReady
            && composer.gSendEncrypted && composer.gSendSigned"""
        poll_until(lambda: dave.run_in_chrome(is_ready), "an encrypted reply")
        dave.send_message()

    reply = parse_message(harness.get_latest_message(colleague))
    assert "twinseal=pass" in reply["Authentication-Results"]
    assert reply["Subject"] == f"Re: {SECRET_SUBJECT.decode()}"
    assert SECRET in reply.get_body(["plain", "html"]).get_content()
