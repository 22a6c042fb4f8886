"""Converting between certificates and the key server's records."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from asn1crypto import pem
from asn1crypto.x509 import Certificate
from cryptography.hazmat.primitives import serialization

from twinseal.directory.smime import Role, SmimeRecord
from twinseal.keys.keyring import Keyring
from twinseal.smime.errors import ASN1_ERRORS, CertificateError
from twinseal.smime.pki.certificates import PrivateKey, Usage, check_usage
from twinseal_gateway.keys.shared_secrets import encrypt_secret


def build_record(
    name: str, role: Role, chain: Sequence[Certificate], secret: bytes = b""
) -> SmimeRecord:
    """`chain` starts with the certificate itself."""
    public = "".join(pem.armor("CERTIFICATE", each.dump()).decode() for each in chain)
    # Certificates from the site's CA renew themselves, and a partner's signing ones need no admin.
    is_signing_only = role is Role.IMPORTED and not allows_usage(chain[0], Usage.ENCRYPTION)
    needs_renewal = role not in (Role.ISSUED, Role.RETIRED) and not is_signing_only
    expires = max(int(chain[0].not_valid_after.timestamp()), 1) if needs_renewal else 0
    return SmimeRecord(name, chain[0].sha256.hex(), role, public, secret, expires)


@lru_cache(maxsize=1024)
def parse_chain(record: SmimeRecord) -> Sequence[Certificate]:
    blocks = pem.unarmor(record.public.encode(), multiple=True)
    chain = [Certificate.load(encoding) for _label, _headers, encoding in blocks]
    for each in chain:  # threads share them, and asn1crypto's lazy parsing is not thread-safe
        with suppress(*ASN1_ERRORS):
            _ = each.critical_extensions, each.native
    return chain


def allows_usage(certificate: Certificate, usage: Usage) -> bool:
    try:
        check_usage(certificate, usage)
    except CertificateError:
        return False
    return True


def get_secret_label(name: str) -> str:
    """It differs from that of the user's OpenPGP key, so that the two cannot be swapped."""
    return f"smime.{name}"


def lock_key(key: PrivateKey, name: str, domain_keys: Keyring) -> bytes:
    encoding = key.private_bytes(
        serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return encrypt_secret(encoding, domain_keys, get_secret_label(name))
