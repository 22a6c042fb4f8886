"""The service and route with which each recipient of a copy is re-injected into Postfix."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from twinseal.address import canonicalize_address, get_domain
from twinseal_gateway.gateway import Gateway
from twinseal_gateway.model import Envelope, MtaAction, Origin, OutgoingMessage, RelayPermission
from twinseal_gateway.postfix.tables import PostfixTables
from twinseal_milter.postfix_aliases import Delivery, Member

# The services of postfix-master.cf.
_VERIFIED_TLS_TRANSPORT = "twinseal-verified"
_UNALIASED_ROUTE, _PROGRAMS_ROUTE = "twinseal-local:", "twinseal-programs:"
_UNFORWARDED_ROUTE = "twinseal-unforwarded:"
_NON_DELIVERING_TRANSPORTS = ("error", "retry", "discard")


class Target(NamedTuple):
    permission: RelayPermission
    route: str = ""  # Postfix's TRANSPORT:NEXTHOP, if it is not the default
    owner: str = ""  # replaces the envelope sender


type Groups = Mapping[Target, Sequence[str]]


def redirect_recipients(recipients: Sequence[str], actions: Sequence[MtaAction]) -> list[str]:
    """BCC adds a recipient, and the last REDIRECT replaces all of them."""
    if target := dict(actions).get("REDIRECT"):
        return [target]
    blind_copies = [argument for name, argument in actions if name == "BCC"]
    return [*recipients, *(each for each in dict.fromkeys(blind_copies) if each not in recipients)]


def group_recipients(
    gateway: Gateway, tables: PostfixTables | None, envelope: Envelope, copy: OutgoingMessage
) -> Groups:
    """Group by route, as Postfix applies one route to all recipients of a re-injected message."""
    if not copy.permission.may_leave:
        return {Target(copy.permission): copy.recipients}
    addresses = {each: canonicalize_address(each) for each in copy.recipients}
    # A recipient that Postfix routed externally would loop if it were re-injected as local.
    is_routed_externally = envelope.origin.is_leaving and copy.treatment != "journal"
    local = gateway.context.find_local_addresses(() if is_routed_externally else addresses.values())
    remote = set(addresses.values()) - local
    routes = tables.find_routes(copy.sender.lower(), remote) if tables else {}
    groups = defaultdict(list)
    for recipient, address in addresses.items():
        route = routes.get(address, "")
        permission = copy.permission if address in remote else RelayPermission.INSIDE
        if permission is RelayPermission.TLS:
            route = _require_tls(route)
        groups[Target(permission, route)].append(recipient)
    return groups


def find_relay_routes(
    gateway: Gateway, tables: PostfixTables, sender: str, recipients: Iterable[str]
) -> dict[str, str]:
    """The SMTP routes of recipients in `relay_domains`, whose incoming mail only passes through."""
    addresses = {each: each.lower() for each in recipients}
    remote = set(addresses.values()) - gateway.context.find_local_addresses(addresses.values())
    relayed = {each for each in remote if tables.is_relay_domain(get_domain(each))}
    routes = tables.find_routes(sender.lower(), relayed)
    return {
        recipient: route
        for recipient, address in addresses.items()
        if address in relayed and tables.is_smtp_route(route := routes.get(address, ""))
    }


def group_members(tables: PostfixTables, members: Iterable[Member]) -> Groups:
    groups = defaultdict(list)
    for address, delivery, owner in members:
        if delivery is Delivery.NORMAL:
            target = Target(RelayPermission.INSIDE, "", owner)
        elif delivery is Delivery.PROGRAMS:
            target = Target(RelayPermission.MAILBOX, _PROGRAMS_ROUTE, owner)
        elif delivery is Delivery.UNFORWARDED:
            target = Target(RelayPermission.MAILBOX, _UNFORWARDED_ROUTE, owner)
        else:
            has_account = bool(tables.find_unix_recipients([address]))
            target = Target(RelayPermission.MAILBOX, _UNALIASED_ROUTE * has_account, owner)
        groups[target].append(address)
    return groups


def _is_ordinary_incoming(tables: PostfixTables, envelope: Envelope, copy: OutgoingMessage) -> bool:
    """Whether `copy` arrived unprotected for this site, so that any FILTER action may take it."""
    domains = {get_domain(each).lower() for each in copy.recipients}
    return (
        envelope.origin is Origin.INBOUND
        and copy.treatment == "relayed"
        and (copy.is_unopened or not copy.needs_alias_pass)
        and all(tables.is_local_domain(each) or tables.is_relay_domain(each) for each in domains)
    )


def select_route(
    tables: PostfixTables, envelope: Envelope, copy: OutgoingMessage, target: Target
) -> str:
    """The route of a FILTER action, as far as the copy's permission allows."""
    arguments = dict(envelope.actions)
    route = "" if "REDIRECT" in arguments else arguments.get("FILTER", "")
    if not route or (target.route and not target.permission.may_leave):
        return target.route
    if not tables.is_remote_route(route):  # a scanner's output meets policy again if it leaves
        return route
    if target.permission is RelayPermission.TLS:
        return _require_tls(route)
    is_allowed = target.permission.may_leave or _is_ordinary_incoming(tables, envelope, copy)
    return route if is_allowed else ""


def _require_tls(route: str) -> str:
    transport, _, next_hop = route.partition(":")
    if not route or transport in _NON_DELIVERING_TRANSPORTS:
        return route
    return f"{_VERIFIED_TLS_TRANSPORT}:{next_hop}"
