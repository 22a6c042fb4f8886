"""Mail from the key server: enrolment codes, rotation notices and expiry warnings."""

import logging
import smtplib
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from itertools import chain

from twinseal.container.stanzas import Recipient
from twinseal.directory.statements import KeyStatus
from twinseal.io.streams import BlockReader, Piece
from twinseal.keys.keyring import Keyring
from twinseal.keys.public import PublicKey
from twinseal.keys.secret import SecretKey
from twinseal.mail.compose import compose_message
from twinseal.mail.headers import Headers
from twinseal.sealing import write_sealed
from twinseal_keyserver.directory.authority import DirectoryKeys
from twinseal_keyserver.directory.registry import Registry, select_key
from twinseal_keyserver.errors import (
    InvalidRequestError,
    UnavailableError,
)
from twinseal_keyserver.storage.database import WriteTransaction

log = logging.getLogger("twinseal.keyserver")
_TIMEOUT_SECONDS = 8  # below the clients' request timeout


class Mailer:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._settings = registry.settings.mail
        self._signer: SecretKey | None = None

    def send_mail(
        self,
        address: str,
        subject: str,
        text: str,
        sealed_to: PublicKey | None = None,
        fields: Mapping[str, str] = {},
    ) -> str:
        """Send `text` to `address`, sealed if `sealed_to` is given, and return the Message-ID."""
        header_fields = {"Auto-Submitted": "auto-generated", **fields}
        lines = [f"{name}: {value}\r\n".encode() for name, value in header_fields.items()]
        body = BlockReader(
            chain(lines, compose_message(self._settings.sender, [address], subject, text))
        )
        headers = Headers.read(body)
        pieces: list[Piece] = []
        if sealed_to:
            recipients = [Recipient.of(sealed_to)]
            write_sealed(
                headers,
                body,
                pieces.extend,
                self._get_signing_key(),
                recipients,
                allow_baseline=True,
            )
        else:
            pieces = [headers.raw, *body]
        self._submit_message(address, b"".join(pieces))
        return headers.get_values("message-id")[0]

    def _submit_message(self, address: str, message: bytes) -> None:
        settings = self._settings
        options = [] if (address + settings.sender).isascii() else ["SMTPUTF8"]
        try:
            with closing(smtplib.SMTP(*settings.server, "twinseal", _TIMEOUT_SECONDS)) as smtp:
                settings.log_in(smtp)
                smtp.sendmail(settings.sender, [address], message, options)
                smtp.putcmd("QUIT")
        except OSError as error:
            log.warning("cannot send mail through %s: %s", settings.server, error)
            rejections = getattr(error, "recipients", {}).values()
            if any(code >= 550 for code, _text in rejections):
                cause = f"the mail server does not accept mail for {address}; check the address"
                raise InvalidRequestError(cause) from None
            cause = "the code cannot be mailed now; try again later"
            raise UnavailableError(cause) from None

    def _get_signing_key(self) -> SecretKey:
        """Return a registered signing key, creating one if needed, so that mail is Verified."""
        authority = self._registry.authority
        with self._registry.database.begin_write("key server") as transaction:
            if self._signer and self._is_usable(transaction, self._signer):
                return self._signer
            keys = authority.load_keys(transaction.connection)
            key = next(
                (each for each in keys.keyring.keys[1:] if self._is_usable(transaction, each)), None
            )
            if key is None:
                key = SecretKey.generate(self._settings.sender, lifetime_days=None)
                public = self._registry.register_signer(
                    transaction, key.public, "make key for own mail"
                )
                key = replace(key, public=public)
                authority.save_keys(
                    transaction, DirectoryKeys(Keyring((keys.current, key)), keys.chain)
                )
        self._signer = key
        return key

    def _is_usable(self, transaction: WriteTransaction, key: SecretKey) -> bool:
        row = transaction.fetch_first(select_key(key.public.fingerprint))
        return row is not None and (row.name, row.status) == (
            self._settings.sender,
            KeyStatus.CURRENT,
        )
