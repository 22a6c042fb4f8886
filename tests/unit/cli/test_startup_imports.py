"""Imports are most of the time that `seal` and `open` take for ordinary mail."""

import subprocess
import sys

from support.keys import save_key
from twinseal_sandbox import samples

SLOW_MODULES = {
    *("asn1crypto", "cryptography.x509", "email", "hashlib", "joserfc.jwk", "joserfc.jws"),
    *("logging", "numpy", "pydantic", "rich", "shutil", "ssl", "tempfile"),
}


def list_imported_modules(directory, *arguments):
    command = [sys.executable, "-X", "importtime", "-m", "twinseal_cli", *arguments]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True)
    modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in modules
    return modules


def test_help_does_not_import_cryptography(tmp_path):
    assert "cryptography" not in list_imported_modules(tmp_path, "--help")


def test_seal_and_open_import_no_slow_module(tmp_path, alice):
    save_key(alice, tmp_path / "a.key")
    name = alice.public.name
    message = samples.generate_attachment_message(name, [name], [2 * samples.MB])
    plain = samples.save_blocks(message, tmp_path / "plain.eml")
    for arguments in (
        ["seal", "--to", "a.key.pub", "-o", "sealed.eml", "plain.eml"],
        ["open", "-o", "opened.eml", "sealed.eml"],
    ):
        assert not list_imported_modules(tmp_path, *arguments, "--key", "a.key") & SLOW_MODULES
    assert (tmp_path / "opened.eml").read_bytes() == plain.read_bytes()
