import os
import socketserver
import threading
from email.message import EmailMessage

import pytest

from e2e.addon.harness import PNG_IMAGE, SECRET, suspend_background
from e2e.addon.native import find_files_with_secret
from support.keys import make_key
from support.mail import build_sample_message
from support.sandbox import ALICE, BOB, CAROL
from twinseal.directory.statements import KeyStatus
from twinseal.keys.secret import SecretKey
from twinseal_sandbox.drivers.thunderbird.desktop import import_user_keys
from twinseal_sandbox.drivers.thunderbird.session import poll_until

HOSTILE = """<html><head><link rel=stylesheet href="URL"><base href="URL">
<meta http-equiv=refresh content="0;url=URL"><style>@import "URL";
@font-face {font-family: x; src: url(URL)}
p {font-family: x; background: \\75rl(URL); --a: url(URL); list-style: var(--a)}
p {color: green}
:host {contain: none !important; position: fixed !important}</style></head>
<body background="URL" onload="fetch('URL')"><p>Hello</p><img src="URL" srcset="URL 2x">
<img src=x onerror="fetch('URL')"><script>fetch('URL')</script><iframe src="URL"></iframe>
<video poster="URL"></video><svg><image href="URL"/></svg><object data="URL"></object>
<form action="URL"><input type=image src="URL"></form><table background="URL"><td>x</table>
<div style="background-image: image-set('URL' 1x)">x</div><a href="javascript:fetch('URL')">x</a>
<div id=cover style="position: fixed; top: 0; left: 0; width: 100vw; height: 100vh">x</div>"""
ON_TOP = """const shadow = document.getElementById("twinseal").shadowRoot;
const box = shadow.querySelector("h1").getBoundingClientRect();
return shadow.elementFromPoint(box.x + 2, box.y + 2).closest("h1") != null"""
# Cycles through the messages, sampling the pane's From and Thunderbird's own From header.
SWITCH = """
const about = main.document.getElementById("tabmail").currentAbout3Pane;
const headers = args[0].map((id) => [...about.gFolder.messages].find((one) => one.messageId == id));
const look = `return document.getElementById('twinseal')?.shadowRoot
    .querySelector('dd')?.textContent`;
const outer = () => reader.currentHeaderData.from?.headerValue;
const seen = [];
for (let round = 0; round < 60; round++) {
  about.selectMessage(headers[round % headers.length]);
  const end = Date.now() + (round * round * 7) % 170;
  // Every tenth round waits for the render, so that a slow machine also yields samples.
  const minimum = round % 10 == 4 ? seen.length + 1 : 0;
  do {
    const before = outer();
    const inner = await inside(reader.getMessagePaneBrowser(), look, []).catch(() => null);
    if (inner && before && before == outer()) seen.push([before, inner]);
  } while (Date.now() < end || seen.length < minimum);
}
return seen;
"""
DISPLAY_EACH = """
const about = main.document.getElementById("tabmail").currentAbout3Pane;
const look = `const shadow = document.getElementById("twinseal")?.shadowRoot;
    return shadow?.querySelector("article") ? "drawn"
        : shadow?.querySelector(".status p")?.textContent`;
const outcomes = [];
for (const id of args[0]) {
  const loaded = new Promise((done) => reader.addEventListener("MsgLoaded", done, {once: true}));
  about.selectMessage([...about.gFolder.messages].find((one) => one.messageId == id));
  await loaded;
  let outcome;
  while (!(outcome = await inside(reader.getMessagePaneBrowser(), look, []))) {
    await new Promise((done) => main.setTimeout(done, 15));
  }
  outcomes.push(outcome);
}
return outcomes;
"""


def build_secret_message(author=ALICE, fields=b""):
    return build_sample_message(author, fields=fields, body=SECRET.encode())


def build_message_with_files(**files):
    message = EmailMessage()
    message["From"], message["Subject"] = ALICE, "Files"
    message.set_content(SECRET)
    for name, (kind, content) in files.items():
        message.add_attachment(content, *kind.split("/"), filename=name)
    return message.as_bytes()


def open_panel(user):
    user.run_in_background("await messenger.messageDisplayAction.openPopup()")
    return user.wait_for_text("panel", "Twinseal settings")


def test_display_verifies_gateway_signature(harness, reader):
    harness.sandbox.submit_message(CAROL, [BOB], [build_secret_message(CAROL)])
    shown = harness.display_latest_message(reader)
    assert (shown["verdict"], shown["text"].strip()) == ("Verified by gateway: b.test", SECRET)


def test_display_leaves_unsealed_mail_unchanged(harness, reader):
    assert harness.display_message(reader, build_sample_message(body=b"See message.twinseal")) == {
        "verdict": "Not sealed"
    }
    assert "See message.twinseal" in reader.run_in_message_pane("return document.body.textContent")


