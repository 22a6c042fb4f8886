"""Downloads, the sender's status page, withdrawal and expiry, at a real key server."""

import email
import http.client
import sqlite3
import ssl
from contextlib import closing

import pytest

from support.keyserver import expect_refusal
from support.links import download_link, find_link_id, find_mails, find_status_path, send_request
from support.metrics import scrape_metrics, sum_samples
from support.programs import run_twinseal
from support.reader import get_body_text, open_with_code
from support.sandbox import wait_until
from twinseal.directory.link_upload import LinkClient
from twinseal.directory.links import CONTENT_PATH, PART_BYTES, PARTS_PATH
from twinseal.directory.owner import sign_request
from twinseal.keys.files import load_keyring
from twinseal_deploy.check.links import check_link_size_limit, check_link_store
from twinseal_deploy.site.backup import create_backup, restore_backup
from twinseal_keyserver.links.backup import read_stored_parts
from twinseal_keyserver.settings import KeyServerSettings
from twinseal_keyserver.storage.backup import BackupError

from .sending import ALWAYS, ERIN, FAY, build_message, list_links, list_stored_files, send_links

MESSAGE_ID = b"Message-ID: <figures@a.test>\r\n"


def execute_sql(server, statement, *parameters):
    path = server.site_directory / "keyserver.db"
    with closing(sqlite3.connect(path, timeout=30)) as database, database:
        return database.execute(statement, parameters).fetchall()


def wait_for_mail(server, author, text):
    return wait_until(lambda: find_mails(server.list_messages(author), text))


def test_download_resumes_by_range_and_counts_as_fetched_only_at_its_end(server, create_gateway):
    author = server.create_mailbox()
    sent = send_links(create_gateway(server), author, ERIN, FAY, size=PART_BYTES + 100_000)
    link_id, size = sent.ids[ERIN], list_links(server, author)[ERIN]["size"]
    head = send_request(server.pin, "HEAD", CONTENT_PATH + link_id)
    assert (head.status, int(head.headers["Content-Length"])) == (200, size)
    assert send_request(server.pin, "GET", f"/read?m={link_id}").status == 200
    first = download_link(server.pin, link_id, Range=f"bytes=0-{PART_BYTES - 11}")
    assert (first.status, first.headers["Content-Range"]) == (
        206,
        f"bytes 0-{PART_BYTES - 11}/{size}",
    )
    assert download_link(server.pin, link_id, Range=f"bytes={size}-").status == 416
    assert list_links(server, author)[ERIN]["fetched"] is None
    rest = download_link(
        server.pin, link_id, Range=f"bytes={PART_BYTES - 10}-", If_Range=first.headers["ETag"]
    )
    assert open_with_code(sent.codes[0], first.data + rest.data) == sent.message
    wait_until(lambda: list_links(server, author)[ERIN]["fetched"])
    assert list_links(server, author)[FAY]["fetched"] is None
    metrics = scrape_metrics(server.site.keyserver_metrics)
    assert sum_samples(metrics, "twinseal_links", state="active", fetched="yes") >= 1
    assert sum_samples(metrics, "twinseal_link_store_used_bytes") >= size
    for unknown in ("0" * 32, list_links(server, author)[ERIN]["reference"], "%00"):
        assert download_link(server.pin, unknown).status == 404


def test_withdrawal_stops_a_download_in_progress(server, create_gateway):
    author = server.create_mailbox()
    sent = send_links(create_gateway(server), author, ERIN, FAY, size=3 * PART_BYTES)
    tls = ssl.create_default_context(cadata=server.pin.ca)
    with closing(http.client.HTTPSConnection(*server.site.keyserver, context=tls)) as connection:
        connection.request("GET", CONTENT_PATH + sent.ids[ERIN])
        response = connection.getresponse()
        reference = list_links(server, author)[ERIN]["reference"]
        server.admin.post_update("links/withdrawals", reference=reference)
        with pytest.raises(http.client.IncompleteRead):
            response.read()
    assert list_links(server, author)[ERIN]["fetched"] is None


