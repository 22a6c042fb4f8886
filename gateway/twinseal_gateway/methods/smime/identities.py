"""The keys of local users and domains, and the site's CA that issues missing ones."""

import threading
import time
from functools import lru_cache
from typing import NamedTuple

from asn1crypto.x509 import Certificate
from cachetools.func import ttl_cache
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_der_private_key

from twinseal.address import get_domain, strip_subaddress
from twinseal.directory.smime import Role, SmimeRecord
from twinseal.errors import LookupFailedError
from twinseal.io.worker_pool import acquire_without_slot
from twinseal.keys.secret import DAY_SECONDS
from twinseal.smime.pki import issuing
from twinseal.smime.pki.certificates import Identity, Usage
from twinseal_gateway.accounts.cache import AccountCache
from twinseal_gateway.keys.resolver import KeyResolver
from twinseal_gateway.keys.shared_secrets import decrypt_secret
from twinseal_gateway.methods.smime.mirror import Mirror
from twinseal_gateway.methods.smime.records import (
    allows_usage,
    build_record,
    get_secret_label,
    lock_key,
    parse_chain,
)

_RENEWAL_SECONDS = 90 * DAY_SECONDS  # partners learn the new certificate before the old one ends
_MAX_CACHED_KEYS = 4096
_SELECTION_TTL_SECONDS = 60


class Signer(NamedTuple):
    identity: Identity
    reply_certificate: Certificate | None  # set if another certificate is for encryption


class LocalIdentities:
    def __init__(
        self,
        mirror: Mirror,
        keys: KeyResolver,
        accounts: AccountCache,
        *,
        issues_certificates: bool,
    ) -> None:
        self._mirror, self._keys, self._accounts = mirror, keys, accounts
        self._issues_certificates = issues_certificates
        self._issuing_lock = threading.Lock()
        self._get_identity = lru_cache(_MAX_CACHED_KEYS)(self._unlock_identity)
        self._get_signer = ttl_cache(_MAX_CACHED_KEYS, _SELECTION_TTL_SECONDS)(self._select_signer)

    def get_decryption_records(self, address: str) -> tuple[SmimeRecord, ...]:
        """Those of `address`, its aliases and its domain, expired and retired ones too."""
        self._accounts.ensure_copy()
        account, base = self._accounts.get_index().find_account(address), strip_subaddress(address)
        aliases = account.aliases if account and account.address == base else ()
        names = dict.fromkeys([address, base, *aliases, get_domain(address)])
        roles = [role for role in Role if role.can_decrypt]
        return tuple(record for name in names for record in self._mirror.get_records(name, *roles))

    def get_identity(self, record: SmimeRecord) -> Identity:
        return self._get_identity(record)

    def find_signer(self, author: str) -> Signer | None:
        """A client compares the certificate with From, so a subaddress has one of its own."""
        if signer := self._find_stored_signer(author):
            return signer
        if not (self._issues_certificates and author.isascii() and '"' not in author):
            return None
        authority = issuing.Credential.from_identity(self.get_authority(get_domain(author)))
        with acquire_without_slot(self._issuing_lock):
            self._mirror.synchronize_records()  # another worker may have issued one
            if not self._find_stored_signer(author):
                identity = issuing.issue_credential(authority, author).identity
                self._store_identity(author, Role.ISSUED, identity, authority.identity.certificate)
        return self._find_stored_signer(author)

    def get_authority(self, domain: str) -> Identity:
        """The CA of a local `domain`, which is created if there is none."""
        with acquire_without_slot(self._issuing_lock):
            if not self._mirror.get_records(domain, Role.SITE_CA):
                identity = issuing.create_domain_authority(domain).identity
                self._store_identity(domain, Role.SITE_CA, identity)
        for record in self._mirror.get_records(domain, Role.SITE_CA):
            return self._get_identity(record)
        raise LookupFailedError(f"the key server did not store the S/MIME CA of {domain}")

    def _find_stored_signer(self, author: str) -> Signer | None:
        return self._get_signer(self._mirror.get_records(author, Role.OWN, Role.ISSUED))

    def _select_signer(self, records: tuple[SmimeRecord, ...]) -> Signer | None:
        """An imported certificate comes before an issued one, and a later before an earlier."""
        valid = sorted(filter(self._is_current, records), key=_get_rank, reverse=True)
        signing, encryption = (
            next((each for each in valid if allows_usage(parse_chain(each)[0], usage)), None)
            for usage in (Usage.SIGNING, Usage.ENCRYPTION)
        )
        if not signing:
            return None
        reply_certificate = (
            parse_chain(encryption)[0] if encryption and encryption != signing else None
        )
        return Signer(self._get_identity(signing), reply_certificate)

    def _is_current(self, record: SmimeRecord) -> bool:
        certificate, now = parse_chain(record)[0], time.time()
        is_renewable = record.role is Role.ISSUED and self._issues_certificates
        end = certificate.not_valid_after.timestamp() - _RENEWAL_SECONDS * is_renewable
        return bool(certificate.not_valid_before.timestamp() <= now < end)

    def _store_identity(
        self, name: str, role: Role, identity: Identity, *chain: Certificate
    ) -> None:
        secret = lock_key(identity.private_key, name, self._keys.get_keyrings()[get_domain(name)])
        self._mirror.submit_record(build_record(name, role, [identity.certificate, *chain], secret))

    def _unlock_identity(self, record: SmimeRecord) -> Identity:
        domain_keys = self._keys.get_keyrings().get(get_domain(record.name))
        label = get_secret_label(record.name)
        if not (domain_keys and (secret := decrypt_secret(record.secret, domain_keys, label))):
            raise LookupFailedError(
                f"the domain's key file does not open the S/MIME key of {record.name}"
            )
        # The domain's key has signed it, and it was checked on import. A check takes 50 ms.
        key = load_der_private_key(secret, None, unsafe_skip_rsa_key_validation=True)
        assert isinstance(key, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey)
        certificate, *chain = parse_chain(record)
        return Identity(key, certificate, chain)


def _get_rank(record: SmimeRecord) -> tuple[bool, float]:
    return record.role is Role.OWN, parse_chain(record)[0].not_valid_before.timestamp()
