"""The keys that a reply is sealed to."""

import time
from collections.abc import Sequence
from contextlib import suppress

from twinseal.address import get_domain
from twinseal.container.stanzas import Recipient
from twinseal.directory.statements import LookupResponse, generate_nonce
from twinseal.directory.transport import Transport
from twinseal.errors import LookupFailedError
from twinseal.keys.jose import Statement, StatementType
from twinseal.keys.public import Kind, PublicKey
from twinseal_keyserver.directory.holders import HolderTable, is_usable
from twinseal_keyserver.server import KeyServer


def find_reply_keys(
    server: KeyServer, gateway: Transport | None, holder: str, addresses: Sequence[str]
) -> dict[str, list[Recipient]]:
    """By address, leaving out those with no usable key.

    As for any outsider, a group has its gateway's key, so its members are not revealed.
    """
    results = server.lookup.build_lookup_responses(addresses, generate_nonce(), own_only=True)
    opened_at_gateway = _find_end_to_end_refusals(gateway, holder, addresses)
    keys = {}
    for address, result in zip(addresses, results, strict=True):
        if "answer" not in result:
            continue
        answer = Statement.parse(StatementType.ANSWER, result["answer"])
        response = LookupResponse.from_statement(answer, address, time.time())
        if address in opened_at_gateway:
            gateway_key = _find_gateway_key(server, get_domain(address))
            recovery = (response.direct or response).recovery
            response = LookupResponse(address, key=gateway_key, recovery=recovery)
        if response.key:
            keys[address] = response.build_recipients()
    return keys


def _find_end_to_end_refusals(
    gateway: Transport | None, holder: str, addresses: Sequence[str]
) -> set[str]:
    """The addresses whose rule refuses mail that the gateway cannot open.

    If the gateway is down, the MTA queues the reply, and the gateway applies that rule later.
    """
    with suppress(LookupFailedError):
        if gateway:
            query = {"sender": holder, "addresses": addresses, "is_inbound": True}
            results = gateway.post_query("/outcomes", query)["results"]
            pairs = zip(addresses, results, strict=True)
            return {address for address, result in pairs if not result["end_to_end"]}
    return set()


def _find_gateway_key(server: KeyServer, domain: str) -> PublicKey | None:
    with server.database.connect_for_reads() as connection:
        holders = HolderTable(connection)
        holders.load_names([domain])
    row = holders.rows.get((domain, Kind.GATEWAY))
    return PublicKey.parse(row.text) if row and is_usable(row) else None
