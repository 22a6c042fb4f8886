"""Against the paper's method, in one process: the message in memory, AES, then a signature.

Both sides start from the same mail in memory, with keys of the same size, and neither adds armour.
"""

import io
import os
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO

from cryptography.hazmat.primitives.asymmetric import ec

from twinseal.container.reader import read_container
from twinseal.container.stanzas import Recipient
from twinseal.container.writer import write_container
from twinseal.io.background_writer import BackgroundWriter
from twinseal.io.streams import BlockReader, read_blocks
from twinseal.keys.secret import SecretKey
from twinseal.mail.headers import Headers
from twinseal_loadtest.bench.harness.results import (
    Measurement,
    SuiteOptions,
    compute_speedup,
    create_lower_bound,
    time_call,
    time_implementations,
)
from twinseal_loadtest.bench.peers.contenders import AUTHOR
from twinseal_loadtest.paper1 import whole_buffer
from twinseal_loadtest.paper1.published import SIZES_MB
from twinseal_sandbox import samples
from twinseal_sandbox.errors import SandboxError


def compare_with_paper_method(options: SuiteOptions) -> Iterator[Measurement]:
    twinseal_key, paper_keys = (
        SecretKey.generate(AUTHOR),
        whole_buffer.generate_keys("hybrid", 3072, ec.SECP256R1()),
    )
    for megabytes in SIZES_MB:
        size = options.scale_size(megabytes * samples.MB)
        message = b"".join(samples.generate_attachment_message(AUTHOR, [AUTHOR], [size]))
        container, paper_output = (
            b"".join(_seal_message(twinseal_key, message)),
            _encrypt_and_sign(paper_keys, message),
        )
        _open_container(twinseal_key, container, opened := io.BytesIO())
        if not opened.getbuffer() == message == _decrypt_and_verify(paper_keys, *paper_output):
            raise SandboxError(f"the {megabytes} MB message changed in a round trip")
        del opened
        with open(os.devnull, "wb") as null_file:
            operations: dict[str, tuple[Callable[[], object], Callable[[], object]]] = {
                "encrypt and sign": (
                    partial(_seal_and_discard, twinseal_key, message),
                    partial(_encrypt_and_sign, paper_keys, message),
                ),
                "decrypt and verify": (
                    partial(_open_container, twinseal_key, container, null_file),
                    partial(_decrypt_and_verify, paper_keys, *paper_output),
                ),
            }
            for name, (twinseal_call, paper_call) in operations.items():
                pair = {"Twinseal": twinseal_call, "the paper's method": paper_call}
                seconds = time_implementations(
                    {n: partial(time_call, w) for n, w in pair.items()}, options.runs
                )
                target = create_lower_bound(2 if megabytes >= 50 else 1)
                yield compute_speedup(f"{name}, {megabytes} MB", seconds, target)


def _seal_message(key: SecretKey, message: bytes) -> Iterator[bytes]:
    body = BlockReader(read_blocks(io.BytesIO(message)))
    with BackgroundWriter() as writer:
        header = Headers.read(body).raw
        yield from write_container(header, body, key, [Recipient.of(key.public)], writer)


def _seal_and_discard(key: SecretKey, message: bytes) -> None:
    deque(_seal_message(key, message), maxlen=0)


def _open_container(key: SecretKey, container: bytes, spool: IO[bytes]) -> None:
    read_container(read_blocks(io.BytesIO(container)), [key], spool)


def _encrypt_and_sign(
    keys: whole_buffer.Keys, message: bytes
) -> tuple[whole_buffer.Encrypted, bytes]:
    return whole_buffer.encrypt_message(keys.get_public_keys(), message), whole_buffer.sign_message(
        keys, message
    )


def _decrypt_and_verify(
    keys: whole_buffer.Keys, encrypted: whole_buffer.Encrypted, signature: bytes
) -> bytes:
    message = whole_buffer.decrypt_message(keys, encrypted)
    whole_buffer.verify_signature(keys.get_public_keys(), signature, message)
    return message
