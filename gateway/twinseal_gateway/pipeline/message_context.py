"""One message in the pipeline, and what is known of it."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import IO

from twinseal.address import get_domain
from twinseal.keys.keyring import Keyring
from twinseal.stopwatch import Stopwatch
from twinseal_gateway.content.settings import ContentMatch
from twinseal_gateway.model import (
    Envelope,
    Message,
    Origin,
    OutgoingMessage,
    RelayPermission,
    Reply,
)
from twinseal_gateway.pipeline.authentication_results import is_forged_authentication_results
from twinseal_gateway.pipeline.bounce_subject import annotate_bounce
from twinseal_gateway.pipeline.bounces import is_report
from twinseal_gateway.pipeline.copies import RelayWriter
from twinseal_gateway.policy.rules import ContentMatches, EffectivePolicy, Policy, PolicyInput
from twinseal_gateway.settings import GatewaySettings


@dataclass
class MessageContext:
    settings: GatewaySettings
    policy: Policy
    keyrings: dict[str, Keyring]  # by local domain
    envelope: Envelope
    message: Message
    addresses: dict[str, str]  # the canonical form of each recipient that has one
    sender: str = ""  # as in `PolicyInput`
    author: str | None = None  # the From address, if the login may use it and the gateway may sign
    author_rejection: Reply | None = None  # why submitted mail has no `author`
    is_covered: bool = True
    demands_encryption: bool = False
    # Planning then yields HOP_REQUIRED in place of any step that encrypts, decrypts or uploads.
    is_precheck: bool = False
    content_matches: dict[str, Sequence[ContentMatch]] = field(default_factory=dict)  # by address
    lookup_stopwatch: Stopwatch = field(default_factory=Stopwatch)
    spools: ExitStack = field(default_factory=ExitStack)

    @property
    def home_domain(self) -> str:
        return next(iter(self.keyrings))

    @property
    def message_id(self) -> str:
        return "".join(self.message.headers.get_values("message-id")[:1])

    @property
    def claimed_author(self) -> str:
        """The From address, whether or not it is authenticated."""
        return self.author or self.message.headers.author or ""

    @property
    def is_bounce(self) -> bool:
        """On its first pass. If it leaves later, it is redacted, and so loses its Subject."""
        envelope = self.envelope
        is_automatic = not envelope.sender and envelope.origin is not Origin.SUBMITTED
        return is_automatic and not envelope.is_expanded and is_report(self.message.headers)

    def build_policy_input(self, recipient: str) -> PolicyInput:
        return PolicyInput(
            self.envelope.origin,
            self.sender,
            self.addresses.get(recipient, recipient),
            ContentMatches(self.demands_encryption),
            self.is_covered,
            is_sender_verified=bool(self.author),
        )

    def get_policy(self, recipient: str) -> EffectivePolicy:
        return self.policy.evaluate_rules(self.build_policy_input(recipient))

    def list_content_rules(self, recipient: str) -> list[str]:
        """The names of the content rules that matched for `recipient`."""
        matches = self.content_matches.get(self.addresses.get(recipient, recipient), ())
        return [each.rule.name for each in matches]

    def create_spool(self) -> IO[bytes]:
        """An unlinked file, which is closed once every copy has been sent."""
        return self.spools.enter_context(tempfile.TemporaryFile(dir=self.settings.spool))

    def build_relayed_copy(
        self,
        recipients: Sequence[str],
        permission: RelayPermission,
        treatment: str,
        results_field: bytes = b"",
    ) -> OutgoingMessage:
        """Byte for byte, except that `results_field` replaces any in the gateway's name."""
        keeps_results = self.envelope.is_expanded and not results_field  # the first pass wrote them
        header = results_field + self.message.headers.filter_fields(
            lambda each: keeps_results or not is_forged_authentication_results(each, self.keyrings)
        )

        if self.is_bounce and len(recipients) == 1 and not permission.may_leave:
            address = self.addresses.get(recipients[0], "")
            if keyring := self.keyrings.get(get_domain(address)):
                header = annotate_bounce(header, self.message, keyring, address)

        writer = RelayWriter(header, self.message, normalizes_line_endings=permission.may_leave)
        copy = OutgoingMessage(recipients, self.envelope.sender, permission, treatment, writer)
        is_unopened = b"twinseal=" in results_field
        is_protected = self.is_covered and self.envelope.origin is not Origin.INBOUND
        needs_alias_pass = is_unopened or is_protected or self.demands_encryption
        return replace(copy, needs_alias_pass=needs_alias_pass, is_unopened=is_unopened)
