"""The transport table of Postfix's queue manager, served as in socketmap_table(5).

An entry of `transport_maps` overrides `default_transport`, so bounces and `.forward` files would
bypass the gateway. This table has the site's entries, except those that send mail off the site.
"""

import asyncio
from contextlib import closing, suppress
from functools import partial

from twinseal.address import canonicalize_address, get_domain
from twinseal.errors import AddressError
from twinseal_gateway.context import GatewayContext
from twinseal_gateway.errors import get_error_reply
from twinseal_milter.dispatcher import Dispatcher


async def serve_lookups(
    dispatcher: Dispatcher, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Each request and each response is a netstring: LENGTH:TEXT, with a trailing comma.

    A request's text is the name of a Postfix parameter, a space and an address.
    """
    malformed = (ValueError, asyncio.LimitOverrunError)  # Postfix defers if the connection closes
    with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError, *malformed):
        while True:
            length = int((await reader.readuntil(b":"))[:-1])
            request = (await reader.readexactly(length + 1))[:-1].decode(errors="replace")
            parameter, address = request.split(" ", 1)
            look_up = partial(_build_response, dispatcher.gateway.context, parameter, address)
            response = (await dispatcher.run_check(look_up)).encode()
            writer.write(b"%d:%s," % (len(response), response))


def _build_response(context: GatewayContext, parameter: str, address: str) -> str:
    if "@" not in address:  # the wildcard entry, which each address's own look-up covers
        return "NOTFOUND "
    if not context.postfix:
        return "TEMP the gateway cannot find postconf; set milter.postconf"
    domain = get_domain(address).lower()
    with suppress(AddressError):
        domain = get_domain(canonicalize_address(address))
    try:
        tables = context.postfix.get_tables()
        entry = tables.find_transport_entries([address.lower()], parameter).get(address.lower())
        is_local = context.is_local_domain(domain)
        if is_local and not entry and not tables.is_local_domain(domain):
            # The site's own domain, whose mailboxes are on another host.
            entry = tables.find_default_route("", domain) * tables.is_relay_domain(domain)
        is_probe = parameter == "address_verify_transport_maps"  # it sends no message
        if entry and (is_local or is_probe or not tables.is_smtp_route(entry)):
            return f"OK {entry}"
    except Exception as error:
        return f"TEMP {get_error_reply(error).reason}"
    return "NOTFOUND "
