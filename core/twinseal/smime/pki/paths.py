"""Building and validating a path to a trust anchor (RFC 5280 section 6.1), without revocation."""

import asyncio
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from asn1crypto.x509 import Certificate
from pyhanko_certvalidator import CertificateValidator, ValidationContext, errors
from pyhanko_certvalidator.authority import CertTrustAnchor, TrustedServiceType
from pyhanko_certvalidator.name_trees import default_permitted_subtrees
from pyhanko_certvalidator.path import ValidationPath
from pyhanko_certvalidator.registry import CertificateRegistry, TrustManager

from twinseal import limits
from twinseal.errors import BadKeyError, LookupFailedError
from twinseal.smime.errors import CertificateError
from twinseal.smime.pki.certificates import allows_mail
from twinseal.smime.pki.fetching import Fetcher, is_http_url
from twinseal.smime.pki.files import find_issuers, parse_bundle

_MAX_ISSUER_SEARCHES = 200
_MAX_ISSUER_DOWNLOADS = 3
_MAX_DOWNLOADED_CERTIFICATES = 16

# The library logs a traceback for each failure that it also raises.
logging.getLogger("pyhanko_certvalidator").setLevel(logging.CRITICAL)


class NoPathError(CertificateError):
    def __init__(self) -> None:
        super().__init__("is not issued by a trusted CA")


class ExpiredError(CertificateError):
    """A certificate of the path has expired."""


class _BoundedRegistry(CertificateRegistry):
    """Certificates that all name each other as issuer would make the search factorial."""

    _search_count = 0

    def find_potential_issuers(
        self, cert: Certificate, trust_manager: TrustManager
    ) -> Iterator[Any]:
        self._search_count += 1
        if self._search_count > _MAX_ISSUER_SEARCHES:
            raise CertificateError("has too many possible paths to a CA")
        return super().find_potential_issuers(cert, trust_manager)


def can_issue(certificate: Certificate) -> bool:
    """A version 1 root has no extensions to say so."""
    is_version_1 = certificate["tbs_certificate"]["version"].native == "v1"
    return bool(certificate.ca or (is_version_1 and certificate.self_issued))


def is_intermediate(certificate: Certificate, bundle: list[Certificate]) -> bool:
    """Whether it is a CA whose issuer is in `bundle`. As an anchor, it could not be revoked."""
    issuers = find_issuers(certificate, list(filter(can_issue, bundle)))
    return can_issue(certificate) and not certificate.self_issued and bool(issuers)


def create_anchor(certificate: Certificate) -> CertTrustAnchor:
    """Its validity, path length and name constraints apply. Its policies are not required."""
    qualifiers = CertTrustAnchor(certificate, derive_default_quals_from_cert=True).trust_qualifiers
    parameters = qualifiers.standard_parameters and replace(
        qualifiers.standard_parameters,
        user_initial_policy_set=frozenset(["any_policy"]),
        initial_explicit_policy=False,
        # The library would take a kind of name that the constraints omit as wholly forbidden.
        initial_permitted_subtrees=default_permitted_subtrees()
        | (qualifiers.standard_parameters.initial_permitted_subtrees or {}),
    )
    service_type = TrustedServiceType.CERTIFICATE_AUTHORITY
    return CertTrustAnchor(
        certificate,
        replace(qualifiers, standard_parameters=parameters, trusted_service_type=service_type),
    )


def create_context(
    anchors: Sequence[CertTrustAnchor], certificates: Iterable[Certificate], **options: Any
) -> ValidationContext:
    """The library fetches nothing itself."""
    return ValidationContext(
        trust_roots=anchors,
        certificate_registry=_BoundedRegistry.build(certificates),
        time_tolerance=timedelta(seconds=limits.CLOCK_SKEW_SECONDS),
        **options,
    )


def find_valid_path(
    certificate: Certificate,
    anchors: Sequence[CertTrustAnchor],
    intermediates: Sequence[Certificate],
    moment: datetime,
) -> ValidationPath:
    context = create_context(anchors, intermediates, moment=moment, revocation_mode="none")
    try:
        path = asyncio.run(CertificateValidator(certificate, None, context).async_validate_path())
    except errors.PathBuildingError, errors.InvalidCertificateError:
        raise NoPathError from None
    except errors.ExpiredError as error:
        subject = "" if error.is_ee_cert else "has an issuer that "
        raise ExpiredError(f"{subject}expired on {error.expired_dt:%Y-%m-%d}") from None
    except errors.ValidationError as error:
        cause = str(error).removeprefix("The path could not be validated because ").rstrip(".")
        raise CertificateError(f"has an invalid path: {cause}") from None
    if not all(map(allows_mail, path.iter_certs(include_root=True))):
        raise CertificateError("has an issuer whose extended key usage lacks emailProtection")
    return path


def fetch_issuers(
    certificate: Certificate, known: Sequence[Certificate], fetcher: Fetcher
) -> list[Certificate]:
    """Download the missing issuers of `certificate` (RFC 5280 section 4.2.2.1)."""
    chain, downloaded, download_count = [certificate], list[Certificate](), 0
    for child in chain:
        issuers = [each for each in (*known, *downloaded) if each.subject == child.issuer]
        for url in [] if issuers else _get_issuer_urls(child):
            if download_count < _MAX_ISSUER_DOWNLOADS and not issuers:
                download_count += 1
                with suppress(LookupFailedError):
                    issuers = _parse_issuers(fetcher.fetch_response(url, _get_issuers_expiry))
                    downloaded += issuers
        chain += [each for each in issuers if each not in chain]
    return downloaded


def _get_issuer_urls(certificate: Certificate) -> list[str]:
    locations = [
        each["access_location"]
        for each in certificate.authority_information_access_value or ()
        if each["access_method"].native == "ca_issuers"
    ]
    return get_http_urls(locations)


def get_http_urls(general_names: Iterable[Any]) -> list[str]:
    """The URLs as they are encoded: `native` would undo their percent-encoding."""
    names = (each for each in general_names if each.name == "uniform_resource_identifier")
    urls = (each.chosen.contents.decode(errors="replace").replace(" ", "%20") for each in names)
    return list(filter(is_http_url, urls))


def _parse_issuers(content: bytes) -> list[Certificate]:
    with suppress(BadKeyError):
        return parse_bundle(content).certificates[:_MAX_DOWNLOADED_CERTIFICATES]
    raise LookupFailedError("the response is not a certificate")


def _get_issuers_expiry(content: bytes) -> float:
    _parse_issuers(content)
    return math.inf
