"""Re-injection of outgoing messages into the MTA."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event
from typing import IO

from twinseal.address import get_domain
from twinseal.io.background_writer import WriteFunction
from twinseal.io.streams import Piece, read_blocks
from twinseal_gateway.gateway import Gateway
from twinseal_gateway.model import (
    DsnRequest,
    Envelope,
    Origin,
    OutgoingMessage,
    RelayPermission,
    Reply,
    SentCopy,
    digest_address,
    digest_co_recipient,
    merge_replies,
)
from twinseal_gateway.postfix.tables import PostfixTables
from twinseal_milter.postfix_aliases import Delivery, Member, expand_aliases, find_self_aliases
from twinseal_milter.postfix_checks import find_check_actions, has_marking_checks
from twinseal_milter.postfix_routes import (
    Groups,
    Target,
    find_relay_routes,
    group_members,
    group_recipients,
    redirect_recipients,
    select_route,
)
from twinseal_milter.settings import ServiceSettings
from twinseal_milter.smtp.client import Peer, SmtpClient, encode_xtext

# As in postfix-master.cf: the suffix of a service, and the prefix of a HELO name.
_UNCHECKED_SUFFIX, _HOLD_PREFIX = "-unchecked", "hold="
_ORIGINAL_TREATMENTS = ("relayed", "opened", "unverified")  # and not a notification or a journal
_MAX_SERVED_DIGESTS = 100
# In place of the first digest, it makes Exim return every recipient, with or without an alias.
_RETURN_ALL = "all"
# Before a digest, it marks a mailbox whose .forward file Exim has followed, which ends any loop.
_VISITED_PREFIX = "v"
_ALREADY_SERVED = Reply(250, "2.0.0 Each member was also addressed directly")


def get_reinjection_peer(settings: ServiceSettings, permission: RelayPermission) -> Peer:
    """The MTA derives the relay permission from the login, or from the socket that is used."""
    if hop := settings.reinject:
        tls = hop.create_client_tls_context()
        return Peer(hop.address, permission, hop.secret, tls=tls, is_crlf_only=permission.may_leave)
    assert settings.milter and settings.milter.reinject_sockets
    return Peer(settings.milter.reinject_sockets / f"twinseal-{permission}")


class Reinjector:
    """Pools connections to the MTA. Thread-safe."""

    def __init__(self, settings: ServiceSettings) -> None:
        self._settings = settings
        self._clients: dict[tuple[RelayPermission, str, bool], SmtpClient] = {}

    def prepare_envelope(self, gateway: Gateway, envelope: Envelope, spool: IO[bytes]) -> Envelope:
        """Apply Postfix's tables, which may change the recipients. Exim routes before this hop."""
        if not (postfix := gateway.context.postfix):
            return envelope
        tables, is_outbound = postfix.get_tables(), envelope.origin.is_first_hop
        if (is_outbound or envelope.origin is Origin.INBOUND) and has_marking_checks(tables):
            envelope = self._add_check_actions(tables, envelope, spool)
        if not is_outbound:
            return envelope
        recipients = redirect_recipients(envelope.recipients, envelope.actions)
        if recipients != list(envelope.recipients):
            _track_redirection(envelope, envelope.recipients, recipients)
            envelope = replace(envelope, recipients=recipients, all_or_nothing=True)
        if not self._has_mailbox_service():
            return envelope
        return replace(envelope, self_aliases=find_self_aliases(gateway, tables, recipients))

    def relay_message(
        self, gateway: Gateway, envelope: Envelope, abandoned: Event, copy: OutgoingMessage
    ) -> Mapping[str, Reply]:
        copy = replace(copy, write_to=partial(_write_blocks_unless_abandoned, copy, abandoned))
        if self._settings.reinject:
            origin = format_alias_origin(envelope, copy)
            client = self._get_client(copy.permission, "")
            dsn, start_time = _get_dsn(envelope, copy), time.time()
            replies = client.send_message(
                copy.sender, copy.recipients, copy.write_to, auth_parameter=origin, dsn=dsn
            )
            envelope.trail.copies.append(SentCopy(start_time, copy.treatment, replies))
            return replies
        postfix = gateway.context.postfix
        tables = postfix.get_tables() if postfix else None
        if tables and copy.permission is RelayPermission.INSIDE and self._has_mailbox_service():
            if envelope.origin is Origin.INBOUND and copy.treatment in _ORIGINAL_TREATMENTS:
                return self._send_incoming_copy(gateway, tables, envelope, copy)
            return self._send_local_copy(gateway, tables, envelope, copy)
        if copy.key_holders:
            raise ConnectionError("Postfix's service twinseal-mailbox has stopped")
        return self._send_outgoing_message(
            tables, envelope, copy, group_recipients(gateway, tables, envelope, copy)
        )

    def close_stale_connections(self) -> None:
        for client in list(self._clients.values()):
            client.close_stale_connections()

    def close_connections(self) -> None:
        for client in list(self._clients.values()):
            client.close()

    def _has_mailbox_service(self) -> bool:
        """Without it, an alias could be partly delivered. `twinseal check --live` reports that."""
        socket_path = get_reinjection_peer(self._settings, RelayPermission.MAILBOX).address
        return isinstance(socket_path, Path) and socket_path.exists()

    def _get_client(
        self, permission: RelayPermission, route: str, skips_checks: bool = False
    ) -> SmtpClient:
        if (key := (permission, route, skips_checks)) not in self._clients:
            peer = get_reinjection_peer(self._settings, permission)
            if skips_checks:
                peer = replace(peer, address=Path(f"{peer.address}{_UNCHECKED_SUFFIX}"))
            # postfix-master.cf turns such a HELO name into HOLD and FILTER actions.
            peer = replace(peer, helo_name="".join(route.split())) if route else peer
            self._clients.setdefault(key, SmtpClient(peer))
        return self._clients[key]

    def _send_outgoing_message(
        self,
        tables: PostfixTables | None,
        envelope: Envelope,
        copy: OutgoingMessage,
        groups: Groups,
    ) -> dict[str, Reply]:
        dsn = _get_dsn(envelope, copy)
        is_notification = bool(envelope.sender) and not copy.sender
        prefix = _HOLD_PREFIX * ("HOLD" in dict(envelope.actions) and not is_notification)
        replies: dict[str, Reply] = {}
        with ExitStack() as stack:
            is_marked = False
            if tables and has_marking_checks(tables):
                copy, spool = stack.enter_context(self._spool_copy(copy))
                is_marked = bool(find_check_actions(tables, spool, self._settings.spool))
            elif len(groups) > 1:  # a copy can be written only once
                copy, _ = stack.enter_context(self._spool_copy(copy))
            for target, recipients in groups.items():
                route = select_route(tables, envelope, copy, target) if tables else target.route
                skips_checks = is_marked and target.permission is not RelayPermission.TLS
                client = self._get_client(target.permission, prefix + route, skips_checks)
                sender = copy.sender and (target.owner or copy.sender)
                start_time = time.time()
                group_replies = client.send_message(sender, recipients, copy.write_to, dsn=dsn)
                envelope.trail.copies.append(SentCopy(start_time, copy.treatment, group_replies))
                replies |= group_replies
        return replies

    @contextmanager
    def _spool_copy(self, copy: OutgoingMessage) -> Iterator[tuple[OutgoingMessage, IO[bytes]]]:
        def write_to(write: WriteFunction) -> None:
            spool.seek(0)
            for block in read_blocks(spool):
                write([block])

        with tempfile.TemporaryFile(dir=self._settings.spool) as spool:
            copy.write_to(spool.writelines)
            yield replace(copy, write_to=write_to), spool

    def _send_incoming_copy(
        self, gateway: Gateway, tables: PostfixTables, envelope: Envelope, copy: OutgoingMessage
    ) -> dict[str, Reply]:
        """REDIRECT and BCC apply like aliases, after the gateway has opened the message."""
        with ExitStack() as stack:
            if copy.read_plaintext and has_marking_checks(tables):
                copy, spool = stack.enter_context(self._spool_copy(copy))
                envelope = self._add_check_actions(tables, envelope, spool)
            recipients = redirect_recipients(copy.recipients, envelope.actions)
            _track_redirection(envelope, copy.recipients, recipients)
            targets = frozenset(recipients).difference(copy.recipients)  # each may have a key
            key_holders = targets | copy.key_holders.intersection(recipients)
            redirected = replace(copy, recipients=recipients, key_holders=key_holders)
            replies = self._send_local_copy(gateway, tables, envelope, redirected)
        if recipients == list(copy.recipients):
            return replies
        return dict.fromkeys(copy.recipients, merge_replies(list(replies.values())))

    def _add_check_actions(
        self, tables: PostfixTables, envelope: Envelope, spool: IO[bytes]
    ) -> Envelope:
        actions = find_check_actions(tables, spool, self._settings.spool)
        return replace(envelope, actions=(*envelope.actions, *actions))

    def _send_local_copy(
        self, gateway: Gateway, tables: PostfixTables, envelope: Envelope, copy: OutgoingMessage
    ) -> dict[str, Reply]:
        """Pass alias members through the gateway on Postfix, as Exim's routers do."""
        expansions = (
            expand_aliases(gateway, tables, copy) if _needs_alias_pass(envelope, copy) else {}
        )
        direct = [each for each in copy.recipients if each not in expansions]
        is_transit = envelope.origin is Origin.INBOUND and copy.treatment == "relayed"
        routes = find_relay_routes(gateway, tables, copy.sender, direct) if is_transit else {}
        groups = defaultdict(list)
        for recipient in direct:
            permission = RelayPermission.ANYWHERE if recipient in routes else RelayPermission.INSIDE
            groups[Target(permission, routes.get(recipient, ""))].append(recipient)
        if not expansions:
            return self._send_outgoing_message(tables, envelope, copy, groups)
        addressed = {each.lower() for each in envelope.recipients if each not in expansions}
        aliases = {
            member: alias
            for alias, members in expansions.items()
            for member in members
            if member.address not in addressed or member.delivery is not Delivery.NORMAL
        }
        for member, alias in aliases.items():
            envelope.trail.add_members({alias: [member.address]})
        envelope = _build_expanded_envelope(envelope, copy, aliases)
        mailboxes = [each for each in aliases if each.delivery is not Delivery.PROGRAMS]
        own_domains = gateway.context.keys.get_keyrings()
        local = {
            each.address: each for each in mailboxes if get_domain(each.address) in own_domains
        }
        second_pass = replace(
            envelope,
            recipients=list(local),
            is_expanded=True,
            is_final=True,
            self_aliases=frozenset(),
        )

        def send_member_message(copy: OutgoingMessage) -> dict[str, Reply]:
            if copy.permission is RelayPermission.MAILBOX:
                groups = group_members(tables, (local[each] for each in copy.recipients))
            elif copy.permission is RelayPermission.INSIDE and copy.key_holders:
                # A leaver's successor, who may be an alias that names the leaver again.
                digests = second_pass.served_digests.union(map(digest_address, local))
                third_pass = replace(second_pass, served_digests=digests)
                return self._send_local_copy(gateway, tables, third_pass, copy)
            else:
                groups = group_recipients(gateway, tables, envelope, copy)
            return self._send_outgoing_message(tables, envelope, copy, groups)

        replies: dict[str, Reply] = {}
        with self._spool_copy(copy) as (spooled, spool):
            if local:
                results = gateway.process_message(second_pass, spool, send_member_message)
                replies |= {result.recipient: result.reply for result in results}
                if (failure := merge_replies(list(replies.values()))).outcome != "delivered":
                    return dict.fromkeys(copy.recipients, failure)
            others = [m for m in aliases if m not in mailboxes or m.address not in replies]
            for target, recipients in group_members(tables, others).items():
                groups[target] += recipients
            replies |= self._send_outgoing_message(tables, envelope, spooled, groups)
        success = merge_replies(list(replies.values())) if replies else _ALREADY_SERVED
        return dict.fromkeys(expansions, success) | {each: replies[each] for each in direct}


