"""Replacing a copy's recipients with those whom the company directory names for them.

The copy is re-injected for the new recipients, and the MTA returns it for each of them, as it does
for the members of its own aliases. So the MTA keeps the queue, and retries each member alone.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import batched

from twinseal import limits
from twinseal.accounts.model import Account, AccountKind, AccountState
from twinseal.accounts.rights import follow_forwards
from twinseal.address import get_domain
from twinseal_gateway.accounts.cache import AccountCache
from twinseal_gateway.model import (
    ALREADY_SERVED,
    NO_SUCH_MAILBOX,
    OutgoingMessage,
    RelayPermission,
    Reply,
    digest_address,
    digest_co_recipient,
    merge_replies,
)
from twinseal_gateway.pipeline import bounces
from twinseal_gateway.pipeline.copies import build_copy
from twinseal_gateway.pipeline.delivery import RelayFunction
from twinseal_gateway.pipeline.message_context import MessageContext

_BOUNCE_LOCAL_PART = "twinseal-bounces"
_LEAVER_SKIPPED = Reply(250, "2.0.0 A member who has left gets no copy")
_DISCARDED = Reply(250, "2.0.0 An automatic reply to a group's mail is discarded")


def is_bounce_address(address: str) -> bool:
    """Whether the local `address` is the return path of an external sender's mail to a group."""
    return address.rpartition("@")[0] == _BOUNCE_LOCAL_PART


