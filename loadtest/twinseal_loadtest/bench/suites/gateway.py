"""The gateway and a stock gateway without an MTA; each signs, encrypts and DKIM-signs."""

import secrets
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import rsa

from twinseal.keys.files import save_keyring
from twinseal.keys.keyring import Keyring
from twinseal.keys.public import Kind
from twinseal.keys.secret import SecretKey
from twinseal_deploy.tls.certificates import encode_private_key
from twinseal_gateway.model import Origin
from twinseal_loadtest.bench.harness.direct import send_file
from twinseal_loadtest.bench.harness.results import (
    Measurement,
    SuiteOptions,
    compute_speedup,
    create_lower_bound,
    create_upper_bound,
    time_call,
    time_implementations,
)
from twinseal_loadtest.bench.harness.sink import start_sink
from twinseal_loadtest.bench.peers import stock_gateway
from twinseal_loadtest.bench.peers.contenders import AUTHOR, create_gnupg_home
from twinseal_loadtest.bench.suites import metrics_cost
from twinseal_loadtest.bench.suites.files import MEMORY_TARGET
from twinseal_milter.listeners.lmtp import LMTP_LOGIN, format_origin_parameter
from twinseal_milter.smtp.client import Peer, SmtpClient
from twinseal_sandbox import samples
from twinseal_sandbox.programs import (
    TWINSEAL,
    Daemon,
    allocate_endpoint,
    find_program,
)
from twinseal_sandbox.samples import MB

_RECIPIENT = "fay@c.test"
_SENDER_COUNT = 4
_SMALL_MESSAGES = {"Twinseal": 2000, "stock": 200}
_CONFIG = """\
domain_keys = ["gateway.key"]
pinned_keys = "pinned"
spool = "spool"
lmtp = {{ address = "{lmtp}", secret_file = "secret" }}
reinject = {{ address = "{sink}", secret_file = "secret" }}
dkim.sign = [{{ domain = "a.test", selector = "bench", key = "dkim.key" }}]
"""
_Send = Callable[[Path], None]


def measure_gateway(options: SuiteOptions) -> Iterator[Measurement]:
    directory = options.directory / "gateways"
    directory.mkdir()
    small = samples.save_blocks(
        samples.generate_attachment_message(AUTHOR, [_RECIPIENT], [2500]), directory / "small.eml"
    )
    with _start_gateways(directory) as (send_functions, gateway):
        rates = dict.fromkeys(send_functions, 0.0)
        for _ in range(options.runs):
            for name, send in send_functions.items():
                count = max(options.scale_size(_SMALL_MESSAGES[name]), _SENDER_COUNT)
                with ThreadPoolExecutor(_SENDER_COUNT) as senders:
                    seconds = time_call(partial(list, senders.map(send, [small] * count)))
                rates[name] = max(rates[name], count / seconds)
        note = ", ".join(f"{name} {rate:.0f} a second" for name, rate in rates.items())
        ratio = rates["Twinseal"] / rates["stock"] if "stock" in rates else None
        yield Measurement("gateway, 4 KB", ratio, "x the rate", create_lower_bound(10), note=note)
        yield metrics_cost.measure_overhead(
            options, directory, small, gateway, send_functions["Twinseal"]
        )

        for megabytes in (100, 500):
            message = samples.generate_attachment_message(
                AUTHOR, [_RECIPIENT], [options.scale_size(megabytes * MB)]
            )
            large = samples.save_blocks(message, directory / "large.eml")
            timed = {
                name: partial(time_call, partial(send, large))
                for name, send in send_functions.items()
            }
            # Run the stock gateway once: it takes minutes, and its variance hardly affects the
            # ratio.
            timings = time_implementations(
                {"Twinseal": timed.pop("Twinseal")}, options.runs
            ) | time_implementations(timed, 1)
            yield compute_speedup(f"gateway, {megabytes} MB", timings, create_lower_bound(15))

        p99 = _measure_p99_under_load(send_functions["Twinseal"], small, large, options.runs)
        yield Measurement(
            "4 KB beside two of 500 MB, p99", p99 * 1000, "ms", create_upper_bound(250)
        )
        yield Measurement(
            "memory, gateway, all of that",
            gateway.get_peak_memory_bytes() / MB,
            "MB",
            MEMORY_TARGET,
        )
        large.unlink()


def _measure_p99_under_load(send: _Send, small: Path, large: Path, runs: int) -> float:
    latencies: list[float] = []
    for _ in range(runs):
        with ThreadPoolExecutor(2) as senders:
            in_flight = [senders.submit(send, large) for _ in range(2)]
            while len(latencies) < 2 or not any(each.done() for each in in_flight):
                latencies.append(time_call(partial(send, small)))
                time.sleep(0.01)
            for each in in_flight:
                each.result()
    return statistics.quantiles(latencies, n=100, method="inclusive")[-1]


@contextmanager
def _start_gateways(directory: Path) -> Iterator[tuple[dict[str, _Send], Daemon]]:
    next_hop, lmtp, smtp, secret = (
        allocate_endpoint(),
        allocate_endpoint(),
        allocate_endpoint(),
        secrets.token_hex(),
    )
    for name in ("pinned", "spool"):
        (directory / name).mkdir()
    (directory / "pinned" / "fay.pub").write_text(SecretKey.generate(_RECIPIENT).public.text)
    save_keyring(directory / "gateway.key", Keyring((SecretKey.generate("a.test", Kind.GATEWAY),)))
    (directory / "dkim.key").write_text(encode_private_key(rsa.generate_private_key(65537, 2048)))
    (directory / "secret").write_text(secret)
    (directory / "gateway.toml").write_text(_CONFIG.format(lmtp=lmtp, sink=next_hop))
    gateway = Daemon(
        [*TWINSEAL, "gateway", "-c", directory / "gateway.toml"], lmtp, directory / "ours.log"
    )
    daemons = {"Twinseal": (gateway, Peer(lmtp, LMTP_LOGIN, secret, lmtp=True))}
    with ExitStack() as stack:
        stack.enter_context(start_sink(next_hop, b"DKIM-Signature"))
        if gpg := find_program("gpg"):
            stack.enter_context(create_gnupg_home(gpg, directory / "gnupg", _RECIPIENT))
            arguments = map(
                str, (smtp.port, next_hop.port, gpg, directory / "gnupg", directory / "dkim.key")
            )
            command = [sys.executable, "-m", stock_gateway.__name__, *arguments]
            daemons["stock"] = (
                Daemon(command, smtp, directory / "stock.log"),
                Peer(smtp, is_crlf_only=True),
            )
        send_functions: dict[str, _Send] = {}
        for name, (daemon, peer) in daemons.items():
            client = SmtpClient(peer)
            stack.callback(daemon.stop)
            stack.callback(client.close)
            daemon.start()
            origin = format_origin_parameter(Origin.SUBMITTED, AUTHOR) * peer.lmtp
            send_functions[name] = partial(send_file, client, origin, AUTHOR, [_RECIPIENT])
        yield send_functions, gateway
