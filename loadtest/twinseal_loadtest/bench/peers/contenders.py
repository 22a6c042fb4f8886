"""Programs that sign, encrypt and armour a file, and reverse that."""

import os
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from twinseal.container.stanzas import Recipient
from twinseal.io.output import open_atomic_file
from twinseal.io.streams import read_blocks
from twinseal.keys.files import get_public_key_path, save_keyring
from twinseal.keys.keyring import Keyring
from twinseal.keys.secret import SecretKey
from twinseal.opening import open_to_spool
from twinseal.sealing import seal_message
from twinseal_sandbox.errors import SandboxError
from twinseal_sandbox.programs import TWINSEAL, find_program

AUTHOR = "alice@a.test"
Command = Sequence[str | Path]


@dataclass(frozen=True)
class Contender:
    name: str
    seal: Callable[[Path, Path], object]
    open: Callable[[Path, Path], object]


def run_pipeline(*pipeline: Command) -> str:
    """Run the commands of `pipeline` joined by pipes, and return the last one's stdout."""
    with ExitStack() as stack:
        processes: list[subprocess.Popen[str]] = []
        for command in pipeline:
            source = processes[-1].stdout if processes else subprocess.DEVNULL
            process = subprocess.Popen(
                command, stdin=source, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
            )
            if processes and processes[-1].stdout:
                processes[-1].stdout.close()
            processes.append(stack.enter_context(process))
        output, errors = processes[-1].communicate()
        if any(process.wait() for process in processes):
            raise SandboxError(f"{Path(pipeline[0][0]).name} failed: {' '.join(errors.split())}")
    return output


def ensure_key_file(directory: Path) -> Path:
    path = directory / "alice.key"
    if not path.exists():
        save_keyring(path, Keyring((SecretKey.generate(AUTHOR),)))
    return path


def build_twinseal_commands(directory: Path) -> tuple[Command, Command]:
    key = ensure_key_file(directory)
    seal = [*TWINSEAL, "seal", "--key", str(key), "--to", str(get_public_key_path(key))]
    return seal, [*TWINSEAL, "open", "--key", str(key)]


def create_command_implementation(directory: Path) -> Contender:
    seal, open_command = build_twinseal_commands(directory)
    return Contender(
        "Twinseal",
        lambda source, target: run_pipeline([*seal, "-o", target, source]),
        lambda source, target: run_pipeline([*open_command, "-o", target, source]),
    )


def create_library_implementation() -> Contender:
    key = SecretKey.generate(AUTHOR)

    def seal_file(source: Path, target: Path) -> None:
        with source.open("rb") as plain, open_atomic_file(target) as sealed:
            seal_message(plain, sealed, key, [Recipient.of(key.public)])

    def open_file(source: Path, target: Path) -> None:
        with source.open("rb") as sealed, open_atomic_file(target) as plain:
            open_to_spool(read_blocks(sealed), plain, [key])

    return Contender("Twinseal", seal_file, open_file)


@contextmanager
def start_peers(directory: Path, warn: Callable[[str], None]) -> Iterator[list[Contender]]:
    """Like Twinseal, each peer signs with ECDSA P-256 and SHA-256 and wraps with RSA-3072."""
    with ExitStack() as stack:
        contenders = []
        if gpg := find_program("gpg"):
            command = stack.enter_context(create_gnupg_home(gpg, directory / "gnupg", AUTHOR))
            contenders.append(_create_gnupg_implementation(command, warn))
        else:
            warn("GnuPG is missing, so it is left out.")
        if openssl := find_program("openssl"):
            contenders.append(_create_openssl_implementation(openssl, directory))
        else:
            warn("OpenSSL is missing, so it is left out.")
        yield contenders


@contextmanager
def create_gnupg_home(program: Path, home: Path, address: str) -> Iterator[list[str]]:
    """Create `home` with one key for `address`, and yield the gpg command prefix for it."""
    home.mkdir(mode=0o700)
    gpg = [str(program), "--homedir", str(home), "--batch", "--quiet"]
    try:
        run_pipeline(
            [*gpg, "--passphrase=", "--quick-generate-key", address, "nistp256", "sign", "never"]
        )
        fingerprint = run_pipeline([*gpg, "-K", "--with-colons"]).partition("fpr:::::::::")[2][:40]
        run_pipeline([*gpg, "--passphrase=", "--quick-add-key", fingerprint, "rsa3072", "encr"])
        yield gpg
    finally:
        run_pipeline([program.with_name("gpgconf"), "--homedir", home, "--kill", "all"])


def _create_gnupg_implementation(gpg: list[str], warn: Callable[[str], None]) -> Contender:
    version = run_pipeline([*gpg, "--version"]).split()[2]
    if tuple(map(int, version.split(".")[:2])) < (2, 5):
        warn(f"GnuPG 2.5 is missing. {version} is much slower, which inflates the speedups.")
    seal = [*gpg, "-z0", "--digest-algo", "SHA256", "-sea", "-r", AUTHOR]
    return Contender(
        f"GnuPG {version}",
        lambda source, target: run_pipeline([*seal, "-o", target, source]),
        lambda source, target: run_pipeline([*gpg, "-o", target, "--decrypt", source]),
    )


def _create_openssl_implementation(program: Path, directory: Path) -> Contender:
    signer, reader = directory / "signer.pem", directory / "reader.pem"
    algorithms = {signer: ["ec", "-pkeyopt", "ec_paramgen_curve:P-256"], reader: ["rsa:3072"]}
    for path, algorithm in algorithms.items():
        request = ["req", "-x509", "-nodes", "-subj", "/CN=bench", "-config", os.devnull]
        run_pipeline([program, *request, "-newkey", *algorithm, "-keyout", path, "-out", path])
    cms = [str(program), "cms", "-binary"]
    sign = [*cms, "-sign", "-stream", "-nodetach", "-md", "sha256", "-outform", "DER"]
    encrypt = [*cms, "-encrypt", "-stream", "-aes-256-gcm", "-outform", "PEM"]
    decrypt = [*cms, "-decrypt", "-inform", "PEM", "-recip", str(reader)]
    verify = [*cms, "-verify", "-inform", "DER", "-CAfile", str(signer)]
    return Contender(
        f"OpenSSL {run_pipeline([program, 'version']).split()[1]}",
        lambda source, target: run_pipeline(
            [*sign, "-signer", signer, "-in", source], [*encrypt, "-out", target, reader]
        ),
        lambda source, target: run_pipeline([*decrypt, "-in", source], [*verify, "-out", target]),
    )
