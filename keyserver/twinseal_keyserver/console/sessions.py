"""Sign-in and sessions. Both are in the database, so they hold across workers and nodes."""

import hmac
import json
import secrets
import time
from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy import func, select

from twinseal.keys.jose import Json
from twinseal_keyserver.auth.rate_limit import get_client_network
from twinseal_keyserver.console.principals import (
    Principal,
    find_oidc_principal,
    find_token_principal,
    is_same_secret,
)
from twinseal_keyserver.errors import ForbiddenError, RateLimitError
from twinseal_keyserver.metrics import SIGN_INS
from twinseal_keyserver.settings import KeyServerSettings
from twinseal_keyserver.storage.database import Database
from twinseal_keyserver.storage.schema import console_sessions, marks

MAX_FAILURES = 10
_FAILURE_SECONDS = 300
_MAX_RENEWAL_INTERVAL_SECONDS = 60


class Session(NamedTuple):
    id: str
    principal: Principal
    csrf_token: str


def _derive_value(cookie: str, purpose: str) -> str:
    """The database holds only derived values, so a copy of it yields no cookie and no token."""
    return hmac.new(cookie.encode(), purpose.encode(), "sha256").hexdigest()


def _get_failure_mark(client: str) -> str:
    return f"console sign-in failure from {get_client_network(client)}"


class SessionStore:
    def __init__(self, settings: KeyServerSettings, database: Database) -> None:
        assert settings.console
        self._settings = settings
        self._console = settings.console
        self._database = database

    def check_attempt_allowed(self, client: str) -> None:
        """Raise if `client` has failed too often. It reads only, so a flood takes no write lock."""
        is_counted = (marks.c.name == _get_failure_mark(client), marks.c.expires > int(time.time()))
        _check_failure_count(
            self._database.fetch_all(select(func.count()).where(*is_counted))[0][0]
        )

    def sign_in_with_token(self, token: str, client: str) -> str:
        """Return the new session's cookie."""
        return self._sign_in(
            client,
            lambda cookie: {"token": _derive_value(cookie, f"token {token}")},
            "that token is not valid",
        )

    def sign_in_with_oidc(self, identity: Json, client: str) -> str:
        """Return the new session's cookie."""
        cause = f"{identity['name']} has no role in this console; ask its admin for one"
        return self._sign_in(client, lambda _cookie: identity, cause)

    def record_failure(self, client: str, cause: str) -> None:
        with self._database.begin_write(client) as transaction:
            _check_failure_count(transaction.count_marks(_get_failure_mark(client)))
            transaction.add_mark(_get_failure_mark(client), _FAILURE_SECONDS)
            transaction.add_audit_entry("fail to sign in", "", cause)
        SIGN_INS.labels("failed").inc()

    def resume_session(self, cookie: str) -> Session | None:
        """Return the session of `cookie` if it is valid, and restart its idle timeout."""
        columns, now, console = console_sessions.c, int(time.time()), self._console
        row = self._database.fetch_first(
            select(console_sessions).where(
                columns.id == _derive_value(cookie, "id"),
                columns.used > now - console.idle_seconds,
                columns.created > now - console.session_seconds,
            )
        )
        if not (row and (principal := self._find_principal(cookie, json.loads(row.identity)))):
            return None
        if now - row.used > min(_MAX_RENEWAL_INTERVAL_SECONDS, console.idle_seconds // 10):
            with self._database.begin_write(principal.actor) as transaction:
                update = console_sessions.update().where(columns.id == row.id)
                transaction.execute_statement(update.values(used=now))
        return Session(row.id, principal, _derive_value(cookie, "csrf"))

    def end_session(self, session: Session) -> None:
        with self._database.begin_write(session.principal.actor) as transaction:
            transaction.execute_statement(
                console_sessions.delete().where(console_sessions.c.id == session.id)
            )
            transaction.add_audit_entry("sign out", "")

    def _sign_in(self, client: str, build_identity: Callable[[str], Json], cause: str) -> str:
        self.check_attempt_allowed(client)
        cookie = secrets.token_urlsafe(32)
        identity = build_identity(cookie)
        if not (principal := self._find_principal(cookie, identity)):
            self.record_failure(client, cause)
            raise ForbiddenError(cause)
        with self._database.begin_write(principal.actor) as transaction:
            # Again under the write lock, or concurrent guesses could exceed the limit.
            _check_failure_count(transaction.count_marks(_get_failure_mark(client)))
            is_expired = console_sessions.c.used <= transaction.now - self._console.idle_seconds
            transaction.execute_statement(console_sessions.delete().where(is_expired))
            row = {"id": _derive_value(cookie, "id"), "identity": json.dumps(identity)}
            times = {"created": transaction.now, "used": transaction.now}
            transaction.execute_statement(console_sessions.insert().values(**row, **times))
            method = "token" if "token" in identity else "OpenID Connect"
            transaction.add_audit_entry("sign in", "", f"by {method}, from {client}")
        SIGN_INS.labels("succeeded").inc()
        return cookie

    def _find_principal(self, cookie: str, identity: Json) -> Principal | None:
        if "token" not in identity:
            return find_oidc_principal(self._settings, identity)
        return find_token_principal(
            self._settings,
            lambda token: is_same_secret(
                _derive_value(cookie, f"token {token}"), identity["token"]
            ),
        )


def _check_failure_count(count: int) -> None:
    if count >= MAX_FAILURES:
        minutes = _FAILURE_SECONDS // 60
        raise RateLimitError(f"too many failed sign-ins from your address; wait {minutes} minutes")
