"""Certificates, CRLs and OCSP responses. The first byte selects how the input is used."""

from contextlib import suppress
from functools import cache
from types import SimpleNamespace

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, pkcs7
from cryptography.x509.ocsp import OCSPCertStatus

from fuzz.inputs import expand_repeats, require_invariant
from fuzz.targets import smime
from support.smime import build_crl, build_ocsp_response, create_trust, get_pki, issue_signer
from twinseal.errors import BadKeyError
from twinseal.smime.errors import CertificateError
from twinseal.smime.pki.certificates import Usage
from twinseal.smime.pki.files import parse_bundle

DICTIONARY = [
    *smime.DICTIONARY,
    *(b"\x01\x01\xff", b"\x02\x01\0", b"\x0c\x01\xff", b"\x17\0", b"\x18\0", b"\x81\0", b"\x86\0"),
    *(b"-----BEGIN X509 CRL-----\n", b"-----END CERTIFICATE-----\n", b"@", b"xn--", b"://["),
]
_CERTIFICATE, _RESPONSE = range(2)


@cache
def _issue_credential():
    """The responder's address is never resolved: `check_input` substitutes the fetcher."""
    url = x509.UniformResourceIdentifier("http://responder.test/")
    extensions = [
        x509.AuthorityInformationAccess([x509.AccessDescription(x509.OID_OCSP, url)]),
        x509.CRLDistributionPoints([x509.DistributionPoint([url], None, None, None)]),
    ]
    return issue_signer(get_pki().root, extensions=extensions)


def generate_seeds():
    credential, root = _issue_credential(), get_pki().root
    certificates = [credential.certificate, root.certificate]
    yield bytes([_CERTIFICATE]) + credential.certificate.public_bytes(Encoding.DER)
    yield bytes([_CERTIFICATE]) + credential.certificate.public_bytes(Encoding.PEM)
    yield bytes([_CERTIFICATE]) + pkcs7.serialize_certificates(certificates, Encoding.DER)
    yield bytes([_RESPONSE]) + build_crl(root, [credential])
    yield bytes([_RESPONSE]) + build_ocsp_response(credential, OCSPCertStatus.REVOKED)


def _check_certificates(content):
    outcome = "not a certificate"
    with suppress(BadKeyError):
        bundle = parse_bundle(content)
        for certificate in bundle.certificates[:3]:
            outcome = "an invalid certificate"
            with suppress(CertificateError):
                valid = create_trust().validate_certificate(
                    certificate, Usage.SIGNING, bundle.certificates
                )
                require_invariant(list(valid.addresses) == ["alice@a.test"], "a forgery is valid")
                return "a valid certificate"
    return outcome


def _check_response(content):
    """Every seed says that the certificate is revoked, so no input may show it to be good."""

    def fetch_response(_url, get_expiry, _ocsp_request=None):
        get_expiry(content)
        return content

    trust = create_trust(fetcher=SimpleNamespace(fetch_response=fetch_response))
    try:
        valid = trust.validate_certificate(_issue_credential().identity.certificate, Usage.SIGNING)
    except CertificateError:
        return "revoked"
    require_invariant(valid.unchecked_revocation, "a forged response is accepted")
    return "status unknown"


def check_input(data, _typescript):
    check_content = _check_response if sum(data[:1]) % 2 == _RESPONSE else _check_certificates
    return check_content(expand_repeats(data[1:]))
