"""Creates an external user who has only GnuPG."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from twinseal.directory.openpgp import OpenPgpRecord, Source
from twinseal_gateway.methods.openpgp.gnupg import GnuPg


def make_openpgp_user(home: Path, address: str) -> OpenPgpRecord:
    """Generate a key with no passphrase in the GnuPG home `home`; return its public record."""
    with tempfile.TemporaryDirectory() as short_path:  # socket paths are length-limited
        key, _secret = GnuPg("gpg", Path(short_path)).generate_key(address)
        Path(short_path, "pubring.gpg").write_bytes(key.public)
        subprocess.run(["gpgconf", "--homedir", short_path, "--kill", "gpg-agent"], check=True)
        shutil.copytree(short_path, home, ignore=shutil.ignore_patterns("S.*"))
        return OpenPgpRecord(address, key.fingerprint, Source.ADMIN, key.public)
