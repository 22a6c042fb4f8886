"""Parsing of GnuPG's status output, which differs between Debian's version and 2.5."""

import io
import random
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

from support.mail import split_at_offsets
from support.openpgp import create_correspondent_gpg
from support.programs import require_program, skip_or_fail
from twinseal_gateway.methods.openpgp import gnupg
from twinseal_gateway.methods.openpgp.armour import Armour
from twinseal_gateway.methods.openpgp.gnupg import GnuPg
from twinseal_gateway.methods.openpgp.gnupg_keys import GnuPgError
from twinseal_gateway.methods.openpgp.home import get_process_gnupg
from twinseal_gateway.methods.openpgp.packets import read_ciphertext_prefix

MIB = 1 << 20
KEY_ID, SESSION_KEY = slice(3, 11), 80  # in a message for one Curve25519 key


@pytest.fixture(scope="module", params=["Debian's", "2.5"])
def program(request):
    newer = Path(sys.prefix, "conda/bin/gpg")
    if request.param == "2.5":
        return str(newer) if newer.exists() else skip_or_fail("GnuPG 2.5")
    return shutil.which("gpg") or skip_or_fail("GnuPG")


@pytest.fixture(scope="module")
def home(program, tmp_path_factory):
    return tmp_path_factory.mktemp("gnupg") / "home"


@pytest.fixture(scope="module")
def gateway_gnupg(program, home):
    return get_process_gnupg(program, home)


@pytest.fixture(scope="module")
def own_key(gateway_gnupg, gpg):
    key, _secret = gateway_gnupg.generate_key("uma@a.test")
    gpg.run_gpg("--import", stdin=key.public)
    return key


@pytest.fixture(scope="module")
def ciphertext(own_key, gpg):
    return gpg.run_gpg("--encrypt", "-z0", "-r", own_key.fingerprint, stdin=b"secret").stdout


def is_intact(gateway_gnupg, own_key, *blocks):
    return gateway_gnupg.decrypt(blocks, [own_key], [], len, 100).is_intact


def build_compressed_packet(content, times=1):
    """RFC 9580 section 5.6. After a full flush, a piece of DEFLATE can be repeated."""
    deflate = zlib.compressobj(wbits=-13)
    piece = deflate.compress(content) + deflate.flush(zlib.Z_FULL_FLUSH)
    return b"\xa3\1" + piece * times + deflate.flush()


def test_gnupg_decrypts_and_verifies_its_own_output(gateway_gnupg, own_key):
    encrypted, plain = [], io.BytesIO()
    gateway_gnupg.encrypt([b"secret"], [own_key], own_key, encrypted.append)
    result = gateway_gnupg.decrypt(encrypted, [own_key], [own_key], plain.write, 2**63 - 1)
    assert (result.is_intact, plain.getvalue()) == (True, b"secret")
    assert result.signatures == ([own_key.fingerprint], False)


@pytest.mark.parametrize("program", ["2.5"], indirect=True)
def test_decrypt_accepts_signature_by_v5_key(program, gateway_gnupg, own_key):
    with create_correspondent_gpg() as sender:

        def run_gpg(*arguments, stdin=b""):
            command = [program, "--homedir", sender.home, "--batch", "--passphrase=", *arguments]
            return subprocess.run(command, input=stdin, capture_output=True, check=True).stdout

        run_gpg("--quick-generate-key", "vera@c.test", "ed448")
        (signer,) = gateway_gnupg.read_keys(run_gpg("--export"))
        run_gpg("--import", stdin=own_key.public)
        ciphertext = run_gpg("--trust-model=always", "-ser", own_key.fingerprint, stdin=b"secret")
    assert len(signer.fingerprint) == 64
    assert gateway_gnupg.decrypt(
        [ciphertext], [own_key], [signer], len, 100
    ).signatures.signers == [signer.fingerprint]


def test_decrypt_reports_ocb_data_as_intact_unless_damaged(gateway_gnupg, own_key, tmp_path):
    newer_program = Path(sys.prefix, "conda/bin/gpg")
    (tmp_path / "key").write_bytes(own_key.public)
    command = [
        newer_program if newer_program.exists() else skip_or_fail("GnuPG 2.5"),
        "--homedir",
        tmp_path,
        "-z0",
    ]
    command += ["--no-autostart", "--force-ocb", "--recipient-file", tmp_path / "key", "-e"]
    ciphertext = subprocess.run(command, input=b"secret", capture_output=True, check=True).stdout
    assert read_ciphertext_prefix([ciphertext]).data_tag == 20
    assert is_intact(gateway_gnupg, own_key, ciphertext)
    for index in (-1, -20, -35):  # the final tag, the chunk's tag and the text
        altered = bytearray(ciphertext)
        altered[index] ^= 1
        assert not is_intact(gateway_gnupg, own_key, bytes(altered))
        assert not is_intact(gateway_gnupg, own_key, ciphertext[:index])


