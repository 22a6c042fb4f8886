"""The revocation status of a validated path, by OCSP (RFC 6960) and CRLs (RFC 5280 section 6.3)."""

import asyncio
import hashlib
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from asn1crypto import ocsp
from asn1crypto.crl import CertificateList
from asn1crypto.x509 import Certificate
from pyhanko_certvalidator import ValidationContext, errors
from pyhanko_certvalidator.authority import AuthorityWithCert, CertTrustAnchor
from pyhanko_certvalidator.fetchers.common_utils import format_ocsp_request
from pyhanko_certvalidator.path import ValidationPath
from pyhanko_certvalidator.revinfo.validate_crl import verify_crl
from pyhanko_certvalidator.revinfo.validate_ocsp import verify_ocsp_response

from twinseal.errors import BadKeyError, LookupFailedError
from twinseal.io.output import write_file
from twinseal.io.remote_calls import LookupPendingError
from twinseal.smime.errors import ASN1_ERRORS, CertificateError
from twinseal.smime.pki.fetching import Fetcher, PrivateAddressError
from twinseal.smime.pki.files import parse_bundle
from twinseal.smime.pki.paths import create_context, get_http_urls

_MAX_URLS = 4
_DEFAULT_LIFETIME_SECONDS = 300  # of a response without nextUpdate
_INDETERMINATE_ERRORS = (
    errors.CRLValidationError,
    errors.OCSPValidationError,
    errors.ValidationError,
    errors.PathError,
)

type _Verifier = Callable[
    [Certificate, ValidationPath, ValidationContext], Coroutine[Any, Any, Any]
]


class PrivateResponderError(CertificateError):
    """Unlike an outage this is permanent, so a revocation would never be seen."""


class RevocationChecker:
    """Checks one path. `revoked_directory` keeps each revocation, so that it holds offline."""

    def __init__(
        self,
        anchors: Sequence[CertTrustAnchor],
        certificates: Sequence[Certificate],
        crls: Sequence[CertificateList],
        fetcher: Fetcher | None,
        revoked_directory: Path | None,
    ) -> None:
        self._anchors, self._certificates, self._crls = anchors, certificates, crls
        self._fetcher, self._revoked_directory = fetcher, revoked_directory
        self._fetch_errors: list[LookupFailedError] = []

    def check_path(self, path: ValidationPath, *, requires_status: bool) -> str:
        """Raise `CertificateError` if one is revoked. Return why a status is unknown, if one is.

        With `requires_status`, an unknown status raises too, even if no responder is named.
        """
        causes = []
        for certificate in path.iter_certs(include_root=False):
            self._fetch_errors = []
            subject = "" if certificate is path.leaf else "has an issuer that "
            try:
                is_good = self._check_certificate(certificate, _truncate_path(path, certificate))
            except CertificateError as error:
                raise CertificateError(f"{subject}{error}") from None
            if not is_good and (requires_status or names_responder(certificate)):
                causes.append(self._explain_unknown_status())
        if causes and requires_status:
            raise CertificateError(f"has no known revocation status: {causes[-1]}")
        return causes[-1] if causes else ""

    def _check_certificate(self, certificate: Certificate, path: ValidationPath) -> bool:
        """Return whether its status is known to be good. Raise if it is revoked."""
        # The signature is left out, since anyone can turn one ECDSA signature into another.
        name = hashlib.sha256(certificate["tbs_certificate"].dump()).hexdigest()
        record = self._revoked_directory and self._revoked_directory / name
        if record and record.exists():
            raise CertificateError(record.read_text())
        try:
            return self._query_status(certificate, path)
        except errors.RevokedError as error:
            reason = error.reason.human_friendly if error.reason else "an unspecified reason"
            message = f"was revoked on {error.revocation_dt:%Y-%m-%d}, for {reason}"
            if record and not (error.reason and error.reason.native == "certificate_hold"):
                with suppress(OSError):
                    record.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                    write_file(record, message, replace=True)
            raise CertificateError(message) from None

    def _query_status(self, certificate: Certificate, path: ValidationPath) -> bool:
        """A CRL from the message may predate a revocation, so the responders are always asked."""
        is_good = bool(self._crls) and self._run_verifier(verify_crl, path, self._crls)
        request = format_ocsp_request(
            certificate,
            path.find_issuing_authority(certificate),
            certid_hash_algo="sha1",  # RFC 5019 section 2.1.1
            request_nonces=False,
        ).dump()
        for url in _get_ocsp_urls(certificate)[:_MAX_URLS]:
            content = self._fetch_response(url, _get_ocsp_expiry, request)
            if content and self._run_verifier(verify_ocsp_response, path, self._crls, [content]):
                return True
        crls = list(self._crls)
        for url in _get_crl_urls(certificate.crl_distribution_points_value):
            if complete_lists := self._fetch_crls(url):
                crls += complete_lists
                for points in (
                    certificate.freshest_crl_value,
                    complete_lists[0].freshest_crl_value,
                ):
                    crls += [
                        crl for each in _get_crl_urls(points) for crl in self._fetch_crls(each)
                    ]
                if self._run_verifier(verify_crl, path, crls):
                    return True
        return is_good

    def _run_verifier(
        self,
        verify: _Verifier,
        path: ValidationPath,
        crls: Sequence[CertificateList],
        ocsp_responses: Sequence[bytes] = (),
    ) -> bool:
        certificates = [*self._certificates, *path.iter_certs(include_root=False)]
        context = create_context(
            self._anchors, certificates, crls=crls, ocsps=ocsp_responses, revocation_mode="require"
        )
        for issuer in list(path.iter_certs(include_root=False))[:-1]:  # these are checked already
            context.record_validation(issuer, _truncate_path(path, issuer))  # type: ignore[no-untyped-call]
        try:
            asyncio.run(verify(path.leaf, path, context))
        except errors.RevokedError:
            raise
        except (*_INDETERMINATE_ERRORS, *ASN1_ERRORS):
            return False
        return True

    def _fetch_crls(self, url: str) -> list[CertificateList]:
        content = self._fetch_response(url, _get_crl_expiry)
        return parse_bundle(content).crls if content else []

    def _fetch_response(
        self, url: str, get_expiry: Callable[[bytes], float], ocsp_request: bytes | None = None
    ) -> bytes | None:
        if not self._fetcher:
            return None
        try:
            return self._fetcher.fetch_response(url, get_expiry, ocsp_request)
        except LookupPendingError:
            raise
        except LookupFailedError as error:
            self._fetch_errors.append(error)
            return None

    def _explain_unknown_status(self) -> str:
        failures = self._fetch_errors
        if failures and all(isinstance(each, PrivateAddressError) for each in failures):
            raise PrivateResponderError(f"cannot be checked for revocation: {failures[0]}")
        return str(failures[-1]) if failures else "there is no valid CRL or OCSP response"


