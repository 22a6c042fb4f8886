"""Execution of GnuPG through python-gnupg: streaming, without network access, under ulimits."""

import copy
import logging
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import gnupg

from twinseal import limits
from twinseal.config import ConfigError
from twinseal.io.background_writer import raise_malloc_thresholds
from twinseal.io.streams import BlockReader, Piece
from twinseal_gateway.methods.openpgp.status import Status

Sink = Callable[[bytes], object]

_OPTIONS = (
    *("--no-options", "--disable-dirmngr", "--no-auto-key-locate", "--trust-model=always"),
    "--pinentry-mode=error",  # otherwise a passphrase-encrypted message starts pinentry
    "--log-file=/dev/null",  # python-gnupg would buffer the log, which can quote a message
)
# -d is memory in KiB; -f bounds the status file, in 512-byte blocks. Compressed packets can nest,
# so a few kilobytes that produce no output could otherwise take hours of CPU time.
_ULIMIT_SCRIPT = 'ulimit -S -t {seconds}; ulimit -S -d 131072; ulimit -S -f 8192; exec "$@"'

logging.getLogger("gnupg").disabled = True  # it logs GnuPG's output about a message


class GpgProgram(gnupg.GPG):  # type: ignore[misc]
    """python-gnupg stores a call's options in this object, so each call uses a copy."""

    gnupghome: str
    options: list[str]
    _wrapper: tuple[str, ...] = ()

    def __init__(self, name: str, home: Path) -> None:
        try:
            super().__init__(name, str(home), options=list(_OPTIONS))
        except OSError, ValueError:
            raise ConfigError(f"cannot run {name}; install GnuPG, or set openpgp.gpg") from None
        self.buffer_size = 256 * limits.KIB
        raise_malloc_thresholds()

    def make_args(self, args: list[str], passphrase: bool) -> list[str]:
        return [*self._wrapper, *super().make_args(args, passphrase)]

    @contextmanager
    def use_keyring(self, keys: Iterable[bytes]) -> Iterator[GpgProgram]:
        """Yield a copy with a private keyring: GnuPG's own is briefly missing during updates."""
        with tempfile.TemporaryDirectory(dir=self.gnupghome) as directory:
            program = copy.copy(self)
            program.keyring = [f"{directory}/keyring.gpg"]
            Path(program.keyring[0]).write_bytes(b"".join(dict.fromkeys(keys)))
            yield program

    @property
    def keyring_directory(self) -> Path:
        """The temporary directory that `use_keyring` created."""
        return Path(self.keyring[0]).parent

    def set_resource_limits(self, cpu_seconds: int) -> None:
        """Set limits for untrusted input. No agent is started, as it would inherit them."""
        self._wrapper = ("sh", "-c", _ULIMIT_SCRIPT.format(seconds=cpu_seconds), "sh")
        self.options = [*self.options, "--no-autostart"]

    def run_operation(self, call: Callable[[GpgProgram], object], sink: Sink = len) -> Status:
        """Run an encrypt, decrypt or verify `call`, and pass its output to `sink`.

        By default python-gnupg buffers output and status in memory, suppresses an exception from
        `sink`, and drops the result if GnuPG exits before it has read all input.
        """
        errors: list[Exception] = []

        def handle_data(data: bytes) -> bool:
            try:
                if data and not errors:
                    sink(data)
            except Exception as error:
                errors.append(error)
            return False

        program, result, status_path = (
            copy.copy(self),
            gnupg.Crypt(self),
            self.keyring_directory / "status",
        )
        program.result_map = dict.fromkeys(("crypt", "verify"), lambda _program: result)
        program.on_data, program.options = (
            handle_data,
            [*self.options, f"--status-file={status_path}"],
        )
        status_path.touch()
        with suppress(BrokenPipeError):
            call(program)
        if errors:
            raise errors[0]
        return Status(status_path.read_bytes(), result.returncode)


@contextmanager
def open_as_file(blocks: Iterable[bytes]) -> Iterator[Any]:
    """After the block, reads return EOF: python-gnupg's thread outlives an early GnuPG exit."""
    reader, lock, is_closed = BlockReader(blocks), threading.Lock(), False

    def read(count: int) -> Piece:
        with lock:
            return b"" if is_closed else reader.read(count)

    try:
        yield SimpleNamespace(read=read)
    finally:
        with lock:
            is_closed = True
