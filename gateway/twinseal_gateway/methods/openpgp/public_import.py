"""Choosing a partner's key from an admin's file, for `keys openpgp import` and the console."""

import base64
import tempfile
from collections.abc import Mapping
from pathlib import Path

from twinseal.directory.openpgp import OpenPgpRecord, Source
from twinseal.errors import BadKeyError
from twinseal_gateway.methods.openpgp.gnupg_keys import KeyOperations
from twinseal_gateway.methods.openpgp.key_packets import parse_keys


def check_key_file(file_name: str, data: bytes) -> None:
    if not parse_keys(data):
        raise BadKeyError(
            f"{file_name} holds no OpenPGP key; export it with `gpg --armor --output FILE`"
            " (PowerShell's > corrupts a binary export)"
        )


def prepare_public_import(
    gpg: str, address: str, file_name: str, data: bytes, stored_keys: Mapping[str, str]
) -> tuple[OpenPgpRecord, str | None]:
    """Return the record to store, and why its key cannot be encrypted to, if it cannot.

    `stored_keys` maps the fingerprint of the key that `address` has now to that key in base64.
    """
    check_key_file(file_name, data)
    known = b"".join(map(base64.b64decode, stored_keys.values()))
    with tempfile.TemporaryDirectory() as home:
        keys = KeyOperations(gpg, Path(home)).read_keys(data, known, address)
    keys = [each for each in keys if address in each.addresses] or keys
    if not keys:
        cause = f"{file_name} must hold an OpenPGP key with a user ID; ask for a fresh export"
        raise BadKeyError(cause)
    usable_keys = [each for each in keys if each.is_supported or each.fingerprint in stored_keys]
    if not usable_keys:
        raise BadKeyError(f"the OpenPGP key in {file_name} {keys[0].error}")
    if len(usable_keys) > 1:
        fingerprints = ", ".join(each.fingerprint for each in usable_keys)
        cause = f"{file_name} holds several OpenPGP keys ({fingerprints}); export only one"
        raise BadKeyError(cause)
    (key,) = usable_keys
    public = key.public + key.unsupported_subkeys
    record = OpenPgpRecord(address, key.fingerprint, Source.ADMIN, public, expires=key.expires)
    return record, key.error
