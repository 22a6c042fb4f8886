"""Following a link in Chromium, at a phone's width."""

import email
import random
import re

import pytest

from support.links import find_link_id
from support.programs import run_expecting_error
from support.reader import find_access_codes, get_body_text, launch_browser, visit_reader
from support.sandbox import wait_until
from twinseal.access_code import AccessCode
from twinseal.directory.links import PART_BYTES
from twinseal.mail.compose import Attachment, compose_message

from .sending import ALWAYS, ERIN, list_links, list_stored_files, send_links


@pytest.fixture(scope="module")
def context():
    with launch_browser() as context:
        yield context


@pytest.fixture
def visitor(server, context):
    with visit_reader(context, "") as visitor:
        visitor.page.set_viewport_size({"width": 390, "height": 760})
        visitor.page.set_default_timeout(120_000)
        yield visitor


def follow_link(visitor, server, link_id):
    visitor.url = f"{server.pin.url}/read?m={link_id}"
    visitor.load_page()


def submit_code(visitor, code):
    visitor.page.fill("#code", code)
    visitor.page.press("#code", "Enter")
    return visitor.wait_for_outcome(120)


def test_link_and_code_open_the_message_and_only_that_is_a_fetch(server, create_gateway, visitor):
    author, gateway = server.create_mailbox(), create_gateway(server, ALWAYS)
    content = random.Random(1).randbytes(2_500_000)
    message = compose_message(author, [ERIN], "Plans", "Hello", [Attachment("a.bin", [content])])
    message = re.sub(rb"Message-ID: .*\n", b"", b"".join(message))  # so that the notice's differs
    assert gateway.send_message(message, ERIN, sender=author) == [250]
    (code,), link_id = (
        find_access_codes(get_body_text(gateway.sent[0].data)),
        find_link_id(gateway.sent[1].data),
    )
    follow_link(visitor, server, f"{link_id.upper()}.")
    visitor.page.get_by_text("Size: 2.5").wait_for()
    assert not visitor.page.is_visible("#file")
    assert submit_code(visitor, AccessCode.generate().text).startswith("That code does not open")
    assert list_links(server, author)[ERIN]["fetched"] is None
    assert submit_code(visitor, code).startswith("Verified: signed by the gateway of a.test")
    assert visitor.save_download("Save: a.bin").read_bytes() == content
    assert visitor.page.evaluate("document.documentElement.scrollWidth") <= 390
    wait_until(lambda: list_links(server, author)[ERIN]["fetched"])

    visitor.page.click("#reply")
    visitor.page.locator("#reply-text:focus").fill("Thanks")
    visitor.page.click("#reply-send")
    visitor.page.locator("#reply-sent").wait_for()
    mails = [email.message_from_bytes(path.read_bytes()) for path in server.list_messages(author)]
    (reply,) = (each for each in mails if ERIN in each["From"])
    assert email.message_from_bytes(gateway.sent[1].data)["Message-ID"] in reply["References"]


def test_download_outlasts_an_outage_and_is_verified(server, create_gateway, context, visitor):
    author, before = server.create_mailbox(), list_stored_files(server)
    sent = send_links(create_gateway(server), author, ERIN, size=PART_BYTES + 1000)
    (part,) = (path for path in list_stored_files(server) - before if path.name == "1")
    follow_link(visitor, server, sent.ids[ERIN])
    hidden_part = part.rename(part.with_name("hidden"))
    try:
        with context.route("**/v1/signers", lambda route: route.abort()):
            visitor.page.fill("#code", sent.codes[0])
            with context.expect_event("requestfailed", lambda each: "signers" in each.url):
                visitor.page.press("#code", "Enter")
            visitor.page.get_by_text("The download was interrupted").wait_for()
    finally:
        hidden_part.rename(part)
    assert visitor.wait_for_outcome(120).startswith("Verified")


def test_dead_link_is_explained_before_the_code_is_typed(server, create_gateway, visitor):
    author = server.create_mailbox()
    link_id = send_links(create_gateway(server, ALWAYS), author, ERIN).ids[ERIN]
    server.admin.post_update("links/withdrawals", sender=author)
    for query, expected in (
        (link_id, "This message was withdrawn"),
        (f"{link_id}&lang=de", "Diese Nachricht wurde zurückgezogen"),
        (link_id[:20], "This link is not known here"),
    ):
        follow_link(visitor, server, query)
        assert visitor.wait_for_outcome().startswith(expected)
        assert not visitor.page.is_visible("#code")


def test_saved_notice_is_explained(server, create_gateway, visitor, tmp_path):
    gateway = create_gateway(server, ALWAYS | {"language": "ja"})
    sent = send_links(gateway, server.create_mailbox(), ERIN)
    (notice := tmp_path / "notice.eml").write_bytes(sent.notices[ERIN])
    visitor.url = f"{server.pin.url}/read"
    assert visitor.open_message(notice, sent.codes[0]).startswith("This mail has a link")
    assert "open that link" in run_expecting_error("open", "--code", sent.codes[0], notice)
