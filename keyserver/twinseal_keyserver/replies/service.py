"""The steps of a reply: a session, a certificate for the browser's key, and the upload."""

import threading
import time
from collections.abc import Mapping, Sequence
from typing import IO

from cachetools import TTLCache, cached

from twinseal.address import get_domain
from twinseal.container.header import Header
from twinseal.directory.replies import generate_reply_message_id
from twinseal.errors import OpenFailedError
from twinseal.io.streams import BlockReader, read_blocks
from twinseal.keys.jose import Json, StatementType
from twinseal.keys.public import Kind, PublicKey
from twinseal_keyserver.errors import (
    ForbiddenError,
    InvalidRequestError,
    UnavailableError,
)
from twinseal_keyserver.replies.keys import find_reply_keys
from twinseal_keyserver.replies.settings import ReplySettings
from twinseal_keyserver.replies.store import LiveCode, ReplyStore
from twinseal_keyserver.replies.submission import ReplySubmitter
from twinseal_keyserver.server import KeyServer

_CERTIFICATE_SECONDS = 3600
_CERTIFICATES_PER_REPLY = 3  # each attempt takes a new one
_SIZE_CACHE_SECONDS = 60


class ReplyService:
    def __init__(self, server: KeyServer, settings: ReplySettings) -> None:
        self.store = ReplyStore(server.database)
        self._server = server
        self._settings = settings
        gateway = server.settings.gateway
        self._gateway = gateway.create_transport() if gateway else None
        self._submitter = ReplySubmitter(server.settings, settings)
        cache_result = cached(TTLCache(1, _SIZE_CACHE_SECONDS), lock=threading.Lock())
        self._fetch_max_bytes = cache_result(self._submitter.fetch_max_bytes)

    def get_max_bytes(self) -> int:
        try:
            return self._fetch_max_bytes()
        except OSError:  # the reply can be written meanwhile
            return self._settings.max_bytes

    def add_grants(
        self, sender: str, holders: Mapping[str, str], addresses: Sequence[str], actor: str
    ) -> None:
        """No colleague is made a holder, as the sender could then write in their name."""
        outsiders = {handle: each for handle, each in holders.items() if not self._is_local(each)}
        self.store.add_grants(sender, outsiders, set(filter(self._is_local, addresses)), actor)

    def create_session(self, code: LiveCode, addresses: Sequence[str]) -> Json:
        """Tell the reader which of the original's `addresses` a reply can reach."""
        granted = self._select_granted(code, [*addresses, code.sender])
        return {
            "holder": code.holder,
            "sender": code.sender,
            "addresses": list(find_reply_keys(self._server, None, code.holder, granted)),
            "max_bytes": self.get_max_bytes(),
        }

    def certify_writer(
        self, code: LiveCode, key: PublicKey, addresses: Sequence[str], client: str
    ) -> Json:
        self.check_recipients(code, addresses)
        keys = find_reply_keys(self._server, self._gateway, code.holder, addresses)
        if missing := [each for each in addresses if each not in keys]:
            raise ForbiddenError(f"{missing[0]} has no usable encryption key")
        limit = self._settings.per_code_hour
        limits = {"reply": limit, "certificate": limit * _CERTIFICATES_PER_REPLY}
        self.store.charge_certificate(code, limits, client)
        recipients = dict.fromkeys(each for found in keys.values() for each in found)
        names = sorted({each.name for each in recipients})
        return {
            "certificate": self._sign_certificate(key, code.sender, code.holder, recipients=names),
            "recipients": [
                {"key": each.key.text, "name": each.name}
                for each in recipients
                if isinstance(each.key, PublicKey)
            ],
            "allow_baseline": self._server.settings.allow_baseline_schemes,
            "message_id": generate_reply_message_id(get_domain(code.sender)),
            "time": int(time.time()),
        }

    def certify_resealing(self, key: PublicKey, sender: str, holder: str) -> str | None:
        """It lists no recipients: the key stays in the gateway, and members must stay unnamed."""
        has_replied = self.store.has_replied(sender, holder)
        return self._sign_certificate(key, sender, holder) if has_replied else None

    def check_recipients(self, code: LiveCode, addresses: Sequence[str]) -> None:
        granted = self._select_granted(code, addresses)
        if forbidden := [each for each in addresses if each not in granted]:
            raise ForbiddenError(
                f"a reply cannot reach {forbidden[0]}: only the access code's sender"
                " and the local recipients of their message"
            )

    def submit_reply(
        self,
        code: LiveCode,
        recipients: Sequence[str],
        fields: dict[str, str],
        container: IO[bytes],
        client: str,
    ) -> list[str]:
        """Returns those of `recipients` that the MTA refused."""
        container.seek(0)
        try:
            Header.read(BlockReader(read_blocks(container)))
        except OpenFailedError as error:
            raise InvalidRequestError(f"the reply is not a sealed container: {error}") from None
        container.seek(0)
        expires = self.store.charge_reply(code, self._settings.per_code_hour, client)
        try:
            return self._submitter.submit_reply(code.holder, recipients, fields, container)
        except UnavailableError:
            self.store.refund_reply(code, expires, client)
            raise

    def _is_local(self, address: str) -> bool:
        return get_domain(address) in self._server.settings.domains

    def _select_granted(self, code: LiveCode, addresses: Sequence[str]) -> list[str]:
        """A domain may have been removed since the grant."""
        return self.store.select_granted(code, list(filter(self._is_local, addresses)))

    def _sign_certificate(self, key: PublicKey, sender: str, holder: str, **claims: object) -> str:
        if key.kind is not Kind.ANONYMOUS:
            raise InvalidRequestError(f"a reply is signed by an anonymous key, not a {key.kind}'s")
        identity = {"fingerprint": key.fingerprint, "sender": sender, "holder": holder}
        until = int(time.time()) + _CERTIFICATE_SECONDS
        return self._server.lookup.sign_claims(
            StatementType.REPLY_CERTIFICATE, identity | {"until": until} | claims
        )
