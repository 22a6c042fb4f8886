"""The TypeScript format, on Thunderbird's own WebCrypto, against the vectors and against Python."""

import base64
import hashlib
import json
import random
import subprocess
from pathlib import Path

import pytest

from support.mail import build_sample_message, generate_base64_lines, open_bytes, seal_bytes
from twinseal.keys.files import load_keyring
from twinseal_sandbox.drivers.thunderbird.desktop import ADDON_DIRECTORY

VECTORS = Path(__file__).parents[2] / "vectors"
SCHEMES = ["hybrid", "post-quantum", "ecc", "rsa"]
SIGNERS = ["alice", "alice-rsa-pss"]
MANIFEST = {
    "manifest_version": 2,
    "name": "The format alone",
    "version": "1",
    "background": {"scripts": ["harness.js"]},
    "browser_specific_settings": {"gecko": {"id": "harness@twinseal"}},
}


def encode_base64(data):
    return base64.b64encode(data.read_bytes() if isinstance(data, Path) else data).decode()


def get_key_path(name):
    return VECTORS / "keys" / f"{name}.key"


def load_key(name):
    return load_keyring(get_key_path(name)).keys[0]


@pytest.fixture(scope="module")
def call_typescript(bobs_thunderbird, tmp_path_factory):
    directory = tmp_path_factory.mktemp("harness")
    (directory / "manifest.json").write_text(json.dumps(MANIFEST))
    command = ["npx", "esbuild", "--bundle", "test/support/harness.ts", f"--outdir={directory}"]
    subprocess.run(command, cwd=ADDON_DIRECTORY, check=True, capture_output=True)
    bobs_thunderbird.install_addon(directory, temporary=True)
    return lambda name, *values: bobs_thunderbird.run_in_background(
        "return window.call(...args)", name, json.dumps(values), addon="harness@twinseal"
    )


def test_typescript_matches_expected_vector_outcomes(call_typescript):
    index = json.loads((VECTORS / "index.json").read_text())
    trusted = [(VECTORS / "keys" / name).read_text() for name in index["trusted"]]
    expected, actual = {}, {}
    for case in index["cases"]:
        files = (
            VECTORS / "cases" / case["file"],
            VECTORS / "keys" / case["key"] if "key" in case else b"",
        )
        actual[case["file"]] = call_typescript("open", *map(encode_base64, files), trusted, case)
        expected[case["file"]] = {name: case[name] for name in ("expect", "sha256") if name in case}
    assert len(actual) > 150
    assert actual == expected


@pytest.mark.parametrize("signer", SIGNERS)
@pytest.mark.parametrize("scheme", SCHEMES)
def test_typescript_opens_what_python_seals(call_typescript, scheme, signer):
    message = build_sample_message(body=generate_base64_lines(1_200_000) + b"\xff the end")
    sealed = seal_bytes(message, load_key(signer), load_key(f"bob-{scheme}"))
    files = encode_base64(sealed), encode_base64(get_key_path(f"bob-{scheme}"))
    outcome = call_typescript("open", *files, [load_key(signer).public.text], {})
    assert outcome == {"expect": "verified", "sha256": hashlib.sha256(message).hexdigest()}


@pytest.mark.parametrize("signer", SIGNERS)
@pytest.mark.parametrize("scheme", SCHEMES)
def test_python_opens_what_typescript_seals(call_typescript, scheme, signer):
    bob, attachment = load_key(f"bob-{scheme}"), random.Random(1).randbytes(1_200_000)
    values = (
        encode_base64(get_key_path(signer)),
        bob.public.text,
        bob.public.name,
        encode_base64(attachment),
    )
    message, container = map(base64.b64decode, call_typescript("seal", *values))
    plain, opened = open_bytes(container, bob, load_key(signer))
    assert plain == message
    assert opened.verdict.verified


@pytest.mark.parametrize("scheme", SCHEMES)
def test_python_uses_key_generated_by_typescript(call_typescript, scheme, tmp_path):
    encrypted = call_typescript("generate", "bob@a.test", scheme, "cafe\u0301 au lait")
    (tmp_path / "bob.key").write_text(encrypted)
    (generated,) = load_keyring(tmp_path / "bob.key", lambda: "caf\u00e9 au lait").keys
    sealed = seal_bytes(build_sample_message(author="bob@a.test"), generated, generated)
    assert open_bytes(sealed, generated, generated)[1].verdict.verified
    options = {"passphrase": "caf\u00e9 au lait"}
    files = encode_base64(sealed), encode_base64(encrypted.encode())
    assert call_typescript("open", *files, [generated.public.text], options)["expect"] == "verified"
