"""The gateway's client for access codes on the key server, which stores them encrypted."""

from collections.abc import Iterator, Sequence
from itertools import batched
from typing import NamedTuple

from twinseal.directory.client import DirectoryClient
from twinseal.directory.owner import sign_request
from twinseal.directory.signed import SignedTransport
from twinseal.keys.jose import Json
from twinseal.keys.secret import SecretKey

# Batch sizes that keep a proof under 128 KiB with the longest addresses and largest keys.
QUERY_BATCH_SIZE = 50
OFFER_BATCH_SIZE = 8


class CodeRecord(NamedTuple):
    recipient: str
    handle: str
    secret: str  # a container in base64, sealed to the domain's key
    told: bool = False


class AccessCodeClient:
    """The access codes of `sender`, authenticated with the gateway key of the sender's domain."""

    def __init__(self, directory: DirectoryClient, gateway_key: SecretKey, sender: str) -> None:
        self._transport = SignedTransport(directory)
        self._key = gateway_key
        self._sender = sender

    def fetch_current_records(self, recipients: Sequence[str]) -> list[CodeRecord]:
        proofs = (
            self._sign_request("code-ask", recipients=batch)
            for batch in batched(recipients, QUERY_BATCH_SIZE, strict=False)
        )
        return _parse_records(
            self._transport.post_query("/v1/codes/questions", each) for each in proofs
        )

    def offer_records(
        self, records: Sequence[CodeRecord], replacing: Sequence[str]
    ) -> list[CodeRecord]:
        """Submit `records`, and return the records now current.

        An existing record is kept unless its handle is at the same index in `replacing`.
        """
        proofs = (
            self._sign_request(
                "code-offer",
                offers=[
                    {"recipient": each.recipient, "handle": each.handle, "secret": each.secret}
                    | {"replaces": old_handle}
                    for each, old_handle in batch
                ],
            )
            for batch in batched(
                list(zip(records, replacing, strict=True)), OFFER_BATCH_SIZE, strict=False
            )
        )
        return _parse_records(
            self._transport.post_update("/v1/codes/offers", each) for each in proofs
        )

    def mark_sender_notified(self, handles: Sequence[str]) -> None:
        for batch in batched(handles, QUERY_BATCH_SIZE, strict=False):
            self._transport.post_update(
                "/v1/codes/told", self._sign_request("code-told", handles=batch)
            )

    def _sign_request(self, action: str, **members: object) -> Json:
        return sign_request(self._key, action, sender=self._sender, **members)


def _parse_records(replies: Iterator[Json]) -> list[CodeRecord]:
    return [
        CodeRecord(*(each[name] for name in CodeRecord._fields))
        for reply in replies
        for each in reply["records"]
    ]
