"""Throughput of the load tester's sender over TLS on the testbed's link, to an SMTP sink."""

import ssl
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial

from twinseal.config import Endpoint
from twinseal.io.output import write_file
from twinseal_deploy.tls.certificates import make_authority, make_server_certificate
from twinseal_loadtest.bench.harness.results import (
    Measurement,
    SuiteOptions,
    create_lower_bound,
    time_call,
)
from twinseal_loadtest.bench.harness.sink import start_sink
from twinseal_loadtest.bench.peers.contenders import AUTHOR, ensure_key_file
from twinseal_loadtest.load.messages import generate_message
from twinseal_loadtest.load.sender import HeadlessSender
from twinseal_loadtest.load.target import Target
from twinseal_loadtest.load.tracking_id import ReadMode, TrackingId
from twinseal_loadtest.testbed.network import NoNamespacesError, create_network, enter_namespace
from twinseal_sandbox.samples import MB

_NAME = "sender on 1 Gbit/s, 500 MB"
# Ethernet, IP and TCP headers leave 956 Mbit/s of the link.
_THROUGHPUT_TARGET = create_lower_bound(900)


def measure_sender(options: SuiteOptions) -> Iterator[Measurement]:
    with ExitStack() as stack:
        try:
            server, client = stack.enter_context(create_network(["server", "sender"])).values()
        except NoNamespacesError as error:
            yield Measurement(_NAME, None, "Mbit/s", note=str(error))
            return
        authority, endpoint = make_authority([server.address]), Endpoint(server.address, 587)
        certificate, pem = (
            make_server_certificate(authority, server.address),
            options.directory / "sink.pem",
        )
        write_file(pem, certificate.key_pem + certificate.certificate_pem, mode=0o600)
        write_file(ca := options.directory / "sink-ca.crt", authority.certificate_pem)
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(pem)
        with enter_namespace(server.namespace):
            stack.enter_context(start_sink(endpoint, b"From: ", tls))
        accounts = [
            {"address": AUTHOR, "password": "any", "key": ensure_key_file(options.directory)}
        ]
        target = Target.model_validate(
            {"submission": endpoint, "imap": endpoint, "sender": accounts, "recipient": accounts}
            | {"keyserver": {"url": "https://unused.test", "fingerprint": "0" * 64, "ca_file": ca}}
        )
        message, tracking_id = (
            generate_message(options.scale_size(500 * MB), 0),
            TrackingId("0", 0, ReadMode.WARM),
        )
        with (
            enter_namespace(client.namespace),
            closing(HeadlessSender(target, seal_at_client=False)) as sender,
        ):
            send = partial(sender.send_message, target.senders[0], [AUTHOR], message, tracking_id)
            wire_bytes = send().wire_bytes
            seconds = [time_call(send) for _ in range(min(options.runs, 2))]
    rate = wire_bytes * 8 / min(seconds) / 1e6
    yield Measurement(_NAME, rate, "Mbit/s", _THROUGHPUT_TARGET, {"Twinseal": seconds})
