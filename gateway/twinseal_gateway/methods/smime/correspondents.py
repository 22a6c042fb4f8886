"""Partners' certificates: choosing one to encrypt to, trusting signers, and learning from mail."""

import logging
import threading
import time
from contextlib import suppress
from typing import NamedTuple

from asn1crypto.x509 import Certificate
from cachetools import TTLCache, cached
from cachetools.func import ttl_cache

from twinseal.address import get_domain, strip_subaddress
from twinseal.directory.smime import TRUSTED_NAME, Role, SmimeRecord
from twinseal.errors import TwinsealError
from twinseal.smime.errors import ASN1_ERRORS, CertificateError
from twinseal.smime.pki.certificates import Usage, get_addresses
from twinseal.smime.pki.fetching import Fetcher
from twinseal.smime.pki.files import find_issuers
from twinseal.smime.pki.validation import Pin, TrustStore
from twinseal_gateway.methods.base import MethodDependencies
from twinseal_gateway.methods.smime.mirror import Mirror
from twinseal_gateway.methods.smime.records import allows_usage, build_record, parse_chain

log = logging.getLogger("twinseal.gateway")
_RESULT_TTL_SECONDS = 60
_MAX_CACHED_RESULTS = 4096
_MAX_LEARNED_PER_MESSAGE = 4

type _Records = tuple[SmimeRecord, ...]


class Correspondent(NamedTuple):
    record: SmimeRecord
    error: str = ""  # why it cannot be encrypted to; it can follow "the certificate"


def add_responder_hint(reason: str) -> str:
    if reason.endswith("has a private address"):
        return f"{reason}; an admin can allow it with smime.private_responders"
    return reason


class Correspondents:
    def __init__(self, dependencies: MethodDependencies, mirror: Mirror) -> None:
        settings, dns = dependencies.settings, dependencies.dns
        assert settings.smime
        self._mirror, self._get_local_domains = mirror, dependencies.keys.get_keyrings
        self._revoked_directory = settings.cache / "smime" / "revoked"
        self._fetcher = Fetcher(
            settings.cache / "smime",
            allows_private_addresses=settings.smime.private_responders,
            timeout_seconds=settings.smime.responder_seconds,
            resolve_host=dns.resolve_addresses,
        )
        cache_limits = _MAX_CACHED_RESULTS, _RESULT_TTL_SECONDS
        self._get_trust_store = ttl_cache(*cache_limits)(self._build_trust_store)
        # `ttl_cache` would make other callers wait for a silent responder in their worker slots.
        cache_results = cached(TTLCache(*cache_limits), lock=threading.Lock())
        self._get_correspondent = cache_results(self._select_record)

    def find_correspondent(self, address: str) -> Correspondent | None:
        """The address's own certificate, even if it is no longer valid, else its domain's."""
        for name in dict.fromkeys([address, strip_subaddress(address), get_domain(address)]):
            if records := self._mirror.get_records(name, Role.IMPORTED, Role.LEARNED):
                authorities = self._get_authorities(address)
                found = self._get_correspondent(authorities, records)
                if found and not found.error and 0 < found.record.expires < time.time():
                    found = self._select_record(authorities, records)  # since it was cached
                if found:
                    return found
        return None

    def get_trust_store(self, author: str | None) -> TrustStore:
        """The CAs that are trusted for `author`, and the certificates that stand for it."""
        pinned: _Records = ()
        if author:
            pinned = self._mirror.get_records(author, Role.IMPORTED, Role.OWN, Role.ISSUED)
            pinned += self._mirror.get_records(get_domain(author), Role.IMPORTED)
        return self._get_trust_store(self._get_authorities(author or ""), pinned)

    def is_removed(self, author: str, certificate: Certificate) -> bool:
        return any(
            each.fingerprint == certificate.sha256.hex()
            for name in (author, get_domain(author))
            for each in self._mirror.get_records(name, Role.REMOVED)
        )

    def get_learned_certificates(self, author: str | None) -> list[Certificate]:
        records = self._mirror.get_records(author, Role.LEARNED) if author else ()
        return [parse_chain(each)[0] for each in records]

    def learn_certificates(
        self, author: str, certificates: list[Certificate], *, fetches_issuers: bool
    ) -> None:
        """Store those of `certificates`, from verified mail, that a trusted CA gave `author`."""
        known = {each.fingerprint for each in self._mirror.get_records(author, *Role)}
        candidates = []
        for certificate in certificates:
            with suppress(*ASN1_ERRORS):
                if author in get_addresses(certificate) and certificate.sha256.hex() not in known:
                    candidates.append(certificate)
        trust = self._get_trust_store(self._get_authorities(author), ())
        for certificate in candidates[:_MAX_LEARNED_PER_MESSAGE]:
            try:
                result = trust.validate_certificate(
                    certificate, Usage.ENCRYPTION, certificates, fetches_issuers=fetches_issuers
                )
                if author in result.addresses:
                    chain = [certificate, *find_issuers(certificate, certificates)]
                    self._mirror.submit_record(build_record(author, Role.LEARNED, chain))
            except (CertificateError, *ASN1_ERRORS):
                continue
            except TwinsealError as error:  # the mail is delivered, and the next one teaches it
                log.warning("the S/MIME certificate of %r was not stored: %s", author, error)

    def _get_authorities(self, address: str) -> _Records:
        """A partner's CA must not vouch for a local user, so that takes trust for the domain."""
        domain = get_domain(address)
        names = [domain] if domain in self._get_local_domains() else [domain, TRUSTED_NAME]
        roles = Role.TRUSTED, Role.INTERMEDIATE
        return tuple(each for name in names for each in self._mirror.get_records(name, *roles))

    def _build_trust_store(self, authorities: _Records, imported: _Records) -> TrustStore:
        pins = [
            Pin(chain[0], chain[1:], "" if "@" in each.name else each.name)
            for each in imported
            if (chain := parse_chain(each))
        ]
        return TrustStore(
            [parse_chain(each)[0] for each in authorities if each.role is Role.TRUSTED],
            pins=pins,
            intermediates=[parse_chain(each)[0] for each in authorities],
            fetcher=self._fetcher,
            revoked_directory=self._revoked_directory,
            result_ttl_seconds=_RESULT_TTL_SECONDS,
        )

    def _select_record(self, authorities: _Records, records: _Records) -> Correspondent | None:
        """The valid one that was issued last, so that replaying old mail undoes no renewal."""
        imported = tuple(each for each in records if each.role is Role.IMPORTED)
        trust, failure = self._get_trust_store(authorities, imported), None
        for record in sorted(
            records, key=lambda r: parse_chain(r)[0].not_valid_before, reverse=True
        ):
            certificate, *chain = parse_chain(record)
            if allows_usage(certificate, Usage.ENCRYPTION):
                try:
                    trust.validate_certificate(certificate, Usage.ENCRYPTION, chain)
                except CertificateError as error:
                    failure = failure or Correspondent(record, add_responder_hint(str(error)))
                else:
                    return Correspondent(record)
        return failure
