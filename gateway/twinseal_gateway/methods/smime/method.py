"""S/MIME as an encryption method. Without `[smime]`, it only recognizes ciphertext.

The modules that need the certificate libraries are imported on use, as those take 0.1 s.
"""

import logging
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

from twinseal import limits
from twinseal.directory.smime import SmimeRecord
from twinseal.errors import LookupFailedError
from twinseal.io.base64_lines import ALPHABET, decode_stream
from twinseal.io.streams import BlockReader
from twinseal.smime.detection import CMS_CONTENT_TYPES, LayerKind, detect_cms, detect_layer
from twinseal_gateway.errors import build_refusal, get_error_reply
from twinseal_gateway.methods.base import (
    EncryptionMethod,
    KeyFound,
    KeyRequest,
    KeyResult,
    MethodDependencies,
)
from twinseal_gateway.methods.smime.wrapped import find_wrapped_envelope
from twinseal_gateway.model import Message, OutgoingMessage, Rejection, RelayPermission
from twinseal_gateway.pipeline.decryption import DecryptionResult
from twinseal_gateway.pipeline.message_context import MessageContext
from twinseal_gateway.policy.rules import EffectivePolicy

if TYPE_CHECKING:
    from twinseal_gateway.methods.smime.keys import SmimeKeys

log = logging.getLogger("twinseal.gateway")
_BASE64_TEXT = ALPHABET + b"=\r\n"


class Method(EncryptionMethod[SmimeRecord]):
    outcome_descriptions: ClassVar = {"smime": "encrypted with S/MIME"}

    def __init__(self, dependencies: MethodDependencies) -> None:
        super().__init__(dependencies)
        self.key_store: SmimeKeys | None = None
        if self._settings.smime and self._keys.directory:
            from twinseal_gateway.methods.smime import keys

            self.key_store = keys.SmimeKeys(
                self._settings.smime, self._keys.directory, dependencies
            )

    def refresh(self) -> None:
        if self.key_store:
            self.key_store.mirror.synchronize_records()

    def find_keys(self, requests: Mapping[str, KeyRequest]) -> Mapping[str, KeyResult[SmimeRecord]]:
        return {
            address: result
            for address, request in requests.items()
            if "smime" in request.policy.accept
            and not request.is_local
            and (result := self._find_certificate(address))
        }

    def get_group(self, key: SmimeRecord, address: str, *, is_listed: bool) -> Hashable:
        """A message names its recipients' certificates, so a blind one needs a separate copy."""
        assert self.key_store
        return is_listed or address, self.key_store.get_algorithms(address)

    def encrypt(
        self, context: MessageContext, keys: Mapping[str, SmimeRecord], policy: EffectivePolicy
    ) -> OutgoingMessage | Rejection:
        from twinseal_gateway.methods.smime.outgoing import create_writer

        assert self.key_store
        recipients, author = list(keys), context.author
        try:
            signer = self.key_store.identities.find_signer(author) if author else None
        except LookupFailedError as error:
            return Rejection(recipients, get_error_reply(error))
        write_to = create_writer(
            context,
            signer,
            list(dict.fromkeys(keys.values())),
            self.key_store.get_algorithms(context.addresses[recipients[0]]),
            shows_subject=policy.shows_subject,
        )
        return OutgoingMessage(
            recipients, context.envelope.sender, RelayPermission.ANYWHERE, "smime", write_to
        )

    def sign_copy(self, context: MessageContext, copy: OutgoingMessage) -> OutgoingMessage:
        """Mail that its author's client has signed is left alone."""
        from twinseal_gateway.methods.smime.outgoing import create_writer

        message, author = context.message, context.author
        is_signed = message.headers.content_type == "multipart/signed" or _is_smime(message)
        if is_signed or not (self.key_store and author):
            return copy
        if not (signer := self.key_store.identities.find_signer(author)):
            log.warning("mail from %r leaves unsigned, as they have no S/MIME certificate", author)
            return copy
        algorithms = self.key_store.get_algorithms(context.addresses[copy.recipients[0]])
        return replace(copy, write_to=create_writer(context, signer, [], algorithms))

    def describe_key(self, key: SmimeRecord, policy: EffectivePolicy) -> Sequence[tuple[str, str]]:
        return [("Key", f"S/MIME {key.fingerprint} of {key.name}, {key.role}")]

    @staticmethod
    def is_ciphertext(
        message: Message, *, any_subject: bool, may_link: Callable[[str], bool]
    ) -> bool:
        if message.headers.content_type not in CMS_CONTENT_TYPES:
            return False
        prefix = next(decode_stream([bytes(BlockReader(message.read_body()).read(limits.KIB))]))
        other_text = (block.translate(None, _BASE64_TEXT).strip() for block in message.read_body())
        return detect_cms(prefix) is LayerKind.ENVELOPED and not any(other_text)

    def has_decryption_key(self, address: str) -> bool:
        records = (
            self.key_store.identities.get_decryption_records(address) if self.key_store else ()
        )
        return any("@" in each.name for each in records)

    def may_decrypt(self, context: MessageContext) -> bool:
        message = context.message
        return bool(self.key_store and (_is_smime(message) or find_wrapped_envelope(message)))

    def decrypt(
        self, context: MessageContext, addresses: Mapping[str, str], received: int | None
    ) -> Iterator[tuple[list[str], DecryptionResult]]:
        if not self.key_store:
            return
        from twinseal_gateway.methods.smime.incoming import MessageOpener

        if _is_smime(context.message):
            yield from MessageOpener(context, self.key_store, received).open_message(addresses)
        elif read_part := find_wrapped_envelope(context.message):
            opener = MessageOpener(context, self.key_store, received, read_part)
            yield from opener.open_message(addresses)

    def _find_certificate(self, address: str) -> KeyResult[SmimeRecord] | None:
        """An expired or revoked certificate refuses, so that no weaker method is tried."""
        try:
            found = (
                self.key_store.correspondents.find_correspondent(address)
                if self.key_store
                else None
            )
        except LookupFailedError as error:
            return get_error_reply(error)
        if not found:
            return None
        if found.error:
            return build_refusal(f"the S/MIME certificate of {found.record.name} {found.error}")
        return KeyFound("smime", found.record, found.record.fingerprint)


def _is_smime(message: Message) -> bool:
    return bool(
        message.headers.raw and detect_layer(message.headers, BlockReader(message.read_body()))
    )
