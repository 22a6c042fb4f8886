import os

import pytest

from support.keys import save_key
from support.mail import build_sample_message, seal_bytes
from support.programs import run_expecting_error, run_on_terminal, run_twinseal
from support.reader import seal_with_code
from twinseal.access_code import ALPHABET, LENGTH, AccessCode

CODE = AccessCode.generate()


@pytest.fixture
def sealed_path(tmp_path, alice):
    (tmp_path / "sealed.eml").write_bytes(seal_with_code(CODE, build_sample_message(), alice))
    return tmp_path / "sealed.eml"


def test_access_code_has_100_bits_of_entropy_and_a_redacted_repr():
    codes = [AccessCode.generate().text.replace("-", "") for _ in range(500)]
    assert all(set(column) == set(ALPHABET) for column in zip(*codes, strict=True))
    assert len(set(ALPHABET)) ** LENGTH >= 2**100
    assert repr(CODE) == "AccessCode()"


def test_open_with_code_sets_exit_status_by_signer_trust(sealed_path, alice, tmp_path):
    key = save_key(alice, tmp_path / "signer.key")
    trusted = run_twinseal("open", "--code", CODE.text, "--trust", f"{key}.pub", sealed_path)
    assert (trusted.stdout, trusted.stderr[:9]) == (build_sample_message(), "Verified:")
    environment = os.environ | {"TWINSEAL_CODE": CODE.text.lower().replace("-", " ")}
    assert (
        run_twinseal("open", stdin=sealed_path.read_bytes(), expect=3, env=environment).stdout
        == build_sample_message()
    )
    assert "1 code" in run_twinseal("inspect", sealed_path).stdout.decode()


def test_open_reports_each_access_code_error(sealed_path, alice, bob, tmp_path):
    wrong_code, key = AccessCode.generate().text, save_key(bob, tmp_path / "other.key")
    assert "that code does not open it" in run_expecting_error(
        "open", "--code", wrong_code, sealed_path
    )
    assert "this has 23" in run_expecting_error(
        "open", "--code", CODE.text[1:], sealed_path, expect=2
    )
    assert "give it as --code" in run_expecting_error("open", "--key", key, sealed_path)
    assert "give --key, or an access code" in run_expecting_error("open", sealed_path, expect=2)
    assert "no access code" in run_expecting_error(
        "open", "--code", wrong_code, stdin=seal_bytes(build_sample_message(), alice, bob)
    )


def test_open_prompts_for_the_code_without_echo(sealed_path, tmp_path):
    output = run_on_terminal(
        "open", "-o", tmp_path / "out", sealed_path, answers=[CODE.text], expect=3
    )
    assert (tmp_path / "out").read_bytes() == build_sample_message()
    assert ("Unverified" in output, CODE.text in output) == (True, False)
