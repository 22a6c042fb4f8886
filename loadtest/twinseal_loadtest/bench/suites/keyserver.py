"""Look-ups over HTTPS, one address each, from a load generator on the same cores."""

import asyncio
import hashlib
import json
import random
import ssl
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import uvloop

from twinseal.directory.client import DirectoryClient
from twinseal.directory.settings import AdminSettings
from twinseal.directory.statements import Delivery, KeyStatus, LookupResponse, generate_nonce
from twinseal.keys.jose import Statement, StatementType
from twinseal.keys.public import Kind
from twinseal.keys.secret import SecretKey
from twinseal_deploy.site.init import create_site
from twinseal_deploy.site.model import Site
from twinseal_gateway.keys.resolver import KeyResolver
from twinseal_keyserver.server import KeyServer
from twinseal_keyserver.settings import KeyServerSettings
from twinseal_keyserver.storage import schema
from twinseal_loadtest.bench.harness.results import (
    Measurement,
    SuiteOptions,
    create_lower_bound,
    create_upper_bound,
    time_call,
)
from twinseal_milter.settings import ServiceSettings
from twinseal_sandbox.errors import SandboxError
from twinseal_sandbox.programs import allocate_endpoint, create_site_daemon

_CONNECTIONS = 16
_REQUESTS = 8000
_CACHED_LOOKUP_COUNT = 10_000


class _LoadResult(NamedTuple):
    per_second: float
    p99_seconds: float


def measure_lookups(options: SuiteOptions) -> Iterator[Measurement]:
    counts = (options.scale_size(100_000), options.scale_size(1000))
    with ExitStack() as stack:
        sites = {
            n: stack.enter_context(_start_server(n, options.directory / f"keys-{n}"))
            for n in counts
        }
        loads: dict[int, list[_LoadResult]] = {count: [] for count in counts}
        for _ in range(options.runs):
            for count, site in sites.items():
                loads[count].append(
                    uvloop.run(generate_lookup_load(site, count, options.scale_size(_REQUESTS)))
                )
        large_result, small_result = (max(loads[count]) for count in counts)
        yield Measurement(
            "look-ups, 100,000 keys", large_result.per_second, "a second", create_lower_bound(2000)
        )
        yield Measurement(
            "look-ups, p99 in that run",
            large_result.p99_seconds * 1000,
            "ms",
            create_upper_bound(25),
        )
        ratio = large_result.per_second / small_result.per_second
        yield Measurement(
            "look-ups, against 1,000 keys", ratio, "x the rate", create_lower_bound(0.8)
        )

        keys = KeyResolver(ServiceSettings.load(sites[counts[0]].directory / "gateway.toml"))
        keys.find_keys([_build_address(0)])
        seconds = time_call(
            lambda: [keys.find_keys([_build_address(0)]) for _ in range(_CACHED_LOOKUP_COUNT)]
        )
        milliseconds = seconds / _CACHED_LOOKUP_COUNT * 1000
        yield Measurement(
            "cached look-up in the gateway", milliseconds, "ms", create_upper_bound(0.1)
        )


def _build_address(number: int) -> str:
    return f"user{number}@a.test"


@contextmanager
def _start_server(count: int, directory: Path) -> Iterator[Site]:
    endpoint, metrics = allocate_endpoint(), allocate_endpoint()
    site = Site(
        directory,
        "a.test",
        "localhost",
        keyserver=endpoint,
        keyserver_metrics=metrics,
        workers=None,
    )
    create_site(site, None)
    config = directory / "keyserver.toml"  # the rate limiter runs but never rejects
    config.write_text(f"lookups_per_client_hour = {10**9}\n{config.read_text()}")
    _insert_keys(KeyServer(KeyServerSettings.load(config)), count)
    daemon = create_site_daemon("keyserver", site, site.keyserver)
    daemon.start()
    try:
        last = _build_address(count - 1)
        response = DirectoryClient(
            AdminSettings.load(directory / "admin.toml").load_pin()
        ).look_up_addresses([last])[last]
        if not (isinstance(response, LookupResponse) and response.holder is Kind.PERSON):
            raise SandboxError(f"the key server returned no personal key for {last}")
        yield site
    finally:
        daemon.stop()


def _insert_keys(server: KeyServer, count: int) -> None:
    """Insert `count` valid full-size keys. They share JWKs, as generating them takes hours."""
    template_key = SecretKey.generate(_build_address(0))
    claims = Statement.parse(StatementType.KEY, template_key.public.token).claims
    with server.database.begin_write("benchmark") as transaction:
        certificate = (
            server.registry.authority.get_keys(transaction.connection)
            .certify_key(template_key.public)
            .certificate
        )
        for start in range(0, count, 1000):
            keys: list[dict[str, Any]] = []
            for name in map(_build_address, range(start, min(start + 1000, count))):
                token = template_key.sign_statement(StatementType.KEY, claims | {"name": name})
                fingerprint = hashlib.sha256(
                    Statement.parse(StatementType.KEY, token).payload
                ).hexdigest()
                names = {"fingerprint": fingerprint, "name": name, "kind": Kind.PERSON}
                keys.append(names | {"text": f"{token}~{certificate}"})
            new_keys = schema.keys.insert().values(
                status=KeyStatus.CURRENT, published=transaction.now
            )
            transaction.connection.execute(new_keys, keys)
            transaction.connection.execute(
                schema.holders.insert().values(delivery=Delivery.END_TO_END), keys
            )
    server.database.engine.dispose()


async def generate_lookup_load(site: Site, count: int, requests: int) -> _LoadResult:
    """Closed-loop load: each connection looks up random addresses back to back."""
    tls = ssl.create_default_context(cafile=site.directory / "ca.crt")
    streams = [await asyncio.open_connection(*site.keyserver, ssl=tls) for _ in range(_CONNECTIONS)]
    latencies: list[float] = []

    async def send_lookups(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        for _ in range(requests // _CONNECTIONS):
            body = json.dumps(
                {"nonce": generate_nonce(), "addresses": [_build_address(random.randrange(count))]}
            )
            start = time.perf_counter()
            writer.write(
                f"POST /v1/lookup HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
                f"Content-Type: application/json\r\n\r\n{body}".encode()
            )
            header = await reader.readuntil(b"\r\n\r\n")
            reply = await reader.readexactly(int(header.split(b"content-length:")[1].split()[0]))
            latencies.append(time.perf_counter() - start)
            if b'"answer"' not in reply:
                raise SandboxError(f"a look-up failed: {reply[:200]!r}")
        writer.close()

    start = time.perf_counter()
    await asyncio.gather(*(send_lookups(*stream) for stream in streams))
    seconds = time.perf_counter() - start
    return _LoadResult(len(latencies) / seconds, statistics.quantiles(latencies, n=100)[-1])
