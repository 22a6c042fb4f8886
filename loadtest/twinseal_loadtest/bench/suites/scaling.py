"""Check that 10 times the input takes at most 10 times as long, per shape and interface."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, count
from pathlib import Path

from twinseal.directory.client import DirectoryClient
from twinseal.keys.public import Scheme
from twinseal.keys.secret import SecretKey
from twinseal_loadtest.bench.harness.direct import (
    DirectGateways,
    enable_openpgp_replies,
    start_direct_gateways,
)
from twinseal_loadtest.bench.harness.results import (
    Measurement,
    SuiteOptions,
    create_upper_bound,
    time_call,
)
from twinseal_loadtest.bench.peers import contenders
from twinseal_loadtest.bench.suites.cpu_time import measure_openpgp_cost
from twinseal_sandbox import samples
from twinseal_sandbox.errors import SandboxError
from twinseal_sandbox.samples import MB

_ALICE, _CAROL, _DAVE = contenders.AUTHOR, "carol@b.test", "dave@c.test"
_POST_QUANTUM_RECIPIENT, _CODE_RECIPIENT = "quinn@c.test", "erin@c.test"
_Shape = Callable[[int], Iterable[bytes]]
_Operations = Iterator[tuple[str, Callable[[], object]]]  # each is timed before the next is yielded


def _build_attachment_message(size: int, author: str = _ALICE, to: str = _CAROL) -> Iterator[bytes]:
    return samples.generate_attachment_message(author, [to], [size])


def _build_many_fields_message(number: int) -> Iterable[bytes]:
    return chain(
        (b"X-Field-%d: some value\r\n" % n for n in range(number)), _build_attachment_message(2500)
    )


_SHAPES: dict[str, tuple[int, _Shape]] = {
    "attached bytes": (20 * MB, _build_attachment_message),
    "parts": (1000, lambda n: samples.generate_attachment_message(_ALICE, [_CAROL], [3000] * n)),
    "bytes of text": (20 * MB, partial(samples.generate_text_message, _ALICE, _CAROL)),
    "bytes in one line": (20 * MB, partial(samples.generate_single_line_message, _ALICE, _CAROL)),
    "header fields": (400, _build_many_fields_message),
}


def measure_scaling(options: SuiteOptions) -> Iterator[Measurement]:
    with start_direct_gateways(options.directory / "scaling") as direct:
        if direct.sandbox.home.has_gnupg:
            yield from measure_openpgp_cost(options, direct)
        harness = _ScalingHarness(options.directory, direct)
        for dimension, (base_size, shape) in _SHAPES.items():
            yield from _measure_growth(
                options, dimension, base_size, partial(harness.prepare_all_interfaces, shape)
            )
        yield from _measure_growth(
            options, "attached bytes", 20 * MB, harness.prepare_other_schemes
        )
        yield from _measure_growth(options, "recipients", 100, harness.prepare_many_recipients)
        yield from _measure_growth(options, "connections", 15, harness.prepare_many_connections)
        if direct.sandbox.home.has_gnupg:
            yield from _measure_growth(options, "attached bytes", 20 * MB, harness.prepare_openpgp)


def _measure_growth(
    options: SuiteOptions,
    dimension: str,
    base_size: int,
    prepare_operations: Callable[[int], _Operations],
) -> Iterator[Measurement]:
    sizes = [options.scale_size(base_size), 10 * options.scale_size(base_size)]
    small, large = (
        {
            name: [time_call(operation) for _ in range(options.runs)]
            for name, operation in prepare_operations(size)
        }
        for size in sizes
    )
    for name in small:
        seconds = {f"{sizes[0]:,}": small[name], f"{sizes[1]:,}": large[name]}
        growth = min(large[name]) / min(small[name])
        yield Measurement(
            f"{name}, {dimension}", growth, "x the time", create_upper_bound(10), seconds
        )


class _ScalingHarness:
    def __init__(self, directory: Path, direct: DirectGateways) -> None:
        self._plain, self._sealed, self._opened = (directory / name for name in "pso")
        self._direct, self._sandbox = direct, direct.sandbox
        self._hops = {"LMTP": direct.send_by_lmtp, "milter": direct.send_by_milter}
        self._files = {
            "library": contenders.create_library_implementation(),
            "command": contenders.create_command_implementation(directory),
        }
        self._tags = count()
        key = SecretKey.generate(_POST_QUANTUM_RECIPIENT, scheme=Scheme.POST_QUANTUM)
        (self._sandbox.home.directory / "pinned" / "quinn.pub").write_text(key.public.text)
        self._sandbox.set_policy(
            f'[[rule]]\nto = "{_CODE_RECIPIENT}"\nwithout_key = "code"\nlink = "never"'
        )

    def prepare_all_interfaces(self, shape: _Shape, size: int) -> _Operations:
        samples.save_blocks(shape(size), self._plain)
        for name, each in self._files.items():
            yield (
                f"{name}, seal",
                partial(_run_with_new_output, each.seal, self._plain, self._sealed),
            )
            yield (
                f"{name}, open",
                partial(_run_with_new_output, each.open, self._sealed, self._opened),
            )
        yield from self._prepare_round_trip(_ALICE, [_CAROL])

    def prepare_other_schemes(self, size: int) -> _Operations:
        has_reader = DirectoryClient(self._sandbox.get_pin()).get_document().reader
        samples.save_blocks(_build_attachment_message(size), self._plain)
        for name, to in [
            ("post-quantum", _POST_QUANTUM_RECIPIENT),
            *[("code", _CODE_RECIPIENT)] * bool(has_reader),
        ]:
            for hop, send in self._hops.items():
                yield f"{hop}, out, {name}", partial(send, self._plain, _ALICE, [to], inbound=False)

    def prepare_openpgp(self, size: int) -> _Operations:
        samples.save_blocks(_build_attachment_message(2500), self._plain)
        self._direct.send_by_lmtp(self._plain, _ALICE, [_DAVE], inbound=False)
        enable_openpgp_replies(self._sandbox, _ALICE)
        samples.save_blocks(_build_attachment_message(size, _CAROL, _ALICE), self._plain)
        yield from (
            (f"{n}, OpenPGP", operation)
            for n, operation in self._prepare_round_trip(_CAROL, [_ALICE])
        )

    def prepare_many_recipients(self, number: int) -> _Operations:
        """First contact uses new subaddresses, which miss every key cache."""

        def generate_uncached_addresses() -> list[str]:
            return [f"bob+{next(self._tags)}@a.test" for _ in range(number)]

        directory = DirectoryClient(self._sandbox.get_pin())
        yield "HTTP, look-up", lambda: directory.look_up_addresses(generate_uncached_addresses())
        to = [f"carol+{n}@b.test" for n in range(number)]
        samples.save_blocks(samples.generate_attachment_message(_ALICE, to, [2500]), self._plain)
        yield from self._prepare_round_trip(_ALICE, to)
        for hop, send in self._hops.items():
            operation = partial(send, self._plain, _ALICE, inbound=False)
            yield (
                f"{hop}, out, first contact",
                partial(lambda send_to: send_to(generate_uncached_addresses()), operation),
            )

    def prepare_many_connections(self, number: int) -> _Operations:
        def run_concurrently(operation: Callable[[], object]) -> None:
            with ThreadPoolExecutor(number) as senders:
                list(senders.map(lambda _: operation(), range(number)))

        samples.save_blocks(_build_attachment_message(2500), self._plain)
        for name, operation in self._prepare_round_trip(_ALICE, [_CAROL]):
            yield name, partial(run_concurrently, operation)

    def _prepare_round_trip(self, sender: str, to: Sequence[str]) -> _Operations:
        for source, target in ((self._plain, self._sealed), (self._sealed, self._opened)):
            self._direct.capture_paths.append(target)
            self._direct.send_by_lmtp(source, sender, to, inbound=source is self._sealed)
        with self._opened.open("rb") as opened:
            if b"twinseal=pass" not in opened.read(2000):
                raise SandboxError(f"the inbound gateway did not verify the message from {sender}")
        for hop, send in self._hops.items():
            yield f"{hop}, out", partial(send, self._plain, sender, to, inbound=False)
            yield f"{hop}, in", partial(send, self._sealed, sender, to, inbound=True)


def _run_with_new_output(
    action: Callable[[Path, Path], object], source: Path, target: Path
) -> None:
    target.unlink(missing_ok=True)
    action(source, target)
