"""Assembly of the key server's components, and database creation, transfer and migration."""

import logging

from twinseal.config import ConfigError
from twinseal_keyserver.accounts.ldap.schedule import LdapScheduler
from twinseal_keyserver.auth.rate_limit import RateLimiter
from twinseal_keyserver.directory.enrolment import Enrolment
from twinseal_keyserver.directory.expiry import send_expiry_warnings
from twinseal_keyserver.directory.lookup import Lookup
from twinseal_keyserver.directory.mailer import Mailer
from twinseal_keyserver.directory.owners import Owners
from twinseal_keyserver.directory.partner_expiry import send_partner_expiry_warnings
from twinseal_keyserver.directory.partners import Partners
from twinseal_keyserver.directory.registry import Registry
from twinseal_keyserver.directory.rotation_notices import send_rotation_notices
from twinseal_keyserver.links.store import LinkStore
from twinseal_keyserver.settings import KeyServerSettings
from twinseal_keyserver.storage.backup import copy_database
from twinseal_keyserver.storage.database import Database, get_revision, run_migrations
from twinseal_keyserver.stores.accounts import AccountStore
from twinseal_keyserver.stores.openpgp import OpenPgpStore
from twinseal_keyserver.stores.smime import SmimeStore
from twinseal_keyserver.tracking.store import TrackingStore

log = logging.getLogger("twinseal.keyserver")


class KeyServer:
    def __init__(
        self, settings: KeyServerSettings, rate_limiter: RateLimiter | None = None
    ) -> None:
        self.settings = settings
        self.rate_limiter = rate_limiter or RateLimiter(settings.lookups_per_client_hour)
        self.database = open_database(settings, settings.pool_size)
        self.registry = Registry(settings, self.database)
        self.mailer = Mailer(self.registry)
        self.enrolment = Enrolment(self.registry, self.mailer)
        self.owners = Owners(self.registry)
        self.partners = Partners(self.registry, self.rate_limiter)
        self.openpgp = OpenPgpStore(self.registry)
        self.smime = SmimeStore(self.registry)
        self.links = LinkStore(self.database, settings.links)
        self.accounts = AccountStore(self.database)
        self.ldap = LdapScheduler(settings, self.database, self.mailer)
        self.tracking = TrackingStore(settings, self.database)
        self.lookup = Lookup(self.registry, self.partners)

    def run_maintenance(self) -> None:
        send_rotation_notices(self.database, self.mailer)
        self.partners.refresh_documents()
        send_expiry_warnings(self.database, self.mailer)
        send_partner_expiry_warnings(self.registry, self.mailer)


def create_directory(settings: KeyServerSettings) -> Registry:
    """Create the schema and a new directory key in an empty database."""
    database = Database(settings.database_url)
    registry = Registry(settings, database)
    with database.begin_exclusive() as connection:
        if get_revision(connection):
            raise ConfigError(f"{database.name} already holds a directory; name an empty database")
        run_migrations(connection)
        registry.authority.create_keys(connection, settings.domains[0])
    return registry


def open_database(settings: KeyServerSettings, pool_size: int = 1) -> Database:
    """Open and migrate the database, first copying from SQLite if `database` is empty.

    An empty database is never served, as it would report that no address has a key.
    """
    database, sqlite_file = Database(settings.database_url, pool_size), settings.sqlite_file
    with database.begin_exclusive() as connection:
        if get_revision(connection):
            run_migrations(connection)
            return database
        if not (settings.database and sqlite_file.exists()):
            raise ConfigError(
                f"{database.name} is empty; correct `database`, or run `twinseal keyserver restore`"
            )
        sqlite_database = Database(settings.sqlite_url)
        with sqlite_database.begin_exclusive() as source:
            if not get_revision(source):
                raise ConfigError(f"{sqlite_file} is empty too; run `twinseal keyserver restore`")
            copy_database(source, connection)
        sqlite_database.engine.dispose()
    # Rename the stale file, or it could be served again with revoked keys as current.
    sqlite_file.rename(sqlite_file.with_name(sqlite_file.name + ".moved"))
    log.info("moved the contents of %s to %s", sqlite_file, database.name)
    return database
