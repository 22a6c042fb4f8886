"""Alias expansion for Postfix, which cannot pass mail to a filter after expanding it."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple

from twinseal.address import canonicalize_address, get_domain, strip_subaddress
from twinseal.errors import AddressError, LookupFailedError
from twinseal.keys.public import Kind
from twinseal_gateway.gateway import Gateway
from twinseal_gateway.model import OutgoingMessage
from twinseal_gateway.postfix.aliases import Alias, AliasReader
from twinseal_gateway.postfix.tables import PostfixTables


class Delivery(Enum):
    NORMAL = auto()
    MAILBOX = auto()  # an alias that names itself, which Postfix must not expand again
    UNFORWARDED = auto()  # like MAILBOX, for a user whose .forward file is expanded too
    PROGRAMS = auto()  # only the programs and files of the alias, which have no address


class Member(NamedTuple):
    address: str
    delivery: Delivery = Delivery.NORMAL
    owner: str = ""  # the envelope sender, from an owner-ALIAS entry


def expand_aliases(
    gateway: Gateway, tables: PostfixTables, copy: OutgoingMessage
) -> dict[str, list[Member]]:
    """Map recipients to their members, if one of those has a key or may have obligations."""
    addresses = _canonicalize_addresses(copy.recipients)
    graph = _AliasGraph(tables, addresses.values(), gateway.context.keys.get_keyrings())
    selected = _find_key_holders(gateway, graph.members, is_unopened=copy.is_unopened)
    selected.update(addresses[each] for each in copy.key_holders)
    if copy.has_obligations:
        selected.update(graph.list_own_mailboxes())
    expansions = {
        each: graph.expand_address(address, selected, has_key=each in copy.key_holders)
        for each, address in addresses.items()
    }
    return {recipient: members for recipient, members in expansions.items() if members}


def find_self_aliases(
    gateway: Gateway, tables: PostfixTables, recipients: Iterable[str]
) -> frozenset[str]:
    """The value of `Envelope.self_aliases`."""
    own_domains = gateway.context.keys.get_keyrings()
    addresses = {
        recipient: address
        for recipient, address in _canonicalize_addresses(recipients).items()
        if get_domain(address) in own_domains
    }
    graph = _AliasGraph(tables, addresses.values(), own_domains)
    return frozenset(each for each, address in addresses.items() if graph.is_self_alias(address))


def _canonicalize_addresses(recipients: Iterable[str]) -> dict[str, str]:
    addresses = {}
    for recipient in recipients:
        with suppress(AddressError):
            addresses[recipient] = canonicalize_address(recipient)
    return addresses


def _find_key_holders(gateway: Gateway, members: set[str], *, is_unopened: bool) -> set[str]:
    keys, methods = gateway.context.keys, gateway.context.methods
    candidates = [each for each in members if get_domain(each) in keys.get_keyrings()]
    if is_unopened:
        return {each for each in candidates if any(m.has_decryption_key(each) for m in methods)}
    index = gateway.context.accounts.index
    # A leaver has no key any more, but the gateway must still forward or withhold their copy.
    key_holders = {each for each in candidates if index and index.has_left(each)}
    for address, answer in keys.find_keys(candidates).items():
        if isinstance(answer, LookupFailedError):
            raise answer
        if answer.holder is Kind.PERSON:
            key_holders.add(address)
    return key_holders


class _AliasGraph:
    """All aliases that are reachable from `addresses`."""

    def __init__(
        self, tables: PostfixTables, addresses: Iterable[str], own_domains: Collection[str]
    ) -> None:
        self._tables = tables
        self._reader = AliasReader(tables)
        self._account_domain = next(filter(tables.has_unix_accounts, own_domains), None)
        self._own_domains = own_domains
        self._aliases: dict[str, Alias] = {}
        self._forwarding_addresses: set[str] = set()
        self.members: set[str] = set()
        recipients = set(addresses)
        visited, pending = set[str](), recipients
        while pending:
            visited |= pending
            virtual, local = (
                self._reader.find_virtual_aliases(pending),
                self._reader.find_local_aliases(pending),
            )
            for address in pending:
                alias = _merge_aliases(address, virtual.get(address), local.get(address))
                members = [
                    self._get_key_address(each, is_recipient=each == address and each in recipients)
                    for each in alias.addresses
                ]
                self._aliases[address] = alias._replace(addresses=members)
            self._add_forwards(each for each in pending if each in self._aliases[each].addresses)
            for address in pending:
                self.members.update(set(self._aliases[address].addresses) - {address})
            pending = self.members - visited

    def list_own_mailboxes(self) -> list[str]:
        return [
            each
            for each in self.members
            if get_domain(each) in self._own_domains and each in self._aliases[each].addresses
        ]

    def is_self_alias(self, address: str) -> bool:
        """Not with an external member or a program, which keep getting the owner's sealed copy."""
        alias = self._aliases[address]
        return (
            len(alias.addresses) > 1
            and not {address, strip_subaddress(address)}.isdisjoint(alias.addresses)
            and not alias.has_program_or_file
            and all(
                domain in self._own_domains or self._tables.is_local_domain(domain)
                for domain in map(get_domain, alias.addresses)
            )
        )

    def expand_address(self, address: str, selected: set[str], *, has_key: bool) -> list[Member]:
        """Expand `address` only as far as needed to reach each `selected` member; empty if none."""
        expansion = self._expand_members(address, selected, frozenset(), "")
        members = list({member[:2]: member for member in expansion}.values())
        return members if has_key or members != [Member(address)] else []

    def _add_forwards(self, mailboxes: Iterable[str]) -> None:
        """local(8) reads a `.forward` file where it would otherwise deliver to the mailbox."""
        for address, forward in self._reader.find_forwards(mailboxes).items():
            alias = self._aliases[address]
            members = [each for each in alias.addresses if each != address]
            members += (self._get_key_address(m, is_recipient=False) for m in forward.addresses)
            has_program_or_file = alias.has_program_or_file or forward.has_program_or_file
            self._aliases[address] = Alias(members, has_program_or_file)
            self._forwarding_addresses.add(address)

    def _expand_members(
        self, address: str, selected: set[str], ancestors: frozenset[str], owner: str
    ) -> Iterator[Member]:
        if address in ancestors:
            has_forward = address in self._forwarding_addresses
            yield Member(address, Delivery.UNFORWARDED if has_forward else Delivery.MAILBOX, owner)
        elif not self._needs_expansion(address, selected, is_member=bool(ancestors)):
            yield Member(address, Delivery.NORMAL, owner)
        else:
            alias = self._aliases[address]
            if alias.has_program_or_file:
                yield Member(address, Delivery.PROGRAMS, owner)
            if self._reader.find_local_aliases([f"owner-{address}"]):
                owner = f"owner-{address}"
            for member in alias.addresses:
                yield from self._expand_members(member, selected, ancestors | {address}, owner)

    def _needs_expansion(self, address: str, selected: set[str], *, is_member: bool) -> bool:
        if address in selected and self.is_self_alias(address):
            return True
        if address in selected and is_member:
            return False
        return bool(selected & self._find_descendants(address))

    def _find_descendants(self, address: str) -> set[str]:
        visited, pending = {address}, [address]
        while pending:
            members = set(self._aliases[pending.pop()].addresses) - visited
            visited |= members
            pending += members
        return visited - {address}

    def _get_key_address(self, address: str, *, is_recipient: bool) -> str:
        """Map bob@localhost to bob@example.org: the same Unix account, which has the key.

        In an own domain only a recipient is mapped, as the gateway has found no key for that one.
        """
        local_part, domain = address.rpartition("@")[0], get_domain(address)
        may_have_key = domain in self._own_domains and not is_recipient
        if self._account_domain and not may_have_key and self._tables.has_unix_accounts(domain):
            synonym = f"{local_part}@{self._account_domain}"
            if synonym != address and not self._reader.find_virtual_aliases([address, synonym]):
                return synonym
        return address


def _merge_aliases(address: str, virtual: Alias | None, local: Alias | None) -> Alias:
    """local(8) receives `address` only if virtual aliasing keeps it."""
    virtual = virtual or Alias([address])
    if not (local and address in virtual.addresses):
        return virtual
    others = [member for member in virtual.addresses if member != address]
    return local._replace(addresses=[*others, *local.addresses])
