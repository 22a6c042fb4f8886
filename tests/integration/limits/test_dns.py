import pytest

from twinseal.errors import LookupFailedError
from twinseal_gateway.dns import DnsResolver
from twinseal_sandbox.programs import allocate_endpoint
from twinseal_sandbox.servers.nameserver import NameServer


def test_failed_aaaa_query_fails_lookup_only_without_a_record():
    server = NameServer(allocate_endpoint())
    server.records |= {("ipv4.test", "A"): "127.0.0.1", ("ipv4.test", "AAAA"): None}
    server.records["unknown.test", "AAAA"] = None
    try:
        assert DnsResolver(server.endpoint).resolve_addresses("ipv4.test") == ["127.0.0.1"]
        with pytest.raises(LookupFailedError):
            DnsResolver(server.endpoint).resolve_addresses("unknown.test")
    finally:
        server.stop()
