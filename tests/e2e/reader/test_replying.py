"""Replying from the reader in Chromium and Firefox: by keyboard, at phone width, in German."""

import email
import email.policy
import io
import random
from email.message import EmailMessage
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from support.firefox import launch_firefox
from support.mail import SECRET_BODY, contains_secret
from support.reader import seal_with_code
from support.replies import create_holder
from support.sandbox import ERIN, wait_until
from twinseal.directory.cache import create_reader_trust
from twinseal.opening import open_message
from twinseal.trust import trust_keys
from twinseal_sandbox.drivers.thunderbird.desktop import ADDON_DIRECTORY

SECRET = SECRET_BODY.decode()
PHONE = {"width": 390, "height": 700}
TIMEOUT_MS = 60_000
AXE_PATH = ADDON_DIRECTORY / "node_modules" / "axe-core" / "axe.min.js"
LIST_VIOLATIONS = """async () => (await axe.run()).violations.flatMap(
    ({ id, nodes }) => nodes.map(({ target }) => `${id}: ${target}`))"""
HAS_OVERFLOW = "document.documentElement.scrollWidth > document.documentElement.clientWidth"


@pytest.fixture
def original(server, write_file):
    """An HTML message to Erin, with a colleague and another outsider in Cc."""
    sender, colleague = server.enrol_new_key(), server.enrol_new_key()
    code = create_holder(server, sender, colleague.public.name).code
    message = EmailMessage()
    message["From"] = f"Alice Müller <{sender.public.name}>"
    message["To"] = f"Erin <{ERIN}>"
    message["Cc"] = f"{colleague.public.name}, fay@c.test"
    message["Subject"] = "Größe der Zahlung"
    message["Date"] = "Sat, 2 Jan 2027 10:00:00 +0000"
    message["Message-ID"], message["References"] = "<second@a.test>", "<first@a.test>"
    message.set_content("<p>First line<br>Second <b>line</b>", subtype="html")
    message.add_attachment(b"%PDF", "application", "pdf", filename="contract.pdf")
    path = write_file(seal_with_code(code, message.as_bytes(), sender))
    return SimpleNamespace(sender=sender, colleague=colleague, code=code, path=path)


def list_replies(server, key):
    messages = (path.read_bytes() for path in server.list_messages(key.public.name))
    return [each for each in messages if b".twinseal-reply@" in each]


def read_reply(server, key):
    (sealed,) = list_replies(server, key)
    assert not contains_secret(sealed)
    plain, trust = io.BytesIO(), create_reader_trust(server.create_client(), trust_keys([]))
    opened = open_message(io.BytesIO(sealed), plain, [key], trust)
    assert (opened.verdict.verified, opened.verdict.author) == (True, ERIN)
    assert opened.changed_outer_fields == ()
    return email.message_from_bytes(plain.getvalue(), policy=email.policy.default)


def start_reply(visitor, original, text):
    visitor.open_message(original.path, original.code.text)
    visitor.page.click("#reply")
    expect(visitor.page.locator("#reply-text")).to_be_focused(timeout=TIMEOUT_MS)
    visitor.page.keyboard.type(text)


def wait_for_text(page, selector, text):
    expect(page.locator(selector)).to_contain_text(text, timeout=TIMEOUT_MS)


def press_button(page, name, key="Tab"):
    """Reach the button with `key` alone, and press Enter."""
    for _ in range(12):
        page.keyboard.press(key)
        if page.evaluate("document.activeElement.textContent") == name:
            return page.keyboard.press("Enter")
    raise AssertionError(f"{key} does not reach {name}")


def check_accessibility(page):
    page.evaluate(f"() => {{ {AXE_PATH.read_text()} }}")
    assert page.evaluate(LIST_VIOLATIONS) == []
    assert not page.evaluate(HAS_OVERFLOW)


def test_reply_all_by_keyboard_on_a_phone(visitor, server, original, write_file):
    page, attachment = visitor.page, random.Random(2).randbytes(1_500_000)
    page.set_viewport_size(PHONE)
    visitor.load_page()
    check_accessibility(page)
    visitor.open_message(original.path, original.code.text)
    press_button(page, "Reply all", "Shift+Tab")
    expect(page.locator("#reply-text")).to_be_focused(timeout=TIMEOUT_MS)
    wait_for_text(page, "#reply-omitted", "cannot reach fay@c.test.")
    page.keyboard.type(f"{SECRET} é")
    with page.expect_file_chooser() as chooser:
        press_button(page, "Attach files")
    chooser.value.set_files([write_file(attachment, "plan é.bin"), write_file(b"", "empty")])
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        check_accessibility(page)
    press_button(page, "Send")
    expect(page.locator("#reply-sent")).to_be_focused(timeout=TIMEOUT_MS)
    check_accessibility(page)

    reply = read_reply(server, original.sender)
    assert reply.as_bytes() == read_reply(server, original.colleague).as_bytes()
    assert (reply["From"], reply["Cc"]) == (f"Erin <{ERIN}>", original.colleague.public.name)
    assert reply["To"] == f"Alice Müller <{original.sender.public.name}>"
    assert reply["Subject"] == "Re: Größe der Zahlung"
    assert reply["In-Reply-To"] == "<second@a.test>"
    assert reply["References"].split() == ["<first@a.test>", "<second@a.test>"]
    first, _, attribution, *quote = reply.get_body().get_content().splitlines()
    assert (first, quote) == (f"{SECRET} é", ["> First line", "> Second line"])
    assert "Alice Müller" in attribution
    files = {part.get_filename(): part.get_content() for part in reply.iter_attachments()}
    assert files == {"plan é.bin": attachment, "empty": b""}
    with page.expect_download() as download:
        press_button(page, "Save a copy")
    copy = email.message_from_bytes(download.value.path().read_bytes(), policy=email.policy.default)
    assert copy["Message-ID"] == reply["Message-ID"]
    assert next(copy.iter_attachments()).get_content() == attachment