def test_decrypt_reports_damage_without_raising(gateway_gnupg, own_key, ciphertext):
    session_key, key_id = bytearray(ciphertext), bytearray(ciphertext)
    session_key[SESSION_KEY] ^= 1
    key_id[KEY_ID] = bytes.fromhex(own_key.fingerprint[-16:])
    assert is_intact(gateway_gnupg, own_key, ciphertext) is True
    for damaged in (
        session_key,
        key_id,
        ciphertext[:-5],
        ciphertext * 2,
        ciphertext + bytes(3 * MIB),
    ):
        assert is_intact(gateway_gnupg, own_key, bytes(damaged)) is False


def test_decrypt_never_starts_pinentry(
    gateway_gnupg, own_key, home, program, gpg, external_address
):
    pinentry = home / "pinentry"
    pinentry.write_text(f"#!/bin/sh\ntouch {home}/asked\n")
    pinentry.chmod(0o755)
    with (home / "gpg-agent.conf").open("a") as settings:
        settings.write(f"pinentry-program {pinentry}\n")
    run_gpgconf(program, home, "--reload")
    for options in (
        ["-e", "-r", gpg.generate_key(external_address)],
        ["-c", "--passphrase=x", "--s2k-count=1024"],
    ):
        result = gateway_gnupg.decrypt(
            [gpg.run_gpg(*options, stdin=b"x").stdout], [own_key], [], len, 100
        )
        assert (result.session_key, result.is_intact) == (None, False)
    assert not (home / "asked").exists()


def test_decrypt_raises_without_agent_or_secret_key(
    gateway_gnupg, own_key, ciphertext, home, program
):
    secrets = home / "private-keys-v1.d"
    secrets.rename(home / "aside")
    with pytest.raises(GnuPgError):
        is_intact(gateway_gnupg, own_key, ciphertext)
    (home / "aside").rename(secrets)
    run_gpgconf(program, home, "--kill")
    with pytest.raises(GnuPgError):
        is_intact(gateway_gnupg, own_key, ciphertext)
    run_gpgconf(program, home, "--launch")
    assert is_intact(gateway_gnupg, own_key, ciphertext)


def run_gpgconf(program, home, action):
    command = [Path(program).with_name("gpgconf"), "--homedir", home, action, "gpg-agent"]
    subprocess.run(command, check=True)


def test_decrypt_raises_if_gnupg_is_killed_before_end_of_input(own_key, ciphertext, tmp_path):
    program = tmp_path / "gpg"
    program.write_text('#!/bin/sh\ncase "$*" in *--decrypt*) kill -9 $$;; esac\nexec gpg "$@"\n')
    program.chmod(0o755)
    with pytest.raises(GnuPgError):
        is_intact(GnuPg(str(program), tmp_path), own_key, ciphertext + bytes(3 * MIB))


@pytest.mark.parametrize("program", ["Debian's"], indirect=True)
def test_decrypt_stops_compression_bomb_at_cpu_limit(
    gateway_gnupg, own_key, ciphertext, monkeypatch
):
    monkeypatch.setattr(gnupg, "_get_cpu_seconds", lambda _size: 1)
    markers = build_compressed_packet(build_compressed_packet(b"\xca\3PGP" * 200_000, 10_000))
    session_keys = build_compressed_packet(
        build_compressed_packet(ciphertext[: 2 + ciphertext[1]] * 10_000, 1000)
    )
    for bomb in (markers, session_keys):
        assert len(bomb) < MIB
        assert not is_intact(gateway_gnupg, own_key, bomb)


def test_read_keys_parses_non_ascii_user_id(gateway_gnupg, gpg):
    (key,) = gateway_gnupg.read_keys(
        gpg.export_public_key(gpg.generate_key("Åsa Öst <Jörg@Bücher.test>"))
    )
    assert key.addresses == {"jörg@xn--bcher-kva.test"}


def test_armour_output_and_checksum_match_gnupg_at_each_length(program, home, gateway_gnupg):
    def run_command(*command, stdin):
        return subprocess.run(command, input=stdin, capture_output=True, check=True).stdout

    gpg = program, "--homedir", home
    for size in (55, 56, 57, 58, 114, 100_000):
        data, pieces = b"\x85" + random.Random(size).randbytes(size - 1), []
        armour = Armour(pieces.extend)
        for block in split_at_offsets(data, [1, 60, 40_000]):
            armour.write_data(block)
        armour.finish()
        text = b"".join(pieces)
        assert (
            run_command(*gpg, "--dearmor", stdin=text)
            == run_command(require_program("sq"), "dearmor", stdin=text)
            == data
        )
        assert text.splitlines()[-2] == run_command(*gpg, "--enarmor", stdin=data).splitlines()[-2]
