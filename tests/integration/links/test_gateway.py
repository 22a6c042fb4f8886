"""Which mail goes as a link, and what the gateway answers when the store fails."""

import email
import io
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from support.keys import make_key
from support.links import download_link, find_link_id
from support.mail import build_sample_message, contains_secret, extract_container, open_bytes
from support.reader import READER_URL, find_reader_link, get_body_text, open_with_code
from support.sandbox import wait_until
from twinseal.access_code import AccessCode
from twinseal.container.stanzas import Recipient
from twinseal.directory import link_upload
from twinseal.directory.links import PART_BYTES, format_time
from twinseal.directory.statements import LookupResponse
from twinseal.directory.transport import Transport
from twinseal.errors import LookupFailedError, OpenFailedError
from twinseal.keys.public import Kind
from twinseal.sealing import seal_message
from twinseal_gateway.model import Envelope, Origin, Reply

from .conftest import QUOTA_BYTES
from .sending import ALWAYS, ERIN, FAY, build_message, list_links, list_stored_files, send_links


def seal_as_addon(message, *keys):
    sealed, recipients = io.BytesIO(), map(Recipient.of, keys)
    seal_message(
        io.BytesIO(message), sealed, make_key("alice@a.test"), recipients, reader=READER_URL
    )
    return sealed.getvalue()


def get_treatments(gateway):
    return {to: each.treatment for each in gateway.sent for to in each.recipients}


def test_large_mail_is_stored_once_and_each_recipient_gets_their_own_link(server, create_gateway):
    author, gateway = server.create_mailbox(), create_gateway(server)
    before = list_stored_files(server)
    sent = send_links(gateway, author, ERIN, FAY, size=PART_BYTES + 1000)
    assert [each.treatment for each in gateway.sent] == ["code-mail", "link", "link"]
    assert len(set(sent.ids.values())) == 2
    stored = list_stored_files(server) - before
    assert sorted(path.name for path in stored) == ["0", "1"]
    assert not any(contains_secret(path.read_bytes()) for path in stored)
    for recipient, code in zip((ERIN, FAY), sent.codes, strict=True):
        notice, link = sent.notices[recipient], list_links(server, author)[recipient]
        assert len(notice) < 2000 and not contains_secret(notice)
        assert email.message_from_bytes(notice)["To"] == f"{ERIN}, {FAY}"
        assert abs(link["expires"] - time.time() - 30 * 86400) < 600
        assert f"Size: 8.4 MB\nThe link expires: {format_time(link['expires'])}" in (
            get_body_text(notice).replace("\r", "")
        )
        assert "use Reply on that page" in get_body_text(notice)
        container = download_link(server.pin, sent.ids[recipient]).data
        assert open_with_code(code, container) == sent.message
    with pytest.raises(OpenFailedError):
        open_with_code(AccessCode.generate().text, container)


def test_the_limit_applies_to_the_sealed_size(server, create_gateway):
    author, gateway = server.create_mailbox(), create_gateway(server, {"link_bytes": 100_000})
    text = build_sample_message(author, ERIN, body=b"Some text, which base64 enlarges.\r\n" * 2300)
    attachment = build_message(author, ERIN, size=60_000)
    assert len(text) < len(attachment) < 100_000
    for message, expected in ((text, "link"), (attachment, "code")):
        assert gateway.send_message(message, ERIN, sender=author) == [250]
        assert gateway.sent[-1].treatment == expected
        assert len(gateway.sent[-1].data) <= 100_000


def test_each_recipient_follows_their_own_rule(server, create_gateway):
    rules = [{"to": FAY, "link": "Never"}, {"to": ERIN, "link_days": 2}, ALWAYS]
    author, gateway = server.create_mailbox(), create_gateway(server, *rules)
    gateway.pin_key(make_key("gus@c.test"))
    send_links(gateway, author, ERIN, FAY, "gus@c.test")
    assert get_treatments(gateway) == {
        author: "code-mail",
        ERIN: "link",
        FAY: "code",
        "gus@c.test": "sealed",
    }
    assert [each.treatment for each in gateway.sent].count("code-mail") == 1
    assert abs(list_links(server, author)[ERIN]["expires"] - time.time() - 2 * 86400) < 600


