"""Thunderbird's built-in S/MIME, with no add-on, as a partner of our gateway."""

import base64
from dataclasses import replace

import pytest

from e2e.addon.harness import SECRET, contains_secret, parse_message
from support.mail import build_sample_message
from support.metrics import scrape_metrics, sum_samples
from support.programs import run_twinseal
from support.sandbox import wait_until
from support.smime import get_pki
from twinseal.smime.pki.files import parse_bundle
from twinseal.smime.pki.issuing import issue_credential
from twinseal_sandbox.drivers.thunderbird import desktop
from twinseal_sandbox.drivers.thunderbird.session import poll_until

PARTNER = "teller@c.test"
IMPORT_CERTIFICATES = """
const [address, keyPath, ...authorities] = args;
const database = Cc["@mozilla.org/security/x509certdb;1"].getService(Ci.nsIX509CertDB);
for (const each of authorities) await database.addCertFromBase64(each, ",C,");
await database.importPKCS12File(await IOUtils.getFile(keyPath), "secret");
const own = (await database.getCerts()).find((each) => each.emailAddress == address);
const identity = MailServices.accounts.getIdentity("id1");
for (const usage of ["signing", "encryption"]) {
  identity.setUnicharAttribute(`${usage}_cert_name`, own.displayName);
  identity.setCharAttribute(`${usage}_cert_dbkey`, own.dbKey);
}
"""
GET_ICONS = """
const icon = (id) => reader.document.getElementById(id);
return ["encryptedHdrIcon", "signedHdrIcon"]
  .map((id) => !icon(id).hidden && /-(ok|verified)\\./.test(icon(id).getAttribute("src")));
"""
IS_COMPOSING = "return composer?.composeEditorReady && composer.gSendEncrypted"


def run_smime_command(sandbox, *arguments):
    return run_twinseal("keys", "smime", *arguments, cwd=sandbox.home.directory).stdout


@pytest.mark.slow
def test_thunderbird_smime_interoperates_with_gateway(harness, tmp_path):
    sandbox, colleague, root = harness.sandbox, harness.create_user(), get_pki().root
    sandbox.add_user(PARTNER)
    partner = issue_credential(root, PARTNER, get_pki().bob.key)
    run_smime_command(sandbox, "import", PARTNER, partner.save_certificate(tmp_path / "own.pem"))
    (site_authority,) = parse_bundle(run_smime_command(sandbox, "ca", "a.test")).certificates
    authorities = [root.identity.certificate, site_authority]

    def send_to_partner():
        """Each worker of the gateway sees the certificate within seconds."""
        message = build_sample_message(colleague, PARTNER, body=SECRET.encode())
        sandbox.submit_message(colleague, [PARTNER], [message])
        return harness.count_messages(PARTNER)

    wait_until(send_to_partner)
    assert not contains_secret(harness.get_latest_message(PARTNER))

    account = replace(desktop.build_mail_account(sandbox, PARTNER), submission=sandbox.home.mx)
    prefs = {"mail.smtpserver.smtp1.authMethod": 1, "mail.identity.id1.fcc": False}
    prefs |= {"mail.identity.id1.sign_mail": True, "security.OCSP.enabled": 0}
    with desktop.create_thunderbird_driver(
        sandbox, account, tmp_path, prefs, desktop.keep_only_certificate_policy
    ) as user:
        user.run_in_chrome(
            IMPORT_CERTIFICATES,
            PARTNER,
            str(partner.save_pkcs12(tmp_path / "own.p12", "secret")),
            *(base64.b64encode(each.dump()).decode() for each in authorities),
        )
        user.select_message("INBOX")
        poll_until(
            lambda: SECRET in user.run_in_message_pane("return document.body.textContent"),
            "the text",
        )
        poll_until(lambda: all(user.run_in_chrome(GET_ICONS)), "an encrypted, signed message")
        # Thunderbird encrypts the reply to the certificate that it took from the signature.
        user.run_menu_command("cmd_reply")
        poll_until(lambda: user.run_in_chrome(IS_COMPOSING), "an encrypted reply")
        user.send_message()

    reply = parse_message(harness.get_latest_message(colleague))
    assert "twinseal=pass" in reply["Authentication-Results"]
    assert "policy.encrypted=no" not in reply["Authentication-Results"]
    assert SECRET in reply.get_body(["plain", "html"]).get_content()
    metrics = scrape_metrics(sandbox.home.metrics)
    for step in ("lookup", "key_exchange", "sign", "encrypt", "decrypt", "verify"):
        labels = {"scheme": "smime", "place": "gateway", "size": "small"}
        assert sum_samples(metrics, f"twinseal_{step}_seconds_sum", **labels) > 0, step
