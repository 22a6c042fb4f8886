"""The gateway's own key files, and its directory of pinned keys."""

from pathlib import Path

from twinseal.errors import BadKeyError
from twinseal.keys.files import list_visible_files, load_keyring, load_public_key
from twinseal.keys.keyring import Keyring
from twinseal.keys.public import Kind, PublicKey


def load_domain_keys(paths: list[Path]) -> dict[str, Keyring]:
    keyrings: dict[str, Keyring] = {}
    for path in paths:
        keyring = load_keyring(path)
        key = keyring.current.public
        if key.kind is not Kind.GATEWAY:
            raise BadKeyError(f"{path}: not a gateway's key; make one with `keygen --kind gateway`")
        if keyrings.setdefault(key.name, keyring) is not keyring:
            raise BadKeyError(f"{path}: a second key file for {key.name}; list only one")
    return keyrings


def load_pinned_keys(paths: list[Path]) -> dict[str, PublicKey]:
    keys: dict[str, PublicKey] = {}
    for path in paths:
        key = load_public_key(path)
        if key.kind not in (Kind.PERSON, Kind.GATEWAY):
            raise BadKeyError(
                f"{path}: only a person's or a gateway's key can be pinned; remove it"
            )
        if keys.setdefault(key.name, key) != key:
            raise BadKeyError(f"{path}: a second key for {key.name}; remove the old one")
    return keys


def load_pinned_directory(directory: Path) -> dict[str, PublicKey]:
    return load_pinned_keys(list_visible_files(directory))
