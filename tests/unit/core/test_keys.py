import json
import os
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.keys import build_altered_key_text, get_key_claims, make_key, save_key
from twinseal.errors import BadKeyError
from twinseal.io.output import open_atomic_file
from twinseal.keys.files import get_public_key_path, load_keyring, load_public_key
from twinseal.keys.keyring import Keyring
from twinseal.keys.public import PublicKey, Scheme

TEXT_TRANSFORMS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "padded": lambda text: "\n  " + text + " \n\n",
    "no final newline": str.rstrip,
}
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=9),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
)


@pytest.mark.parametrize("passphrase", [None, "pass phrase"])
@pytest.mark.parametrize("transform", TEXT_TRANSFORMS.values(), ids=TEXT_TRANSFORMS)
def test_key_files_load_despite_bom_line_ends_and_padding(tmp_path, alice, transform, passphrase):
    path = save_key(alice, tmp_path / "a.key", passphrase)
    for file in (path, get_public_key_path(path)):
        file.write_bytes(transform(file.read_text()).encode())
    assert load_keyring(path, lambda: passphrase).current == alice
    assert load_public_key(get_public_key_path(path)) == alice.public


def test_load_public_key_ignores_line_wrapping(tmp_path, alice):
    text = alice.public.text
    (tmp_path / "k").write_text(
        "\r\n ".join(text[offset : offset + 70] for offset in range(0, len(text), 70))
    )
    assert load_public_key(tmp_path / "k") == alice.public


def test_keyring_encrypts_with_normalized_passphrase(alice):
    encrypted = Keyring((alice,)).dump("caf\u00e9")
    assert alice.jwks["rsa"]["d"] not in encrypted
    assert Keyring.parse(encrypted, lambda: "cafe\u0301").current == alice
    with pytest.raises(BadKeyError, match="wrong passphrase"):
        Keyring.parse(encrypted, lambda: "cafe")


def test_keyring_rewrite_preserves_old_keys_and_unknown_members(alice, bob):
    text = json.dumps(json.loads(Keyring((alice, *[bob] * 30)).dump(None)) | {"later": [1]})
    encrypted = Keyring.parse(text, str).dump("secret")
    assert json.loads(Keyring.parse(encrypted, lambda: "secret").dump(None)) == json.loads(text)


def test_keyring_ignores_surrounding_unicode_spaces(alice):
    text = Keyring((alice,)).dump(None)
    assert Keyring.parse(f"\xa0\n{text}\ufeff\n", str).dump(None) == text


def test_keyring_rejects_mismatched_private_key(alice, bob):
    members = json.loads(Keyring((alice,)).dump(None))
    members["keys"][0]["rsa"] = bob.jwks["rsa"]
    with pytest.raises(BadKeyError, match="does not belong"):
        Keyring.parse(json.dumps(members), str)


@pytest.mark.parametrize(("role", "member"), [("identity", "d"), ("sign", "d"), ("rsa", "qi")])
def test_keyring_rejects_missing_private_member(alice, role, member):
    members = json.loads(Keyring((alice,)).dump(None))
    del members["keys"][0][role][member]
    with pytest.raises(BadKeyError, match=f"secret {role} key is damaged"):
        Keyring.parse(json.dumps(members), str)


@given(st.data(), JSON_VALUES)
def test_public_key_parse_rejects_malformed_members(data, value):
    key = make_key("alice@a.test", scheme=Scheme.POST_QUANTUM)
    claims = get_key_claims(key)
    name = data.draw(st.sampled_from(sorted(claims)))
    if isinstance(claims[name], dict) and data.draw(st.booleans()):
        value = claims[name] | {data.draw(st.sampled_from(sorted(claims[name]))): value}
    with suppress(BadKeyError):
        PublicKey.parse(build_altered_key_text(key, **{name: value}))
        assert name in ("created", "expires", "name") or value == claims[name]


@pytest.mark.parametrize("has_tmpfile", [True, False])
def test_open_atomic_file_leaves_no_partial_file(tmp_path, monkeypatch, has_tmpfile):
    if not has_tmpfile:
        monkeypatch.setattr(os, "O_TMPFILE", os.O_DIRECTORY)  # as an old kernel reads it
    path = tmp_path / "out"
    with open_atomic_file(path) as file:
        file.write(b"first")
        assert list(tmp_path.iterdir()) == []
    with pytest.raises(ZeroDivisionError), open_atomic_file(path) as file:
        file.write(b"second" * (1 // 0))
    with pytest.raises(FileExistsError), open_atomic_file(path, replace=False) as file:
        file.write(b"third")
    assert [(p.read_bytes(), p.stat().st_mode & 0o777) for p in tmp_path.iterdir()] == [
        (b"first", 0o600)
    ]
