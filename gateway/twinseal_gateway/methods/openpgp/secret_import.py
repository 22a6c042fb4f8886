"""Adding an existing OpenPGP secret key to those that a local user already has."""

from collections.abc import Callable
from typing import NamedTuple

from twinseal import limits
from twinseal.address import strip_subaddress
from twinseal.directory.openpgp import OpenPgpRecord, Source
from twinseal.errors import BadKeyError
from twinseal_gateway.methods.openpgp.gnupg_keys import Key
from twinseal_gateway.methods.openpgp.key_packets import TransferableKey, parse_keys
from twinseal_gateway.methods.openpgp.keys import OpenPgpKeys

_MAX_SECRET_BYTES = 256 * limits.KIB


class SecretImport(NamedTuple):
    record: OpenPgpRecord
    previous_secret: bytes  # of the record that `record` replaces; empty if there is none
    decrypt_only: dict[str, str]  # by fingerprint, why each other key is not the published one


def prepare_secret_import(
    keys: OpenPgpKeys, address: str, data: bytes, get_passphrase: Callable[[], str]
) -> SecretImport:
    """The user's record with the secret keys in `data` added. No key is ever dropped.

    The published key is the newest import that can both sign and decrypt, else a generated one.
    """
    address, gnupg = strip_subaddress(address), keys.gnupg
    imported = [
        gnupg.remove_passphrase(each, get_passphrase) for each in _select_keys(data, address)
    ]
    previous = keys.mirror.get_record(address)
    stored = keys.unlock_secret(previous) if previous and previous.secret else b""
    secrets = gnupg.export_secrets(b"".join(imported) + stored)
    described = gnupg.add_secret(b"".join(secrets.values()))
    # A key that an earlier import replaced is published again only if it is imported again.
    candidates = {each.fingerprint for each in gnupg.add_secret(b"".join(imported))}
    candidates |= {previous.fingerprint} if previous else set()
    published = next(
        (each for each in described if each.fingerprint in candidates and not _get_key_error(each)),
        None,
    )
    if published is None:
        published, generated = gnupg.generate_key(address)
        secrets[published.fingerprint] = generated

    secret = secrets.pop(published.fingerprint) + b"".join(secrets.values())
    if len(secret) > _MAX_SECRET_BYTES:
        raise BadKeyError(f"the secret keys of {address} are limited to 256 KiB in all")
    (minimal,) = gnupg.read_keys(published.public)
    encrypted_secret = keys.lock_secret(address, secret)
    return SecretImport(
        OpenPgpRecord(address, published.fingerprint, Source.OWN, minimal.public, encrypted_secret),
        previous.secret if previous else b"",
        {
            each.fingerprint: _get_key_error(each) or "has been replaced"
            for each in described
            if each.fingerprint != published.fingerprint
        },
    )


def _select_keys(data: bytes, address: str) -> list[TransferableKey]:
    """Newest first. Other addresses' user IDs are dropped, as a WKD must not publish them."""
    secret_keys = [each for each in parse_keys(data) if each.is_secret]
    if not secret_keys:
        raise BadKeyError("the file holds only a public key; use `gpg --export-secret-keys`")
    matching = [each.keep_user_ids(address) for each in secret_keys if address in each.addresses]
    if not matching:
        found = ", ".join(sorted({name for each in secret_keys for name in each.addresses}))
        raise BadKeyError(
            f"no secret key in the file has a user ID for {address} (found: {found or 'none'});"
            " add one with `gpg --quick-add-uid`"
        )
    return sorted(matching, key=lambda each: each.creation_time, reverse=True)


def _get_key_error(key: Key) -> str | None:
    return key.error or (None if key.can_sign else "has no valid secret key for signing")
