"""Builds invalid containers from docs/reference/format.md, independently of the writer."""

import hashlib
import os
import struct

from cryptography.cobblestone import Cobblestone256Encryptor
from cryptography.hazmat.primitives.asymmetric import ec, utils
from cryptography.hazmat.primitives.hashes import SHA256
from joserfc.util import urlsafe_b64encode

from twinseal.container import signature, stanzas
from twinseal.keys.public import Role

MIB = 1 << 20


def encode_record(record_type, data):
    return struct.pack(">BI", record_type, len(data)) + data


def encode_literal(data):
    return encode_record(1, data)


def encode_run(binary, width=76, line_end=2):
    return encode_record(2, struct.pack(">HB", width, line_end) + binary)


def encode_signer_field(text):
    return struct.pack(">I", len(text)) + text.encode()


def sign_key_text(signer, protected, claims):
    """Sign a JWS whose header and payload are exactly `protected` and `claims`."""
    signed = urlsafe_b64encode(protected) + b"." + urlsafe_b64encode(claims)
    der = signer.material[Role.IDENTITY].sign(signed, ec.ECDSA(SHA256(), True))
    signature = b"".join(scalar.to_bytes(32) for scalar in utils.decode_dss_signature(der))
    return signed + b"." + urlsafe_b64encode(signature)


def build_secret(file_key, signer, name):
    binding_input = (
        b"twinseal/v1 binding\0" + bytes.fromhex(signer.public.fingerprint) + name.encode()
    )
    return file_key + hashlib.sha256(binding_input).digest()


def encode_stanza(scheme_id, wrapped):
    return struct.pack(">BH", scheme_id, len(wrapped)) + wrapped


def wrap_stanza(key, data):
    wrapped_stanza = stanzas.wrap_secret(data, key.public)
    return encode_stanza(wrapped_stanza.scheme_id, wrapped_stanza.wrapped)


def encode_header(*entries):
    return b"twinseal/v1\n" + struct.pack(">H", len(entries)) + b"".join(entries)


def sign_plaintext(head, signed, signer):
    segments = (signed[offset : offset + MIB] for offset in range(0, len(signed), MIB))
    parts = [b"twinseal/v1 signature\0", hashlib.sha256(head).digest(), len(signed).to_bytes(8)]
    parts += [hashlib.sha256(segment).digest() for segment in segments]
    return signature.sign_transcript(b"".join(parts), signer)


def encrypt_container(head, file_key, plaintext):
    cipher = Cobblestone256Encryptor(file_key, hashlib.sha256(head).digest())
    return head + cipher.update(plaintext) + cipher.finalize()


class ContainerBuilder:
    """The components of a valid container. `replace_fields` changes any before assembly."""

    def __init__(self, signer, recipient, records, name=None):
        self.signer = signer
        self.file_key = os.urandom(32)
        self.secret = build_secret(self.file_key, signer, name or recipient.public.name)
        self.stanza = wrap_stanza(recipient, self.secret)
        self.header = encode_header(self.stanza)
        self.signer_field = encode_signer_field(signer.public.text)
        self.records = records
        self.ending = lambda signature_bytes: encode_record(0, signature_bytes)

    def replace_fields(self, **changes):
        changed = object.__new__(ContainerBuilder)
        vars(changed).update(vars(self) | changes)
        return changed

    def compute_signature(self):
        return sign_plaintext(self.header, self.signer_field + self.records, self.signer)

    def copy_signature_from(self, original):
        return self.replace_fields(
            ending=lambda _made: encode_record(0, original.compute_signature())
        )

    def encrypt_plaintext(self, plaintext):
        return encrypt_container(self.header, self.file_key, plaintext)

    def build_container(self):
        return self.encrypt_plaintext(
            self.signer_field + self.records + self.ending(self.compute_signature())
        )
