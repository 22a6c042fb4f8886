"""One level of Postfix's aliases: virtual and canonical maps, alias maps and `.forward` files."""

import pwd
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from string import Template
from typing import NamedTuple

from twinseal.address import get_domain
from twinseal_gateway.postfix.programs import query_forward_files, read_list_file
from twinseal_gateway.postfix.tables import PostfixTables, get_local_part

_MAX_INCLUDE_DEPTH = 10
# A missing closing delimiter extends a token to the line's end. Backtracking would be quadratic.
_ALIAS_MEMBER = re.compile(r'(?:"(?:[^"\\\n]|\\.)*+"?|\([^()]*\)|[^,\n"(])+')


class Alias(NamedTuple):
    addresses: Sequence[str]
    has_program_or_file: bool = False


class AliasReader:
    """Reads `.forward` files anew each time, whereas `tables` caches its entries."""

    def __init__(self, tables: PostfixTables) -> None:
        self._tables = tables

    def find_virtual_aliases(self, addresses: Iterable[str]) -> dict[str, Alias]:
        """One level of canonical(5) or else of virtual(5), which share their search order."""
        keys = {address: self._get_virtual_keys(address) for address in addresses}
        aliases: dict[str, Alias] = {}
        for parameter in ("virtual_alias_maps", "canonical_maps", "recipient_canonical_maps"):
            for address, value in self._tables.search_tables(parameter, keys).items():
                if (alias := self._parse_alias(value, address)).addresses != [address]:
                    aliases[address] = alias
                else:
                    aliases.setdefault(address, alias)
        return aliases

    def find_local_aliases(self, addresses: Iterable[str]) -> dict[str, Alias]:
        """One level of `alias_maps`, as in aliases(5), or else `luser_relay`."""
        keys = {
            address: [
                get_local_part(each) for each in (address, self._tables.strip_extension(address))
            ]
            for address in self._tables.find_unix_recipients(addresses)
        }
        values = self._tables.search_tables("alias_maps", keys)
        return {
            address: self._parse_alias(value, address)
            for address in keys
            if (value := values.get(address) or self._expand_luser_relay(address))
        }

    def find_forwards(self, addresses: Iterable[str]) -> dict[str, Alias]:
        """The `.forward` files that name another address. A file's own user is its key there."""
        if not (
            self._tables.forward_socket
            and (recipients := self._tables.find_unix_recipients(addresses))
        ):
            return {}
        forwards = {}
        for address, text in query_forward_files(self._tables.forward_socket, recipients).items():
            alias = self._parse_alias(text, address, depth=_MAX_INCLUDE_DEPTH)
            members = [address if self._is_same_user(m, address) else m for m in alias.addresses]
            if any(each != address for each in members):
                forwards[address] = alias._replace(addresses=members)
        return forwards

    def _expand_luser_relay(self, address: str) -> str:
        """The catch-all address for a user with no Unix account. Empty if there is none."""
        user, local_part = (
            get_local_part(self._tables.strip_extension(address)),
            get_local_part(address),
        )
        with suppress(KeyError):
            pwd.getpwnam(user)
            return ""
        target = Template(self._tables.luser_relay).safe_substitute(
            user=user,
            local=local_part,
            extension=local_part[len(user) + 1 :],
            domain=get_domain(address),
            recipient=address,
        )
        return "" if "$" in target else target  # Postfix expands any other $name itself

    def _get_virtual_keys(self, address: str) -> list[str]:
        domain, keys = get_domain(address), [address, self._tables.strip_extension(address)]
        if domain == self._tables.origin_domain.lower() or self._tables.has_unix_accounts(domain):
            keys += [get_local_part(key) for key in keys]
        return [*keys, f"@{domain}"]

    def _is_same_user(self, member: str, address: str) -> bool:
        users = {get_local_part(self._tables.strip_extension(each)) for each in (member, address)}
        return len(users) == 1 and self._tables.has_unix_accounts(get_domain(member))

    def _parse_alias(self, value: str, address: str, depth: int = 0) -> Alias:
        addresses, has_program_or_file = list[str](), False
        for item in _ALIAS_MEMBER.findall(value):
            member = item.strip().removeprefix('"').removesuffix('"')
            if member.lower().startswith(":include:") and depth < _MAX_INCLUDE_DEPTH:
                included = self._read_include_file(
                    member[len(":include:") :].strip(), address, depth
                )
                addresses += included.addresses
                has_program_or_file |= included.has_program_or_file
            elif member.startswith(("|", "/")):
                has_program_or_file = True
            else:
                words = re.findall("<([^>]*)", item) or re.sub(r"\([^)]*\)?", " ", item).split()
                addresses += [self._qualify_address(word.lstrip("\\"), address) for word in words]
        return Alias(addresses, has_program_or_file)

    def _read_include_file(self, path: str, address: str, depth: int) -> Alias:
        with suppress(PermissionError):
            try:
                Path(path).stat()
            except FileNotFoundError:
                return Alias([], has_program_or_file=True)  # Postfix reports it
        return self._parse_alias(read_list_file(path), address, depth + 1)

    def _qualify_address(self, member: str, alias: str) -> str:
        if member.startswith("@"):
            return get_local_part(alias) + member.lower()
        return (member if "@" in member else f"{member}@{self._tables.origin_domain}").lower()


def check_tables_readable(tables: PostfixTables, address: str) -> None:
    """Query every table once, with a local `address`."""
    tables.is_local_domain("outside.invalid")
    AliasReader(tables).find_virtual_aliases([address])
    tables.search_tables("alias_maps", {address: [get_local_part(address)]})
    tables.find_routes(address, [address])
    if tables.forward_socket:
        query_forward_files(tables.forward_socket, [])