def test_sender_is_mailed_a_page_that_shows_the_status_and_withdraws(server, create_gateway):
    author, before = server.create_mailbox(), list_stored_files(server)
    hostile = '"<b id=injected>"@c.test'
    sent = send_links(create_gateway(server, ALWAYS), author, ERIN, hostile, fields=MESSAGE_ID)
    stored = list_stored_files(server) - before
    (mail,) = wait_for_mail(server, author, "went as a link")
    assert email.message_from_bytes(mail)["In-Reply-To"] == "<figures@a.test>"
    assert not any(link_id.encode() in mail for link_id in sent.ids.values())
    path = find_status_path(mail)

    def get_page():
        return send_request(server.pin, "GET", path).data.decode()

    assert get_page().count("Not fetched") == 2 and "<b id" not in get_page()
    assert download_link(server.pin, sent.ids[ERIN]).status == 200
    wait_until(lambda: get_page().count("Not fetched") == 1)
    form = f"withdraw={list_links(server, author)[ERIN]['reference']}"
    send_request(server.pin, "GET", f"{path}?{form}")
    send_request(server.pin, "POST", f"/links/{sent.ids[ERIN]}", "withdraw=all")
    assert "Withdrawn" not in get_page()
    assert send_request(server.pin, "POST", path, form).status == 303
    response = download_link(server.pin, sent.ids[ERIN])
    assert (response.status, response.data) == (410, b'{"detail":"withdrawn"}')
    assert download_link(server.pin, sent.ids[hostile]).status == 200
    send_request(server.pin, "POST", path, "withdraw=all")
    assert get_page().count("Withdrawn") == 2
    assert stored and wait_until(lambda: not stored & list_stored_files(server))
    actions = [entry["action"] for entry in server.admin.list_audit_entries(author)]
    assert actions.count("withdraw link") == 2


@pytest.mark.parametrize("fields", [b"", MESSAGE_ID])
def test_one_page_withdraws_from_blind_recipients_and_from_a_second_attempt(
    server, create_gateway, fields
):
    author, gateway, link_ids = server.create_mailbox(), create_gateway(server, ALWAYS), []
    for _ in range(2 if fields else 1):
        message = build_message(author, ERIN, fields=fields)
        assert gateway.send_message(message, ERIN, FAY, sender=author) == [250, 250]
        link_ids += [find_link_id(each.data) for each in gateway.sent if each.treatment == "link"]
    mail, *_ = wait_for_mail(server, author, "went as a link")
    assert ERIN in get_body_text(mail) and FAY in get_body_text(mail)
    send_request(server.pin, "POST", find_status_path(mail), "withdraw=all")
    assert {download_link(server.pin, each).status for each in link_ids} == {410}


def test_owner_lists_and_withdraws_only_their_own_links(server, create_gateway):
    owner, other = server.enrol_new_key(), server.enrol_new_key()
    gateway = create_gateway(server, ALWAYS)
    link_id = send_links(gateway, owner.public.name.replace("@", "+x@"), ERIN).ids[ERIN]
    post = server.create_client().transport.post_update
    (link,) = post("/v1/links/lists", sign_request(owner, "link-list"))["items"]
    assert post("/v1/links/lists", sign_request(other, "link-list"))["items"] == []
    for key, count, status in ((other, 0, 200), (owner, 1, 410)):
        proof = sign_request(key, "link-withdraw", references=[link["reference"]])
        assert post("/v1/links/withdrawals", proof) == {"count": count}
        assert download_link(server.pin, link_id).status == status


def test_admin_lists_and_withdraws_by_command(server, create_gateway):
    author = server.create_mailbox()
    link_id = send_links(create_gateway(server, ALWAYS), author, ERIN).ids[ERIN]
    options = ("--admin", server.site_directory / "admin.toml")
    listing = run_twinseal("keys", "link", "list", author, *options).stdout.decode()
    assert f"{author} to {ERIN}" in listing and "not fetched; expires" in listing
    run_twinseal("keys", "link", "withdraw", listing.split()[0], *options)
    assert download_link(server.pin, link_id).status == 410


