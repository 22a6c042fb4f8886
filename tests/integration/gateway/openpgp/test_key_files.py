"""Correspondents' keys of every format, in files as people save them.

Sequoia generated the keys in keys/, as neither GnuPG nor Debian's sq can.
"""

import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.mail import contains_secret
from support.openpgp import (
    GNUPG_VERSIONS,
    extract_ciphertext,
    find_gnupg,
    get_direct_wkd_page,
    get_outcome,
)
from support.programs import require_program
from twinseal.errors import BadKeyError
from twinseal_gateway.methods.openpgp.key_packets import parse_keys

VERA = "vera@c.test"
V6_KEY = (Path(__file__).parent / "keys/v6.asc").read_bytes()
V4_ED448_KEY = (Path(__file__).parent / "keys/v4-ed448.asc").read_bytes()


def get_binary(armored):
    (key,) = parse_keys(armored)
    return b"".join(packet.encoded for component in key.components for packet in component)


def create_key(gpg_2_5, address, kind):
    if kind == "Ed448":
        key = gpg_2_5.generate_key(address, algorithm="ed448")
        gpg_2_5.add_subkey(key, "cv448")
        return key
    return gpg_2_5.generate_key(address, algorithm="pqc")


def assert_decryptable(harness, gpg, address):
    assert get_outcome(harness, address) == "openpgp"
    decrypted = gpg.run_gpg(
        "--decrypt", stdin=extract_ciphertext(harness.sent[0].data), check=False
    )
    assert contains_secret(decrypted.stdout)


@pytest.fixture(scope="module")
def armored(gpg):
    return gpg.export_public_key(gpg.generate_key(VERA), "--armor", "--comment=Véra's key: work")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode("cp1252"),
        lambda text: f"My key:\n\n{text}\n-- \nVera".replace("\n", " \n> ").encode(),
        lambda text: text.replace("\n", "\n\n ").replace(" ", "\xa0").encode(),
    ],
    ids=["PowerShell", "UTF-16BE", "BOM", "CR", "quoted", "from a web page"],
)
def test_parse_keys_ignores_text_encoding_of_armor(gpg, armored, save):
    assert get_binary(save(armored.decode())) == gpg.run_gpg("--dearmor", stdin=armored).stdout


@given(st.integers(0, 400), st.binary(max_size=4), st.integers(0, 4))
def test_parse_keys_rejects_or_does_not_grow_damaged_key(armored, offset, inserted, count):
    for data in (armored, get_binary(armored)):
        damaged = data[:offset] + inserted + data[offset + count :]
        with suppress(BadKeyError):
            supported = [key.partition_by_support((2, 2))[0] for key in parse_keys(damaged)]
            assert sum(map(len, supported)) <= len(damaged)


def test_import_accepts_utf_16_file_and_key_with_photo(
    create_harness, run_admin_command, gpg, external_address
):
    key = gpg.generate_key(external_address)
    gpg.add_photo(key, 100_000)
    text = gpg.export_public_key(key, "--armor").decode()
    assert len(text) > 100_000
    run_admin_command("import", external_address, text.replace("\n", "\r\n").encode("utf-16"))
    assert_decryptable(create_harness(), gpg, external_address)
    corrupted = gpg.export_public_key(key).decode("cp437").encode("utf-16")
    assert (
        "corrupts a binary export"
        in run_admin_command("import", external_address, corrupted, expect=1).stderr
    )


def test_import_selects_matching_key_from_large_keyring(run_admin_command, gpg, external_address):
    keys = [
        gpg.generate_key(each) for each in [*(f"u{n}@c.test" for n in range(8)), external_address]
    ]
    imported = run_admin_command(
        "import", external_address, b"".join(map(gpg.export_public_key, keys))
    )
    assert keys[-1].encode() in imported.stdout


