"""GnuPG's operations on messages."""

import io
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, NamedTuple

from twinseal import limits
from twinseal_gateway.methods.openpgp.gnupg_keys import GnuPgError, Key, KeyOperations
from twinseal_gateway.methods.openpgp.running import Sink, open_as_file
from twinseal_gateway.methods.openpgp.status import Signatures

_MIN_OVERHEAD_BYTES = 100  # session key packet and framing
_MIN_BYTES_PER_SECOND = 8 * limits.MIB  # well below GnuPG's slowest operation, bzip2
_MAX_OUTPUT_BYTES = 2**40


class DecryptionResult(NamedTuple):
    session_key: str | None  # None if none of the given keys decrypts it
    is_intact: bool
    exceeds_limit: bool
    signatures: Signatures


class GnuPg(KeyOperations):
    """Thread-safe."""

    def encrypt(
        self,
        plaintext: Iterable[bytes],
        recipient_keys: Sequence[Key],
        signer: Key | None,
        sink: Sink,
    ) -> None:
        """Write binary ciphertext to `sink`. On an exception, the caller must discard it."""
        recipients = [key.fingerprint for key in recipient_keys]
        options = ["-z0"]
        if signer:
            # SHA-256, if the key allows it, is three times as fast as GnuPG's default, SHA-512.
            options += ["--sign", f"--digest-algo={signer.digest_algorithm}"]
            options += ["--local-user", signer.fingerprint]
        input_bytes = output_bytes = 0

        def read_input() -> Iterator[bytes]:
            nonlocal input_bytes
            for block in plaintext:
                input_bytes += len(block)
                yield block

        def write_output(data: bytes) -> None:
            nonlocal output_bytes
            output_bytes += len(data)
            sink(data)

        with self._use_keyring(*recipient_keys, signer) as gpg, open_as_file(read_input()) as file:
            status = gpg.run_operation(
                lambda program: program.encrypt_file(
                    file, recipients, armor=False, extra_args=options
                ),
                write_output,
            )
        is_truncated = (
            output_bytes < input_bytes + _MIN_OVERHEAD_BYTES
        )  # valid because compression is off
        if status.returncode or not status["END_ENCRYPTION"] or is_truncated:
            cause = status["INV_RECP"] or status["FAILURE"] or status.returncode
            raise GnuPgError(f"GnuPG could not encrypt: {cause}")
        if signer and not status["SIG_CREATED"]:
            raise GnuPgError("GnuPG did not sign")

    def decrypt(
        self,
        ciphertext: Iterable[bytes],
        secret_keys: Sequence[Key],
        signers: Sequence[Key],
        sink: Sink,
        max_bytes: int,
        *,
        cpu_share: float = 1,
        unwrap: bool = False,
    ) -> DecryptionResult:
        """Write plaintext to `sink`. The caller must not release it unless `is_intact` is set.

        `cpu_share` is this call's fraction of the CPU time that `max_bytes` allows.
        With `unwrap`, `sink` receives the decrypted packets instead of their literal data.
        """
        size = 0

        def write_output(data: bytes) -> None:
            nonlocal size
            size += len(data)
            if size <= max_bytes:
                sink(data)

        # At --max-output GnuPG drops buffered output and still reports success, so that option
        # only bounds the work, and `size` decides whether the limit was exceeded.
        max_bytes = min(max_bytes, _MAX_OUTPUT_BYTES)
        options = [f"--max-output={max_bytes + limits.MIB}", "--show-session-key"]
        options += ["--unwrap"] if unwrap else []
        with self._use_keyring(*secret_keys, *signers) as gpg, open_as_file(ciphertext) as file:
            gpg.set_resource_limits(_get_cpu_seconds(int(max_bytes * cpu_share)))
            status = gpg.run_operation(
                lambda program: program.decrypt_file(file, extra_args=options), write_output
            )
            is_unlocked = bool(status["DECRYPTION_KEY"])
            # NO_SECKEY is ambiguous: version 2.5 also reports it for a damaged session key.
            if status.was_killed or (
                not is_unlocked and (status.has_agent_error or not gpg.list_keys(secret=True))
            ):
                raise GnuPgError("GnuPG or its agent stopped while decrypting")
        session_key = status.get_session_key([key.fingerprint for key in secret_keys])
        exceeds_limit = size > max_bytes or status.is_resource_limited
        is_complete = status.is_one_intact_layer and (unwrap or len(status["PLAINTEXT"]) == 1)
        is_intact = bool(session_key) and is_complete and not exceeds_limit
        return DecryptionResult(session_key, is_intact, exceeds_limit, status.signatures)

    def verify_signature(
        self, signature: bytes, data: IO[bytes], signers: Sequence[Key]
    ) -> Signatures:
        """Verify a detached `signature` of `data`, an unlinked file."""
        data.flush()
        path = f"/proc/{os.getpid()}/fd/{data.fileno()}"
        with self._use_keyring(*signers) as gpg:
            gpg.set_resource_limits(_get_cpu_seconds(os.path.getsize(path)))
            status = gpg.run_operation(
                lambda program: program.verify_file(io.BytesIO(signature), path)
            )
        if status.was_killed:
            raise GnuPgError("GnuPG stopped while verifying")
        return status.signatures


def _get_cpu_seconds(size: int) -> int:
    return 1 + math.ceil(size / _MIN_BYTES_PER_SECOND)