class AccountRelay:
    """Wraps `relay`, the function that re-injects a copy.

    `send_coded_copies` serves those of its external addresses that need an access code.
    """

    def __init__(
        self,
        context: MessageContext,
        accounts: AccountCache,
        relay: RelayFunction,
        send_coded_copies: Callable[[list[str]], dict[str, Reply]],
    ) -> None:
        self._context = context
        self._envelope = context.envelope
        self._accounts = accounts
        self._relay = relay
        self._send_coded_copies = send_coded_copies

    def relay_copy(self, copy: OutgoingMessage) -> Mapping[str, Reply]:
        if copy.permission.may_leave:
            return self._relay(copy)
        replies: dict[str, Reply] = {}
        if self._envelope.has_no_mailbox and (
            owners := [each for each in copy.recipients if is_bounce_address(each)]
        ):
            replies = dict.fromkeys(owners, self._relay_bounce())
            self._envelope.trail.add_members(
                {owners[0]: [f"postmaster@{self._context.home_domain}"]}
            )
            copy = replace(
                copy, recipients=[each for each in copy.recipients if each not in owners]
            )
        targets = self._resolve_recipients(copy)
        self._envelope.trail.add_members(targets)
        replies |= self._relay_to_targets(copy, targets) if targets else {}
        direct = [each for each in copy.recipients if each not in targets]
        if self._envelope.is_final:
            replies |= self._refuse_leavers(direct)
        elif returning := [each for each in direct if self._needs_second_pass(copy, each)]:
            key_holders = frozenset(returning)
            replies |= self._relay(replace(copy, recipients=returning, key_holders=key_holders))
        if direct := [each for each in direct if each not in replies]:
            if len(self._envelope.recipients) > 1 and any(map(self._is_indirect, direct)):
                # Only then does Exim return the digests of the recipients who have a copy.
                copy = replace(copy, needs_alias_pass=True)
            replies |= self._relay(replace(copy, recipients=direct) if replies else copy)
        return replies

    def _relay_bounce(self) -> Reply:
        """The postmaster is no member, and so gets no Subject of mail that was opened."""
        message, domain = self._context.message, self._context.home_domain
        if not bounces.is_report(message.headers):
            return _DISCARDED
        report, postmaster = bounces.build_redacted_report(message, domain), f"postmaster@{domain}"
        copy = build_copy(lambda: [report], [postmaster], "", RelayPermission.INSIDE, "reduced")
        return self._relay(replace(copy, needs_alias_pass=False))[postmaster]

    def _resolve_recipients(self, copy: OutgoingMessage) -> dict[str, list[str]]:
        """The targets of each recipient whose delivery is not left to the MTA."""
        addresses = self._context.addresses
        expands_groups = (
            self._context.settings.expand_groups
            and copy.needs_alias_pass
            and self._envelope.origin.is_first_hop
        )
        is_required = expands_groups or self._envelope.has_no_mailbox
        if not (index := self._accounts.get_index() if is_required else self._accounts.index):
            return {}
        return {
            recipient: [address] if index.needs_mailbox(address) else index.resolve_address(address)
            for recipient in copy.recipients
            for address in [addresses.get(recipient, recipient)]
            if self._envelope.has_no_mailbox
            or (
                (account := index.find_account(address))
                and (account.forward_to or (expands_groups and account.kind is AccountKind.GROUP))
            )
        }

    def _needs_second_pass(self, copy: OutgoingMessage, recipient: str) -> bool:
        """Opened mail is sealed again for a shared mailbox. A leaver may have an alias."""
        if not (copy.needs_alias_pass and (account := self._find_account(recipient))):
            return False
        if account.kind is AccountKind.SHARED:
            return bool(account.members and copy.read_plaintext and not self._envelope.is_expanded)
        return account.state is AccountState.OFFBOARDED

    def _refuse_leavers(self, recipients: Sequence[str]) -> dict[str, Reply]:
        """The MTA still has their mailboxes, which would get plaintext, as they have no key."""
        index, addresses = self._accounts.index, self._context.addresses
        leavers = [
            each for each in recipients if index and index.has_left(addresses.get(each, each))
        ]
        # With one reply for all, a refusal would also fail an alias's other members.
        if self._envelope.all_or_nothing and len(leavers) < len(self._envelope.recipients):
            return dict.fromkeys(leavers, _LEAVER_SKIPPED)
        return {each: Reply(550, f"5.1.6 Not sent: {each} has left") for each in leavers}

    def _find_account(self, recipient: str) -> Account | None:
        index = self._accounts.index
        address = self._context.addresses.get(recipient, recipient)
        return index.find_account(address) if index else None

    def _is_indirect(self, recipient: str) -> bool:
        index, address = self._accounts.index, self._context.addresses.get(recipient, recipient)
        return bool(index and index.resolve_address(address))

    def _relay_to_targets(
        self, copy: OutgoingMessage, targets: Mapping[str, Sequence[str]]
    ) -> dict[str, Reply]:
        context = self._context
        addressed = {context.addresses[each] for each in context.addresses if each not in targets}
        unresolved = {context.addresses.get(each) for each in targets}
        served_digests = self._envelope.served_digests
        pending = dict.fromkeys(
            each
            for addresses in targets.values()
            for each in addresses
            if each not in addressed
            and digest_address(each) not in served_digests
            # A recipient that is its own target has had no copy, whoever shared it.
            and (each in unresolved or digest_co_recipient(each) not in served_digests)
        )
        return_path = self._select_return_path(copy.sender, targets)
        external = [each for each in pending if get_domain(each) not in context.keyrings]
        is_original = copy.treatment == "relayed"
        replies = self._send_coded_copies(external) if external and is_original else {}
        if replies and (reply := merge_replies(list(replies.values()))).outcome == "deferred":
            return dict.fromkeys(targets, reply)
        by_sender = defaultdict(list)
        for each in (each for each in pending if each not in replies):
            # Rules for forwarded mail match the envelope sender, which must not hide the author.
            is_external = get_domain(each) not in context.keyrings
            by_sender[(is_external and is_original and context.author) or return_path].append(each)
        batches = (
            (sender, batch)
            for sender, addresses in by_sender.items()
            for batch in batched(addresses, limits.RECIPIENTS, strict=False)
        )
        for sender, batch in batches:
            local = frozenset(each for each in batch if get_domain(each) in context.keyrings)
            replies |= self._relay(
                replace(
                    copy,
                    recipients=batch,
                    sender=sender,
                    permission=RelayPermission.INSIDE,
                    needs_alias_pass=True,  # the digests that it returns end duplicates and loops
                    key_holders=local
                    if copy.needs_alias_pass or copy.has_obligations
                    else frozenset(),
                )
            )
        return {
            recipient: merge_replies([replies.get(each, ALREADY_SERVED) for each in addresses])
            if addresses
            else NO_SUCH_MAILBOX
            for recipient, addresses in targets.items()
        }

    def _select_return_path(self, sender: str, targets: Mapping[str, Sequence[str]]) -> str:
        """Bounces and vacation replies would name the members to an external sender.

        So the gateway takes them, like the owner of a list (RFC 5321 section 3.9.2). Only an MTA
        that passes on addresses with no mailbox can return them to it.
        """
        context, index = self._context, self._accounts.get_index()
        is_external = sender and get_domain(sender).lower() not in context.keyrings
        if not (is_external and self._envelope.has_no_mailbox):
            return sender
        accounts = (
            index.find_account(
                follow_forwards(context.addresses.get(each, each), index.find_account)
            )
            for each in targets
        )
        has_members = any(account and account.members for account in accounts)
        return f"{_BOUNCE_LOCAL_PART}@{context.home_domain}" if has_members else sender