def test_display_does_not_open_nested_sealed_message(harness, reader):
    top = b"Subject: Sealed message\r\nContent-Type: multipart/mixed; boundary=x\r\n\r\n--x\r\n"
    nested = b"Content-Type: message/rfc822\r\n\r\n" + harness.seal_message(
        build_secret_message(), ALICE, BOB
    )
    assert harness.display_message(reader, top + nested + b"\r\n--x--\r\n") == {
        "verdict": "Not sealed"
    }
    assert reader.get_displayed_message() is None


def test_display_ignores_mailing_list_subject_and_footer(harness, reader):
    sealed = harness.seal_message(build_secret_message(), ALICE, BOB).replace(
        b"Sealed message", b"[list] Hi"
    )
    body, end = sealed.rstrip().rsplit(b"\n", 1)
    footer = b"\nContent-Type: text/html\n\n<style>div {display: none}</style>Unsubscribe\n"
    shown = harness.display_message(reader, body + b"\n" + end[:-2] + footer + end + b"\n")
    assert (shown["verdict"], shown["text"].strip()) == (f"Verified: {ALICE}", SECRET)
    assert "Unsubscribe" not in reader.run_in_message_pane(
        "return document.documentElement.outerHTML"
    )
    assert reader.run_in_message_pane("return document.getElementById('twinseal').offsetHeight") > 0


def test_display_shows_reason_for_unverified_message(harness, reader):
    compromised = harness.create_user(enrolled=True)
    harness.create_owner(compromised).revoke_key(KeyStatus.COMPROMISED)
    cases = [
        (build_secret_message(), make_key(ALICE), "does not know the key"),
        (build_secret_message(compromised), compromised, "reported stolen"),
        (build_secret_message(CAROL), ALICE, "who is not the sender"),
        (build_secret_message(fields=b"From: carol@b.test\r\n"), ALICE, "one clear sender"),
    ]
    for message, signer, reason in cases:
        shown = harness.display_message(reader, harness.seal_message(message, signer, BOB))
        assert (shown["verdict"], shown["text"].strip()) == ("Not verified", SECRET)
        assert (
            reason in poll_until(lambda: reader.get_displayed_message()["notes"], "the warning")[0]
        )


def test_display_flags_key_change_without_succession(harness, reader):
    address = harness.create_user(enrolled=True)
    harness.display_message(
        reader, harness.seal_message(build_secret_message(address), address, BOB)
    )
    assert reader.get_displayed_message()["notes"] == []
    swapped = SecretKey.generate(address)
    list(harness.sandbox.create_admin_client().import_keys([swapped.public], replace=True))
    harness.display_message(
        reader, harness.seal_message(build_secret_message(address), swapped, BOB)
    )
    assert (
        "did not vouch for"
        in poll_until(lambda: reader.get_displayed_message()["notes"], "the warning")[0]
    )


def test_display_flags_outer_sender_mismatch(harness, reader):
    sealed = harness.seal_message(build_secret_message(), ALICE, BOB).replace(
        ALICE.encode(), b"boss@a.test"
    )
    shown = harness.display_message(reader, b"Reply-To: erin@c.test\r\n" + sealed)
    assert (shown["verdict"], shown["fields"][0]) == (f"Verified: {ALICE}", ALICE)
    first, second = poll_until(lambda: reader.get_displayed_message()["notes"], "the warnings")
    assert "boss@a.test" in first
    assert "erin@c.test" in second


def test_display_shows_no_content_of_failed_message(harness, reader):
    lines = harness.seal_message(build_secret_message(), ALICE, BOB).splitlines(keepends=True)
    lines[-5] = lines[-5].swapcase()
    for_another = harness.seal_message(build_secret_message(), ALICE, ALICE)
    for message, reason in ((b"".join(lines), "tampered"), (for_another, "any key on this")):
        assert harness.display_message(reader, message)["verdict"] == "Failed"
        poll_until(
            lambda reason=reason: reason in reader.get_displayed_message()["status"], "the reason"
        )
        assert not reader.get_displayed_message()["drawn"]


def test_display_blocks_remote_content_and_overlays(harness, reader):
    connections = []
    with socketserver.TCPServer(("127.0.0.1", 0), lambda *_: connections.append(1)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_address[1]}/"
        html = build_sample_message(
            fields=b"Content-Type: text/html\r\n", body=HOSTILE.replace("URL", url).encode()
        )
        reader.set_pref("mailnews.message_display.disable_remote_image", False)
        shown = harness.display_message(reader, harness.seal_message(html, ALICE, BOB))
        reader.set_pref("mailnews.message_display.disable_remote_image", True)
        assert reader.run_in_message_pane(ON_TOP)
        server.shutdown()
    assert connections == []
    assert "127.0.0.1" not in shown["html"]
    assert "color: light-dark(green" in shown["html"]