@pytest.mark.parametrize("version", GNUPG_VERSIONS)
@pytest.mark.parametrize("is_v6_first", [True, False])
def test_wkd_v4_key_is_used_alongside_v6_key(
    create_harness, wkd_server, gpg, armored, version, is_v6_first
):
    keys = [get_binary(V6_KEY), get_binary(armored)]
    wkd_server.pages[get_direct_wkd_page(VERA)] = (
        200,
        b"".join(keys if is_v6_first else reversed(keys)),
    )
    assert_decryptable(create_harness(gpg=find_gnupg(version), **wkd_server.settings), gpg, VERA)


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        (V6_KEY, "is a version 6 key, which GnuPG does not support"),
        (V4_ED448_KEY, "uses Ed448 in the format of RFC 9580, which GnuPG does not support"),
    ],
    ids=["v6", "Ed448"],
)
def test_unsupported_key_is_rejected_with_its_cause(
    server, create_harness, wkd_server, run_admin_command, key, cause
):
    assert cause in run_admin_command("import", VERA, key, expect=1).stderr
    wkd_server.pages[get_direct_wkd_page(VERA)] = 200, get_binary(key)
    for version in GNUPG_VERSIONS:
        assert cause in get_outcome(
            create_harness("plain", gpg=find_gnupg(version), **wkd_server.settings), VERA
        )
    assert server.admin.list_items("openpgp", address=VERA) == []


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("Kyber", "uses Kyber, which needs GnuPG 2.5, not 2.2"),
        ("Ed448", "uses Ed448, which needs GnuPG 2.3 or later, not 2.2"),
    ],
)
def test_v5_key_works_with_gnupg_2_5_and_reports_required_version_with_2_2(
    create_harness, wkd_server, run_admin_command, gpg_2_5, external_address, kind, cause
):
    key = gpg_2_5.export_public_key(create_key(gpg_2_5, external_address, kind))
    wkd_server.pages[get_direct_wkd_page(external_address)] = 200, key
    assert cause in get_outcome(create_harness("plain", **wkd_server.settings), external_address)
    assert cause in run_admin_command("import", external_address, key, expect=1).stderr
    run_admin_command("import", external_address, key, "--gpg", gpg_2_5.program)
    assert_decryptable(create_harness(gpg=gpg_2_5.program, wkd=False), gpg_2_5, external_address)
    assert cause in get_outcome(create_harness("plain", wkd=False), external_address)


def test_each_gnupg_uses_the_best_subkey_that_it_supports(
    create_harness, run_admin_command, gpg_2_5, external_address
):
    key = gpg_2_5.generate_key(external_address, "--faked-system-time=20200101T000000")
    gpg_2_5.add_subkey(key, "ky768_cv25519")
    for _ in range(2):
        run_admin_command("import", external_address, gpg_2_5.export_public_key(key))
    assert len(parse_keys(run_admin_command("export", external_address).stdout)[0].components) == 4
    for version, algorithm in (("2.2", b"algo 18,"), ("2.5", b"algo 8,")):
        harness = create_harness(gpg=find_gnupg(version))
        assert_decryptable(harness, gpg_2_5, external_address)
        packets = gpg_2_5.run_gpg("--list-packets", stdin=extract_ciphertext(harness.sent[0].data))
        assert algorithm in packets.stdout.splitlines()[1]


def test_sq_decrypts_mail_to_a_key_that_it_made(
    create_harness, run_admin_command, external_address, tmp_path
):
    def run_sq(*arguments, stdin=b""):
        command = [require_program("sq"), *arguments]
        return subprocess.run(command, input=stdin, capture_output=True, check=True).stdout

    run_sq("key", "generate", "--userid", f"<{external_address}>", "--export", tmp_path / "secret")
    run_admin_command(
        "import", external_address, run_sq("key", "extract-cert", tmp_path / "secret")
    )
    harness = create_harness()
    assert get_outcome(harness, external_address) == "openpgp"
    ciphertext = extract_ciphertext(harness.sent[0].data)
    assert contains_secret(
        run_sq("decrypt", "--recipient-key", tmp_path / "secret", stdin=ciphertext)
    )


@pytest.mark.parametrize("short_packet", [b"\xc6\x02\x04\x00", b"\xce\x02\x04\x00"])
def test_key_or_subkey_without_an_algorithm_is_damaged(short_packet):
    with pytest.raises(BadKeyError, match="truncated or damaged"):
        parse_keys(get_binary(V6_KEY) + short_packet)
