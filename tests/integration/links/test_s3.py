"""Two key servers that share a bucket on a real MinIO server."""

import os
from contextlib import suppress
from dataclasses import replace

import pytest
from botocore.exceptions import ClientError

from support.keyserver import run_key_server
from support.links import download_link
from support.programs import require_program
from support.reader import READER_URL, build_reader, open_with_code
from support.sandbox import wait_until
from twinseal.directory import link_upload
from twinseal.directory.links import PART_BYTES
from twinseal_deploy.check.links import check_link_store
from twinseal_keyserver.errors import UnavailableError
from twinseal_keyserver.links.backup import read_stored_parts, restore_stored_parts
from twinseal_keyserver.links.s3 import S3Storage
from twinseal_keyserver.links.settings import S3Settings
from twinseal_keyserver.settings import KeyServerSettings
from twinseal_sandbox.programs import Daemon, allocate_endpoint

from .sending import ALWAYS, ERIN, build_message, list_links, send_links

SECRET_KEY = "secret-of-the-test"


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    directory, endpoint = tmp_path_factory.mktemp("minio"), allocate_endpoint()
    environment = {
        "PATH": os.defpath,
        "HOME": str(directory),
        "MINIO_ROOT_USER": "twinseal",
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        # It must contact no other host.
        "MINIO_UPDATE": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "MINIO_BROWSER": "off",
    }
    command = [require_program("minio"), "server", "--address", str(endpoint), directory / "data"]
    daemon = Daemon(command, endpoint, directory / "minio.log", env=environment)
    (directory / "s3.secret").write_bytes(f"\ufeff{SECRET_KEY}\r\n".encode())
    daemon.table = {
        "endpoint": f"http://{endpoint}",
        "bucket": "mail",
        "prefix": "site/links",
        "access_key": "twinseal",
        "secret_key_file": str(directory / "s3.secret"),
    }
    daemon.storage = S3Storage(S3Settings(**daemon.table))

    def create_bucket():
        with suppress(ClientError):  # it answers 503 while it starts
            return daemon.storage._client.create_bucket(Bucket="mail")

    try:
        daemon.start()
        wait_until(create_bucket, 120)
        yield daemon
    finally:
        daemon.stop()


@pytest.fixture(scope="module")
def server(minio, tmp_path_factory):
    build_reader()
    tables = "[links.s3]\n" + "".join(
        f"{name} = {value!r}\n" for name, value in minio.table.items()
    )
    directory = tmp_path_factory.mktemp("s3") / "a"
    with run_key_server(directory, tables=tables, reader_url=READER_URL) as server:
        yield server


def test_any_node_serves_a_link_and_withdrawal_empties_the_bucket(server, minio, create_gateway):
    endpoint, config = allocate_endpoint(), server.config.with_name("second.toml")
    text = server.config.read_text().replace(str(server.site.keyserver), str(endpoint))
    config.write_text(text.replace(str(server.site.keyserver_metrics), str(allocate_endpoint())))
    second_node = server.create_daemon(config, endpoint)
    second_pin = replace(server.pin, url=f"https://127.0.0.1:{endpoint.port}")
    author, before = server.create_mailbox(), set(minio.storage.list_blob_ids())
    try:
        second_node.start(wait=False)
        sent = send_links(create_gateway(server), author, ERIN, size=PART_BYTES + 1000)
        second_node.wait_until_ready()
        start = download_link(server.pin, sent.ids[ERIN], Range="bytes=0-999").data
        rest = download_link(second_pin, sent.ids[ERIN], Range="bytes=1000-").data
        wait_until(lambda: list_links(server, author)[ERIN]["fetched"])
    finally:
        second_node.stop()
    assert open_with_code(sent.codes[0], start + rest) == sent.message
    (blob_id,) = set(minio.storage.list_blob_ids()) - before
    findings = check_link_store(server.site_directory, KeyServerSettings.load(server.config))
    assert [each.level for each in findings] == ["ok", "ok"]
    server.admin.post_update("links/withdrawals", sender=author)
    wait_until(lambda: not minio.storage.list_part_sizes(blob_id))


def test_restore_refills_the_bucket(server, minio, create_gateway):
    before = set(minio.storage.list_blob_ids())
    sent = send_links(create_gateway(server, ALWAYS), server.create_mailbox(), ERIN)
    parts = dict(read_stored_parts(settings := KeyServerSettings.load(server.config)))
    minio.storage.delete_blob(*set(minio.storage.list_blob_ids()) - before)
    assert download_link(server.pin, sent.ids[ERIN]).status == 503
    restore_stored_parts(settings, parts.get)
    container = download_link(server.pin, sent.ids[ERIN]).data
    assert open_with_code(sent.codes[0], container) == sent.message


def test_mail_is_deferred_while_the_bucket_fails(server, minio, create_gateway, monkeypatch):
    author, gateway = server.create_mailbox(), create_gateway(server, ALWAYS)
    monkeypatch.setattr(link_upload, "RETRY_SECONDS", 0)
    for blob_id in minio.storage.list_blob_ids():
        minio.storage.delete_blob(blob_id)
    minio.storage._client.delete_bucket(Bucket="mail")
    try:
        assert gateway.send_message(build_message(author, ERIN), ERIN, sender=author) == [451]
        (finding,) = check_link_store(server.site_directory, None)
    finally:
        minio.storage._client.create_bucket(Bucket="mail")
    assert gateway.sent == []
    assert finding.level == "FAIL" and "404 NoSuchBucket" in finding.text


def test_only_the_configured_key_is_used(minio, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "missing")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "twinseal")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
    storage = S3Storage(S3Settings(**minio.table | {"access_key": "another"}))
    with pytest.raises(UnavailableError, match="403 InvalidAccessKeyId"):
        storage.list_blob_ids()
