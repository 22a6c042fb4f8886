"""The signature over a container's header, signer and records."""

from collections.abc import Callable
from functools import partial
from typing import cast

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa

from twinseal import limits
from twinseal.digest import compute_sha256
from twinseal.io.background_writer import BackgroundWriter
from twinseal.io.streams import Piece
from twinseal.keys import es256
from twinseal.keys.public import PublicKey, Role
from twinseal.keys.secret import SecretKey
from twinseal.stopwatch import Step, Stopwatch

SEGMENT_BYTES = limits.MIB
_LABEL = b"twinseal/v1 signature\0"
_PSS = padding.PSS(padding.MGF1(hashes.SHA256()), salt_length=32)


class Transcript:
    """Incrementally hashes the signed data. The hashing time is attributed to `step`."""

    def __init__(
        self, header_digest: bytes, writer: BackgroundWriter, stopwatch: Stopwatch, step: Step
    ) -> None:
        self._measure_call = partial(stopwatch.measure_call, step)
        self.length = 0
        self._header_digest = header_digest
        self._writer = writer
        self._segment: list[Piece] = []
        self._digests: list[bytes] = []

    def update(self, data: Piece) -> None:
        view = memoryview(data)
        while view:
            remaining = SEGMENT_BYTES - self.length % SEGMENT_BYTES
            piece, view = view[:remaining], view[remaining:]
            self._segment.append(piece)
            self.length += len(piece)
            if len(piece) == remaining:
                self._writer.submit_task(self._end_segment())

    def finish_transcript(self) -> bytes:
        if self._segment:
            self._end_segment()()
        self._writer.wait_for_tasks()
        return b"".join([_LABEL, self._header_digest, self.length.to_bytes(8), *self._digests])

    def _end_segment(self) -> Callable[[], None]:
        """Start a new segment, and return the task that hashes the old one into `_digests`."""
        pieces, self._segment = self._segment, []
        index = len(self._digests)
        self._digests.append(b"")

        def hash_segment() -> None:
            self._digests[index] = compute_sha256(*pieces)

        return partial(self._measure_call, hash_segment)


def sign_transcript(transcript: bytes, signer: SecretKey) -> bytes:
    key = signer.material[Role.SIGN]
    if isinstance(key, rsa.RSAPrivateKey):
        return key.sign(transcript, _PSS, hashes.SHA256())
    return es256.sign_data(transcript, cast(ec.EllipticCurvePrivateKey, key))


def is_signature_valid(signature: bytes, transcript: bytes, signer: PublicKey) -> bool:
    key = signer.material[Role.SIGN]
    if not isinstance(key, rsa.RSAPublicKey):
        return es256.is_signature_valid(signature, transcript, cast(ec.EllipticCurvePublicKey, key))
    try:
        key.verify(signature, transcript, _PSS, hashes.SHA256())
    except InvalidSignature:
        return False
    return len(signature) == (key.key_size + 7) // 8
