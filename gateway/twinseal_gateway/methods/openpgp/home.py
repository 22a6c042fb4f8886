"""The GnuPG home directory and agent of a gateway process."""

import atexit
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from twinseal_gateway.methods.openpgp.gnupg import GnuPg

_SOCKETS = ("S.gpg-agent", "S.gpg-agent.extra", "S.gpg-agent.browser", "S.gpg-agent.ssh")


@cache
def get_process_gnupg(program: str, home: Path) -> GnuPg:
    """Return this process's instance. `home` is emptied first, and removed at exit."""
    shutil.rmtree(home, ignore_errors=True)  # also stops an agent left by a crash
    home.mkdir(mode=0o700, parents=True)
    socket_directory = Path(
        tempfile.mkdtemp(prefix="twinseal-")
    )  # socket paths are limited in length
    for name in _SOCKETS:
        (home / name).write_text(f"%Assuan%\nsocket={socket_directory / name}\n")
    # Without auto-expand-secmem, concurrent decryptions exhaust the agent's secure memory.
    (home / "gpg-agent.conf").write_text("auto-expand-secmem 0x30000\ndisable-scdaemon\n")
    for directory in (socket_directory, home):
        atexit.register(shutil.rmtree, directory, ignore_errors=True)
    gpgconf = Path(shutil.which(program) or program).with_name("gpgconf")
    stop_command = [str(gpgconf), "--homedir", str(home), "--kill", "gpg-agent"]
    gpg = GnuPg(program, home)
    atexit.register(subprocess.run, stop_command, check=False, capture_output=True)
    return gpg
