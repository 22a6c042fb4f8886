"""S/MIME beside `openssl cms`: RSA-2048, SHA-256 and AES-256-CBC, from one file to another."""

import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from twinseal.directory.smime import list_records
from twinseal.io.streams import BlockReader
from twinseal.mail.headers import Headers
from twinseal.smime.pki.files import load_identities
from twinseal.smime.pki.issuing import create_authority, issue_credential
from twinseal.smime.writing import protect_message
from twinseal_gateway.methods.smime.records import parse_chain
from twinseal_loadtest.bench.harness.direct import start_direct_gateways
from twinseal_loadtest.bench.harness.results import (
    Measurement,
    SuiteOptions,
    compute_speedup,
    create_lower_bound,
    time_call,
    time_implementations,
)
from twinseal_loadtest.bench.harness.smime_writer import protect_file
from twinseal_loadtest.bench.peers.contenders import AUTHOR, Command, run_pipeline
from twinseal_loadtest.bench.suites.files import (
    MEMORY_TARGET,
    build_message,
    measure_peak_megabytes,
    time_file_action,
)
from twinseal_sandbox import samples
from twinseal_sandbox.errors import SandboxError
from twinseal_sandbox.programs import TWINSEAL, find_program

_SMIME_USER, _PARTNER = "frank@c.test", "carol@b.test"
_SENDER_COUNT = 4
_WRITER: Command = [sys.executable, "-m", "twinseal_loadtest.bench.harness.smime_writer"]


def measure_smime(options: SuiteOptions) -> Iterator[Measurement]:
    """Writing times the library, as the gateway calls it. Both commands open OpenSSL's message."""
    if not (openssl := find_program("openssl")):
        yield Measurement("S/MIME", None, "x as fast", note="OpenSSL is missing")
        return
    directory, authority = options.directory, create_authority("Benchmark")
    ca = authority.save_certificate(directory / "smime-ca.pem")
    credential = issue_credential(authority, AUTHOR)
    key = credential.save_key(directory / "smime-key.pem")
    plain, ours, theirs, output = (directory / f"smime-{index}.eml" for index in range(4))
    cms: Command = [openssl, "cms"]
    sign: Command = [
        *cms,
        "-sign",
        "-binary",
        "-crlfeol",
        "-stream",
        "-md",
        "sha256",
        "-signer",
        key,
    ]
    encrypt: Command = [
        *cms,
        "-encrypt",
        "-binary",
        "-crlfeol",
        "-stream",
        "-aes256",
        "-recip",
        key,
    ]
    open_command: Command = [*TWINSEAL, "open", "--key", key, "--trust", ca]

    def write_with_twinseal(source: Path, target: Path) -> None:
        protect_file(credential.identity, source, target)

    def write_with_openssl(source: Path, target: Path) -> None:
        run_pipeline([*sign, "-in", source], [*encrypt, "-out", target])

    def open_with_twinseal(source: Path, target: Path) -> None:
        run_pipeline([*open_command, "-o", target, source])

    def open_with_openssl(source: Path, target: Path) -> None:
        decrypt: Command = [*cms, "-decrypt", "-recip", key, "-in", source]
        run_pipeline(decrypt, [*cms, "-verify", "-CAfile", ca, "-out", target])

    def check_output() -> None:
        if samples.compute_digest(output) != samples.compute_digest(plain):
            raise SandboxError("the opened S/MIME message differs from the original")

    def time_opening(open_file: Callable[[Path, Path], None]) -> float:
        seconds = time_file_action(open_file, theirs, output)
        check_output()
        return seconds

    for megabytes in (100, 500):
        samples.save_blocks(build_message(options, megabytes), plain)
        writing = {
            "Twinseal": partial(time_file_action, write_with_twinseal, plain, ours),
            "OpenSSL": partial(time_file_action, write_with_openssl, plain, theirs),
        }
        seconds = time_implementations(writing, options.runs)
        name = f"S/MIME, {megabytes} MB"
        yield compute_speedup(f"sign and encrypt, {name}", seconds, create_lower_bound(2))
        opening = {
            "Twinseal": partial(time_opening, open_with_twinseal),
            "OpenSSL": partial(time_opening, open_with_openssl),
        }
        seconds = time_implementations(opening, options.runs)
        yield compute_speedup(f"open, {name}", seconds, create_lower_bound(5))
        commands: dict[str, Command] = {
            "sign and encrypt": [*_WRITER, key, plain, ours],
            "open": [*open_command, "-o", output, ours],
        }
        for step, command in commands.items():
            peak = measure_peak_megabytes(command)
            yield Measurement(f"memory, {step}, {name}", peak, "MB", MEMORY_TARGET)
        check_output()
    for path in (plain, ours, theirs, output):
        path.unlink()
    yield from _measure_gateway_rates(options)


def _measure_gateway_rates(options: SuiteOptions) -> Iterator[Measurement]:
    """4 KB messages by LMTP, each on a new connection, with a sink as the next hop."""
    count, target = options.scale_size(300), create_lower_bound(0.5)
    with (
        start_direct_gateways(options.directory / "smime") as direct,
        ThreadPoolExecutor(_SENDER_COUNT) as senders,
    ):

        def save_message(name: str, blocks: Iterable[bytes]) -> Path:
            return samples.save_blocks(blocks, options.directory / f"smime-small-{name}.eml")

        def prepare_run(path: Path, sender: str, to: str, inbound: bool) -> Callable[[], float]:
            """Send one first, which issues a certificate, and keep what the gateway made of it."""
            send = partial(direct.send_by_lmtp, sender=sender, to=[to], inbound=inbound)
            direct.capture_paths.append(path.with_suffix(".out"))
            send(path)
            if inbound and b"twinseal=pass" not in path.with_suffix(".out").read_bytes():
                raise SandboxError(f"the gateway did not verify {path.name}")
            return lambda: time_call(lambda: list(senders.map(send, [path] * count)))

        def prepare_outgoing(to: str) -> Callable[[], float]:
            path = save_message(to, samples.generate_attachment_message(AUTHOR, [to], [2500]))
            return prepare_run(path, AUTHOR, to, False)

        outgoing = {"S/MIME": prepare_outgoing(_SMIME_USER), "sealed": prepare_outgoing(_PARTNER)}
        seconds = time_implementations(outgoing, options.runs)
        yield compute_speedup("gateway, 4 KB out, S/MIME to sealed", seconds, target)

        (signer,) = load_identities(direct.sandbox.smime_key, str)
        record, *_ = list_records(direct.sandbox.create_admin_client(), AUTHOR)
        reader = BlockReader(samples.generate_attachment_message(_SMIME_USER, [AUTHOR], [2500]))
        pieces = protect_message(Headers.read(reader), reader, signer, parse_chain(record)[:1])
        smime = save_message("incoming", map(bytes, pieces))
        sealed = options.directory / f"smime-small-{_PARTNER}.out"
        sealed = sealed.rename(sealed.with_suffix(".eml"))
        incoming = {
            "S/MIME": prepare_run(smime, _SMIME_USER, AUTHOR, True),
            "sealed": prepare_run(sealed, AUTHOR, _PARTNER, True),
        }
        seconds = time_implementations(incoming, options.runs)
        yield compute_speedup("gateway, 4 KB in, S/MIME to sealed", seconds, target)
