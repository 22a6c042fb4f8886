"""OpenPGP as an encryption method. It is inactive unless gateway.toml has `[openpgp]`."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import ClassVar

from twinseal.errors import LookupFailedError
from twinseal.io.background_writer import WriteFunction
from twinseal.mail.headers import Headers
from twinseal_gateway.dkim.verifying import Signature
from twinseal_gateway.errors import build_refusal, get_error_reply
from twinseal_gateway.methods.base import (
    EncryptionMethod,
    KeyFound,
    KeyRequest,
    KeyResult,
    KeySkipped,
    MethodDependencies,
)
from twinseal_gateway.methods.openpgp import autocrypt
from twinseal_gateway.methods.openpgp.encrypting import write_ciphertext
from twinseal_gateway.methods.openpgp.incoming import open_openpgp
from twinseal_gateway.methods.openpgp.keys import Correspondent, OpenPgpKeys
from twinseal_gateway.methods.openpgp.scanning import is_only_ciphertext, scan_message
from twinseal_gateway.methods.openpgp.wkd import WkdUnavailableError
from twinseal_gateway.model import Message, OutgoingMessage, RelayPermission
from twinseal_gateway.pipeline.decryption import DecryptionResult
from twinseal_gateway.pipeline.message_context import MessageContext
from twinseal_gateway.policy.rules import EffectivePolicy


class Method(EncryptionMethod[Correspondent]):
    outcome_descriptions: ClassVar = {"openpgp": "encrypted with OpenPGP"}

    def __init__(self, dependencies: MethodDependencies) -> None:
        super().__init__(dependencies)
        settings, directory = self._settings, self._keys.directory
        self.key_store = None
        if settings.openpgp and directory:
            self.key_store = OpenPgpKeys(
                settings.openpgp, settings.cache, self._keys, directory, dependencies.dns
            )

    def start(self) -> None:
        if self.key_store:
            _ = self.key_store.gnupg  # raises if GnuPG cannot run

    def refresh(self) -> None:
        if self.key_store:
            self.key_store.mirror.synchronize_records()

    def find_keys(
        self, requests: Mapping[str, KeyRequest]
    ) -> Mapping[str, KeyResult[Correspondent]]:
        addresses = [
            address
            for address, request in requests.items()
            if "openpgp" in request.policy.accept and not request.is_local
        ]
        found = (
            self.key_store.find_correspondents(addresses) if self.key_store and addresses else {}
        )
        return {
            address: _select_key(address, key, requests[address].input.demands_encryption)
            for address, key in found.items()
            if key
        }

    def get_group(self, key: Correspondent, address: str, *, is_listed: bool) -> Hashable:
        """An OpenPGP message names its recipients' keys, so a blind one needs a separate copy."""
        return is_listed or address

    def encrypt(
        self, context: MessageContext, keys: Mapping[str, Correspondent], policy: EffectivePolicy
    ) -> OutgoingMessage:
        def write_to(write: WriteFunction) -> None:
            assert self.key_store
            write_ciphertext(
                context.message,
                write,
                self.key_store,
                list({correspondent.key for correspondent in keys.values()}),
                context.author,
                show_subject=policy.shows_subject,
            )

        return OutgoingMessage(
            list(keys), context.envelope.sender, RelayPermission.ANYWHERE, "openpgp", write_to
        )

    def describe_key(
        self, key: Correspondent, policy: EffectivePolicy
    ) -> Sequence[tuple[str, str]]:
        return [("Key", f"OpenPGP {key.key.fingerprint}, from {key.source}")]

    @staticmethod
    def is_ciphertext(
        message: Message, *, any_subject: bool, may_link: Callable[[str], bool]
    ) -> bool:
        return is_only_ciphertext(message)

    def has_decryption_key(self, address: str) -> bool:
        return bool(self.key_store and self.key_store.get_decryption_keys(address))

    def may_decrypt(self, context: MessageContext) -> bool:
        if not self.key_store:
            return False
        scan = scan_message(context.message)
        return bool(scan.ciphertexts) or scan.has_version_part

    def decrypt(
        self, context: MessageContext, addresses: Mapping[str, str], received: int | None
    ) -> Iterator[tuple[list[str], DecryptionResult]]:
        if self.key_store:
            yield from open_openpgp(
                context.message,
                addresses,
                self.key_store,
                context.home_domain,
                context.create_spool,
                context.settings.max_message_bytes,
            )

    def import_header_keys(self, headers: Headers, signatures: Sequence[Signature]) -> None:
        if self.key_store and self.key_store.settings.autocrypt:
            autocrypt.import_header_key(headers, signatures, self.key_store)


def _select_key(
    address: str, found: Correspondent | LookupFailedError, demands_encryption: bool
) -> KeyResult[Correspondent]:
    if isinstance(found, WkdUnavailableError) and not demands_encryption:
        return KeySkipped(error=found)
    if isinstance(found, LookupFailedError):
        return get_error_reply(found)
    if not (found.prefers_encryption or demands_encryption):
        return KeySkipped(
            f"{address} has not asked for OpenPGP; mark the message as confidential to use it"
        )
    if found.key.error:
        return build_refusal(f"the OpenPGP key of {address} {found.key.error}")
    return KeyFound("openpgp", found, found.key.fingerprint)