def test_attachments_open_in_tab_or_download(harness, reader):
    files = {
        "dot.png": ("image/png", PNG_IMAGE),
        "../../page.html": ("text/html", b"<script>alert(1)</script>"),
    }
    shown = harness.display_message(
        reader, harness.seal_message(build_message_with_files(**files), ALICE, BOB)
    )
    assert shown["files"] == ["dot.png", "_.._page.html"]
    reader.click_attachment_button("_.._page.html", "save")
    assert reader.wait_for_download("_.._page.html").read_bytes() == files["../../page.html"][1]
    reader.click_attachment_button("dot.png", "open")
    width = """const { browser } = main.document.getElementById("tabmail").currentTabInfo;
        return inside(browser, "return document.images[0]?.naturalWidth", [])"""
    assert poll_until(lambda: reader.run_in_chrome(width), "the picture's tab") == 1


def test_attached_message_opens_in_tab(harness, reader):
    inner = b"Content-Type: message/rfc822\r\n\r\nSubject: Earlier\r\n\r\nAn earlier note\r\n"
    kind = b"Content-Type: multipart/mixed; boundary=x\r\n"
    message = build_sample_message(fields=kind, body=b"--x\r\n" + inner + b"--x--\r\n")
    assert harness.display_message(reader, harness.seal_message(message, ALICE, BOB))["files"] == [
        "part-1.eml"
    ]
    reader.click_attachment_button("part-1.eml", "open")
    poll_until(
        lambda: "An earlier note" in reader.run_in_message_pane("return document.body.textContent"),
        "its tab",
    )


def test_export_saves_original_message(harness, reader):
    message = build_message_with_files(**{"a.bin": ("application/zip", bytes(range(256)) * 5000)})
    harness.display_message(reader, harness.seal_message(message, ALICE, BOB))
    assert "sealed this message with their own key" in open_panel(reader)
    reader.click_element("panel", "export")
    assert reader.wait_for_download("Files.eml").read_bytes() == message


@pytest.mark.parametrize("location", ["tab", "window"])
def test_display_works_in_separate_tab_or_window(harness, reader, location):
    message_id = harness.deliver_message(
        BOB, harness.seal_message(build_secret_message(), ALICE, BOB)
    )
    reader.read_message("INBOX", message_id)
    opening = "return (await messenger.messageDisplay.open(args[0])).id"
    tab = reader.run_in_background(opening, {"headerMessageId": message_id, "location": location})
    label = "return messenger.messageDisplayAction.getLabel({tabId: args[0]})"
    poll_until(lambda: reader.run_in_background(label, tab) == f"Verified: {ALICE}", "the verdict")


def test_display_never_mixes_messages_during_fast_selection(harness, reader):
    authors = [f"author{number}@a.test" for number in range(4)]
    bodies = [b"short", b"long\r\n" * 60_000] * 2
    messages = [
        build_sample_message(author, body=body)
        for author, body in zip(authors, bodies, strict=True)
    ]
    ids = [
        harness.deliver_message(BOB, harness.seal_message(message, ALICE, BOB))
        for message in messages
    ]
    ids.insert(
        2, harness.deliver_message(BOB, build_sample_message("plain@a.test", body=b"Not sealed"))
    )
    for message_id in ids:
        reader.read_message("INBOX", message_id)
    seen = reader.run_in_chrome(SWITCH, ids)
    assert len(seen) >= 6
    assert [pair for pair in seen if pair[0] != pair[1]] == []


def test_verdict_is_cleared_by_a_restarted_background_page(harness, reader):
    sealed = harness.seal_message(build_sample_message(), ALICE, BOB)
    assert harness.display_message(reader, sealed)["verdict"].startswith("Verified")
    suspend_background(reader)
    assert harness.display_message(reader, build_sample_message())["verdict"] == "Not sealed"


def test_display_writes_no_plaintext_to_disk(harness, reader):
    plaintext = "Read once and never stored"
    harness.display_message(
        reader, harness.seal_message(build_sample_message(body=plaintext.encode()), ALICE, BOB)
    )
    assert plaintext in reader.get_displayed_message()["text"]
    for directory in (reader.directory / "profile", reader.temporary):
        assert find_files_with_secret(directory, plaintext) == []


@pytest.mark.slow
def test_display_renders_corpus_messages(harness, corpus):
    """Samples the corpus for speed. The reader's tests run all of it through the same code."""
    corpus = corpus if os.environ.get("TWINSEAL_WHOLE_CORPUS") else corpus[::5]
    address = harness.create_user(enrolled=True)
    ids = [
        harness.deliver_message(address, harness.seal_message(path.read_bytes(), ALICE, address))
        for path in corpus
    ]
    with harness.start_thunderbird(address) as user:
        import_user_keys(harness.sandbox, user)
        poll_until(lambda: len(user.list_message_ids("INBOX")) == len(ids), "the inbox")
        user.read_message("INBOX", ids[-1])
        user.set_script_timeout(200)
        outcomes = dict(zip(corpus, user.run_in_chrome(DISPLAY_EACH, ids), strict=True))
    assert {path.name: text for path, text in outcomes.items() if text != "drawn"} == {}
