"""A sender can time the precheck, so OpenPGP ciphertext must take the hop before any decryption."""

import subprocess

import pytest

from support.openpgp_incoming import (
    BOB,
    ENTITY,
    FOOTER,
    build_inbound_message,
    build_multipart,
    build_part,
    build_pgp_mime,
    deliver_inbound_message,
)
from support.precheck import is_unchanged, record_calls


@pytest.mark.parametrize(
    "build_entity",
    [build_pgp_mime, build_part, lambda armour: build_multipart(FOOTER, build_part(armour))],
    ids=["PGP/MIME", "inline", "beside a footer"],
)
def test_openpgp_takes_the_hop_before_gpg_runs(harness, encrypt, build_entity):
    encrypted = build_inbound_message(build_entity(encrypt()))
    with record_calls(subprocess.Popen, "__init__") as start_process:
        assert is_unchanged(harness, build_inbound_message(ENTITY), BOB)
        assert not is_unchanged(harness, encrypted, BOB)
        assert not start_process.called
        deliver_inbound_message(harness, encrypted, BOB)
        assert start_process.called
