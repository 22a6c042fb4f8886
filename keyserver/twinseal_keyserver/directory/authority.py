"""The directory keys, stored encrypted in the database so that all nodes share them."""

import json
import time
from dataclasses import dataclass

from sqlalchemy import Connection, select

from twinseal.config import ConfigError
from twinseal.directory.statements import Delivery, sign_succession
from twinseal.errors import BadKeyError
from twinseal.keys.jose import StatementType
from twinseal.keys.keyring import Keyring
from twinseal.keys.public import Kind, PublicKey
from twinseal.keys.secret import SecretKey
from twinseal_keyserver.storage import schema
from twinseal_keyserver.storage.database import WriteTransaction

HOLDER_NAME = ""
_SELECT_HEAD = select(schema.holders.c.fingerprint).where(schema.holders.c.name == HOLDER_NAME)


@dataclass(frozen=True)
class DirectoryKeys:
    keyring: Keyring  # the directory key, then the key that signs the server's own mail
    chain: list[str]

    @property
    def current(self) -> SecretKey:
        return self.keyring.current

    def certify_key(self, key: PublicKey, **extra_claims: object) -> PublicKey:
        claims = {"fingerprint": key.fingerprint, "kind": key.kind, "name": key.name}
        issued = {"issued": int(time.time())}
        return key.with_certificate(
            self.current.sign_statement(StatementType.CERTIFICATE, claims | issued | extra_claims)
        )


class Authority:
    def __init__(self, secret: str) -> None:
        self._secret = secret
        self._keys: DirectoryKeys | None = None

    def create_keys(self, connection: Connection, domain: str) -> None:
        key = SecretKey.generate(domain, Kind.DIRECTORY, lifetime_days=None)
        initial_keys = DirectoryKeys(Keyring((key,)), [key.public.token])
        connection.execute(
            schema.directory.insert().values(id=1, changes=0, **self._serialize_keys(initial_keys))
        )
        holder = {"name": HOLDER_NAME, "kind": Kind.DIRECTORY, "delivery": Delivery.END_TO_END}
        connection.execute(
            schema.holders.insert(), holder | {"fingerprint": key.public.fingerprint}
        )
        self._keys = initial_keys  # saves decrypting them again

    def get_keys(self, connection: Connection, head: str | None = None) -> DirectoryKeys:
        """Return the cached keys, reloaded if `head`, the current fingerprint, has changed.

        `head` is queried unless the caller passes it.
        """
        head = head or connection.scalar(_SELECT_HEAD)
        keys = self._keys
        if keys is None or keys.current.public.fingerprint != head:
            keys = self._keys = self.load_keys(connection)
        return keys

    def load_keys(self, connection: Connection) -> DirectoryKeys:
        row = connection.execute(select(schema.directory)).one()
        return DirectoryKeys(decrypt_keyring(row.secret_keys, self._secret), json.loads(row.chain))

    def rotate_key(self, transaction: WriteTransaction) -> PublicKey:
        old = self.load_keys(transaction.connection)
        key = SecretKey.generate(old.current.public.name, Kind.DIRECTORY, lifetime_days=None)
        chain = [*old.chain, sign_succession(old.current, key.public)]
        self.save_keys(transaction, DirectoryKeys(Keyring((key, *old.keyring.keys[1:])), chain))
        holder = schema.holders.update().where(schema.holders.c.name == HOLDER_NAME)
        transaction.execute_statement(holder.values(fingerprint=key.public.fingerprint))
        transaction.add_audit_entry("rotate directory key", key.public.name, key.public.fingerprint)
        return key.public

    def save_keys(self, transaction: WriteTransaction, keys: DirectoryKeys) -> None:
        transaction.execute_statement(schema.directory.update().values(self._serialize_keys(keys)))
        self._keys = None

    def _serialize_keys(self, keys: DirectoryKeys) -> dict[str, str]:
        return {"secret_keys": keys.keyring.dump(self._secret), "chain": json.dumps(keys.chain)}


def decrypt_keyring(secret_keys: str, secret: str) -> Keyring:
    try:
        return Keyring.parse(secret_keys, lambda: secret)
    except BadKeyError:
        raise ConfigError(
            "directory_secret_file does not unlock this database; copy it from the first node"
        ) from None
