"""ECDSA P-256 with SHA-256, and the signature as r || s (RFC 7518 section 3.4)."""

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, utils

_ECDSA = ec.ECDSA(hashes.SHA256())
_SCALAR_BYTES = 32


def sign_data(data: bytes, key: ec.EllipticCurvePrivateKey) -> bytes:
    scalars = utils.decode_dss_signature(key.sign(data, _ECDSA))
    return b"".join(scalar.to_bytes(_SCALAR_BYTES) for scalar in scalars)


def is_signature_valid(signature: bytes, data: bytes, key: ec.EllipticCurvePublicKey) -> bool:
    r, s = int.from_bytes(signature[:_SCALAR_BYTES]), int.from_bytes(signature[_SCALAR_BYTES:])
    try:
        key.verify(utils.encode_dss_signature(r, s), data, _ECDSA)
    except InvalidSignature:
        return False
    return len(signature) == 2 * _SCALAR_BYTES
