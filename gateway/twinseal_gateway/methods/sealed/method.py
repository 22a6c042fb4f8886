"""Sealing to keys from the key server, and opening with the domain's key."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

from twinseal.container.header import Header
from twinseal.container.stanzas import unwrap_secret
from twinseal.directory.replies import verify_reply_certificate
from twinseal.directory.statements import Expansion, LookupResponse
from twinseal.errors import BadKeyError, LookupFailedError, OpenFailedError, Stage
from twinseal.io.streams import BlockReader
from twinseal.keys.files import load_public_key
from twinseal.keys.public import Kind, PublicKey, format_fingerprint
from twinseal.mail.multipart import get_boundary
from twinseal.mail.outer import find_container, is_only_sealed
from twinseal.opening import open_to_spool
from twinseal.protection import describe_weakening, get_weakest_scheme
from twinseal.sealing import check_can_receive
from twinseal.service import metrics
from twinseal.stopwatch import Stopwatch
from twinseal.trust import DirectoryTrust, ReplyCertificate
from twinseal_gateway.errors import build_refusal, get_error_reply
from twinseal_gateway.methods.base import (
    EncryptionMethod,
    KeyFound,
    KeyRequest,
    KeyResult,
    MethodDependencies,
)
from twinseal_gateway.methods.sealed.writer import build_sealed_copy
from twinseal_gateway.model import Message, OutgoingMessage
from twinseal_gateway.pipeline.decryption import (
    DecryptionResult,
    Opened,
    Unopened,
    sanitize_message,
)
from twinseal_gateway.pipeline.message_context import MessageContext
from twinseal_gateway.policy.rules import EffectivePolicy

# A failure at one of these stages means that the message is not sealed to the gateway.
_UNADDRESSED_STAGES = (Stage.MAIL, Stage.HEADER, Stage.UNWRAP, Stage.BINDING)


class Method(EncryptionMethod[LookupResponse]):
    outcome_descriptions: ClassVar = {
        "own-key": "sealed to their own key",
        "gateway-key": "sealed to their domain's gateway",
    }

    def __init__(self, dependencies: MethodDependencies) -> None:
        super().__init__(dependencies)
        self._accounts = dependencies.accounts
        self._trust = DirectoryTrust(
            self._keys.get_trust_status,
            self._keys.may_send_as,
            find_reply_certificate=self._find_reply_certificate,
        )

    def refresh(self) -> None:
        if self._keys.directory:
            self._keys.directory.refresh_document()

    def find_keys(
        self, requests: Mapping[str, KeyRequest]
    ) -> Mapping[str, KeyResult[LookupResponse]]:
        return {
            address: result
            for address, response in self._keys.find_keys(list(requests)).items()
            if (result := self._select_key(requests[address], response))
        }

    def get_group(self, key: LookupResponse, address: str, *, is_listed: bool) -> Hashable:
        """Schemes are kept apart, since a message is as strong as its weakest stanza."""
        return get_weakest_scheme(key.public_keys), is_listed

    def encrypt(
        self, context: MessageContext, keys: Mapping[str, LookupResponse], policy: EffectivePolicy
    ) -> OutgoingMessage:
        recipient_keys = [key for response in keys.values() for key in response.build_recipients()]
        return build_sealed_copy(context, self._keys, list(keys), recipient_keys, policy)

    def describe_key(
        self, key: LookupResponse, policy: EffectivePolicy
    ) -> Sequence[tuple[str, str]]:
        keys = key.public_keys
        rows = [
            ("Key", f"{each.kind} {each.name}, {format_fingerprint(each.fingerprint)}")
            for each in keys
        ]
        keys += [load_public_key(policy.journal.key)] if policy.journal else []
        return [*rows, ("Protection", describe_weakening(keys) or get_weakest_scheme(keys))]

    @staticmethod
    def is_ciphertext(
        message: Message, *, any_subject: bool, may_link: Callable[[str], bool]
    ) -> bool:
        return is_only_sealed(
            message.headers, message.read_body(), any_subject=any_subject, is_link_allowed=may_link
        )

    def may_decrypt(self, context: MessageContext) -> bool:
        """HPKE and OAEP are no padding oracles, so this tries the stanzas."""
        if not get_boundary(context.message.headers):
            return False
        try:
            header = Header.read(BlockReader(find_container(context.message.read_blocks())[1]))
        except OpenFailedError as error:
            return error.stage not in _UNADDRESSED_STAGES
        keys = [key for keyring in context.keyrings.values() for key in keyring.keys]
        return any(unwrap_secret(stanza, key) for stanza in header.stanzas for key in keys)

    def decrypt(
        self, context: MessageContext, addresses: Mapping[str, str], received: int | None
    ) -> Iterator[tuple[list[str], DecryptionResult]]:
        if not get_boundary(context.message.headers):
            return
        spool, stopwatch = context.create_spool(), Stopwatch()
        try:
            opened = open_to_spool(
                context.message.read_blocks(),
                spool,
                [key for keyring in context.keyrings.values() for key in keyring.keys],
                self._trust,
                addresses=list(addresses.values()),
                max_bytes=context.settings.max_message_bytes,
                stopwatch=stopwatch,
                received=received,
                limits_fields=received is not None,  # saved mail opens whatever its field count
            )
        except OpenFailedError as error:
            if error.stage not in _UNADDRESSED_STAGES:
                yield list(addresses), Unopened("fail", str(error))
            return
        metrics.record_latencies(stopwatch, "gateway")
        inner, named = Message(spool), opened.contents.recipients

        def read_message() -> Iterator[bytes]:
            return sanitize_message(inner.headers, inner.read_body(), inner.headers.line_end)

        recipients = [recipient for recipient, address in addresses.items() if address in named]
        yield recipients, Opened(opened.verdict, read_message)

    def _find_reply_certificate(self, signer: PublicKey) -> ReplyCertificate | None:
        directory = self._keys.directory
        return verify_reply_certificate(directory, signer) if directory else None

    def _select_key(
        self, request: KeyRequest, response: LookupResponse | LookupFailedError
    ) -> KeyResult[LookupResponse] | None:
        """A withdrawn key refuses the recipient, so that no weaker method is tried."""
        if isinstance(response, LookupFailedError):
            return get_error_reply(response)
        if response.expansion and response.holder is not Kind.PERSON:
            try:
                response = self._apply_expansion(response)
            except LookupFailedError as error:
                return get_error_reply(error)
        is_own_key = response.holder is Kind.PERSON
        outcome = "own-key" if is_own_key else "gateway-key"
        is_accepted = response.holder is not None and outcome in request.policy.accept
        if not is_accepted or (request.is_local and not is_own_key):
            return None
        if response.key is None:
            return build_refusal(response.no_key_reason)
        try:
            for key in response.public_keys:
                check_can_receive(key, allow_baseline=self._settings.allow_baseline_schemes)
        except BadKeyError as error:
            return build_refusal(str(error))
        return KeyFound(outcome, response, response.key.fingerprint)

    def _apply_expansion(self, response: LookupResponse) -> LookupResponse:
        """A shared mailbox has its delegates' keys. A group is expanded after this pass."""
        account = self._accounts.get_index().find_account(response.address)
        if response.expansion is Expansion.MEMBERS:
            return response
        delegates = []
        for each in self._keys.find_keys(account.members if account else []).values():
            if isinstance(each, LookupFailedError):
                raise each
            delegates.append(each)
        if not delegates or any(each.holder is not Kind.PERSON for each in delegates):
            raise LookupFailedError(f"the delegates of {response.address} have just changed")
        first, *others = [each for each in delegates if each.key] or delegates[:1]
        return replace(first, delegates=tuple(others))