def test_nothing_is_stored_unless_the_key_server_announces_a_store(server, create_gateway):
    author, gateway = server.create_mailbox(), create_gateway(server, ALWAYS)
    directory = gateway.gateway.context.keys.directory
    directory.cached_document = replace(directory.get_document(), has_link_store=False)
    assert send_links(gateway, author, ERIN).ids == {}
    assert gateway.sent[-1].treatment == "code"


def test_addon_mail_is_linked_only_for_recipients_without_a_key(
    server, create_gateway, monkeypatch
):
    author, gateway = server.create_mailbox(), create_gateway(server, {"link_bytes": 50_000})
    code, partner = AccessCode.generate(), make_key("carol@b.de")
    directory = gateway.gateway.context.keys.directory
    look_up = directory.look_up_addresses
    response = LookupResponse("carol@b.de", key=partner.public, holder=Kind.PERSON)
    monkeypatch.setattr(
        directory, "look_up_addresses", lambda names: look_up(names) | {"carol@b.de": response}
    )
    recipients = (ERIN, "carol@b.de", "bob@a.test")
    message = build_message(author, *recipients, size=60_000)
    sealed = b"X-Mailer: kept\r\n" + seal_as_addon(message, code, partner.public)
    assert gateway.send_message(sealed, *recipients, sender=author) == [250] * 3
    copies = {each.recipients[0]: each.data for each in gateway.sent}
    assert copies["carol@b.de"] == sealed
    assert open_bytes(copies["carol@b.de"], partner)[0] == message
    assert extract_container(copies["bob@a.test"]) == extract_container(sealed)
    notice = email.message_from_bytes(copies[ERIN])
    assert (notice.get_content_type(), notice["X-Mailer"]) == ("text/plain", "kept")
    assert notice.get_all("Message-ID") == [email.message_from_bytes(sealed)["Message-ID"]]
    assert download_link(server.pin, find_link_id(copies[ERIN])).data == extract_container(sealed)

    small = seal_as_addon(build_message(author, ERIN), code)
    for_keys = seal_as_addon(message, partner.public)
    for unchanged in (small, for_keys):
        assert gateway.send_message(unchanged, ERIN, sender=author) == [250]
        assert gateway.sent[0].data == unchanged
    assert gateway.send_message(sealed, ERIN, sender=author, origin=Origin.FORWARDED) == [250]
    assert gateway.sent[0].data == sealed


@pytest.mark.parametrize("is_presealed", [False, True])
@pytest.mark.parametrize("rule", [{"link": "never"}, ALWAYS])
def test_notice_follows_each_recipients_language(server, create_gateway, rule, is_presealed):
    rules = [{"to": "x@b.de", "language": "JA"}, {"to": FAY, "language": "en"}, rule]
    author, gateway = server.create_mailbox(), create_gateway(server, *rules)
    expected_labels = {
        "x@b.de": "機械翻訳",
        "y@b.de": "Maschinell übersetzt",
        "y@b.com.mx": "Traducción automática",
        ERIN: "Traduction automatique",
        FAY: "",
    }
    message, code = build_message(author, *expected_labels), AccessCode.generate()
    sealed = seal_as_addon(message, code) if is_presealed else message
    fields = b"Content-Language: fr-CA, en\r\n"
    assert set(gateway.send_message(fields + sealed, *expected_labels, sender=author)) == {250}
    copies = {to: each.data for each in gateway.sent for to in each.recipients}
    for recipient, label in expected_labels.items():
        text = get_body_text(copies[recipient])
        assert label in text and text.isascii() == (not label) and "sealed with Twinseal" in text
        assert copies[recipient].isascii()
        assert find_reader_link(copies[recipient]).startswith(READER_URL)
        if is_presealed and rule is not ALWAYS:
            assert open_with_code(code.text, copies[recipient]) == message


