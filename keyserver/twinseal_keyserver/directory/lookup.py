"""Signed look-up responses: the key for an address, and the status of a signer."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import cached_property
from http import HTTPStatus

from sqlalchemy import Connection

from twinseal.address import get_domain, strip_subaddress
from twinseal.directory.accounts import fetch_send_as_right
from twinseal.directory.statements import (
    DOCUMENT_TTL_SECONDS,
    KeyStatus,
    LookupResponse,
    SignerRecord,
    verify_chain,
)
from twinseal.directory.transport import RefusedError
from twinseal.errors import LookupFailedError
from twinseal.keys.jose import Json, StatementType
from twinseal.keys.public import Kind, PublicKey
from twinseal_keyserver import metrics
from twinseal_keyserver.directory.account_lookup import AccountLookup, Resolution
from twinseal_keyserver.directory.authority import HOLDER_NAME, DirectoryKeys
from twinseal_keyserver.directory.holders import HolderTable, is_end_to_end, is_usable
from twinseal_keyserver.directory.partners import Partners
from twinseal_keyserver.directory.registry import Registry, select_key
from twinseal_keyserver.errors import (
    NotFoundError,
    RequestError,
)
from twinseal_keyserver.web.reader import Reader

log = logging.getLogger("twinseal.keyserver")
# An enrolment invalidates a keyless answer, and should take effect within seconds.
_KEYLESS_ANSWER_SECONDS = 30
_AUTHOR_CERTIFICATE_SECONDS = 86400  # allows for a sender's wrong clock or time zone


class Lookup:
    def __init__(self, registry: Registry, partners: Partners) -> None:
        self._registry = registry
        self._partners = partners
        self._domains = frozenset(registry.settings.domains)
        self._lifetime = registry.settings.answer_seconds
        self.reader = Reader(registry.settings.reader_url, registry.settings.reader_page)

    def can_run_inline(self, addresses: Sequence[str]) -> bool:
        """Whether the look-up needs no network I/O and is cheaper than a thread switch."""
        is_single_local_address = len(addresses) == 1 and get_domain(addresses[0]) in self._domains
        return is_single_local_address and self._registry.database.is_sqlite

    def build_document(self, nonce: str) -> Json:
        directory_keys = self._get_directory_keys()
        local_chain = [
            key.token for key in verify_chain(directory_keys.chain[0], directory_keys.chain[1:])
        ]
        domains = self._partners.get_key_chains() | dict.fromkeys(self._domains, local_chain)
        claims: Json = {"own": sorted(self._domains), "domains": domains, "nonce": nonce}
        claims |= {"reader": url} if (url := self.reader.announced_url) else {}
        claims |= {"links": True} if self._registry.settings.links else {}
        claims |= {"replies": True} if self._registry.settings.replies else {}
        expires = int(time.time()) + DOCUMENT_TTL_SECONDS
        signed_domains = directory_keys.current.sign_statement(
            StatementType.DOMAINS, claims | {"expires": expires}
        )
        return {
            "first": directory_keys.chain[0],
            "successions": directory_keys.chain[1:],
            "domains": signed_domains,
        }

    def build_lookup_responses(
        self, addresses: Sequence[str], nonce: str, *, own_only: bool, is_inline: bool = False
    ) -> list[Json]:
        directory_keys, results = self.resolve_claims(
            addresses, own_only=own_only, is_inline=is_inline
        )
        for each in results.values():
            metrics.get_response_counter("error" if isinstance(each, str) else each["status"]).inc()
        common_claims = {"nonce": nonce, "issued": int(time.time())}
        return [
            {"error": claims}
            if isinstance(claims := results[address], str)
            else {
                "answer": directory_keys.current.sign_statement(
                    StatementType.ANSWER, claims | common_claims
                )
            }
            for address in addresses
        ]

    def resolve_claims(
        self, addresses: Sequence[str], *, own_only: bool = False, is_inline: bool = False
    ) -> tuple[DirectoryKeys, dict[str, Json | str]]:
        """Return the directory keys, and each address's claims or error message.

        Only the event loop's thread may set `is_inline`, and only if `can_run_inline`.
        """
        by_domain = defaultdict(list)
        for address in addresses:
            by_domain[get_domain(address)].append(address)
        local_addresses = [
            each for domain in by_domain.keys() & self._domains for each in by_domain[domain]
        ]
        remote_addresses = {
            domain: by_domain[domain] for domain in by_domain.keys() - self._domains
        }
        results: dict[str, Json | str] = {}
        if remote_addresses:
            with ThreadPoolExecutor(8) as executor:  # a slow partner must not block the others
                for claims in executor.map(
                    self._query_partner,
                    remote_addresses.items(),
                    [own_only] * len(remote_addresses),
                ):
                    results |= claims
        names = {HOLDER_NAME, *by_domain, *local_addresses, *map(strip_subaddress, local_addresses)}
        connect = self._registry.database.connect_for_reads
        with nullcontext(self._inline_connection) if is_inline else connect() as connection:
            holders = HolderTable(connection)
            holders.load_names(names)
            head = holders.rows[HOLDER_NAME, Kind.DIRECTORY].fingerprint
            directory_keys = self._registry.authority.get_keys(connection, head)
            resolutions = AccountLookup(connection, holders).resolve_addresses(local_addresses)
            for address, resolution in resolutions.items():
                results[address] = self._build_local_claims(address, resolution, holders)
        return directory_keys, results

    @contextmanager
    def open_accounts(self) -> Iterator[AccountLookup]:
        with self._registry.database.connect_for_reads() as connection:
            yield AccountLookup(connection, HolderTable(connection))

    def may_send_as(self, signer_name: str, author: str, *, own_only: bool = False) -> bool:
        """The directory of the domain of `author` decides."""
        if (domain := get_domain(author)) in self._domains:
            with self.open_accounts() as accounts:
                return accounts.may_send_as(signer_name, author)
        if own_only or not self._share_partner(domain, get_domain(signer_name)):
            return False
        try:
            return fetch_send_as_right(self._partners.get_client(domain), signer_name, author)
        except RefusedError as error:
            if error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED):
                return False  # the partner's server has no such route, and so no accounts
            raise

    def build_signer_response(
        self, fingerprint: str, domain: str, nonce: str, *, own_only: bool
    ) -> str:
        record = SignerRecord(KeyStatus.UNKNOWN, time.time() + self._keyless_lifetime)
        if domain not in self._domains:
            if own_only:
                raise NotFoundError(f"{domain} is not this server's own")
            record = self._partners.get_client(domain).look_up_signer(fingerprint, domain)
        for row in self._registry.database.fetch_all(select_key(fingerprint)):
            if get_domain(row.name) == domain and domain in self._domains:
                expires, certificate = time.time() + self._lifetime, row.text.partition("~")[2]
                status = KeyStatus(row.status)
                record = SignerRecord(status, expires, certificate, row.succession, row.ended)
        query = {"fingerprint": fingerprint, "domain": domain, "nonce": nonce}
        expiry = {"issued": int(time.time()), "expires": self._cap_expiry(record.expires)}
        return self.sign_claims(StatementType.SIGNER, record.to_claims() | query | expiry)

    def certify_author(self, fingerprint: str, author: str) -> str | None:
        """A certificate that also lets the key sign for `author`, in mail of the next day."""
        (row,) = self._registry.database.fetch_all(select_key(fingerprint))
        if not self.may_send_as(row.name, author, own_only=True):
            return None
        claims = {"author": author, "author_until": int(time.time()) + _AUTHOR_CERTIFICATE_SECONDS}
        return (
            self._get_directory_keys().certify_key(PublicKey.parse(row.text), **claims).certificate
        )

    def sign_claims(self, typ: StatementType, claims: Json) -> str:
        return self._get_directory_keys().current.sign_statement(typ, claims)

    @cached_property
    def _inline_connection(self) -> Connection:
        """Kept open: a pool checkout costs as much as the query. Autocommit holds no snapshot."""
        return self._registry.database.connect_for_reads()

    @property
    def _keyless_lifetime(self) -> int:
        return min(self._lifetime, _KEYLESS_ANSWER_SECONDS)

    def _get_directory_keys(self) -> DirectoryKeys:
        with self._registry.database.connect_for_reads() as connection:
            return self._registry.authority.get_keys(connection)

    def _cap_expiry(self, expires: float) -> int:
        """Cap a partner's `expires` without extending it, so cache lifetimes do not add up."""
        return int(min(expires, time.time() + self._lifetime))

    def _build_local_claims(
        self, address: str, resolution: Resolution, holders: HolderTable
    ) -> Json:
        """An alias has its owner's key in `owner_key`, since `key` must name the address."""
        person, expansion = resolution
        lifetime = self._lifetime if person else self._keyless_lifetime
        claims: Json = {"address": address, "expires": int(time.time()) + lifetime}
        claims |= {"expansion": expansion} if expansion else {}
        if person and person.name not in (address, strip_subaddress(address)):
            claims["expires"] = int(time.time()) + self._keyless_lifetime  # an alias can move
            if is_end_to_end(person) and is_usable(person):
                holders.load_names([get_domain(person.name)])
                claims["owner_key"] = person.text
                claims |= _build_recovery_claim("owner_recovery", person.name, holders)
            if not is_end_to_end(person) or is_usable(person):
                person = None
        claims |= {"own": person.fingerprint} if person else {}
        gateway = holders.rows.get((get_domain(address), Kind.GATEWAY))
        holder = person if person and is_end_to_end(person) else gateway or person
        if holder is None:
            return claims | {"status": "none"}
        if not is_usable(holder):
            reason = "expired" if holder.status == KeyStatus.CURRENT else holder.status
            return claims | {"status": "withdrawn", "holder": holder.kind, "reason": reason}
        claims |= _build_recovery_claim("recovery", address, holders)
        return claims | {"status": "key", "key": holder.text}

    def _share_partner(self, domain: str, other_domain: str) -> bool:
        """Whether one partner's server is pinned for both, and so may link their addresses."""
        urls = {row.domain: row.url for row in self._partners.list_partners()}
        return domain in urls and urls[domain] == urls.get(other_domain)

    def _build_partner_claims(self, response: LookupResponse) -> Json:
        domain, key = get_domain(response.address), response.key
        if response.direct and key and not self._share_partner(domain, get_domain(key.name)):
            response = response.direct
        expires = self._cap_expiry(response.expires)
        return response.to_claims() | {"address": response.address, "expires": expires}

    def _query_partner(self, query: tuple[str, list[str]], own_only: bool) -> dict[str, Json | str]:
        domain, addresses = query
        if own_only:
            return dict.fromkeys(addresses, f"{domain} is not this server's own")
        try:
            results = self._partners.get_client(domain).look_up_addresses(addresses)
        except (LookupFailedError, RequestError) as error:
            return dict.fromkeys(addresses, _describe_partner_error(domain, error))
        return {
            address: self._build_partner_claims(answer)
            if isinstance(answer, LookupResponse)
            else _describe_partner_error(domain, answer)
            for address, answer in results.items()
        }


def _describe_partner_error(domain: str, error: Exception) -> str:
    if isinstance(error, LookupFailedError):
        log.warning("partner %s: %s", domain, error)
        return f"the key server of {domain} is unavailable; try again later"
    return str(error)


def _build_recovery_claim(claim: str, address: str, holders: HolderTable) -> Json:
    recovery = holders.rows.get((get_domain(address), Kind.RECOVERY))
    return {claim: recovery.text} if recovery and recovery.status == KeyStatus.CURRENT else {}