def _track_redirection(envelope: Envelope, before: Sequence[str], after: Sequence[str]) -> None:
    """REDIRECT's target counts as a member of each recipient that it replaces."""
    targets = [each for each in after if each not in before]
    envelope.trail.add_members({each: targets for each in before if each not in after})


def _write_blocks_unless_abandoned(
    copy: OutgoingMessage, abandoned: Event, write: WriteFunction
) -> None:
    def write_batch(batch: list[Piece]) -> None:
        # The MTA will retry the message, so completing this transfer would duplicate it.
        if abandoned.is_set():
            raise ConnectionAbortedError("the MTA disconnected before re-injection completed")
        write(batch)

    copy.write_to(write_batch)


def format_alias_origin(envelope: Envelope, copy: OutgoingMessage) -> str:
    """The AUTH= value for `copy`, or "" if the members of an alias need no second pass."""
    return _format_origin(envelope, copy) if _needs_alias_pass(envelope, copy) else ""


def _needs_alias_pass(envelope: Envelope, copy: OutgoingMessage) -> bool:
    """An alias's member may have a `.forward` file that names further mailboxes."""
    if not (copy.needs_alias_pass or copy.has_obligations):
        return False
    if copy.permission is RelayPermission.MAILBOX:
        return not envelope.served_digests.issuperset(_mark_visited(copy))
    return copy.permission is RelayPermission.INSIDE


