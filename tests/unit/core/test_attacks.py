import io
import random
from dataclasses import replace
from functools import cache

import pytest
from cryptography.cobblestone import Cobblestone256Decryptor
from hypothesis import given
from hypothesis import strategies as st

from support import forge
from support.keys import make_key
from support.mail import (
    build_sample_message,
    extract_container,
    generate_base64_lines,
    open_bytes,
    seal_bytes,
)
from twinseal.container.header import Header
from twinseal.container.stanzas import unwrap_secret
from twinseal.errors import OpenFailedError, Stage
from twinseal.io.streams import BlockReader
from twinseal.keys.public import Role, Scheme
from twinseal.opening import open_message

CHUNK_BYTES = 16384 + 16


def get_failure_stage(data, key):
    output = io.BytesIO()
    with pytest.raises(OpenFailedError) as failure:
        open_message(io.BytesIO(data), output, [key])
    assert output.getvalue() == b""
    return failure.value.stage


class MaliciousRecipient:
    """The header, file key and plaintext that a recipient can recover with `key`."""

    def __init__(self, sealed, key):
        reader = BlockReader([extract_container(sealed)])
        header = Header.read(reader)
        self.header = header.encode()
        self.file_key = next(filter(None, (unwrap_secret(each, key) for each in header.stanzas)))[
            :32
        ]
        cipher = Cobblestone256Decryptor(self.file_key, header.compute_digest())
        self.plaintext = cipher.update(b"".join(reader)) + cipher.finalize()


@pytest.mark.parametrize("scheme", [Scheme.HYBRID, Scheme.POST_QUANTUM])
@pytest.mark.parametrize("lost_role", [Role.KEM, Role.RSA])
def test_open_fails_with_only_one_private_key(alice, scheme, lost_role):
    key, other = make_key("bob@a.test", scheme=scheme), make_key("eve@a.test", scheme=scheme)
    sealed = seal_bytes(build_sample_message(), alice, key)
    assert open_bytes(sealed, key)[0] == build_sample_message()
    partial_key = replace(key, jwks=key.jwks | {lost_role: other.jwks[lost_role]})
    assert get_failure_stage(sealed, partial_key) == Stage.UNWRAP


def test_open_writes_nothing_after_bit_flip_or_truncation(alice, bob, mallory, monkeypatch):
    # Most of the thousands of inputs have the same stanzas, and RSA would dominate the time.
    unwrap_cached = cache(lambda stanza: unwrap_secret(stanza, bob))
    monkeypatch.setattr("twinseal.container.reader.unwrap_secret", lambda s, _: unwrap_cached(s))
    container = extract_container(seal_bytes(build_sample_message(), alice, bob, mallory))
    assert open_bytes(container, bob)[0] == build_sample_message()
    for offset in range(len(container)):
        flipped = bytearray(container)
        flipped[offset] ^= 1 << offset % 8
        get_failure_stage(bytes(flipped), bob)
        get_failure_stage(container[:offset], bob)


def test_open_writes_nothing_after_chunk_reordering_or_removal(alice, bob):
    container = extract_container(
        seal_bytes(build_sample_message(body=generate_base64_lines(3_000_000)), alice, bob)
    )
    start = len(Header.read(BlockReader([container])).encode()) + 56
    chunks = [
        container[offset : offset + CHUNK_BYTES]
        for offset in range(start, len(container), CHUNK_BYTES)
    ]
    rng = random.Random(1)
    for _ in range(20):
        a, b = rng.sample(range(len(chunks)), 2)
        swapped = list(chunks)
        swapped[a], swapped[b] = chunks[b], chunks[a]
        for payload in (swapped, chunks[:a], chunks[:a] + chunks[a + 1 :]):
            assert get_failure_stage(container[:start] + b"".join(payload), bob) == Stage.PAYLOAD


def test_open_rejects_message_altered_by_recipient(alice, bob, mallory):
    attacker = MaliciousRecipient(seal_bytes(build_sample_message(), alice, bob, mallory), mallory)
    unaltered = forge.encrypt_container(attacker.header, attacker.file_key, attacker.plaintext)
    assert open_bytes(unaltered, bob)[0] == build_sample_message()
    altered = attacker.plaintext.replace(b"nine", b"five")
    assert (
        get_failure_stage(forge.encrypt_container(attacker.header, attacker.file_key, altered), bob)
        == "signature"
    )


def test_open_rejects_message_resealed_to_third_party(alice, bob, mallory):
    attacker = MaliciousRecipient(seal_bytes(build_sample_message(), alice, mallory), mallory)
    stanza = forge.wrap_stanza(bob, forge.build_secret(attacker.file_key, alice, "bob@a.test"))
    resealed = forge.encrypt_container(
        forge.encode_header(stanza), attacker.file_key, attacker.plaintext
    )
    assert get_failure_stage(resealed, bob) == Stage.SIGNATURE


def test_open_rejects_header_reused_by_another_signer(alice, bob, mallory):
    attacker = MaliciousRecipient(seal_bytes(build_sample_message(), alice, bob, mallory), mallory)
    own = forge.ContainerBuilder(
        mallory, bob, forge.encode_literal(build_sample_message("mallory@a.test"))
    )
    reused = own.replace_fields(header=attacker.header, file_key=attacker.file_key)
    assert get_failure_stage(reused.build_container(), bob) == Stage.BINDING


def test_seal_shuffles_stanzas(alice, bob, mallory):
    headers = (
        Header.read(BlockReader([extract_container(seal_bytes(b"", alice, bob, mallory))]))
        for _ in range(40)
    )
    assert {bool(unwrap_secret(header.stanzas[0], bob)) for header in headers} == {True, False}


def test_open_reports_changed_outer_from_and_reply_to(alice, bob):
    sealed = seal_bytes(build_sample_message(), alice, bob)
    assert open_bytes(sealed, bob)[1].changed_outer_fields == ()
    changed = b"Reply-To: eve@c.test\r\n" + sealed.replace(b"From: alice@", b"From: ceo@")
    opened = open_bytes(changed, bob, alice)[1]
    assert opened.changed_outer_fields == ("From", "Reply-To")
    assert opened.verdict.author == "alice@a.test"


@given(st.integers(0), st.binary(min_size=1, max_size=8))
def test_open_raises_only_open_failed_error_for_corrupt_plaintext(alice, offset, inserted):
    draft = forge.ContainerBuilder(
        alice, alice, forge.encode_literal(build_sample_message()) + forge.encode_run(bytes(60))
    )
    signed = draft.signer_field + draft.records
    offset = len(signed) - 1 - offset % len(signed)
    altered = signed[:offset] + inserted + signed[offset:]
    assert get_failure_stage(
        draft.encrypt_plaintext(altered + forge.encode_record(0, draft.compute_signature())), alice
    )