def test_expiry_deletes_the_ciphertext_and_names_who_never_fetched_it(server, create_gateway):
    author, before = server.create_mailbox(), list_stored_files(server)
    sent = send_links(create_gateway(server, ALWAYS), author, ERIN, FAY)
    stored = list_stored_files(server) - before
    download_link(server.pin, sent.ids[ERIN])
    wait_until(lambda: list_links(server, author)[ERIN]["fetched"])
    ((blob_id,),) = execute_sql(server, "SELECT id FROM link_blobs WHERE sender = ?", author)
    execute_sql(server, "UPDATE links SET expires = 1 WHERE blob_id = ?", blob_id)
    response = download_link(server.pin, sent.ids[FAY])
    assert (response.status, response.data) == (410, b'{"detail":"expired"}')
    (mail,) = wait_for_mail(server, author, "It was never fetched")
    assert FAY in get_body_text(mail) and ERIN not in get_body_text(mail)
    assert stored and wait_until(lambda: not stored & list_stored_files(server))
    age_records = (
        "UPDATE link_blobs SET deadline = 1 WHERE id = ? AND state = 'deleted' RETURNING 1"
    )
    wait_until(lambda: execute_sql(server, age_records, blob_id))
    wait_until(lambda: not list_links(server, author))


def test_upload_needs_a_gateway_key_and_an_idle_one_is_deleted(server):
    client, author = LinkClient(server.create_client()), server.create_mailbox()
    gateway_key = load_keyring(server.site_directory / "gateway.key").current
    with expect_refusal("needs a gateway's key"):
        client.start_upload(server.enrol_new_key(), author, "", "", 1)
    with expect_refusal("sender's domain"):
        client.start_upload(gateway_key, ERIN, "", "", 1)
    before, token = list_stored_files(server), client.start_upload(gateway_key, author, "", "", 1)

    def put_part(token, data):
        return send_request(
            server.pin, "PUT", f"{PARTS_PATH}0", data, Authorization=f"Bearer {token}"
        ).status

    assert put_part("0" * 64, b"part") == 404
    assert put_part(token, bytes(PART_BYTES + 1)) == 413
    assert put_part(token, b"part") == 204
    stored = list_stored_files(server) - before
    execute_sql(server, "UPDATE link_blobs SET deadline = 1 WHERE sender = ?", author)
    assert stored and wait_until(lambda: not stored & list_stored_files(server))
    assert put_part(token, b"part") == 404


def test_check_notes_a_size_limit_that_defeats_links(server):
    settings = KeyServerSettings.load(server.config)
    for limit, expected in ((10_240_000, ["note"]), (2**30, []), (0, [])):
        assert [each.level for each in check_link_size_limit(settings, limit)] == expected


def test_backup_restores_the_ciphertext_and_check_reports_its_loss(
    server, create_gateway, tmp_path
):
    author, settings = server.create_mailbox(), KeyServerSettings.load(server.config)
    before = list_stored_files(server)
    link_id = send_links(create_gateway(server, ALWAYS), author, ERIN).ids[ERIN]
    (part,) = list_stored_files(server) - before
    create_backup(server.site_directory, tmp_path / "backup", "words")
    restore_backup(tmp_path / "backup", tmp_path / "site", lambda: "words")
    restored = dict(read_stored_parts(KeyServerSettings.load(tmp_path / "site/keyserver.toml")))
    assert restored[f"{part.parent.name}/0"] == download_link(server.pin, link_id).data

    def list_failures():
        findings = check_link_store(server.site_directory, settings)
        return [each.text for each in findings if each.level == "FAIL"]

    assert list_failures() == []
    part.parent.rename(tmp_path / "lost")
    try:
        assert list_failures() == ["messages with active links that the store lacks: 1"]
        assert download_link(server.pin, link_id).status == 503
        with pytest.raises(BackupError, match="--without-links"):
            dict(read_stored_parts(settings))
    finally:
        (tmp_path / "lost").rename(part.parent)
