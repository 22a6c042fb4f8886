"""Partner directories. Each is pinned for one domain and queried only for that domain."""

import json
import logging
import socket
import time
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from sqlalchemy import Row, select

from twinseal.directory.client import DirectoryClient
from twinseal.directory.credential import CREDENTIAL_ACTION, LookupCredential
from twinseal.directory.pin import Pin
from twinseal.errors import LookupFailedError
from twinseal.keys.jose import Statement, StatementType
from twinseal.keys.secret import SecretKey
from twinseal.limits import CLOCK_SKEW_SECONDS
from twinseal_keyserver.auth.rate_limit import RateLimiter, get_client_network
from twinseal_keyserver.directory.registry import Registry
from twinseal_keyserver.errors import (
    ConflictError,
    InvalidRequestError,
    NotFoundError,
)
from twinseal_keyserver.storage.schema import partners

log = logging.getLogger("twinseal.keyserver")
_TIMEOUT_SECONDS = 4  # below the request timeout of this server's clients


class Partners:
    def __init__(self, registry: Registry, rate_limiter: RateLimiter) -> None:
        self._authority = registry.authority
        self._rate_limiter = rate_limiter
        self._database = registry.database
        self._own_domains = registry.settings.domains
        self._clients: dict[tuple[str, Pin], DirectoryClient] = {}

    def list_partners(self) -> list[Row[Any]]:
        return self._database.fetch_all(select(partners).order_by(partners.c.domain))

    def get_client(self, domain: str) -> DirectoryClient:
        """Return the client for `domain`. Raises unless a partner is pinned and still serves it."""
        rows = self._database.fetch_all(select(partners).where(partners.c.domain == domain))
        if not rows:
            raise NotFoundError(f"this server does not answer for {domain}")
        directory = self._get_cached_client(rows[0])
        if not directory.serves_domain(domain):
            raise LookupFailedError(f"the partner's server no longer answers for {domain}")
        return directory

    def get_key_chains(self) -> dict[str, list[str]]:
        """Return each partner's cached directory key chain, without any network request."""
        cached = {
            row.domain: self._get_cached_client(row).cached_document for row in self.list_partners()
        }
        return {
            domain: [key.token for key in document.chain] if document else []
            for domain, document in cached.items()
        }

    def get_document_expiry(self, row: Row[Any]) -> int:
        """When look-ups for the partner in `row` start to fail. Each contact adds a week."""
        document = self._get_cached_client(row).cached_document
        return document.expires if document else 0

    def add_partner(self, actor: str, domain: str, pin: Pin) -> None:
        if domain in self._own_domains:
            raise ConflictError(f"{domain} is one of this server's own domains")
        try:
            document = DirectoryClient(pin, timeout=_TIMEOUT_SECONDS).refresh_document()
        except LookupFailedError as error:
            raise InvalidRequestError(str(error)) from None
        if domain not in document.own:
            raise ConflictError(f"that server is not the directory of {domain}")
        with self._database.begin_write(actor) as transaction:
            transaction.execute_statement(partners.delete().where(partners.c.domain == domain))
            row = {"domain": domain, "url": pin.url, "fingerprint": pin.fingerprint, "ca": pin.ca}
            transaction.execute_statement(
                partners.insert().values(document=json.dumps(document.raw), **row)
            )
            transaction.add_audit_entry("add partner", domain, f"{pin.url} {pin.fingerprint}")
        self._mark_client_known(pin.url)

    def remove_partner(self, actor: str, domain: str) -> None:
        with self._database.begin_write(actor) as transaction:
            if not transaction.execute_statement(
                partners.delete().where(partners.c.domain == domain)
            ):
                raise NotFoundError(f"{domain} is not a partner")
            transaction.add_audit_entry("remove partner", domain)

    def verify_credential(self, token: str) -> bool:
        """Whether a partner's directory key signed this `LookupCredential`, for this server."""
        request = Statement.parse(StatementType.REQUEST, token)
        documents = filter(
            None, (self._get_cached_client(row).cached_document for row in self.list_partners())
        )
        return (
            request.get_claim("action", str) == CREDENTIAL_ACTION
            and request.get_claim("domain", str) in self._own_domains
            and abs(request.get_claim("issued", int) - int(time.time())) <= CLOCK_SKEW_SECONDS
            and any(
                document.key.fingerprint == request.get_claim("fingerprint", str)
                and request.is_signed_by(document.key.identity)
                for document in documents
            )
        )

    def refresh_documents(self) -> None:
        """Refresh and store partner documents, so that no look-up needs the write lock."""
        for row in self.list_partners():
            self._mark_client_known(row.url)
            client = self._get_cached_client(row)
            try:
                client.refresh_document()
            except LookupFailedError as error:
                log.warning("partner %s: %s", row.domain, error)
            if (
                client.cached_document
                and (document := json.dumps(client.cached_document.raw)) != row.document
            ):
                is_same_pin = (
                    partners.c.domain == row.domain,
                    partners.c.fingerprint == row.fingerprint,
                )
                with self._database.begin_write("key server") as transaction:
                    transaction.execute_statement(
                        partners.update().where(*is_same_pin).values(document=document)
                    )

    def _mark_client_known(self, url: str) -> None:
        """Raise the rate limit for the IP addresses of `url`: older servers send no credential."""
        with suppress(OSError):
            for *_, address in socket.getaddrinfo(urlsplit(url).hostname, None):
                self._rate_limiter.mark_client_known(get_client_network(str(address[0])))

    def _get_directory_key(self) -> SecretKey:
        with self._database.connect_for_reads() as connection:
            return self._authority.get_keys(connection).current

    def _get_cached_client(self, row: Row[Any]) -> DirectoryClient:
        pin = Pin(row.url, row.fingerprint, row.ca)
        if (row.domain, pin) not in self._clients:
            cached = json.loads(row.document)
            client = DirectoryClient(
                pin, cached_document=cached, own_only=True, timeout=_TIMEOUT_SECONDS
            )
            client.transport.credential = LookupCredential(self._get_directory_key, row.domain)
            self._clients[row.domain, pin] = client
        return self._clients[row.domain, pin]
