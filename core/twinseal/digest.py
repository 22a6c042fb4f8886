"""SHA-256 from `cryptography`. `hashlib` would load a second OpenSSL when the command starts."""

from cryptography.hazmat.primitives import hashes


def compute_sha256(*pieces: bytes | memoryview) -> bytes:
    """Hash the concatenation of `pieces`. A large piece releases the GIL."""
    context = hashes.Hash(hashes.SHA256())
    for piece in pieces:
        context.update(piece)
    return context.finalize()
