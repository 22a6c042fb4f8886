"""The server's side of the state that a person's computers share."""

import base64
import gzip
import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from integration.keyserver.test_upgrade import INDEX, RELEASED_DATA_DIRECTORY
from support.keyserver import expect_refusal, make_fast_key, run_key_server
from support.programs import run_twinseal
from twinseal.directory.owner import sign_request
from twinseal.directory.signed import SignedTransport
from twinseal.directory.statements import KeyStatus
from twinseal.keys.files import load_keyring


def post_request(server, path, body):
    return SignedTransport(server.create_client()).post_update(path, body)


def read_state(server, key):
    return post_request(server, "/v1/sync/reads", sign_request(key, "sync-read"))


def build_write(key, container, revision):
    digest = hashlib.sha256(container.encode()).hexdigest()
    proof = sign_request(key, "sync-write", digest=digest, revision=revision)
    return proof | {"container": container}


def write_state(server, key, container, revision):
    return post_request(server, "/v1/sync/writes", build_write(key, container, revision))["stored"]


def generate_container(byte_count=30):
    return base64.b64encode(os.urandom(byte_count)).decode()


def test_one_of_several_concurrent_writes_is_stored(server):
    key, other = server.enrol_new_key(), server.enrol_new_key()
    for revision in (0, 1):
        containers = [generate_container() for _ in range(4)]
        with ThreadPoolExecutor(4) as executor:
            writes = [executor.submit(write_state, server, key, c, revision) for c in containers]
        stored_flags = [write.result() for write in writes]
        assert stored_flags.count(True) == 1
        assert read_state(server, key) == {
            "revision": revision + 1,
            "container": containers[stored_flags.index(True)],
            "current": key.public.fingerprint,
        }
    assert read_state(server, other)["container"] is None


def test_retired_key_only_reads_and_compromised_key_is_refused(server):
    old, container = server.enrol_new_key(), generate_container()
    new = make_fast_key(old.public.name)
    server.create_owner(old).rotate_key(new.public)
    assert write_state(server, new, container, 0)
    expected = {"revision": 1, "container": container, "current": new.public.fingerprint}
    assert read_state(server, old) == expected
    with expect_refusal("is retired"):
        write_state(server, old, generate_container(), 1)
    server.create_owner(old).revoke_key(KeyStatus.COMPROMISED)
    for key in (old, new):
        with expect_refusal("is compromised"):
            read_state(server, key)


def test_invalid_writes_change_nothing(server):
    key = server.enrol_new_key()
    write = build_write(key, generate_container(750_000), 0)
    with expect_refusal("digest"):
        post_request(server, "/v1/sync/writes", write | {"container": generate_container()})
    for container in ("not base64", generate_container(750_003)):
        with expect_refusal("container"):
            write_state(server, key, container, 0)
    for stranger in (
        make_fast_key(key.public.name),
        load_keyring(server.site_directory / "gateway.key").current,
    ):
        with expect_refusal("not a person's key on record"):
            write_state(server, stranger, generate_container(), 0)
    assert read_state(server, key)["revision"] == 0
    assert post_request(server, "/v1/sync/writes", write) == {"stored": True}
    with expect_refusal("nonce"):
        post_request(server, "/v1/sync/writes", write)


@pytest.mark.parametrize("reason", [KeyStatus.RETIRED, KeyStatus.COMPROMISED])
def test_only_a_compromise_cancels_the_addons_codes(server, reason):
    def list_cancelled(key, handle):
        proof = sign_request(key, "code-check", handles=[handle])
        return post_request(server, "/v1/codes/checks", proof)["cancelled"]

    old, colleague = server.enrol_new_key(), server.enrol_new_key()
    handle, colleague_handle = os.urandom(32).hex(), os.urandom(32).hex()
    assert list_cancelled(old, handle) == list_cancelled(colleague, colleague_handle) == []
    server.create_owner(old).revoke_key(reason)
    new = make_fast_key(old.public.name)
    list(server.admin.import_keys([new.public], replace=True))
    assert list_cancelled(new, handle) == ([handle] if reason is KeyStatus.COMPROMISED else [])
    assert list_cancelled(colleague, colleague_handle) == []


@pytest.mark.parametrize("database", ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def test_released_database_takes_a_state_that_a_backup_restores(tmp_path, request, database):
    def replace_database():
        server.daemon.stop()
        for path in server.site_directory.glob("keyserver.db*"):
            path.unlink()
        if database == "postgresql":
            server.update_settings(database=request.getfixturevalue("postgres").create_database())

    key, container = load_keyring(RELEASED_DATA_DIRECTORY / "reader.key").current, "c3RhdGU="
    with run_key_server(tmp_path / "site") as server:
        replace_database()
        (server.site_directory / "directory.secret").write_text(INDEX["directory_secret"])
        content = gzip.decompress((RELEASED_DATA_DIRECTORY / "keyserver.db.gz").read_bytes())
        (server.site_directory / "keyserver.db").write_bytes(content)
        server.daemon.start()
        server.pin = replace(server.pin, fingerprint=INDEX["directory"])
        assert write_state(server, key, container, 0)

        backup = tmp_path / "keys.backup"
        run_twinseal("keyserver", "-c", server.config, "backup", backup, "--no-passphrase")
        replace_database()
        run_twinseal("keyserver", "-c", server.config, "restore", backup)
        server.daemon.start()
        expected = {"revision": 1, "container": container, "current": key.public.fingerprint}
        assert read_state(server, key) == expected
