"""The interface of an encryption method."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from twinseal.errors import LookupFailedError
from twinseal.mail.headers import Headers
from twinseal_gateway.accounts.cache import AccountCache
from twinseal_gateway.dkim.verifying import Signature
from twinseal_gateway.dns import DnsResolver
from twinseal_gateway.keys.resolver import KeyResolver
from twinseal_gateway.methods import METHODS
from twinseal_gateway.model import Message, OutgoingMessage, Plan, Rejection, Reply
from twinseal_gateway.pipeline.decryption import DecryptionResult
from twinseal_gateway.pipeline.message_context import MessageContext
from twinseal_gateway.policy.rules import EffectivePolicy, PolicyInput
from twinseal_gateway.settings import GatewaySettings

if TYPE_CHECKING:
    from twinseal_gateway.policy.routing import Decision


@dataclass(frozen=True)
class MethodDependencies:
    settings: GatewaySettings
    keys: KeyResolver
    accounts: AccountCache
    dns: DnsResolver
    decide: Callable[[PolicyInput], Decision]  # for a notification that the method itself sends


class KeyRequest(NamedTuple):
    input: PolicyInput
    policy: EffectivePolicy
    is_local: bool


class KeyFound[Key](NamedTuple):
    outcome: str  # as `explain` and the add-on name it
    key: Key
    fingerprint: str = ""


class KeySkipped(NamedTuple):
    """Later methods are tried. The fields apply only if the recipient is then refused."""

    cause: str = ""  # the refusal's text, for a key that is used only if the sender demands it
    error: LookupFailedError | None = None  # a failed look-up, which makes the refusal a deferral


# A `Reply` refuses or defers the recipient, and no later method is tried.
type KeyResult[Key] = KeyFound[Key] | KeySkipped | Reply


class EncryptionMethod[Key]:
    """Finds keys, groups recipients, encrypts, recognizes its ciphertext and decrypts.

    The defaults do nothing, so a method overrides only what it supports.
    """

    # What `explain` says of each outcome that `find_keys` gives.
    outcome_descriptions: ClassVar[Mapping[str, str]] = {}

    def __init__(self, dependencies: MethodDependencies) -> None:
        self._settings = dependencies.settings
        self._keys = dependencies.keys

    @property
    def name(self) -> str:
        """Its key in `METHODS`."""
        return type(self).__module__.split(".")[-2]

    def start(self) -> None:
        """Raise if the method cannot work, before the gateway takes mail."""

    def refresh(self) -> None:
        """Synchronize with the key server. Called every few seconds, on a background thread."""

    def find_keys(self, requests: Mapping[str, KeyRequest]) -> Mapping[str, KeyResult[Key]]:
        """A result by address. Leave out an address that has no key.

        The method itself must check that the request's `policy.accept` allows it.
        """
        return {}

    def get_group(self, key: Key, address: str, *, is_listed: bool) -> Hashable:
        """Recipients with equal groups share a copy. `is_listed` means that To or Cc names them."""
        return is_listed

    def encrypt(
        self, context: MessageContext, keys: Mapping[str, Key], policy: EffectivePolicy
    ) -> OutgoingMessage | Rejection:
        """The copy for one group. `keys` has the key that `find_keys` gave for each recipient."""
        raise NotImplementedError

    def plan_copies(
        self, context: MessageContext, keys: Mapping[str, Key], policy: EffectivePolicy
    ) -> Plan:
        """Override this in place of `encrypt` if one group may need several copies."""
        yield self.encrypt(context, keys, policy)

    def plan_ciphertext(self, context: MessageContext, recipients: Sequence[str]) -> Plan:
        """Steps for mail that is encrypted already. It is relayed to the other `recipients`.

        If `context.is_precheck`, yield HOP_REQUIRED in place of a step with a side effect.
        """
        return iter(())

    def sign_copy(self, context: MessageContext, copy: OutgoingMessage) -> OutgoingMessage:
        """Add a signature to a `copy` that leaves unencrypted, as a rule's `sign` asks."""
        return copy

    def describe_key(self, key: Key, policy: EffectivePolicy) -> Sequence[tuple[str, str]]:
        """Rows for `explain`, by label."""
        return []

    @staticmethod
    def is_ciphertext(
        message: Message, *, any_subject: bool, may_link: Callable[[str], bool]
    ) -> bool:
        """Whether `message` holds this method's ciphertext, and nothing else to read.

        With `any_subject`, a Subject in plaintext is allowed. `may_link` says whether a URL in
        the method's notice is the browser reader's.
        """
        return False

    def has_decryption_key(self, address: str) -> bool:
        """Whether the gateway holds a secret key for this one local address."""
        return False

    def decrypt(
        self, context: MessageContext, addresses: Mapping[str, str], received: int | None
    ) -> Iterator[tuple[list[str], DecryptionResult]]:
        """An outcome for each group of recipients for whom the message has ciphertext.

        `addresses` maps recipients to canonical addresses. `received` is the time of arrival;
        if it is None, the message's header gives that.
        """
        return iter(())

    def may_decrypt(self, context: MessageContext) -> bool:
        """For a precheck: False only if `decrypt` would give no outcome.

        The sender can time this, so a method whose decryption could be a padding oracle must
        decide with no private-key operation. By default, a method that decrypts requires the hop.
        """
        return type(self).decrypt is not EncryptionMethod.decrypt

    def import_header_keys(self, headers: Headers, signatures: Sequence[Signature]) -> None:
        """Take keys from an outsider's message, which has these DKIM `signatures`."""


@cache
def load_method_classes() -> list[type[EncryptionMethod[Any]]]:
    return [import_module(f"twinseal_gateway.methods.{name}.method").Method for name in METHODS]


def is_encrypted(
    message: Message, *, any_subject: bool, may_link: Callable[[str], bool] = lambda _url: False
) -> bool:
    """Whether `message` is encrypted already, by any method, and has nothing else to read.

    A MIME type can misstate its contents, so the first bytes of the ciphertext decide.
    """
    return any(
        method.is_ciphertext(message, any_subject=any_subject, may_link=may_link)
        for method in load_method_classes()
    )