def _mark_visited(copy: OutgoingMessage) -> list[str]:
    return [_VISITED_PREFIX + digest_address(each) for each in copy.recipients]


def _format_origin(envelope: Envelope, copy: OutgoingMessage) -> str:
    """Format the AUTH= value that Exim returns with alias members; listeners.lmtp parses it."""
    own_domain_suffixes = tuple({f"@{get_domain(each).lower()}" for each in copy.recipients})
    is_original = copy.treatment in _ORIGINAL_TREATMENTS
    others = set(envelope.recipients).difference(copy.recipients) if is_original else ()
    own_addresses = {each.lower() for each in copy.recipients}  # digests ignore letter case
    served = [
        each
        for each in others
        if each.lower().endswith(own_domain_suffixes) and each.lower() not in own_addresses
    ]
    digests = [_RETURN_ALL] if copy.key_holders else []
    if copy.permission is RelayPermission.MAILBOX:
        digests += [*_mark_visited(copy), *sorted(envelope.served_digests - {_RETURN_ALL})]
    digests += map(digest_address, served)
    if len(copy.recipients) > 1 and copy.permission is RelayPermission.INSIDE:
        digests += map(digest_co_recipient, copy.recipients)
    return f"{envelope.origin}/{','.join(digests[:_MAX_SERVED_DIGESTS])}:{envelope.login}"


def _get_dsn(envelope: Envelope, copy: OutgoingMessage) -> DsnRequest | None:
    """Gateway notifications have no sender, and the client's DSN request does not apply to them."""
    return envelope.dsn if copy.sender else None


def _build_expanded_envelope(
    envelope: Envelope, copy: OutgoingMessage, aliases: Mapping[Member, str]
) -> Envelope:
    parameters = dict(envelope.dsn.recipient_parameters)
    for member, alias in aliases.items():
        inherited = envelope.dsn.recipient_parameters.get(alias, [])
        # RFC 3461 section 5.2.7.2. Postfix also writes X-Original-To from it.
        needs_original = alias.isascii() and not any(
            each.upper().startswith("ORCPT=") for each in inherited
        )
        original = [f"ORCPT=rfc822;{encode_xtext(alias)}"] * needs_original
        parameters[member.address] = [*inherited, *original]
    return replace(
        envelope,
        sender=copy.sender,
        all_or_nothing=True,
        dsn=DsnRequest(envelope.dsn.mail_parameters, parameters),
    )
