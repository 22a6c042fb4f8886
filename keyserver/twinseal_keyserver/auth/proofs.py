"""Verification of proofs: requests signed by the key that they concern."""

import re
import time
from collections.abc import Callable
from typing import Any

from sqlalchemy import Row, Select

from twinseal.address import get_domain
from twinseal.directory.pin import parse_fingerprint
from twinseal.keys.jose import Statement, StatementType
from twinseal.keys.public import PublicKey
from twinseal_keyserver.errors import (
    ForbiddenError,
    NotFoundError,
)
from twinseal_keyserver.storage.database import WriteTransaction

NONCE = r"^[A-Za-z0-9_-]{16,64}$"
_CLOCK_SKEW_SECONDS = 300


def verify_read_proof(
    fetch_first: Callable[[Select[Any]], Row[Any] | None],
    token: str,
    action: str,
    select_row: Callable[[str], Select[Any]],
    not_found_message: str,
) -> tuple[Statement, Row[Any]]:
    """Verify `token` for `action`, and return the request and the signing key's row.

    Raises NotFoundError with `not_found_message` if `select_row` matches no row.
    """
    request = Statement.parse(StatementType.REQUEST, token)
    row = fetch_first(select_row(parse_fingerprint(request.get_claim("fingerprint", str))))
    if row is None:
        raise NotFoundError(not_found_message)
    if not request.is_signed_by(PublicKey.parse(row.text).identity):
        reason = "is not signed by that key"
    elif request.get_claim("action", str) != action:
        reason = f"is not for the action {action}"
    elif abs(request.get_claim("issued", int) - int(time.time())) > _CLOCK_SKEW_SECONDS:
        reason = "is over five minutes off; check the clock"
    elif not re.fullmatch(NONCE, request.get_claim("nonce", str)):
        reason = "needs a nonce of 16 to 64 base64url characters"
    else:
        return request, row
    raise ForbiddenError(f"the request {reason}")


def verify_write_proof(
    transaction: WriteTransaction,
    token: str,
    action: str,
    select_row: Callable[[str], Select[Any]],
    not_found_message: str,
) -> tuple[Statement, Row[Any]]:
    """Like `verify_read_proof`, but also consume the nonce to prevent replay."""
    request, row = verify_read_proof(
        transaction.fetch_first, token, action, select_row, not_found_message
    )
    mark_name = f"nonce {request.claims['nonce']}"
    if transaction.count_marks(mark_name):
        raise ForbiddenError("the request needs a nonce that has not been used")
    transaction.add_mark(mark_name, 2 * _CLOCK_SKEW_SECONDS + 1)
    return request, row


def check_sender_domain(sender: str, gateway_domain: str) -> None:
    """A gateway key authorizes requests only for senders in its own domain."""
    if get_domain(sender) != gateway_domain:
        raise ForbiddenError("this takes the key of the sender's domain")