class _AnchoredPath(ValidationPath):
    def truncate_to_issuer_and_append(self, cert: Certificate) -> ValidationPath:
        """The library needs a CRL signer's issuer in the path. An intermediate anchor has none."""
        if self.trust_anchor.authority == AuthorityWithCert(cert):
            return ValidationPath(self.trust_anchor, [], None)
        path: ValidationPath = super().truncate_to_issuer_and_append(cert)
        return path


def _truncate_path(path: ValidationPath, last: Certificate) -> ValidationPath:
    certificates = list(path.iter_certs(include_root=False))
    return _AnchoredPath(path.trust_anchor, certificates[: certificates.index(last)], last)


def names_responder(certificate: Certificate) -> bool:
    return bool(certificate.crl_distribution_points_value or _get_ocsp_urls(certificate))


def _get_ocsp_urls(certificate: Certificate) -> list[str]:
    return get_http_urls(
        each["access_location"]
        for each in certificate.authority_information_access_value or ()
        if each["access_method"].native == "ocsp"
    )


def _get_crl_urls(distribution_points: Any) -> list[str]:
    points = (each["distribution_point"] for each in distribution_points or ())
    full_names = (each.chosen for each in points if each and each.name == "full_name")
    return [url for names in full_names for url in get_http_urls(names)][:_MAX_URLS]


def _get_crl_expiry(content: bytes) -> float:
    with suppress(BadKeyError, *ASN1_ERRORS):
        crl = parse_bundle(content).crls[0]
        _ = crl.freshest_crl_value
        return _get_expiry(crl["tbs_cert_list"])
    raise LookupFailedError("the response is not a CRL")


def _get_ocsp_expiry(content: bytes) -> float:
    with suppress(*ASN1_ERRORS):
        response = ocsp.OCSPResponse.load(content)
        _ = response.native
        return _get_expiry(response.response_data["responses"][0])
    raise LookupFailedError("the OCSP responder gave no status")


def _get_expiry(status: Any) -> float:
    if next_update := status["next_update"].native:
        return float(next_update.timestamp())
    return float(status["this_update"].native.timestamp()) + _DEFAULT_LIFETIME_SECONDS