def test_failures_keep_the_text(visitor, server, context, original, write_file):
    page = visitor.page
    start_reply(visitor, original, SECRET)
    page.set_input_files("#reply-files", write_file(bytes(25_000_001), "large.bin"))
    wait_for_text(page, "#reply-problem", "The limit is 25 MB")
    page.get_by_label("Remove: large.bin").click()
    with context.route("**/v1/replies/uploads", lambda route: route.abort()):
        page.click("#reply-send")
        wait_for_text(page, "#reply-problem", "The server could not be reached")
    page.set_input_files("#reply-files", moved := write_file(b"text", "moved.txt"))
    moved.unlink()
    page.click("#reply-send")
    wait_for_text(page, "#reply-problem", "An attachment may have been moved")
    page.get_by_label("Remove: moved.txt").click()
    assert list_replies(server, original.sender) == []

    for leave_message in (lambda: page.click("#close"), page.go_back):
        with page.expect_event("dialog"):
            page.once("dialog", lambda dialog: dialog.dismiss())
            leave_message()
    page.click("#reply-send")
    wait_for_text(page, "#reply-sent", "Your reply was sent")
    assert read_reply(server, original.sender).get_content().startswith(SECRET)
    assert list_replies(server, original.colleague) == []


def test_cancelled_code_cannot_reply_but_saves_the_text(visitor, server, original):
    start_reply(visitor, original, SECRET)
    transport = server.create_client().transport
    transport.post_update("/v1/codes/cancellations", {"token": original.code.token})
    visitor.page.click("#reply-send")
    wait_for_text(visitor.page, "#reply-problem", "This code can no longer reply")
    copy = email.message_from_bytes(visitor.save_download("Save a copy").read_bytes())
    assert copy.get_payload(decode=True).startswith(SECRET_BODY)
    visitor.page.once("dialog", lambda dialog: dialog.accept())
    visitor.page.click("#close")
    assert visitor.page.input_value("#reply-text") == visitor.page.input_value("#code") == ""


@pytest.mark.parametrize(
    ("language", "label"),
    [("es", "Traducción automática"), ("fr-CA", "Traduction automatique"), ("ja", "機械翻訳")],
)
def test_translation_is_labelled_and_fits_a_phone(visitor, language, label):
    page = visitor.page
    page.set_viewport_size(PHONE)
    page.goto(f"{visitor.url}?cancel&lang={language}")
    wait_for_text(page, "footer", label)
    assert page.get_attribute("html", "lang") == language[:2]
    assert not page.evaluate(HAS_OVERFLOW)
    page.click("#english")
    wait_for_text(page, "h1:visible", "Cancel an access code")
    assert not page.is_visible("footer")


@pytest.mark.slow
def test_firefox_opens_saves_and_replies_in_its_language(server, original, tmp_path):
    attachment = tmp_path / "plan.bin"
    attachment.write_bytes(random.Random(3).randbytes(100_000))
    (downloads := tmp_path / "firefox").mkdir()
    with launch_firefox(downloads, {"intl.accept_languages": "pl, de-AT, en"}) as firefox:

        def find_element(element_id):
            return firefox.find_element("id", element_id)

        def wait_for_element_text(element_id):
            return wait_until(lambda: find_element(element_id).text, 60)

        firefox.navigate(f"{server.pin.url}/read")
        assert "Maschinell übersetzt" in firefox.find_element("tag name", "footer").text
        find_element("file").send_keys(str(original.path))
        find_element("code").send_keys(f"{original.code.text}\ue007")  # WebDriver's Enter
        assert wait_for_element_text("verdict").startswith("Verifiziert: signiert von")
        firefox.execute_script(
            "document.querySelector('#message > div').shadowRoot.querySelector('.save').click()"
        )
        saved = downloads / "contract.pdf"
        wait_until(lambda: saved.exists() and saved.read_bytes() == b"%PDF", 60)
        find_element("reply").click()
        wait_for_element_text("reply-recipients")
        find_element("reply-files").send_keys(str(attachment))
        find_element("reply-text").send_keys(SECRET)
        find_element("reply-send").click()
        assert wait_for_element_text("reply-result").startswith("Ihre Antwort wurde gesendet")
    reply = read_reply(server, original.sender)
    text = reply.get_body().get_content()
    assert (SECRET in text, " schrieb " in text, "> Second line" in text) == (True, True, True)
    assert next(reply.iter_attachments()).get_content() == attachment.read_bytes()