def test_full_store_defers_before_anything_is_sent(server, create_gateway):
    author, gateway = server.create_mailbox(), create_gateway(server, ALWAYS)
    context = gateway.gateway.context
    client = link_upload.LinkClient(context.keys.directory)
    used_bytes = server.admin.post_update("links/checks")["used_bytes"]
    # Text reserves less than it needs, so its upload starts and then passes the quota.
    token = client.start_upload(
        context.keys.get_signing_key("a.test"), author, "", "", QUOTA_BYTES - used_bytes - 900_000
    )
    gateway.pin_key(make_key("gus@c.test"))
    text = build_sample_message(author, ERIN, body=b"No base64 here.\r\n" * 60_000)
    for message in (build_message(author, ERIN, size=2_000_000), text):
        assert gateway.send_message(message, ERIN, "gus@c.test", sender=author) == [452, 250]
        assert get_treatments(gateway) == {"gus@c.test": "sealed"}
    gateway.sent = []
    envelope = Envelope(Origin.SUBMITTED, author, author, ["gus@c.test", ERIN], all_or_nothing=True)
    results = gateway.gateway.process_message(envelope, io.BytesIO(text), gateway.relay_message)
    assert ([each.reply.code for each in results], gateway.sent) == ([452, 452], [])
    client.finish_upload(token, [])
    wait_until(lambda: server.admin.post_update("links/checks")["used_bytes"] <= used_bytes)
    assert gateway.send_message(text, ERIN, sender=author) == [250]


def test_link_is_discarded_if_its_notice_is_not_accepted(server, create_gateway):
    author, gateway = server.create_mailbox(), create_gateway(server, ALWAYS)
    send_links(gateway, author, FAY)
    before = list_stored_files(server)
    gateway.next_hop = Reply(451, "4.3.0 Busy")
    assert gateway.send_message(build_message(author, FAY), FAY, sender=author) == [451]
    assert download_link(server.pin, find_link_id(gateway.sent[-1].data)).status == 404
    assert len(server.admin.list_items("links", sender=author)) == 1
    wait_until(lambda: list_stored_files(server) <= before)


def test_link_is_kept_only_if_the_lost_reply_may_have_been_an_acceptance(server, create_gateway):
    author, gateway = server.create_mailbox(), create_gateway(server, ALWAYS)
    send_links(gateway, author, FAY)
    relay_message = gateway.relay_message

    def refuse_connection(_copy):
        raise ConnectionRefusedError

    def drop_final_reply(copy):
        relay_message(copy)
        raise ConnectionResetError

    for relay, expected_count in ((refuse_connection, 1), (drop_final_reply, 2)):
        gateway.relay_message = relay
        assert gateway.send_message(build_message(author, FAY), FAY, sender=author) == [451]
        assert len(server.admin.list_items("links", sender=author)) == expected_count
    assert download_link(server.pin, find_link_id(gateway.sent[-1].data)).status == 200


def test_upload_resumes_after_the_key_server_is_killed(server, create_gateway, monkeypatch):
    author, gateway = server.create_mailbox(), create_gateway(server)
    put_pieces, stored_indexes, failed_indexes = Transport.put_pieces, [], []
    is_killed = threading.Event()

    def put_part(transport, path, pieces, token):
        if path.endswith("/1"):
            is_killed.wait(60)
        try:
            put_pieces(transport, path, pieces, token)
        except LookupFailedError:
            failed_indexes.append(path[-1])
            raise
        stored_indexes.append(path[-1])

    monkeypatch.setattr(Transport, "put_pieces", put_part)
    monkeypatch.setattr(link_upload, "RETRY_SECONDS", 90)
    with ThreadPoolExecutor() as executor:
        sending = executor.submit(send_links, gateway, author, ERIN, size=PART_BYTES + 1000)
        wait_until(lambda: stored_indexes)
        server.daemon.stop(signal.SIGKILL)
        is_killed.set()
        try:
            wait_until(lambda: failed_indexes)
        finally:
            server.daemon.start()
        sent = sending.result()
    assert stored_indexes == ["0", "1"]
    container = download_link(server.pin, sent.ids[ERIN]).data
    assert open_with_code(sent.codes[0], container) == sent.message


def test_gateway_defers_unless_the_store_has_every_part(server, create_gateway, monkeypatch):
    author, gateway = server.create_mailbox(), create_gateway(server, ALWAYS)
    monkeypatch.setattr(Transport, "put_pieces", lambda *_arguments: None)
    assert gateway.send_message(build_message(author, ERIN), ERIN, sender=author) == [451]
    assert (gateway.sent, list_links(server, author)) == ([], {})
