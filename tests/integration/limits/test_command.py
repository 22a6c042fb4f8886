"""Each limit of docs/reference/format.md through the command: at the limit, and far past it."""

import json

import pytest

from support import forge
from support.forge import ContainerBuilder, encode_header, encode_literal, encode_stanza
from support.keys import make_key, save_key
from support.mail import build_sample_message, seal_bytes
from support.memory_cap import KIB, MIB, limit_command_memory, pad_to_size, write_oversized_file
from support.programs import run_expecting_error, run_twinseal
from twinseal.errors import BadKeyError
from twinseal.keys.files import load_keyring, save_keyring
from twinseal.keys.keyring import Keyring
from twinseal.keys.public import Kind

FROM = b"From: alice@a.test\r\n"


@pytest.fixture(autouse=True)
def memory_limit(monkeypatch):
    limit_command_memory(monkeypatch, "support.programs")


@pytest.fixture
def key(alice, tmp_path):
    return save_key(alice, tmp_path / "alice.key")


@pytest.fixture
def seal_arguments(key):
    return "seal", "--key", key, "--to", f"{key}.pub"


@pytest.mark.parametrize(
    "header_block",
    [
        pad_to_size(FROM + b"X:", b"\nx:", MIB),
        pad_to_size(FROM + b"References:", b" <1@a.test>", 950 * KIB),
    ],
    ids=["tiny fields", "visible fields"],
)
def test_seal_and_open_accept_headers_at_limit(key, seal_arguments, header_block):
    sealed = run_twinseal(*seal_arguments, stdin=header_block + b"body").stdout
    assert run_twinseal("open", "--key", key, stdin=sealed).stdout == header_block + b"body"


def test_seal_and_open_reject_headers_over_limit(key, seal_arguments, tmp_path):
    oversized_file = write_oversized_file(tmp_path / "mail", FROM + b"X: ")
    assert "1 MiB" in run_expecting_error(*seal_arguments, oversized_file)
    assert "not sealed" in run_expecting_error("open", "--key", key, oversized_file)
    assert "960 KiB" in run_expecting_error(
        *seal_arguments, stdin=pad_to_size(FROM + b"References:", b" <1@a.test>", MIB)
    )


def test_seal_enforces_recipient_limit(key, tmp_path):
    def build_message_with_recipient_count(count):
        return build_sample_message(to=",".join(f"{number}@b.test" for number in range(count)))

    gateway = save_key(make_key("b.test", Kind.GATEWAY), tmp_path / "gateway.key")
    seal_arguments = "seal", "--key", key, "--to", f"{gateway}.pub"
    (tmp_path / "sealed").write_bytes(
        run_twinseal(*seal_arguments, stdin=build_message_with_recipient_count(1000)).stdout
    )
    assert b"1000 hybrid" in run_twinseal("inspect", tmp_path / "sealed").stdout
    assert "1,000" in run_expecting_error(
        *seal_arguments, stdin=build_message_with_recipient_count(50_000)
    )


def test_open_accepts_container_at_every_limit(alice, key):
    header_block, tiny, long = pad_to_size(FROM + b"X:", b"x", MIB), [b"x"] * 9400, bytes(MIB)
    draft = ContainerBuilder(
        alice, alice, b"".join(map(encode_literal, [header_block, long, *tiny]))
    )
    draft.header = encode_header(
        *[encode_stanza(1, draft.stanza[3:].ljust(2 * KIB))] * 1023, draft.stanza
    )
    draft.signer_field = forge.encode_signer_field(f"{alice.public.token}~".ljust(64 * KIB, "x"))
    opened = run_twinseal("open", "--key", key, stdin=draft.build_container())
    assert opened.stdout == b"".join([header_block, long, *tiny])


def test_open_rejects_container_far_over_each_limit(alice, key, tmp_path):
    valid_draft, padding = ContainerBuilder(alice, alice, b""), bytes(2 * MIB)
    prefixes = {
        "1,024 stanzas": b"twinseal/v1\n\xff\xff",
        "2 KiB": b"twinseal/v1\n\0\1\1\xff\xff",
        "64 KiB": valid_draft.encrypt_plaintext(b"\xff" * 4 + padding),
        "1 byte to 1 MiB": valid_draft.encrypt_plaintext(
            valid_draft.signer_field + b"\1\xff\xff\xff\xff" + padding
        ),
        "1,024 records": valid_draft.replace_fields(
            records=encode_literal(b"\n") * MIB
        ).build_container(),
        "headers are past": valid_draft.replace_fields(
            records=encode_literal(b"x" * MIB) * 8
        ).build_container(),
    }
    for limit, prefix in prefixes.items():
        assert limit in run_expecting_error(
            "open", "--key", key, write_oversized_file(tmp_path / "sealed", prefix)
        )


def test_open_enforces_outer_part_limit(alice, key):
    *sealed, last = seal_bytes(build_sample_message(), alice, alice).splitlines(keepends=True)

    def build_with_parts(count):
        return b"".join(sealed) + (last[:-4] + b"\r\n") * (count - 2) + last

    assert (
        run_twinseal("open", "--key", key, stdin=build_with_parts(100)).stdout
        == build_sample_message()
    )
    assert "100 outer parts" in run_expecting_error(
        "open", "--key", key, stdin=build_with_parts(500_000)
    )


def test_commands_enforce_key_file_size_limits(alice, key, seal_arguments, tmp_path):
    public, members = tmp_path / "alice.key.pub", json.loads(key.read_text())
    public.write_text(f"{alice.public.token}~".ljust(64 * KIB, "x"))
    key.write_bytes(
        pad_to_size(json.dumps(members)[:-1].encode() + b',"x":[', b"0,", 4 * MIB, b"0]}")
    )
    run_twinseal(*seal_arguments, stdin=build_sample_message())
    public.write_text(f"{alice.public.token}~".ljust(4 * MIB, "x"))
    assert "64 KiB" in run_expecting_error(*seal_arguments, stdin=build_sample_message())
    assert "4 MiB" in run_expecting_error(
        *seal_arguments[:-1], write_oversized_file(public, b"eyJ"), stdin=build_sample_message()
    )
    assert "4 MiB" in run_expecting_error("open", "--key", write_oversized_file(key, b"{"))


def test_save_keyring_keeps_file_if_replacement_is_over_limit(alice, key):
    with pytest.raises(BadKeyError, match="4 MiB"):
        save_keyring(key, Keyring((alice,), {"x": "x" * 4 * MIB}), replace=True)
    assert load_keyring(key).current.public == alice.public
