"""Replies from the browser reader: their certificates, and the gateway's requests about them."""

import os
import re
from collections.abc import Mapping, Sequence
from itertools import batched

from twinseal.directory.client import DirectoryClient
from twinseal.directory.owner import attach_certificate, sign_request
from twinseal.directory.signed import SignedTransport
from twinseal.directory.statements import DirectoryDocument
from twinseal.errors import BadStatementError
from twinseal.keys.jose import Statement, StatementType
from twinseal.keys.public import Kind, PublicKey
from twinseal.keys.secret import SecretKey
from twinseal.trust import ReplyCertificate

# These keep a proof under 128 KiB with the longest addresses.
MAX_REPLY_RECIPIENTS = 100
GRANT_BATCH_SIZE = 50
GRANT_ACTION = "reply-grant"
HOLDERS_ACTION = "reply-holders"
RESEAL_ACTION = "reply-reseal"
# An answer names this in In-Reply-To, so that any gateway knows to encrypt it, at any later time.
REPLY_MESSAGE_ID = re.compile(r"<[0-9a-f]{32}\.twinseal-reply@[a-z0-9.-]{1,253}>")


def generate_reply_message_id(domain: str) -> str:
    return f"<{os.urandom(16).hex()}.twinseal-reply@{domain}>"


def verify_reply_certificate(
    directory: DirectoryClient, signer: PublicKey
) -> ReplyCertificate | None:
    """The certificate of `signer`, if the pinned directory issued it. A partner's does not count.

    Raises `LookupFailedError` if the directory key may have rotated and the server is unavailable.
    """
    try:
        statement = Statement.parse(StatementType.REPLY_CERTIFICATE, signer.certificate or "")
    except BadStatementError:
        return None

    def is_issued_by(document: DirectoryDocument | None) -> bool:
        chain = document.chain if document else ()
        return any(statement.is_signed_by(key.identity) for key in chain)

    if statement.claims.get("fingerprint") != signer.fingerprint or not (
        is_issued_by(directory.cached_document) or is_issued_by(directory.refresh_document())
    ):
        return None
    recipients = statement.get_optional_claim("recipients", list)
    return ReplyCertificate(
        statement.get_claim("holder", str),
        statement.get_claim("sender", str),
        statement.get_claim("until", int),
        None if recipients is None else frozenset(recipients),
    )


class ReplyClient:
    """Requests that are authenticated with a gateway's key."""

    def __init__(self, directory: DirectoryClient, gateway_key: SecretKey) -> None:
        self._transport = SignedTransport(directory)
        self._key = gateway_key

    def grant_replies(
        self, sender: str, holders: Mapping[str, str], addresses: Sequence[str]
    ) -> None:
        """Let the codes of `sender` reply to `addresses`. `holders` maps handles to addresses."""
        for batch in batched(holders.items(), GRANT_BATCH_SIZE, strict=False):
            members = {"sender": sender, "holders": dict(batch), "addresses": addresses}
            proof = sign_request(self._key, GRANT_ACTION, **members)
            self._transport.post_update("/v1/replies/grants", proof)

    def find_replying_holders(self, addresses: Sequence[str]) -> set[str]:
        """Those of `addresses` who have replied with a code that is still live."""
        return {
            holder
            for batch in batched(addresses, MAX_REPLY_RECIPIENTS, strict=False)
            for holder in self._transport.post_query(
                "/v1/replies/holders", sign_request(self._key, HOLDERS_ACTION, addresses=batch)
            )["holders"]
        }

    def create_resealing_key(self, sender: str, holder: str) -> SecretKey:
        """A single-use key that keeps the verdict of a reply which the gateway has opened."""
        key = SecretKey.generate("", Kind.ANONYMOUS, lifetime_days=None)
        members = {"sender": sender, "holder": holder, "signer": key.public.token}
        response = self._transport.post_query(
            "/v1/replies/reseals", sign_request(self._key, RESEAL_ACTION, **members)
        )
        return attach_certificate(key, response["certificate"]) if response["certificate"] else key
