"""A correspondent with GnuPG, and PGP/MIME as other programs write it."""

import email
import email.policy
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support.mail import build_sample_message
from support.programs import skip_or_fail
from twinseal.address import get_domain
from twinseal.directory.openpgp import compute_wkd_hash

GNUPG_VERSIONS = ("2.2", "2.5")


def find_gnupg(version):
    """Debian's for 2.2, and conda-forge's for 2.5."""
    if version == "2.2":
        return shutil.which("gpg") or skip_or_fail("GnuPG")
    path = Path(sys.prefix, "conda/bin/gpg")
    return str(path) if path.exists() else skip_or_fail("GnuPG 2.5")


class Gpg:
    def __init__(self, home, program="gpg"):
        self.home, self.program = home, program

    def run_gpg(self, *arguments, stdin=b"", check=True):
        command = [
            self.program,
            "--homedir",
            self.home,
            "--batch",
            "--trust-model=always",
            "--passphrase=",
        ]
        options = ["--status-fd=2", "--disable-dirmngr", "--pinentry-mode=loopback"]
        result = subprocess.run([*command, *options, *arguments], input=stdin, capture_output=True)
        assert result.returncode == 0 or not check, result.stderr
        return result

    def generate_key(self, address, *options, expires="never", algorithm="future-default"):
        result = self.run_gpg(
            *options, "--yes", "--quick-generate-key", address, algorithm, "default", expires
        )
        return result.stderr.split(b"KEY_CREATED ")[1].split()[1].decode()

    def export_public_key(self, fingerprint, *options):
        return self.run_gpg(*options, "--export", fingerprint).stdout

    def export_secret(self, fingerprint, *options):
        return self.run_gpg(*options, "--export-secret-keys", fingerprint).stdout

    def add_subkey(self, fingerprint, algorithm, *options, usage="encr", expires="never"):
        self.run_gpg(*options, "--quick-add-key", fingerprint, algorithm, usage, expires)

    def add_photo(self, fingerprint, size):
        photo = Path(self.home, "photo.jpg")
        photo.write_bytes(b"\xff\xd8\xff\xe0\0\x10JFIF\0".ljust(size, b"\1"))
        commands = f"addphoto\n{photo}\ny\nsave\n".encode()
        self.run_gpg("--command-fd=0", "--edit-key", fingerprint, stdin=commands)

    def revoke_key(self, fingerprint):
        with open(f"{self.home}/openpgp-revocs.d/{fingerprint}.rev", "rb") as certificate:
            self.run_gpg("--import", stdin=certificate.read().replace(b":-----", b"-----"))

    def encrypt(self, content, *to, signer=None, options=()):
        signing = ["--sign", "--local-user", signer] if signer else []
        recipients = [f"--recipient={each}" for each in to]
        return self.run_gpg(
            "--armor", "--encrypt", *recipients, *signing, *options, stdin=content
        ).stdout


@contextmanager
def create_correspondent_gpg(version="2.2"):
    program = find_gnupg(version)
    with tempfile.TemporaryDirectory() as home:
        try:
            yield Gpg(home, program)
        finally:
            gpgconf = Path(program).with_name("gpgconf")
            subprocess.run([gpgconf, "--homedir", home, "--kill", "all"], check=True)


def parse_message(message):
    return email.message_from_bytes(message, policy=email.policy.default)


def extract_ciphertext(message):
    outer = parse_message(message)
    assert outer.get_content_type() == "multipart/encrypted"
    version, payload = outer.iter_parts()
    assert version.get_payload().strip() == "Version: 1"
    return payload.get_content()


def get_outcome(harness, address, fields=b""):
    """Return the treatment of a message to `address`, or the reply text if it is not accepted."""
    harness.gateway.context.openpgp.mirror.synchronize_records()
    (code,) = harness.send_message(build_sample_message(fields=fields), address)
    return harness.sent[0].treatment if code == 250 else harness.replies[0].text


def get_direct_wkd_page(address):
    return get_domain(address), f"/.well-known/openpgpkey/hu/{compute_wkd_hash(address)}"


def build_pgp_mime_message(author, to, armoured, fields=b""):
    header_block = (
        f"From: {author}\r\nTo: {to}\r\nSubject: ...\r\nMIME-Version: 1.0\r\n".encode() + fields
    )
    return header_block + b"\r\n".join(
        [
            b'Content-Type: multipart/encrypted; protocol="application/pgp-encrypted"; boundary=b',
            b"\r\n--b\r\nContent-Type: application/pgp-encrypted\r\n\r\nVersion: 1\r\n",
            b"--b\r\nContent-Type: application/octet-stream\r\n",
            armoured.replace(b"\n", b"\r\n") + b"--b--\r\n",
        ]
    )
