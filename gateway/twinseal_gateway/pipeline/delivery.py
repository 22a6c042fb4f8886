"""Re-injecting a message's planned copies, in the order that the gateway's promises need."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from twinseal.address import get_domain
from twinseal.errors import LookupFailedError
from twinseal.io.background_writer import WriteFunction
from twinseal.io.streams import BlockReader
from twinseal.mail.headers import Headers
from twinseal_gateway.dkim.signing import Signer, add_dkim_signatures, compute_dkim_signatures
from twinseal_gateway.errors import get_error_reply
from twinseal_gateway.keys.resolver import KeyResolver
from twinseal_gateway.model import (
    Origin,
    OutgoingMessage,
    PrerequisiteMessage,
    RelayPermission,
    Reply,
)
from twinseal_gateway.pipeline.copies import ObservedMessage, RelayWriter
from twinseal_gateway.pipeline.journal import build_journal_copies, find_journals
from twinseal_gateway.pipeline.message_context import MessageContext
from twinseal_gateway.pipeline.refusal_notice import build_refusal_notice
from twinseal_gateway.policy.auto_replies import OpenedMessageIndex

# Sends a copy to the next hop, and returns that hop's reply for each of its recipients.
type RelayFunction = Callable[[OutgoingMessage], Mapping[str, Reply]]

log = logging.getLogger("twinseal.gateway")
_JOURNAL_FAILED = Reply(451, "4.3.0 The archive's copy was not accepted; try again later")
_NOTIFICATION_FAILED = Reply(
    451, "4.3.0 The access code could not be mailed to the sender; try again later"
)
_REFUSAL_REPORTED = Reply(250, "2.0.0 Not sent, and its sender has been told why")


class Delivery:
    def __init__(
        self,
        context: MessageContext,
        relay: RelayFunction,
        keys: KeyResolver,
        dkim_signers: Sequence[Signer],
        opened_messages: OpenedMessageIndex,
    ) -> None:
        self._context = context
        self._relay = relay
        self._keys = keys
        self._dkim_signers = dkim_signers
        self._opened_messages = opened_messages

    def send_copies(self, copies: Sequence[OutgoingMessage], replies: dict[str, Reply]) -> None:
        """Add to `replies` as it goes, so that an error keeps those that were already given.

        The journal copies go first, so that nothing is delivered without one.
        """
        journals = find_journals(self._context, copies)
        for copy, dependents in build_journal_copies(self._context, self._keys, copies, journals):
            (reply,) = self._send_copy(self._add_dkim_signature(copy)).values()
            if reply.outcome != "delivered":
                archive = copy.recipients[0]
                log.warning("the archive %r did not get its copy: %r", archive, str(reply))
                replies |= dict.fromkeys(dependents, _JOURNAL_FAILED)
        prerequisite_deferrals: dict[int, Reply | None] = {}  # by id(), as copies may share one
        for copy in copies:
            self._record_confidential_copy(copy)
            if self._context.policy.has_obligations(self._context.envelope.origin):
                copy = replace(copy, has_obligations=True)
            if self._context.envelope.is_final:
                copy = replace(copy, permission=RelayPermission.MAILBOX)
            if recipients := [each for each in copy.recipients if each not in replies]:
                if copy.prerequisite and id(copy.prerequisite) not in prerequisite_deferrals:
                    deferral = self._send_prerequisite(copy.prerequisite)
                    prerequisite_deferrals[id(copy.prerequisite)] = deferral
                if deferral := prerequisite_deferrals.get(id(copy.prerequisite)):
                    replies |= dict.fromkeys(recipients, deferral)
                else:
                    if len(recipients) < len(copy.recipients):
                        copy = replace(copy, recipients=recipients)
                    replies |= self._send_observed_copy(self._add_dkim_signature(copy))

    def report_refusals(self, replies: Mapping[str, Reply]) -> dict[str, Reply]:
        """Notify the user of refusals that the MTA would freeze, for lack of a return path.

        Returns the replies that the MTA gets in place of those refusals.
        """
        envelope = self._context.envelope
        if envelope.sender or envelope.all_or_nothing or envelope.origin is not Origin.SUBMITTED:
            return {}
        refusals = {each: reply for each, reply in replies.items() if reply.outcome == "refused"}
        if not refusals:
            return {}
        (reply,) = self._send_copy(build_refusal_notice(self._context, refusals)).values()
        if reply.outcome == "refused":
            return {}
        return dict.fromkeys(refusals, _REFUSAL_REPORTED if reply.outcome == "delivered" else reply)

    def _record_confidential_copy(self, copy: OutgoingMessage) -> None:
        """Before its delivery, which is when an automatic reply may quote it."""
        context = self._context
        is_sensitive = context.demands_encryption and context.envelope.origin is not Origin.INBOUND
        if copy.read_plaintext:
            headers = Headers.read(BlockReader(copy.read_plaintext()))
            self._opened_messages.add_message(headers, copy.sender)
        elif is_sensitive and copy.treatment == "relayed" and not copy.permission.may_leave:
            self._opened_messages.add_message(context.message.headers, copy.sender)

    def _send_prerequisite(self, prerequisite: PrerequisiteMessage) -> Reply | None:
        """A deferral, unless the MTA accepts it."""
        (reply,) = self._send_copy(prerequisite.copy).values()
        if reply.outcome != "delivered":
            author = prerequisite.copy.recipients[0]
            log.warning("%r did not get their access code: %r", author, str(reply))
            return _NOTIFICATION_FAILED
        try:
            prerequisite.on_delivery()
        except LookupFailedError as error:
            log.warning("a sender will be told the same access code again: %s", error)
        return None

    def _add_dkim_signature(self, copy: OutgoingMessage) -> OutgoingMessage:
        """Only to a copy that leaves, from an authenticated author or from the gateway itself."""
        context = self._context
        is_from_gateway = copy.treatment in ("reduced", "journal")
        domain = context.home_domain if is_from_gateway else get_domain(context.author or "")
        signers = [each for each in self._dkim_signers if each.domain == domain]
        domains = {get_domain(context.addresses.get(each, each)) for each in copy.recipients}
        if not (signers and copy.permission.may_leave and domains - context.keyrings.keys()):
            return copy
        if isinstance(writer := copy.write_to, RelayWriter):  # deterministic, so it needs no spool
            signatures, _ = compute_dkim_signatures(writer, signers)
            return replace(copy, write_to=replace(writer, header=signatures + writer.header))
        return add_dkim_signatures(copy, signers, context.settings.spool)

    def _send_observed_copy(self, copy: OutgoingMessage) -> Mapping[str, Reply]:
        if not isinstance(copy, ObservedMessage):
            return self._send_copy(copy)
        is_written = False

        def write_to(write: WriteFunction) -> None:
            nonlocal is_written
            copy.write_to(write)
            is_written = True

        try:
            replies = self._relay(replace(copy, write_to=write_to))
        except Exception as error:
            if is_written:  # only the final reply may be lost (RFC 1047)
                copy.on_possible_delivery()
            return dict.fromkeys(copy.recipients, get_error_reply(error))
        if any(reply.outcome == "delivered" for reply in replies.values()):
            copy.on_possible_delivery()
        return replies

    def _send_copy(self, copy: OutgoingMessage) -> Mapping[str, Reply]:
        try:
            return self._relay(copy)
        except Exception as error:
            return dict.fromkeys(copy.recipients, get_error_reply(error))
