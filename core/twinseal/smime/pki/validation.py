"""Deciding whether a certificate may be relied on: its usage, path and revocation status."""

import hashlib
import threading
import time
from collections.abc import Hashable, MutableMapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from asn1crypto.crl import CertificateList
from asn1crypto.x509 import Certificate
from cachetools import TTLCache
from cryptography.exceptions import UnsupportedAlgorithm
from pyhanko_certvalidator.authority import CertTrustAnchor
from pyhanko_certvalidator.path import ValidationPath

from twinseal.smime.errors import ASN1_ERRORS, CertificateError
from twinseal.smime.pki import paths
from twinseal.smime.pki.certificates import Usage, check_usage, get_addresses
from twinseal.smime.pki.fetching import Fetcher
from twinseal.smime.pki.paths import ExpiredError, NoPathError
from twinseal.smime.pki.revocation import RevocationChecker, names_responder

_MAX_CACHED_RESULTS = 1024


class Pin(NamedTuple):
    """A certificate that is trusted for itself alone, even if it is a CA."""

    certificate: Certificate
    chain: Sequence[Certificate] = ()  # serves only to check this certificate's revocation
    domain: str = ""  # if set, it signs for every address there


class ValidCertificate(NamedTuple):
    addresses: Sequence[str]  # those that its issuer may certify
    unchecked_revocation: str = ""  # why the revocation status is unknown, if it is
    domains: Sequence[str] = ()  # those that it is pinned for


class TrustStore:
    """Each CA in `trusted` is a trust anchor. Any other certificate is trusted for itself alone."""

    def __init__(
        self,
        trusted: Sequence[Certificate],
        *,
        pins: Sequence[Pin] = (),
        intermediates: Sequence[Certificate] = (),
        crls: Sequence[CertificateList] = (),
        fetcher: Fetcher | None = None,
        revoked_directory: Path | None = None,
        result_ttl_seconds: float = 0,
    ) -> None:
        """A positive result for the present moment is reused for `result_ttl_seconds`."""
        self._results: MutableMapping[Hashable, ValidCertificate] = TTLCache(
            _MAX_CACHED_RESULTS, result_ttl_seconds
        )
        self._results_lock = threading.Lock()
        self.certificates = [*trusted, *(pin.certificate for pin in pins)]
        self._anchors = [paths.create_anchor(each) for each in trusted if paths.can_issue(each)]
        self._pins = [*pins, *map(Pin, trusted)]
        self._intermediates = intermediates
        self._crls, self._fetcher, self._revoked_directory = crls, fetcher, revoked_directory

    def validate_certificate(
        self,
        certificate: Certificate,
        usage: Usage,
        intermediates: Sequence[Certificate] = (),
        message_crls: Sequence[CertificateList] = (),
        *,
        moment: datetime | None = None,
        fetches_issuers: bool = True,
    ) -> ValidCertificate:
        """Raise `CertificateError` unless it is valid at `moment`, and is not revoked now.

        With `message_crls`, every certificate of the path must have a known status.
        """
        arguments = certificate, usage, intermediates, message_crls, fetches_issuers
        if moment:
            return self._validate_at(moment, *arguments)
        inputs = (
            hashlib.sha256(each.dump()).digest()
            for each in (certificate, *intermediates, *message_crls)
        )
        key = usage, fetches_issuers, *inputs
        with self._results_lock:
            result = self._results.get(key)
        if not result or time.time() > certificate.not_valid_after.timestamp():
            result = self._validate_at(datetime.fromtimestamp(time.time(), UTC), *arguments)
            with self._results_lock:
                self._results[key] = result
        return result

    def _validate_at(
        self,
        moment: datetime,
        certificate: Certificate,
        usage: Usage,
        intermediates: Sequence[Certificate],
        message_crls: Sequence[CertificateList],
        fetches_issuers: bool,
    ) -> ValidCertificate:
        try:
            check_usage(certificate, usage)
            pins = [pin for pin in self._pins if pin.certificate.dump() == certificate.dump()]
            domains = [pin.domain for pin in pins if pin.domain]
            anchors = self._anchors + [
                paths.create_anchor(each)
                for pin in pins
                for each in pin.chain[-1:]
                if paths.can_issue(each)
            ]
            intermediates = [*intermediates, *self._intermediates]
            intermediates += [each for pin in pins for each in pin.chain]
            try:
                path = self._find_path(certificate, anchors, intermediates, moment, fetches_issuers)
            except NoPathError:
                if not pins:
                    raise
                _check_validity_period(certificate, moment)
                cause = "its issuer is not known" if names_responder(certificate) else ""
                return ValidCertificate(get_addresses(certificate), cause, domains)
            _check_expiry(certificate, moment)  # the library tolerates clock skew
            crls = [*self._crls, *message_crls]
            checker = RevocationChecker(
                anchors, intermediates, crls, self._fetcher, self._revoked_directory
            )
            cause = checker.check_path(path, requires_status=bool(message_crls))
            return ValidCertificate(_get_certified_addresses(certificate, path), cause, domains)
        except (*ASN1_ERRORS, UnsupportedAlgorithm, NotImplementedError):
            raise CertificateError("or one sent with it is malformed or unsupported") from None

    def _find_path(
        self,
        certificate: Certificate,
        anchors: Sequence[CertTrustAnchor],
        intermediates: Sequence[Certificate],
        moment: datetime,
        fetches_issuers: bool,
    ) -> ValidationPath:
        try:
            return paths.find_valid_path(certificate, anchors, intermediates, moment)
        except NoPathError:
            if not (fetches_issuers and self._fetcher and anchors):
                raise
            issuers = paths.fetch_issuers(certificate, intermediates, self._fetcher)
        return paths.find_valid_path(certificate, anchors, [*intermediates, *issuers], moment)


def _check_expiry(certificate: Certificate, moment: datetime) -> None:
    if moment > certificate.not_valid_after:
        raise ExpiredError(f"expired on {certificate.not_valid_after:%Y-%m-%d}")


def _check_validity_period(certificate: Certificate, moment: datetime) -> None:
    _check_expiry(certificate, moment)
    if moment < certificate.not_valid_before:
        raise CertificateError(f"is not valid before {certificate.not_valid_before:%Y-%m-%d}")


def _get_certified_addresses(certificate: Certificate, path: ValidationPath) -> list[str]:
    """Name constraints cover the subject's address only without alternative names.

    See RFC 5280 section 4.2.1.10.
    """
    is_constrained = any(each.name_constraints_value for each in path.iter_certs(include_root=True))
    is_subject_unchecked = is_constrained and certificate.subject_alt_name_value is not None
    return get_addresses(certificate, includes_subject=not is_subject_unchecked)
