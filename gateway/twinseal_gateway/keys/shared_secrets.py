"""Secrets that gateways share through the key server, sealed to their domain's key."""

import io
from contextlib import suppress

from twinseal.container.reader import read_container
from twinseal.container.stanzas import Recipient
from twinseal.container.writer import write_container
from twinseal.errors import OpenFailedError
from twinseal.io.background_writer import BackgroundWriter
from twinseal.keys.keyring import Keyring


def encrypt_secret(secret: bytes, domain_keys: Keyring, name: str) -> bytes:
    """`name` binds the secret to its purpose, so that the key server cannot swap two."""
    key = domain_keys.current
    with BackgroundWriter() as writer:
        recipients = [Recipient.of(key.public, name)]
        return b"".join(write_container(b"\n", [secret], key, recipients, writer))


def decrypt_secret(ciphertext: bytes, domain_keys: Keyring, name: str) -> bytes | None:
    """None unless the domain's key signed it, so that the key server cannot inject a secret."""
    secret = io.BytesIO()
    with suppress(OpenFailedError):
        contents = read_container([ciphertext], domain_keys.keys, secret, addresses=[name])
        if any(contents.signer == key.public for key in domain_keys.keys):
            return secret.getvalue().removeprefix(b"\n")
    return None
