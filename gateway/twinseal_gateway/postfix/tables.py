"""Postfix's settings, lookup tables and routes, read with its postconf and postmap programs."""

import operator
import re
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import IO

from twinseal.address import get_domain
from twinseal_gateway.postfix.programs import (
    read_list_file,
    run_program,
    search_table_sources,
    split_list,
)

_SNAPSHOT_SECONDS = 2
# Postfix asks these tables for whole addresses only.
_PATTERN_TABLE_TYPES = ("regexp:", "pcre:", "cidr:", "tcp:", "socketmap:")
_LOOPBACK_ROUTE = re.compile(r"(?i)[^:]*:\[?(?:127\.[\d.]+|(?:ipv6:)?::1|localhost)(?:[]:]|$)")
_PARAMETERS = (
    *("myorigin", "mynetworks", "recipient_delimiter", "relayhost"),
    *("mydestination", "virtual_alias_domains", "virtual_mailbox_domains"),
    *("virtual_alias_maps", "alias_maps", "transport_maps"),
    *("canonical_maps", "recipient_canonical_maps", "relay_domains"),
    *("sender_dependent_default_transport_maps", "sender_dependent_relayhost_maps"),
    *("parent_domain_matches_subdomains", "mailbox_transport", "mailbox_transport_maps"),
    *("fallback_transport", "fallback_transport_maps", "address_verify_transport_maps"),
    *("default_transport", "relay_transport", "local_transport"),
    *("header_checks", "mime_header_checks", "nested_header_checks", "body_checks"),
)


class PostfixConfiguration:
    """Safe to share between threads."""

    def __init__(self, postconf: Path, forward_socket: Path | None) -> None:
        self._create_tables = partial(PostfixTables, postconf, forward_socket)
        self._tables = self._create_tables()

    def get_tables(self) -> PostfixTables:
        """A snapshot that is at most `_SNAPSHOT_SECONDS` old, so edits need no reload."""
        if time.monotonic() - self._tables.created_at > _SNAPSHOT_SECONDS:
            self._tables = self._create_tables()
        return self._tables


