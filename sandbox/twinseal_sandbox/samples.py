"""Deterministic sample messages, generated in constant memory."""

import base64
import hashlib
import random
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from twinseal.io.streams import BLOCK_BYTES
from twinseal.mail.compose import Attachment, compose_message

MB = 1_000_000
SUBJECT = "Quarterly figures, not yet public"
TEXT = "The figures are attached. Please keep them to yourself."


def generate_random_blocks(size: int, seed: int = 0) -> Iterator[bytes]:
    """Yield `size` incompressible bytes, like most large attachments."""
    key = random.Random(seed).randbytes(16)
    keystream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
    zeros = memoryview(bytes(min(size, BLOCK_BYTES)))
    for offset in range(0, size, BLOCK_BYTES):
        yield keystream.update(zeros[: size - offset])


def generate_attachment_message(
    author: str, to: Sequence[str], sizes: Sequence[int]
) -> Iterator[bytes]:
    files = (
        Attachment(f"figures-{n}.bin", generate_random_blocks(size, n))
        for n, size in enumerate(sizes)
    )
    return compose_message(author, to, SUBJECT, TEXT, files)


def save_blocks(blocks: Iterable[bytes], path: Path) -> Path:
    with path.open("wb") as file:
        file.writelines(blocks)
    return path


def compute_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def generate_text_message(author: str, to: str, size: int) -> Iterator[bytes]:
    rng = random.Random(size)
    words = [
        bytes(rng.choices(b"etaoinshrdlu" * 9 + b"-,", k=rng.randint(1, 9))) for _ in range(2000)
    ]
    lines = [b" ".join(rng.choices(words, k=12)) + b".\r\n" for _ in range(2000)]
    yield _build_headers(author, to, "7bit")
    while size > 0:
        paragraph = b"".join(rng.choices(lines, k=rng.randint(1, 12))) + b"\r\n"
        size -= len(paragraph)
        yield paragraph


def generate_single_line_message(author: str, to: str, size: int) -> Iterator[bytes]:
    """Yield a message whose body is one line, like minified HTML."""
    yield _build_headers(author, to, "binary")
    cell = b"<td class=figure>1,024.50</td>"
    for offset in range(0, size, BLOCK_BYTES):
        yield cell * (min(size - offset, BLOCK_BYTES) // len(cell))
    yield b"\r\n"


def generate_uneven_base64_message(author: str, to: str, size: int) -> Iterator[bytes]:
    rng = random.Random(size)
    yield _build_headers(author, to, "base64")
    for block in generate_random_blocks(size):
        text, offset, lines = base64.b64encode(block), 0, []
        while offset < len(text):
            lines.append(text[offset : (offset := offset + rng.randrange(60, 77, 4))] + b"\r\n")
        yield b"".join(lines)


def _build_headers(author: str, to: str, encoding: str) -> bytes:
    fields = f"From: {author}\r\nTo: {to}\r\nSubject: {SUBJECT}\r\nMIME-Version: 1.0\r\n"
    return f"{fields}Content-Transfer-Encoding: {encoding}\r\n\r\n".encode()
