import pytest

from support.keys import save_key
from support.mail import build_sample_message


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, alice, bob):
    """The current directory, containing alice.key, bob.key and letter.eml."""
    monkeypatch.chdir(tmp_path)
    save_key(alice, tmp_path / "alice.key")
    save_key(bob, tmp_path / "bob.key")
    (tmp_path / "letter.eml").write_bytes(build_sample_message())
    return tmp_path