class PostfixTables:
    """Caches table entries. An unreadable table raises `PostfixTableError`."""

    def __init__(self, postconf: Path, forward_socket: Path | None) -> None:
        self.created_at = time.monotonic()
        self._postconf = postconf
        self._postmap = str(postconf.with_name("postmap"))
        self.forward_socket = forward_socket
        self._values: dict[tuple[str, str], str | None] = {}

    @property
    def origin_domain(self) -> str:
        return self._parameters["myorigin"]

    def is_local_domain(self, domain: str) -> bool:
        lists = ("mydestination", "virtual_mailbox_domains", "virtual_alias_domains")
        return any(self._is_listed(domain, self._parameters[name]) for name in lists)

    def has_unix_accounts(self, domain: str) -> bool:
        """Whether local(8) delivers for `domain`, unless a transport setting says otherwise."""
        return self._is_listed(domain, self._parameters["mydestination"])

    def is_relay_domain(self, domain: str) -> bool:
        names = [domain, *self.get_parent_keys(domain, "relay_domains")]
        return any(self._is_listed(name, self._parameters["relay_domains"]) for name in names)

    def is_smtp_route(self, route: str) -> bool:
        """Whether TRANSPORT:NEXTHOP uses smtp(8). An empty transport is that of remote mail."""
        transport = route.partition(":")[0]
        return not transport or self._service_commands.get(transport) == "smtp"

    def is_remote_route(self, route: str) -> bool:
        """Whether TRANSPORT:NEXTHOP leads off this host, unlike that of a local scanner."""
        return self.is_smtp_route(route) and not _LOOPBACK_ROUTE.match(route)

    def find_unix_recipients(self, addresses: Iterable[str]) -> set[str]:
        """Those that local(8) gets. Any other transport ignores `alias_maps`."""
        candidates = [each for each in addresses if self.has_unix_accounts(get_domain(each))]
        entries = self.find_transport_entries(candidates)
        default = self._parameters["local_transport"].partition(":")[0]
        return {
            each
            for each in candidates
            if self._service_commands.get(entries.get(each, "").partition(":")[0] or default)
            == "local"
        }

    def is_in_networks(self, address: str, networks: str | None) -> bool:
        """`networks` has the syntax of `mynetworks`, which is its default."""
        networks = self._parameters["mynetworks"] if networks is None else networks
        return self._is_listed(address, networks, _is_in_network)

    def search_table(self, table: str, keys: Sequence[str]) -> str | None:
        """The value of the first of `keys` that `table` has."""
        keys = keys[:1] if table.startswith(_PATTERN_TABLE_TYPES) else keys
        self._load_values(table, keys)
        return next(filter(None, (self._values[table, key] for key in keys)), None)

    def search_sources(self, parameter: str, pattern: re.Pattern[str]) -> bool:
        return search_table_sources(self._parameters[parameter], pattern)

    def list_tables(self, parameter: str) -> list[str]:
        return split_list(self._parameters[parameter])

    def query_with_message(self, table: str, flags: str, message: IO[bytes]) -> str:
        """For each field or line of `message` that `table` has: the key, a tab and the result."""
        message.seek(0)
        return run_program([self._postmap, flags, "-q", "-", table], stdin=message)

    def find_routes(self, sender: str, addresses: Collection[str]) -> dict[str, str]:
        """TRANSPORT:NEXTHOP for remote addresses, unless that is the plain `smtp:$relayhost`."""
        entries, routes = self.find_transport_entries(addresses), {}
        for address in addresses:
            default = self.find_default_route(sender, get_domain(address))
            route = _override_route(default, entries.get(address, ""))
            if route != f"smtp:{self._parameters['relayhost']}":
                routes[address] = route
        return routes

    def find_transport_entries(
        self, addresses: Iterable[str], parameter: str = "transport_maps"
    ) -> dict[str, str]:
        """The entries of the tables in `parameter`, in the search order of transport(5)."""
        keys = {}
        for address in addresses:
            domain = get_domain(address)
            parents = self.get_parent_keys(domain, "transport_maps")
            keys[address] = [address, self.strip_extension(address), domain, *parents, "*"]
        return self.search_tables(parameter, keys)

    def find_default_route(self, sender: str, domain: str) -> str:
        """TRANSPORT:NEXTHOP of a remote `domain` that has no entry in `transport_maps`."""
        keys = [sender, self.strip_extension(sender), f"@{get_domain(sender)}"]
        route, relay_host = (
            self.search_tables(f"sender_dependent_{name}_maps", {"": keys if sender else ["<>"]})
            .get("", "")
            .removeprefix("DUNNO")
            for name in ("default_transport", "relayhost")
        )
        if self.is_relay_domain(domain):
            route = self._parameters["relay_transport"]
        transport, _, next_hop = (route or self._parameters["default_transport"]).partition(":")
        if transport == "twinseal":  # a main.cf that names the gateway itself would loop
            transport, next_hop = "smtp", ""
        return f"{transport or 'smtp'}:{next_hop or relay_host or self._parameters['relayhost']}"

    @cached_property
    def explicit_parameters(self) -> dict[str, str]:
        """Those that main.cf sets, and master.cf's as SERVICE/TYPE/PARAMETER."""
        output = "".join(run_program([self._postconf, flags]) for flags in ("-xn", "-xP"))
        return dict(re.findall(r"(?m)^(\S+) = ?(.*)", output))

    @cached_property
    def _parameters(self) -> dict[str, str]:
        values = _split_lines(run_program([self._postconf, "-hx", *_PARAMETERS]))
        parameters = dict(zip(_PARAMETERS, values, strict=True))
        if parameters["myorigin"].startswith("/"):  # Debian's /etc/mailname
            parameters["myorigin"] = read_list_file(parameters["myorigin"]).strip()
        return parameters

    @cached_property
    def _service_commands(self) -> dict[str, str]:
        services = map(str.split, _split_lines(run_program([self._postconf, "-M"])))
        return {fields[0]: fields[7] for fields in services if fields[1] == "unix"}

    @cached_property
    def luser_relay(self) -> str:
        """Unexpanded, as its $names stand for parts of the address. Other transports precede it."""
        names = (f"{a}_transport{b}" for a in ("mailbox", "fallback") for b in ("", "_maps"))
        if any(self._parameters[name] for name in names):
            return ""
        return run_program([self._postconf, "-h", "luser_relay"]).strip()

    def get_parent_keys(self, domain: str, parameter: str) -> list[str]:
        is_bare = parameter in split_list(self._parameters["parent_domain_matches_subdomains"])
        return [domain[dot.start() + is_bare :] for dot in re.finditer(r"\.", domain)]

    def strip_extension(self, address: str) -> str:
        local_part = get_local_part(address)
        for delimiter in self._parameters["recipient_delimiter"]:
            local_part = local_part.partition(delimiter)[0] or local_part
        return f"{local_part}@{get_domain(address)}"

    def _is_listed(
        self, key: str, items: str, matches: Callable[[str, str], bool] = operator.eq
    ) -> bool:
        """The first item that matches decides: a literal, a /file or a type:table."""
        for item in split_list(items):
            pattern = item.lstrip("!")
            if pattern.startswith("/"):
                is_match = self._is_listed(key, read_list_file(pattern), matches)
            elif re.match(r"\w+:", pattern):
                self._load_values(pattern, [key])
                is_match = self._values[pattern, key] is not None
            else:
                is_match = matches(key, pattern.lower())
            if is_match:
                return not item.startswith("!")
        return False

    def search_tables(self, parameter: str, keys: dict[str, list[str]]) -> dict[str, str]:
        """For each name in `keys`, the value of its first key that any table has."""
        tables = self.list_tables(parameter)
        queries = {
            name: [
                (table, key)
                for key in candidates
                for table in tables
                if key in (candidates[0], "*") or not table.startswith(_PATTERN_TABLE_TYPES)
            ]
            for name, candidates in keys.items()
        }
        for table in tables:
            pairs = (pair for pairs in queries.values() for pair in pairs)
            self._load_values(table, (key for each, key in pairs if each == table))
        return {
            name: value
            for name, pairs in queries.items()
            if (value := next(filter(None, map(self._values.get, pairs)), None))
        }

    def _load_values(self, table: str, keys: Iterable[str]) -> None:
        if missing := {key for key in keys if (table, key) not in self._values}:
            # Only Postfix's own account can reach proxymap(8).
            command = [self._postmap, "-q", "-", table.removeprefix("proxy:")]
            lines = _split_lines(run_program(command, "".join(f"{key}\n" for key in missing)))
            found = dict(line.split("\t", 1) for line in lines if "\t" in line)
            self._values |= {(table, key): found.get(key) for key in missing}


def _split_lines(output: str) -> list[str]:
    """`str.splitlines` also splits at U+2028 and others, which an SMTPUTF8 address may contain."""
    return output.split("\n")[:-1]


def _override_route(route: str, entry: str) -> str:
    """Apply an entry of `transport_maps`, as in transport(5), "RESULT FORMAT"."""
    transport, _, next_hop = entry.partition(":")
    if transport:
        return f"{transport}:{next_hop}"
    return f"{route.partition(':')[0]}:{next_hop}" if next_hop else route


def _is_in_network(address: str, network: str) -> bool:
    with suppress(ValueError):
        return ip_address(address) in ip_network(re.sub(r"[][]", "", network), strict=False)
    return False


def get_local_part(address: str) -> str:
    return address.rpartition("@")[0]
