import json
import os
from base64 import urlsafe_b64decode
from pathlib import Path

import pytest

from support.keys import make_key
from support.mail import build_sample_message, generate_base64_lines, seal_bytes
from support.programs import run_expecting_error, run_on_terminal, run_twinseal
from twinseal.keys.files import load_keyring, load_public_key
from twinseal.keys.public import Scheme, format_fingerprint


@pytest.mark.parametrize("scheme", Scheme)
def test_keygen_writes_a_key_pair_for_each_scheme(scheme):
    options = ("--scheme", scheme, "--sign", "rsa", "--no-passphrase")
    result = run_twinseal("keygen", " Carol@B.test", "-o", "c.key", *options)
    public = load_public_key(Path("c.key.pub"))
    assert (public.name, public.scheme) == ("carol@b.test", scheme)
    assert load_keyring(Path("c.key")).current.public == public
    assert Path("c.key").stat().st_mode & 0o777 == 0o600
    assert format_fingerprint(public.fingerprint).encode() in result.stdout
    assert b"RSA-PSS" in run_twinseal("inspect", "c.key.pub").stdout


@pytest.mark.parametrize("existing", ["c.key", "c.key.pub"])
def test_keygen_never_overwrites(working_directory, existing):
    Path(existing).write_text("original")
    assert "never overwritten" in run_expecting_error(
        "keygen", "c@b.test", "-o", "c.key", "--no-passphrase"
    )
    assert [path.read_text() for path in working_directory.glob("c.key*")] == ["original"]


def test_keygen_requires_an_address_and_a_passphrase_option():
    assert "not a mail address" in run_expecting_error("keygen", "carol", "-o", "c.key", expect=2)
    assert "--no-passphrase" in run_expecting_error("keygen", "c@b.test", "-o", "c.key", expect=2)


def test_passphrase_is_read_from_the_terminal_or_a_file():
    answers = ["open sesame"] * 2
    assert "sesame" not in run_on_terminal("keygen", "alice@a.test", "-o", "k", answers=answers)
    header = json.loads(urlsafe_b64decode(Path("k").read_text().partition(".")[0] + "=="))
    assert header["p2c"] == 300_000  # `fast_crypto` lowers this in the test process only
    run_on_terminal(
        "seal", "--key", "k", "--to", "k.pub", "-o", "s", "letter.eml", answers=answers[:1]
    )
    Path("passphrase.txt").write_bytes(b"\xef\xbb\xbfopen sesame\r\n")
    assert (
        run_twinseal("open", "--key", "k", "--passphrase-file", "passphrase.txt", "s").stdout
        == build_sample_message()
    )
    assert "--passphrase-file" in run_expecting_error("open", "--key", "k", "s", expect=2)
    assert "wrong passphrase" in run_expecting_error(
        "open", "--key", "k", "--passphrase-file", "s", "s"
    )
    assert b"under a passphrase" in run_twinseal("inspect", "k").stdout


def test_progress_bar_appears_only_on_a_terminal():
    Path("big.eml").write_bytes(build_sample_message(body=generate_base64_lines(9_000_000)))
    command = ("seal", "--key", "alice.key", "--to", "alice.key.pub", "-o", "s", "big.eml")
    assert "Sealing" in run_on_terminal(*command)
    assert "Opening" in run_on_terminal("open", "--key", "alice.key", "-o", "o", "s")
    assert run_twinseal(*command).stderr == ""


def test_inspect_shows_no_secret_and_names_the_weakest_stanza(alice):
    output = run_twinseal("inspect", "alice.key").stdout.decode()
    assert format_fingerprint(alice.public.fingerprint) in output
    assert alice.jwks["sign"]["d"] not in output
    keys = [make_key("bob@a.test", scheme=each) for each in (Scheme.POST_QUANTUM, Scheme.ECC)]
    Path("s").write_bytes(seal_bytes(build_sample_message(to="\x1b[2Jbob@a.test"), alice, *keys))
    output = run_twinseal("inspect", "s").stdout.decode()
    assert "1 post-quantum, 1 ecc" in output
    assert "Protection:  ecc" in output
    assert "\x1b" not in output


def test_help_does_not_import_cryptography():
    result = run_twinseal("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert b"keygen" in result.stdout
    assert "click" in result.stderr
    assert "cryptography" not in result.stderr
