"""The campaign's S/MIME partners, and the certificate of the local user whom they write to."""

import io
import subprocess
from contextlib import suppress
from dataclasses import dataclass

from asn1crypto.x509 import Certificate
from cryptography import x509
from cryptography.x509.oid import AuthorityInformationAccessOID

from twinseal.config import Endpoint
from twinseal.errors import OpenFailedError
from twinseal.mail.headers import Headers
from twinseal.smime.algorithms import Algorithms
from twinseal.smime.pki.certificates import Identity
from twinseal.smime.pki.files import load_identities, parse_bundle
from twinseal.smime.pki.issuing import create_authority, issue_credential
from twinseal.smime.pki.validation import TrustStore
from twinseal.smime.unwrapping import unwrap_to_spool
from twinseal.smime.verdict import compute_verdict
from twinseal.smime.writing import protect_message
from twinseal_gateway.methods.smime.importing import build_partner_records
from twinseal_sandbox.programs import TWINSEAL
from twinseal_sandbox.sandbox import Sandbox


@dataclass(frozen=True)
class SmimeParties:
    partners: dict[str, Identity]
    signer: Identity  # of incoming mail
    local_certificate: Certificate
    site_trust: TrustStore

    def protect_incoming(self, header: bytes, body: bytes, algorithms: Algorithms) -> bytes:
        recipients = [self.local_certificate]
        return b"".join(
            protect_message(Headers(header), [body], self.signer, recipients, algorithms)
        )

    def open_verified_message(self, partner: str, content: bytes) -> bytes:
        """Empty unless `content` is encrypted to `partner`, and signed by its author."""
        with suppress(OpenFailedError):
            spool = io.BytesIO()
            unwrapped = unwrap_to_spool(lambda: [content], spool, [self.partners[partner]])
            if unwrapped.is_encrypted and compute_verdict(unwrapped, self.site_trust).verified:
                return spool.getvalue()
        return b""


def create_smime_parties(
    sandbox: Sandbox, partner: str, silent_partner: str, responder: Endpoint, local_user: str
) -> SmimeParties:
    """`partner` is the sandbox's own. The certificate of `silent_partner` names `responder`."""

    def run_keys_command(*arguments: str) -> bytes:
        command = [*TWINSEAL, "keys", "smime", *arguments]
        directory = sandbox.home.directory
        return subprocess.run(command, cwd=directory, check=True, capture_output=True).stdout

    authority = create_authority("Fault campaign")
    url = x509.UniformResourceIdentifier(f"http://{responder}/ocsp")
    access = x509.AccessDescription(AuthorityInformationAccessOID.OCSP, url)
    extensions = [x509.AuthorityInformationAccess([access])]
    silent = issue_credential(authority, silent_partner, extensions=extensions).identity
    chain = [silent.certificate, authority.identity.certificate]
    for record in build_partner_records(silent_partner, "", chain):
        sandbox.create_admin_client().post_update("smime/imports", **record.to_json())
    local = issue_credential(authority, local_user)
    run_keys_command("import-key", local_user, str(local.save_key(sandbox.directory / "local.pem")))
    site_authority = parse_bundle(run_keys_command("ca", sandbox.home.domain)).certificates
    (signer,) = load_identities(sandbox.smime_key, str)
    partners = {partner: signer, silent_partner: silent}
    return SmimeParties(partners, signer, local.identity.certificate, TrustStore(site_authority))
