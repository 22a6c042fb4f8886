"""Certificate paths, usage and revocation, with a responder on loopback."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from asn1crypto.crl import CertificateList
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.ocsp import OCSPCertStatus, load_der_ocsp_request
from cryptography.x509.oid import ExtendedKeyUsageOID

from support.smime import (
    MESSAGE,
    Responder,
    build_crl,
    build_ocsp_response,
    create_trust,
    get_pki,
    issue_signer,
    open_smime,
    protect,
)
from twinseal.smime.errors import CertificateError
from twinseal.smime.pki import fetching
from twinseal.smime.pki.certificates import Usage
from twinseal.smime.pki.fetching import Fetcher
from twinseal.smime.pki.issuing import build_key_usage, create_authority, issue_credential

SERVER_ONLY = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])


@pytest.fixture(scope="module")
def root():
    return get_pki().root


@pytest.fixture
def responder():
    yield (server := Responder())
    server.stop()


@pytest.fixture
def trust(tmp_path):
    return create_online_trust(tmp_path)


def create_online_trust(directory, **options):
    options = {"allows_private_addresses": True, "timeout_seconds": 120} | options
    fetcher = Fetcher(directory, resolve_host=lambda _host: ["127.0.0.1"], **options)
    return create_trust(fetcher=fetcher, revoked_directory=directory / "revoked")


def validate(credential, trust=None, usage=Usage.SIGNING, **options):
    identity = credential.identity
    trust = trust or create_trust()
    return trust.validate_certificate(identity.certificate, usage, identity.chain, **options)


def expire_cache(directory):
    for path in (directory / "responses").iterdir():
        os.utime(path, (0, 0))


@pytest.mark.parametrize(
    ("options", "usage", "expected"),
    [
        ({"extensions": [SERVER_ONLY]}, Usage.SIGNING, "is not for mail"),
        ({"extensions": [build_key_usage("key_agreement")]}, Usage.SIGNING, "allow signing"),
        ({"extensions": [build_key_usage("digital_signature")]}, Usage.ENCRYPTION, "allow encr"),
        ({"validity_days": (-9, -1)}, Usage.ENCRYPTION, "^expired on"),
        ({"validity_days": (1, 9)}, Usage.SIGNING, "is not valid until"),
    ],
)
def test_unsuitable_certificate_is_rejected(root, options, usage, expected):
    with pytest.raises(CertificateError, match=expected):
        validate(issue_signer(root, **options), usage=usage)


def test_small_rsa_key_is_rejected(root):
    with pytest.raises(CertificateError, match="1024 bits"):
        validate(issue_credential(root, "a@a.test", rsa.generate_private_key(65537, 1024)))


def test_authority_for_servers_cannot_certify_mail(root):
    with pytest.raises(CertificateError, match="issuer whose extended key usage"):
        validate(issue_signer(create_authority("TLS", root, [SERVER_ONLY])))


def test_authority_with_a_trusted_name_and_another_key_is_rejected():
    with pytest.raises(CertificateError, match="not issued by a trusted CA"):
        validate(issue_signer(create_authority("Test root")))


def test_trusted_person_is_not_an_authority():
    person = issue_signer(None)
    assert validate(person, create_trust(person)).addresses == ["alice@a.test"]
    with pytest.raises(CertificateError, match="not issued by a trusted CA"):
        validate(issue_signer(person, "boss@a.test"), create_trust(person))


def test_addresses_come_from_subject_and_alternative_names(root):
    credential = issue_signer(root, "Alice@XN--BCHER-KVA.test", subject_address="Old@A.test")
    assert validate(credential).addresses == ["alice@xn--bcher-kva.test", "old@a.test"]


@pytest.mark.parametrize("is_anchor", [False, True])
def test_name_constraints_cover_every_address(root, is_anchor):
    authority = create_authority(
        "A", root, [x509.NameConstraints([x509.RFC822Name("a.test")], None)]
    )
    trust = create_trust(authority if is_anchor else root)
    credential = issue_signer(authority, subject_address="boss@b.test")
    assert validate(credential, trust).addresses == ["alice@a.test"]
    with pytest.raises(CertificateError, match="permitted namespace"):
        validate(issue_signer(authority, "boss@b.test"), trust)


def test_path_search_is_bounded():
    first = issue_signer(None)
    loop = [
        issue_credential(first, "alice@a.test", first.key).identity.certificate for _ in range(20)
    ]
    with pytest.raises(CertificateError, match="too many possible paths"):
        create_trust().validate_certificate(loop[0], Usage.SIGNING, loop)


def test_crl_is_cached_and_a_revocation_holds_offline(root, responder, trust, tmp_path):
    credential = issue_signer(root, extensions=responder.build_extensions(crl="/ca%20a.crl"))
    responder.responses["/ca%20a.crl"] = build_crl(root)
    assert validate(credential, trust).unchecked_revocation == ""
    responder.responses["/ca%20a.crl"] = build_crl(root, [credential])
    assert validate(credential, create_online_trust(tmp_path)).unchecked_revocation == ""
    assert len(responder.requests) == 1
    expire_cache(tmp_path)
    with pytest.raises(CertificateError, match=r"^was revoked on .* compromised key"):
        validate(credential, trust)
    with pytest.raises(CertificateError, match="was revoked"):
        validate(credential, create_trust(revoked_directory=tmp_path / "revoked"))


@pytest.mark.parametrize("source", ["crl", "ocsp", "delegated ocsp"])
def test_revocation_is_seen_under_an_intermediate_anchor(root, responder, tmp_path, source):
    anchor = create_authority("Intermediate", root)
    urls = {"crl" if source == "crl" else "ocsp": "/status"}
    credential = issue_signer(anchor, extensions=responder.build_extensions(**urls))
    extensions = [x509.ExtendedKeyUsage([ExtendedKeyUsageOID.OCSP_SIGNING]), x509.OCSPNoCheck()]
    signer = issue_signer(anchor, extensions=extensions) if source == "delegated ocsp" else anchor
    responder.responses["/status"] = (
        build_crl(anchor, [credential])
        if source == "crl"
        else build_ocsp_response(credential, OCSPCertStatus.REVOKED, signer)
    )
    trust = create_trust(anchor, fetcher=Fetcher(tmp_path, allows_private_addresses=True))
    with pytest.raises(CertificateError, match="was revoked"):
        validate(credential, trust)


def test_certificate_on_hold_can_be_released(root, responder, trust, tmp_path):
    credential = issue_signer(root, extensions=responder.build_extensions(crl="/crl"))
    responder.responses["/crl"] = build_crl(
        root, [credential], reason=x509.ReasonFlags.certificate_hold
    )
    with pytest.raises(CertificateError, match="was revoked"):
        validate(credential, trust)
    responder.responses["/crl"] = build_crl(root)
    expire_cache(tmp_path)
    assert validate(credential, trust).unchecked_revocation == ""


def test_cached_crl_serves_during_an_outage(root, responder, trust, tmp_path):
    credential = issue_signer(root, extensions=responder.build_extensions(crl="/crl"))
    responder.responses["/crl"] = build_crl(root)
    validate(credential, trust)
    responder.responses.clear()
    expire_cache(tmp_path)
    assert (validate(credential, trust).unchecked_revocation, len(responder.requests)) == ("", 2)


def test_earlier_crl_in_the_message_does_not_hide_a_revocation(root, responder, trust):
    credential = issue_signer(root, extensions=responder.build_extensions(crl="/crl"))
    responder.responses["/crl"] = build_crl(root, [credential])
    with pytest.raises(CertificateError, match="was revoked"):
        validate(credential, trust, message_crls=[CertificateList.load(build_crl(root))])


@pytest.mark.parametrize("kind", ["missing", "html", "stale", "forged", "oversized"])
def test_unusable_crl_leaves_the_status_unknown(root, responder, trust, kind):
    credential = issue_signer(root, extensions=responder.build_extensions(crl="/crl"))
    responder.responses["/crl"] = {
        "html": b"<html>",
        "stale": build_crl(root, days=-1),
        "forged": build_crl(replace(root, key=get_pki().bob.key), [credential]),
        "oversized": lambda: bytes(fetching.MAX_RESPONSE_BYTES + 1),
    }.get(kind)
    verdict, _ = open_smime(protect(MESSAGE, credential), trust=trust)
    assert (verdict.verified, "revocation was not checked" in verdict.reason) == (True, True)


@pytest.mark.parametrize("is_delegated", [False, True])
def test_ocsp_is_preferred_and_cached(root, responder, trust, tmp_path, is_delegated):
    credential = issue_signer(root, extensions=responder.build_extensions(crl="/crl", ocsp="/ocsp"))
    usage = [x509.ExtendedKeyUsage([ExtendedKeyUsageOID.OCSP_SIGNING]), x509.OCSPNoCheck()]
    signer = issue_signer(root, "ocsp@a.test", extensions=usage) if is_delegated else root
    responder.responses["/ocsp"] = build_ocsp_response(credential, OCSPCertStatus.GOOD, signer)
    assert [validate(credential, trust).unchecked_revocation for _ in range(2)] == ["", ""]
    ((_, request),) = responder.requests
    assert load_der_ocsp_request(request).serial_number == credential.certificate.serial_number
    responder.responses["/ocsp"] = build_ocsp_response(credential, OCSPCertStatus.REVOKED, signer)
    expire_cache(tmp_path)
    with pytest.raises(CertificateError, match="was revoked"):
        validate(credential, trust)


@pytest.mark.parametrize("kind", ["unknown", "self-signed", "garbage"])
def test_unusable_ocsp_response_falls_back_to_the_crl(root, responder, trust, kind):
    credential = issue_signer(root, extensions=responder.build_extensions(crl="/crl", ocsp="/ocsp"))
    responder.responses["/crl"] = build_crl(root, [credential])
    responder.responses["/ocsp"] = {
        "unknown": build_ocsp_response(credential, OCSPCertStatus.UNKNOWN),
        "self-signed": build_ocsp_response(credential, OCSPCertStatus.GOOD, credential),
        "garbage": b"\x30\x03\x0a\x01\x03",
    }[kind]
    with pytest.raises(CertificateError, match="was revoked"):
        validate(credential, trust)


@pytest.mark.parametrize("revoked", ["person", "authority"])
def test_one_failing_responder_does_not_hide_another_revocation(root, responder, trust, revoked):
    authority = create_authority("A", root, responder.build_extensions(crl="/authority"))
    person = issue_signer(authority, extensions=responder.build_extensions(crl="/person"))
    credential = person if revoked == "person" else authority
    responder.responses[f"/{revoked}"] = build_crl(credential.issuer, [credential])
    with pytest.raises(
        CertificateError, match="^was rev" if revoked == "person" else "^has an iss"
    ):
        validate(person, trust)


def test_private_responder_is_not_contacted_by_default(root, responder, tmp_path):
    credential = issue_signer(root, extensions=responder.build_extensions(crl="/crl", ocsp="/ocsp"))
    with pytest.raises(CertificateError, match="has a private address"):
        validate(credential, create_trust(fetcher=Fetcher(tmp_path)))
    assert responder.requests == []


def test_untrusted_certificates_responders_are_not_contacted(responder, trust):
    extensions = responder.build_extensions(crl="/crl", ocsp="/ocsp")
    with pytest.raises(CertificateError, match="not issued by a trusted CA"):
        validate(issue_signer(issue_signer(None, "ca@e.test"), extensions=extensions), trust)
    assert responder.requests == []


def test_missing_issuer_is_downloaded_unless_the_cipher_is_malleable(root, responder, trust):
    authority = create_authority("A", root)
    responder.responses["/ca"] = authority.certificate.public_bytes(Encoding.DER)
    credential = issue_signer(authority, extensions=responder.build_extensions(issuer="/ca"))
    without_chain = replace(credential, issuer=None)
    verdict, _ = open_smime(protect(MESSAGE, without_chain, [get_pki().bob]), trust=trust)
    assert (verdict.verified, responder.requests) == (False, [])
    assert open_smime(protect(MESSAGE, without_chain), trust=trust)[0].verified


def test_silent_responder_delays_only_its_own_certificates(root, responder, trust):
    is_waiting, may_answer = threading.Event(), threading.Event()

    def answer_late():
        is_waiting.set()
        may_answer.wait()
        return build_crl(root)

    responder.responses = {"/silent": answer_late, "/crl": build_crl(root)}
    silent, other = (
        issue_signer(
            root, extensions=responder.build_extensions(crl=f"/{name}", host=f"{name}.test")
        )
        for name in ("silent", "crl")
    )
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(validate, silent, trust)
        try:
            assert is_waiting.wait(100)
            assert validate(other, trust).unchecked_revocation == ""
            assert not pending.done()
        finally:
            may_answer.set()
        assert pending.result().unchecked_revocation == ""


def test_silent_responder_times_out(root, responder, tmp_path):
    may_answer = threading.Event()
    responder.responses["/crl"] = lambda: may_answer.wait() and None
    credential = issue_signer(root, extensions=responder.build_extensions(crl="/crl"))
    result = validate(credential, create_online_trust(tmp_path, timeout_seconds=0.1))
    may_answer.set()
    assert result.unchecked_revocation == "127.0.0.1 did not answer within 0.1 s"


def test_cached_result_is_specific_to_the_certificate_and_its_usage(root):
    trust = create_trust(result_ttl_seconds=600)
    credential = issue_signer(root, extensions=[build_key_usage("digital_signature")])
    assert validate(credential, trust) is validate(credential, trust)
    with pytest.raises(CertificateError, match="allow encryption"):
        validate(credential, trust, Usage.ENCRYPTION)
    with pytest.raises(CertificateError, match="not issued by a trusted CA"):
        validate(issue_signer(None), trust)
