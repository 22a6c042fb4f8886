"""Mail that notifies an owner of each rotation, which a stolen key can also authorize."""

import time
from dataclasses import replace
from typing import Any

from sqlalchemy import Row, select

from twinseal.directory.statements import verify_succession
from twinseal.keys.public import Kind, PublicKey, format_fingerprint
from twinseal_keyserver.directory.expiry import format_date
from twinseal_keyserver.directory.mailer import Mailer
from twinseal_keyserver.errors import (
    InvalidRequestError,
    UnavailableError,
)
from twinseal_keyserver.storage.database import Database
from twinseal_keyserver.storage.schema import keys

_RETRY_SECONDS = 300
_SUBJECT = "Your Twinseal key was replaced"
_MAIL_TEMPLATE = """\
On {day}, the Twinseal key of {name} was replaced at the request of someone who holds it.

Old key: {old}
New key: {new}

If you replaced it, there is nothing to do.

If you did not, someone has a copy of the old key, and can read new mail and sign as you.
Tell your administrator at once. This revokes the old key and all of its successors:

twinseal keys revoke --key THE.key --reason compromised
"""


def send_rotation_notices(database: Database, mailer: Mailer) -> None:
    """Send each due notice. After a failure or a node crash, it becomes due again."""
    for row in database.fetch_all(select(keys).where(keys.c.notice_due <= int(time.time()))):
        update = keys.update().where(keys.c.fingerprint == row.fingerprint)
        with database.begin_write("key server") as transaction:
            claim = update.where(keys.c.notice_due == row.notice_due)
            is_claimed = transaction.execute_statement(
                claim.values(notice_due=transaction.now + _RETRY_SECONDS)
            )
        if not is_claimed:
            continue
        try:
            _send_notice(mailer, row)
        except UnavailableError:
            continue
        except InvalidRequestError:
            pass  # the address was rejected permanently, so a retry cannot succeed
        with database.begin_write("key server") as transaction:
            transaction.execute_statement(update.values(notice_due=None))


def _send_notice(mailer: Mailer, row: Row[Any]) -> None:
    old = PublicKey.parse(row.text)
    new = verify_succession(old, row.succession)
    text = _MAIL_TEMPLATE.format(
        day=format_date(row.ended),
        name=row.name,
        old=format_fingerprint(old.fingerprint),
        new=format_fingerprint(new.fingerprint),
    )
    if old.kind is Kind.PERSON:
        # The gateway would seal plain mail to the new key, which only an attacker may hold.
        mailer.send_mail(row.name, _SUBJECT, text, sealed_to=replace(old, expires=None))
    else:
        mailer.send_mail(f"postmaster@{row.name}", _SUBJECT, text)
