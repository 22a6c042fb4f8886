"""Key server requests that are authenticated with the key's own signature."""

import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile

from twinseal.address import get_domain
from twinseal.directory.client import DirectoryClient
from twinseal.directory.signed import SignedTransport
from twinseal.directory.statements import Delivery, KeyStatus, generate_nonce, sign_succession
from twinseal.errors import OpenFailedError
from twinseal.keys.jose import Json, StatementType
from twinseal.keys.public import PublicKey
from twinseal.keys.secret import SecretKey
from twinseal.limits import KIB
from twinseal.opening import open_to_spool

CODE_FIELD = "X-Twinseal-Code"
_MAX_CODE_MAIL_BYTES = 64 * KIB


def sign_request(key: SecretKey, action: str, **members: object) -> Json:
    claims = {"action": action, "fingerprint": key.public.fingerprint, "nonce": generate_nonce()}
    return {
        "proof": key.sign_statement(
            StatementType.REQUEST, claims | {"issued": int(time.time())} | members
        )
    }


def attach_certificate(key: SecretKey, certificate: str) -> SecretKey:
    return replace(key, public=key.public.with_certificate(certificate))


class KeyOwnerClient:
    def __init__(self, directory: DirectoryClient, key: SecretKey) -> None:
        self._directory = directory
        self._post_update = SignedTransport(directory).post_update
        self._key = key

    def fetch_certificate(self) -> str | None:
        """Return the key's certificate if its status is current, otherwise None."""
        public = self._key.public
        record = DirectoryClient(self._directory.pin).look_up_signer(
            public.fingerprint, get_domain(public.name)
        )
        return record.certificate if record.status is KeyStatus.CURRENT else None

    def request_code(self) -> str:
        """Request an enrolment code, and return the Message-ID of the mail that carries it."""
        return str(
            self._post_update("/v1/enrolments", {"key": self._key.public.token})["message_id"]
        )

    def find_code(self, files: Iterable[Path], message_id: str = "") -> str | None:
        """Return the enrolment code from the newest verified message in `files`, or None."""
        candidates = (path for path in files if path.stat().st_size < _MAX_CODE_MAIL_BYTES)
        for path in sorted(candidates, key=lambda path: path.stat().st_mtime_ns, reverse=True):
            if message_id.encode() not in (content := path.read_bytes()):
                continue
            try:
                with TemporaryFile() as spool:
                    opened = open_to_spool(
                        [content], spool, [self._key], self._directory.get_trust_status
                    )
            except OpenFailedError:
                continue
            if opened.verdict.verified and (codes := opened.headers.get_values(CODE_FIELD.lower())):
                return codes[0]
        return None

    def confirm_enrolment(self, code: str) -> str | None:
        """Submit `code`. Return the certificate, or None if the key needs an admin's approval."""
        reply = self._post_update(
            "/v1/enrolments/confirm", sign_request(self._key, "confirm", code=code)
        )
        return reply.get("certificate")

    def rotate_key(self, new: PublicKey) -> str:
        reply = self._post_update("/v1/rotations", {"succession": sign_succession(self._key, new)})
        return str(reply["certificate"])

    def revoke_key(self, reason: KeyStatus) -> list[str]:
        """Revoke the key, and return the fingerprints of the successors revoked with it."""
        reply = self._post_update(
            "/v1/revocations", sign_request(self._key, "revoke", reason=reason)
        )
        public, successors = self._key.public, list(reply["successors"])
        if reason == KeyStatus.COMPROMISED:
            for fingerprint in (public.fingerprint, *successors):
                self._directory.revocations.record_compromise(fingerprint, get_domain(public.name))
        return successors

    def set_delivery_mode(self, mode: Delivery) -> None:
        self._post_update("/v1/delivery", sign_request(self._key, "delivery", mode=mode))
