"""Opening a delivered copy as its recipient would, and comparing it with what was sent."""

import email
import email.policy
import hashlib
import io
import re
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, cast
from urllib.error import HTTPError

from twinseal.access_code import AccessCode
from twinseal.address import get_domain
from twinseal.directory.cache import create_reader_trust
from twinseal.directory.links import CONTENT_PATH
from twinseal.errors import OpenFailedError
from twinseal.io.base64_lines import CRLF, LF
from twinseal.io.streams import BlockReader
from twinseal.keys.files import load_public_key
from twinseal.keys.secret import SecretKey
from twinseal.mail.file_entity import FileEntity
from twinseal.mail.headers import Headers
from twinseal.mail.journal_copy import parse_journal_copy
from twinseal.mail.multipart import Multipart, get_boundary
from twinseal.opening import open_to_spool
from twinseal.trust import trust_keys
from twinseal_loadtest.faults import accounts, incoming
from twinseal_loadtest.faults.environment import FaultEnvironment
from twinseal_loadtest.faults.mix import Kind, Message
from twinseal_loadtest.load.messages import BodyDigest
from twinseal_loadtest.load.tracking_id import find_tracking_id
from twinseal_sandbox.layout import HOME

PLAINTEXT_MAILBOXES = (
    accounts.NO_KEY_INSIDE,
    accounts.MEMBER_WITHOUT_KEY,
    accounts.BEHIND_GATEWAY,
    accounts.SILENT_WKD,
    accounts.INCOMING,
)
_UNSIGNED_MAILBOXES = (accounts.FORWARDED_TO, accounts.EXTERNAL_MEMBER)
_LINK = re.compile(rb"/read\?m=([0-9a-f]{32})")


def find_message(messages: Sequence[Message], content: bytes) -> Message | None:
    tracking_id = find_tracking_id(content[:65536].decode("latin-1"))
    return messages[tracking_id.number] if tracking_id else None


class CopyVerifier:
    """`codes` are the access codes that the gateway mailed to the author."""

    def __init__(self, environment: FaultEnvironment, codes: Sequence[AccessCode]) -> None:
        self._environment, self._codes = environment, [*codes, environment.code]
        self._gateway_key = load_public_key(environment.sandbox.home.directory / "gateway.key.pub")
        self._directory_trust = create_reader_trust(environment.directory, trust_keys([]))

    def is_intact(self, message: Message, mailbox: str, content: bytes) -> bool:
        if isinstance(message.kind, incoming.Shape):
            return incoming.is_delivered_correctly(message.kind, message.digest, content)
        if mailbox in PLAINTEXT_MAILBOXES:
            digest = self._hash_plaintext(message, mailbox, content)
        elif mailbox in (accounts.OPENPGP, accounts.DOMAIN_KEY):
            digest = self._hash_openpgp(content)
        elif mailbox in (smime := self._environment.smime).partners:
            digest = _hash_first_part(smime.open_verified_message(mailbox, content))
        else:
            digest = self._hash_sealed(message, mailbox, content)
        return digest == message.digest

    def open_journal_copy(
        self, messages: Sequence[Message], content: bytes
    ) -> tuple[Message, list[str]] | None:
        """The message and the recipients that an intact, verified journal copy records."""
        spool, key = io.BytesIO(), self._environment.keys[accounts.ARCHIVE]
        with suppress(OpenFailedError):
            opened = open_to_spool([content], spool, [key], trust_keys([self._gateway_key]))
            if opened.verdict.verified and (copy := parse_journal_copy(FileEntity(spool))):
                attached = b"".join(copy.message.read_blocks())
                message = find_message(messages, attached)
                if message and message.kind is Kind.PRESEALED:
                    digest = self._hash_container(message, accounts.ARCHIVE, attached, self._codes)
                else:
                    digest = _hash_body(attached)
                if message and digest == message.digest:
                    return message, copy.recipients
        return None

    def _hash_plaintext(self, message: Message, mailbox: str, content: bytes) -> str:
        if self._environment.sandbox.is_postfix and get_domain(mailbox) == HOME:
            content = content.replace(LF, CRLF)  # Postfix writes a Maildir with LF
        results = "".join(Headers.read(BlockReader([content])).get_values("authentication-results"))
        if message.kind is Kind.REPLY and "policy.auth=access-code" not in results:
            return ""
        return _hash_body(content)

    def _hash_openpgp(self, content: bytes) -> str:
        *_, part = email.message_from_bytes(content, policy=email.policy.compat32).walk()
        command = ["gpg", "--homedir", str(self._environment.sandbox.gnupg_home), "--batch"]
        command += ["--disable-dirmngr", "--decrypt"]
        armor = str(part.get_payload()).encode()
        return _hash_first_part(subprocess.run(command, input=armor, capture_output=True).stdout)

    def _hash_sealed(self, message: Message, mailbox: str, content: bytes) -> str:
        if link := _LINK.search(content):
            try:
                content = self._environment.fetch_url(CONTENT_PATH + link[1].decode())
            except HTTPError:
                return ""
        elif mailbox == accounts.BY_LINK:
            return ""
        key = self._environment.keys.get(mailbox)
        return self._hash_container(message, mailbox, content, [key] if key else self._codes)

    def _hash_container(
        self, message: Message, mailbox: str, content: bytes, keys: Sequence[SecretKey | AccessCode]
    ) -> str:
        """Empty unless the copy opens, with the signer that its path must give it."""
        digest, author_key = BodyDigest(), self._environment.keys[accounts.AUTHOR].public
        trust = trust_keys([author_key if message.kind is Kind.PRESEALED else self._gateway_key])
        if message.kind is Kind.REPLY:
            trust = self._directory_trust
        try:
            verdict = open_to_spool([content], cast(IO[bytes], digest), keys, trust).verdict
        except OpenFailedError:
            return ""
        return digest.hexdigest() if verdict.verified != (mailbox in _UNSIGNED_MAILBOXES) else ""


def _hash_body(message: bytes) -> str:
    digest = BodyDigest()
    digest.writelines([message])
    return digest.hexdigest()


def _hash_first_part(message: bytes) -> str:
    """The gateway puts the body in a multipart, beside the hidden subject."""
    reader = BlockReader([message])
    wrapper = Multipart(reader, get_boundary(Headers.read(reader)) or b"none")
    body = next((b"".join(content) for _, content in wrapper.read_parts()), b"")
    return hashlib.sha256(body.removesuffix(CRLF)).hexdigest()  # the CRLF belongs to the delimiter
