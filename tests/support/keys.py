from functools import cache

from twinseal.keys.files import save_keyring
from twinseal.keys.jose import Statement, StatementType
from twinseal.keys.keyring import Keyring
from twinseal.keys.secret import SecretKey

make_key = cache(SecretKey.generate)


def save_key(key, path, passphrase=None):
    save_keyring(path, Keyring((key,)), passphrase)
    return path


def get_key_claims(key):
    return Statement.parse(StatementType.KEY, key.public.token).claims


def build_altered_key_text(key, **changes):
    """Return the public key text with `changes` applied to its claims, validly self-signed."""
    return key.sign_statement(StatementType.KEY, get_key_claims(key) | changes)
