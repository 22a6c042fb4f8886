"""DKIM signing, the last step before an outgoing message is re-injected."""

import base64
import hashlib
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import dkim
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ed25519, padding, rsa, utils
from dkim.canonicalization import CanonicalizationPolicy

from twinseal import limits
from twinseal.errors import BadKeyError
from twinseal.io.background_writer import BackgroundWriter, WriteFunction
from twinseal.io.base64_lines import CRLF
from twinseal.io.streams import Piece, read_blocks
from twinseal.keys.files import read_key_text
from twinseal.mail.headers import Headers, find_header_end
from twinseal_gateway.dkim.body_hash import BodyHash
from twinseal_gateway.model import OutgoingMessage

SigningKey = rsa.RSAPrivateKey | ed25519.Ed25519PrivateKey

_CANONICALIZATION = CanonicalizationPolicy.from_c_value(b"relaxed/simple")
# Oversigned: listed once more than they occur, so that none can be added (RFC 6376 section 8.15).
_OVERSIGNED_FIELDS = (b"from", b"to", b"cc", b"reply-to", b"subject", b"date", b"content-type")
_SIGNED_FIELDS = frozenset(
    {*_OVERSIGNED_FIELDS, b"sender", b"message-id", b"in-reply-to", b"references", b"autocrypt"}
    | {b"mime-version", b"content-transfer-encoding", b"content-disposition"}
    | {b"list-unsubscribe", b"list-unsubscribe-post"}
)
_MAX_IN_MEMORY_BYTES = 256 * limits.KIB


def load_signing_key(path: Path) -> SigningKey:
    try:
        pem = read_key_text(path).encode()
        key = serialization.load_pem_private_key(pem, None, unsafe_skip_rsa_key_validation=True)
    except ValueError, TypeError:
        raise BadKeyError(f"{path} is not a PEM private key with no passphrase") from None
    if not isinstance(key, SigningKey) or getattr(key, "key_size", 2048) < 2048:
        raise BadKeyError(f"{path} must be Ed25519, or RSA of 2048 bits or more")
    return key


def format_dns_record(key: SigningKey) -> str:
    if isinstance(key, rsa.RSAPrivateKey):
        key_format = (serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
        key_type, public = "rsa", key.public_key().public_bytes(*key_format)
    else:
        key_type, public = "ed25519", key.public_key().public_bytes_raw()
    return f"v=DKIM1; k={key_type}; p={base64.b64encode(public).decode()}"


def build_dkimpy_fields(headers: Headers) -> list[tuple[bytes, bytes]]:
    """Strip whitespace before the colon (RFC 5322 section 4.5), which dkimpy does not handle."""
    parts = (field.raw.partition(b":") for field in headers.fields if field.name)
    return [(name.rstrip(), value) for name, _, value in parts]


@dataclass(frozen=True)
class Signer:
    domain: str
    selector: str
    key: SigningKey

    def build_signature_field(self, fields: list[tuple[bytes, bytes]], body_hash: bytes) -> bytes:
        """`fields` must be canonical. dkimpy only hashes them: its RSA is 30 times slower."""
        names = [*(name for name, _ in fields), *_OVERSIGNED_FIELDS]
        key_type = "rsa" if isinstance(self.key, rsa.RSAPrivateKey) else "ed25519"
        header_list = b":\r\n\t ".join(
            b":".join(names[index : index + 6]) for index in range(0, len(names), 6)
        )
        value = (
            f" v=1; a={key_type}-sha256; c=relaxed/simple;\r\n\td={self.domain}; s={self.selector};"
            f" t={int(time.time())};\r\n\th={header_list.decode()};"
            f"\r\n\tbh={base64.b64encode(body_hash).decode()};\r\n\tb="
        ).encode()
        digest = hashlib.sha256()
        dkim.hash_headers(digest, _CANONICALIZATION, fields, names, (b"DKIM-Signature", value), {})
        if isinstance(self.key, rsa.RSAPrivateKey):
            prehashed = utils.Prehashed(hashes.SHA256())
            signature = self.key.sign(digest.digest(), padding.PKCS1v15(), prehashed)
        else:
            signature = self.key.sign(digest.digest())  # RFC 8463 section 3
        text = base64.encodebytes(signature).strip().replace(b"\n", b"\r\n\t ")
        return b"DKIM-Signature:" + value + text + CRLF


def compute_dkim_signatures(
    write_to: Callable[[WriteFunction], None],
    signers: Sequence[Signer],
    write_body: Callable[[bytes], object] = lambda _block: None,
) -> tuple[bytes, bytes]:
    """The DKIM-Signature fields for the message that `write_to` writes, and its header block."""
    header_block, body_hash = bytearray(), BodyHash(relaxed=False)
    is_in_body = False

    def hash_batch(batch: list[Piece]) -> None:
        nonlocal is_in_body
        data = b"".join(batch)
        if not is_in_body:
            header_block.extend(data)
            if not (end := find_header_end(header_block, len(header_block) - len(data))):
                return
            is_in_body, data = True, bytes(header_block[end:])
            del header_block[end:]
        body_hash.update(data)
        write_body(data)

    write_to(hash_batch)
    fields = build_dkimpy_fields(Headers(bytes(header_block)))
    signed_fields = [field for field in fields if field[0].lower() in _SIGNED_FIELDS]
    canonical, digest = _CANONICALIZATION.canonicalize_headers(signed_fields), body_hash.digest()
    signatures = b"".join(signer.build_signature_field(canonical, digest) for signer in signers)
    return signatures, bytes(header_block)


def add_dkim_signatures(
    copy: OutgoingMessage, signers: Sequence[Signer], spool_directory: Path | None
) -> OutgoingMessage:
    """The signature precedes the body that it covers, so the message is spooled while hashed."""

    def write_to(write: WriteFunction) -> None:
        directory = str(spool_directory) if spool_directory else None
        with (
            tempfile.SpooledTemporaryFile(_MAX_IN_MEMORY_BYTES, dir=directory) as spool,
            BackgroundWriter() as writer,
        ):
            header_pieces = compute_dkim_signatures(copy.write_to, signers, spool.write)
            spool.seek(0)
            writer.write_all(chain(header_pieces, read_blocks(spool)), write)

    return replace(copy, write_to=write_to)
