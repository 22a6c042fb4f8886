"""Mail through Exim to a Maildir, compared with a pass-through filter and with Exim alone."""

import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from twinseal.container.stanzas import Recipient
from twinseal.io.background_writer import BackgroundWriter, WriteFunction
from twinseal.io.streams import read_blocks
from twinseal.keys.files import load_keyring
from twinseal.sealing import seal_message
from twinseal_loadtest.bench.harness.results import (
    Measurement,
    SuiteOptions,
    compute_time_ratio,
    create_upper_bound,
    time_implementations,
)
from twinseal_loadtest.bench.peers import copy_filter
from twinseal_loadtest.bench.suites.files import MEMORY_TARGET
from twinseal_milter.smtp.client import Peer, SmtpClient
from twinseal_sandbox import samples
from twinseal_sandbox.layout import HOME
from twinseal_sandbox.polling import wait_until
from twinseal_sandbox.programs import find_program
from twinseal_sandbox.samples import MB
from twinseal_sandbox.sandbox import Sandbox

_ALICE, _BOB, _STRANGER = "alice@a.test", "bob@a.test", "erin@c.test"
_TARGET = create_upper_bound(1.25)
_SMALL_RUN_FACTOR = 20

type _SendFunction = Callable[[Sandbox, Path], None]


def measure_exim_chain(options: SuiteOptions) -> Iterator[Measurement]:
    if not find_program("exim4", "exim"):
        yield Measurement("through Exim", None, "x the time", _TARGET, note="Exim is missing")
        return
    with (
        Sandbox(options.directory / "twinseal", use_exim=True, use_dovecot=False) as twinseal,
        Sandbox(options.directory / "peer", use_exim=True, use_dovecot=False) as peer,
    ):
        yield from _measure_sealing(options, twinseal, peer)
        _remove_filter(peer)
        yield from measure_unchanged_mail(options, twinseal, peer)
        peak = twinseal.gateways[HOME].get_peak_memory_bytes() / MB
        yield Measurement("memory, gateway, 500 MB", peak, "MB", MEMORY_TARGET)


def _measure_sealing(
    options: SuiteOptions, twinseal: Sandbox, peer: Sandbox
) -> Iterator[Measurement]:
    copy_daemon, config = peer.gateways[HOME], peer.sites[HOME].directory / "gateway.toml"
    copy_daemon.stop()
    copy_daemon.command = [sys.executable, "-m", copy_filter.__name__, config]
    copy_daemon.start()
    for megabytes in (100, 500):
        plain = _save_message(options, _ALICE, options.scale_size(megabytes * MB))
        contenders = {
            name: partial(_time_delivery, each, _submit_message, plain)
            for name, each in {"Twinseal": twinseal, "copying": peer}.items()
        }
        seconds = time_implementations(contenders, options.runs)
        yield compute_time_ratio(f"through Exim, {megabytes} MB", seconds, _TARGET)
        plain.unlink()


def measure_unchanged_mail(
    options: SuiteOptions, twinseal: Sandbox, alone: Sandbox
) -> Iterator[Measurement]:
    sizes = {"4 KB": 3000, "500 MB": options.scale_size(500 * MB)}
    for label, size in sizes.items():
        is_repeated = label == "4 KB" and not options.quick
        run_count = options.runs * (_SMALL_RUN_FACTOR if is_repeated else 1)
        for kind, send in (("add-on", _submit_message), ("incoming", _send_to_mx)):
            path = _save_message(options, _ALICE if kind == "add-on" else _STRANGER, size)
            path = _seal_file(twinseal, path) if kind == "add-on" else path
            contenders = {
                name: partial(_time_delivery, each, send, path)
                for name, each in {"Twinseal": twinseal, "Exim alone": alone}.items()
            }
            seconds = time_implementations(contenders, run_count)
            name = f"unchanged {kind} mail, {label}"
            yield compute_time_ratio(name, seconds, _TARGET, by_median=True)
            path.unlink()


def _remove_filter(sandbox: Sandbox) -> None:
    """Stop the gateway, and make Exim treat all mail as if the gateway had re-injected it."""
    sandbox.gateways[HOME].stop()
    sandbox.mtas[HOME].stop()
    config = sandbox.home.directory / "exim.conf"
    pattern = r"(?<=set acl_m_stage = )(submitted|inbound)"
    config.write_text(re.sub(pattern, "inside", config.read_text()))
    sandbox.mtas[HOME].start()


def _save_message(options: SuiteOptions, author: str, attachment_bytes: int) -> Path:
    message = samples.generate_attachment_message(author, [_BOB], [attachment_bytes])
    return samples.save_blocks(message, options.directory / "plain.eml")


def _seal_file(sandbox: Sandbox, plain: Path) -> Path:
    """Replace `plain` with what the add-on would submit."""
    alice, bob = (
        load_keyring(sandbox.directory / f"{each}.key").current for each in (_ALICE, _BOB)
    )
    sealed = plain.with_name("sealed.eml")
    with plain.open("rb") as source, sealed.open("wb") as target:
        seal_message(source, target, alice, [Recipient.of(each.public) for each in (alice, bob)])
    plain.unlink()
    return sealed


def _submit_message(sandbox: Sandbox, path: Path) -> None:
    with path.open("rb") as source:
        sandbox.submit_message(_ALICE, [_BOB], read_blocks(source))


def _send_to_mx(sandbox: Sandbox, path: Path) -> None:
    def write_to(write: WriteFunction) -> None:
        with path.open("rb") as source, BackgroundWriter() as writer:
            writer.write_all(read_blocks(source), write)

    with closing(SmtpClient(Peer(sandbox.home.mx))) as client:
        client.send_message(_STRANGER, [_BOB], write_to)


def _time_delivery(sandbox: Sandbox, send: _SendFunction, path: Path) -> float:
    # A coarse polling interval would hide the difference at 4 KB.
    interval = 0.0002 if path.stat().st_size < MB else 0.003
    start = time.perf_counter()
    send(sandbox, path)
    (delivered,) = wait_until(
        sandbox.users[_BOB].list_messages, "Bob's mail", 600, interval=interval
    )
    seconds = time.perf_counter() - start
    delivered.unlink()
    sandbox.mtas[HOME].wait_until_idle()
    return seconds
