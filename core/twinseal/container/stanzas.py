"""Wrapping a secret for one recipient. The layers nest, so unwrapping needs both private keys."""

from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes, hpke
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from twinseal import access_code
from twinseal.access_code import AccessCode
from twinseal.digest import compute_sha256
from twinseal.keys.public import Kind, PublicKey, Role, Scheme
from twinseal.keys.secret import SecretKey

FILE_KEY_BYTES = 32
SECRET_BYTES = 64
# Ordered from weakest to strongest.
SCHEME_IDS: dict[str, int] = {
    Scheme.RSA: 4,
    Scheme.ECC: 3,
    access_code.SCHEME: 5,
    Scheme.HYBRID: 1,
    Scheme.POST_QUANTUM: 2,
}
_BINDING_LABEL = b"twinseal/v1 binding\0"


@dataclass(frozen=True)
class Recipient:
    """A key or an access code to seal to, and the name that its stanza binds."""

    key: PublicKey | AccessCode
    name: str

    @classmethod
    def of(cls, key: PublicKey | AccessCode, address: str = "") -> Recipient:
        """Bind a gateway key to `address`, any other key to its own name, and a code to ""."""
        if isinstance(key, AccessCode):
            return cls(key, "")
        return cls(key, address if key.kind is Kind.GATEWAY else key.name)

    @property
    def is_for_recovery(self) -> bool:
        return isinstance(self.key, PublicKey) and self.key.kind is Kind.RECOVERY


class Stanza(NamedTuple):
    scheme_id: int
    wrapped: bytes


def compute_binding(signer: PublicKey, recipient_name: str) -> bytes:
    """Compute the secret's second half, which binds a stanza to `signer` and `recipient_name`."""
    fingerprint = bytes.fromhex(signer.fingerprint)
    return compute_sha256(_BINDING_LABEL, fingerprint, recipient_name.encode())


def wrap_secret(secret: bytes, key: PublicKey | AccessCode) -> Stanza:
    if isinstance(key, AccessCode):
        return Stanza(SCHEME_IDS[access_code.SCHEME], key.wrap_secret(secret))
    scheme = cast(Scheme, key.scheme)
    if rsa_key := key.material.get(Role.RSA):
        secret = cast(rsa.RSAPublicKey, rsa_key).encrypt(secret, _create_oaep_padding(scheme))
    if kem_key := key.material.get(Role.KEM):
        secret = _create_hpke_suite(scheme).encrypt(
            secret, cast(Any, kem_key), _build_label("hpke", scheme)
        )
    return Stanza(SCHEME_IDS[scheme], secret)


def unwrap_secret(stanza: Stanza, key: SecretKey | AccessCode) -> bytes | None:
    """Return the secret, or None on any failure, without revealing which layer failed."""
    if isinstance(key, AccessCode):
        is_for_code = stanza.scheme_id == SCHEME_IDS[access_code.SCHEME]
        secret = key.unwrap_secret(stanza.wrapped) if is_for_code else None
    else:
        secret = _unwrap_layers(stanza, key)
    return secret if secret and len(secret) == SECRET_BYTES else None


def _unwrap_layers(stanza: Stanza, key: SecretKey) -> bytes | None:
    scheme = key.public.scheme
    if scheme is None or SCHEME_IDS[scheme] != stanza.scheme_id:
        return None
    secret, material = stanza.wrapped, key.material
    try:
        if kem_key := material.get(Role.KEM):
            secret = _create_hpke_suite(scheme).decrypt(
                secret, cast(Any, kem_key), _build_label("hpke", scheme)
            )
        if rsa_key := material.get(Role.RSA):
            secret = cast(rsa.RSAPrivateKey, rsa_key).decrypt(secret, _create_oaep_padding(scheme))
    except InvalidTag, ValueError:
        return None
    return secret


def _build_label(purpose: str, scheme: Scheme) -> bytes:
    return f"twinseal/v1 {purpose} {scheme}".encode()


def _create_oaep_padding(scheme: Scheme) -> padding.OAEP:
    return padding.OAEP(
        padding.MGF1(hashes.SHA256()), hashes.SHA256(), _build_label("oaep", scheme)
    )


def _create_hpke_suite(scheme: Scheme) -> hpke.Suite:
    kem = hpke.KEM.MLKEM768_X25519 if scheme is Scheme.POST_QUANTUM else hpke.KEM.P256
    return hpke.Suite(kem, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
