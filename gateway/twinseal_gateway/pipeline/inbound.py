"""Planning the copies of mail for a local domain: what the gateway can decrypt is opened."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from twinseal.address import get_domain
from twinseal.service import metrics
from twinseal_gateway.dkim.verifying import verify_signatures
from twinseal_gateway.dns import DnsResolver
from twinseal_gateway.methods.base import EncryptionMethod, is_encrypted
from twinseal_gateway.model import (
    END_TO_END_REFUSED,
    HOP_REQUIRED,
    Origin,
    OutgoingMessage,
    Plan,
    Rejection,
    RelayPermission,
)
from twinseal_gateway.pipeline.authentication_results import (
    AuthenticationResult,
    build_verdict_properties,
    format_results_field,
    get_results,
)
from twinseal_gateway.pipeline.copies import build_copy, wrap_as_attachment
from twinseal_gateway.pipeline.decryption import DecryptionResult, Opened, PartlyOpened, Unopened
from twinseal_gateway.pipeline.message_context import MessageContext
from twinseal_gateway.pipeline.thread_references import read_referencing_message

log = logging.getLogger("twinseal.gateway")

_UNVERIFIED = """\
An encrypted message arrived for you, but who sent it could not be verified:

{reason}.

It is attached. Whatever it says about its sender may be false."""


class InboundPlanner:
    def __init__(
        self, context: MessageContext, methods: Sequence[EncryptionMethod[Any]], dns: DnsResolver
    ) -> None:
        self._context = context
        self._message = context.message
        self._methods = methods
        self._dns = dns
        self._dkim_results: Sequence[AuthenticationResult | str] = []

    def plan_copies(self, recipients: Sequence[str]) -> Plan:
        context = self._context
        if context.is_precheck and self._may_decrypt(recipients):
            yield Rejection(recipients, HOP_REQUIRED)
            return
        if context.envelope.is_expanded:
            earlier = get_results(self._message.headers, context.home_domain)
            self._dkim_results = [each for each in earlier if not each.startswith("twinseal=")]
        elif context.envelope.origin is Origin.INBOUND:
            self._check_dkim()
        unopened: dict[str, Unopened | None] = dict.fromkeys(recipients)
        outcomes = () if context.is_precheck else self.decrypt_message(recipients, int(time.time()))
        for group, outcome in outcomes:
            if isinstance(outcome, Unopened):
                self._record_failure(outcome)
                unopened |= dict.fromkeys(group, outcome)
            elif group:
                yield self._build_opened_copy(outcome, group)
                for recipient in group:
                    del unopened[recipient]
        forbidden = [
            each
            for each, outcome in unopened.items()
            if context.get_policy(each).refuses_end_to_end and (not outcome or outcome.may_refuse)
        ]
        if forbidden and is_encrypted(self._message, any_subject=True, may_link=bool):
            yield Rejection(forbidden, END_TO_END_REFUSED)
            for each in forbidden:
                del unopened[each]
        groups: defaultdict[Unopened | None, list[str]] = defaultdict(list)
        for recipient, failure in unopened.items():
            groups[failure].append(recipient)
        for failure, group in groups.items():
            yield self._build_unopened_copy(failure, group)

    def decrypt_message(
        self, recipients: Sequence[str], received: int | None = None
    ) -> Iterator[tuple[list[str], DecryptionResult]]:
        """The outcome for each group of `recipients`, from the first method that has one."""
        context = self._context
        pending = {
            each: context.addresses[each] for each in recipients if each in context.addresses
        }
        for method in self._methods:
            for group, outcome in (
                method.decrypt(context, dict(pending), received) if pending else ()
            ):
                reason = outcome.verdict.reason if isinstance(outcome, Opened) else outcome.reason
                context.envelope.trail.verdicts |= dict.fromkeys(group, f"{method.name}: {reason}")
                yield group, outcome
                for recipient in group:
                    del pending[recipient]

    def _may_decrypt(self, recipients: Sequence[str]) -> bool:
        return bool(recipients) and any(each.may_decrypt(self._context) for each in self._methods)

    def _check_dkim(self) -> None:
        context, headers = self._context, self._message.headers
        if context.settings.dkim and context.settings.dkim.verify:
            signatures = verify_signatures(self._message, self._dns)
            self._dkim_results = [signature.to_result() for signature in signatures]
            if signatures and get_domain(headers.author or "") not in context.keyrings:
                for method in self._methods:
                    method.import_header_keys(headers, signatures)

    def _record_failure(self, outcome: Unopened) -> None:
        if outcome.result == "fail":
            metrics.get_verdict_counter("failed").inc()
            sender = self._context.envelope.sender
            log.warning("mail from %r stays encrypted: %s", sender, outcome.reason)

    def _build_opened_copy(
        self, outcome: Opened | PartlyOpened, recipients: list[str]
    ) -> OutgoingMessage:
        sender, treatment = self._context.envelope.sender, "unverified"
        match outcome:
            case PartlyOpened(reason, read):
                result, content = AuthenticationResult("twinseal", "neutral", reason), read
            case Opened(verdict, read) if verdict.verified and verdict.author:
                properties = build_verdict_properties(verdict)
                result = AuthenticationResult("twinseal", "pass", verdict.reason, properties)
                sender, treatment = verdict.author, "opened"
                content = partial(read_referencing_message, self._message.headers, read)
                if verdict.code_sender:  # the archive could not tell it from a forged From
                    field = format_results_field(self._context.home_domain, result)
                    read = partial(_prepend_field, field, read)
            case Opened(verdict, read):
                result = AuthenticationResult("twinseal", "neutral", verdict.reason)
                subject = "Message from an unverified sender"
                text = _UNVERIFIED.format(reason=verdict.reason)
                content = partial(
                    _read_notice_message, self._context.home_domain, subject, text, read
                )
        metrics.get_verdict_counter("verified" if result.result == "pass" else "unverified").inc()
        return replace(
            self._build_copy(result, content, recipients, sender, treatment), read_plaintext=read
        )

    def _build_unopened_copy(
        self, outcome: Unopened | None, recipients: list[str]
    ) -> OutgoingMessage:
        context, envelope = self._context, self._context.envelope
        if outcome and outcome.result == "none":
            envelope.trail.end_to_end.update(recipients)
        is_first_pass = not envelope.is_expanded
        results_field = (
            format_results_field(context.home_domain, *self._dkim_results) if is_first_pass else b""
        )
        # A colleague's end-to-end mail needs no explanation, and a second pass keeps the first's.
        explains_missing_key = is_first_pass and envelope.origin is Origin.INBOUND
        if outcome and (outcome.result == "fail" or explains_missing_key):
            result = AuthenticationResult(
                "twinseal", outcome.result, outcome.reason, dict(outcome.properties)
            )
            if outcome.read_notice:
                notice = outcome.read_notice
                return self._build_copy(result, notice, recipients, envelope.sender, "relayed")
            results_field = format_results_field(context.home_domain, *self._dkim_results, result)
        return context.build_relayed_copy(
            recipients, RelayPermission.INSIDE, "relayed", results_field
        )

    def _build_copy(
        self,
        result: AuthenticationResult,
        read_content: Callable[[], Iterable[bytes]],
        recipients: list[str],
        sender: str,
        treatment: str,
    ) -> OutgoingMessage:
        trace = b"".join(f.raw for f in self._message.headers.fields if f.name == "received")
        header = (
            format_results_field(self._context.home_domain, *self._dkim_results, result) + trace
        )
        return build_copy(
            lambda: chain([header], read_content()),
            recipients,
            sender,
            RelayPermission.INSIDE,
            treatment,
        )


def _prepend_field(field: bytes, read_message: Callable[[], Iterable[bytes]]) -> Iterator[bytes]:
    return chain([field], read_message())


def _read_notice_message(
    domain: str, subject: str, text: str, read_message: Callable[[], Iterable[bytes]]
) -> Iterator[bytes]:
    return wrap_as_attachment(domain, subject, text, read_message())
