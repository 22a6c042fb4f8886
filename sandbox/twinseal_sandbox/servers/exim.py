"""A private, unprivileged Exim, isolated from the system's mail server."""

import shlex
import shutil
import subprocess
from pathlib import Path

from twinseal.io.output import write_file
from twinseal_deploy.site.model import Site
from twinseal_milter.precheck import relay
from twinseal_milter.tracker import exim as tracked
from twinseal_sandbox.account import get_server_account, get_subprocess_options
from twinseal_sandbox.errors import SandboxError
from twinseal_sandbox.programs import DEBIAN_ROOT, MailServer, find_program

_LIBRARIES = ("usr/lib/*.so.*", "usr/lib/*-linux-*/*.so*", "lib/*-linux-*/*.so*")


def find_exim() -> Path:
    if program := find_program("exim4", "exim"):
        return program
    raise SandboxError("Exim is missing; run `make tools` in the checkout, or leave out --exim")


class Exim(MailServer):
    def __init__(self, program: Path, site: Site) -> None:
        _install_private_copy(program, site.directory)
        # Rendered at each start, since the site directory may have moved.
        write_file(site.directory / "exim.conf", site.render_template("exim.conf"), replace=True)
        self._base_command = [f"{site.directory}/exim", "-C", f"{site.directory}/exim.conf"]
        self._queue = site.directory / "spool" / "input"
        self._subprocess_options = {"cwd": site.directory, **get_subprocess_options()}
        command = [*self._base_command, "-bdf", f"-q{site.retry_seconds}s"]
        super().__init__(
            command, site.submission, site.directory / "log/exim.log", **self._subprocess_options
        )

    def run_command(self, *arguments: str, message: bytes = b"") -> str:
        """Run Exim as a command, as a local program or an admin would."""
        command = [*self._base_command, *arguments]
        result = subprocess.run(
            command, input=message, capture_output=True, check=True, **self._subprocess_options
        )
        return str(result.stdout.decode())

    def create_tracked_mta(self) -> tracked.Exim:
        log = self.log.with_name("mainlog")
        return tracked.Exim(self._base_command, log, **self._subprocess_options)

    def get_queue_length(self) -> int:
        return len(list(self._queue.glob("*-H")))

    def run_sendmail(self, *arguments: str, message: bytes) -> None:
        self.run_command(*arguments, message=message)


def _install_private_copy(program: Path, directory: Path) -> None:
    """Copy `program` without its set-uid bit: the original does not log with `-C`."""
    private_directory = directory / "exim-files"
    shutil.rmtree(private_directory, ignore_errors=True)
    private_directory.mkdir()
    shutil.copyfile(program, private_directory / "exim")
    environment = {}
    if program.is_relative_to(DEBIAN_ROOT):
        for library in (path for pattern in _LIBRARIES for path in DEBIAN_ROOT.glob(pattern)):
            if library.exists():
                shutil.copyfile(library, private_directory / library.name)
        # Debian's build looks up its own account at start, which only installing would create.
        uid, gid = get_server_account()
        (private_directory / "passwd").write_text(f"Debian-exim:x:{uid}:{gid}::/:/bin/false\n")
        (private_directory / "group").write_text(f"Debian-exim:x:{gid}:\n")
        environment = {
            "LD_LIBRARY_PATH": str(private_directory),
            "LD_PRELOAD": "libnss_wrapper.so",
            "NSS_WRAPPER_PASSWD": str(private_directory / "passwd"),
            "NSS_WRAPPER_GROUP": str(private_directory / "group"),
        }
    settings = "".join(f"{name}={shlex.quote(value)} " for name, value in environment.items())
    launcher = f'#!/bin/sh\n{settings}exec {shlex.quote(str(private_directory / "exim"))} "$@"\n'
    (directory / "exim").write_text(launcher)
    # Exim's account may be unable to read the checkout.
    relay_copy = shutil.copyfile(relay.__file__, directory / "precheck-relay")
    for path in (directory / "exim", private_directory / "exim", relay_copy):
        path.chmod(0o755)
