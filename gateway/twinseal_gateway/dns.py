"""DNS queries that distinguish a missing record from a failed look-up."""

from functools import cached_property
from typing import Any

import dns.exception
import dns.name
import dns.resolver

from twinseal.config import Endpoint
from twinseal.errors import LookupFailedError

_TIMEOUT_SECONDS = 4
_NO_RECORD = (
    dns.resolver.NXDOMAIN,
    dns.resolver.NoAnswer,
    dns.exception.SyntaxError,
    dns.name.NameTooLong,
)


class DnsResolver:
    def __init__(self, nameserver: Endpoint | None) -> None:
        self._nameserver = nameserver

    def resolve_txt(self, name: str) -> list[bytes]:
        return [b"".join(record.strings) for record in self._resolve_records(name, "TXT")]

    def resolve_mx(self, domain: str) -> list[str]:
        return [str(record.exchange).rstrip(".") for record in self._resolve_records(domain, "MX")]

    def resolve_addresses(self, name: str) -> list[str]:
        """Some name servers fail only for one type (RFC 4074), so the other's records suffice."""
        addresses, failure = [], None
        for record_type in ("A", "AAAA"):
            try:
                addresses += [record.address for record in self._resolve_records(name, record_type)]
            except LookupFailedError as error:
                failure = error
        if failure and not addresses:
            raise failure
        return addresses

    def _resolve_records(self, name: str, record_type: str) -> list[Any]:
        try:
            return list(
                self._resolver.resolve(name, record_type, lifetime=_TIMEOUT_SECONDS, search=False)
            )
        except _NO_RECORD:
            return []
        except dns.exception.DNSException as error:
            raise LookupFailedError(f"DNS failed for {name!r}: {type(error).__name__}") from None

    @cached_property
    def _resolver(self) -> dns.resolver.Resolver:
        resolver = dns.resolver.Resolver(configure=self._nameserver is None)
        if self._nameserver:
            resolver.port, resolver.nameservers = self._nameserver.port, [self._nameserver.host]
        resolver.cache = dns.resolver.LRUCache(2000)
        return resolver
