"""The reader in real Chromium, from a real key server."""

import base64
import email
import email.policy
import random
import re

import pytest

from e2e.reader.messages import CODE, GET_DISPLAYED, build_html_message
from support.keyserver import make_fast_key
from support.mail import build_sample_message, contains_secret, extract_container, seal_bytes
from support.reader import seal_with_code, visit_reader
from support.sandbox import wait_until
from twinseal.access_code import AccessCode
from twinseal.keys.public import Kind
from twinseal.keys.secret import SecretKey
from twinseal_keyserver.web.reader import BUILT_PAGE

# Opens the whole corpus in one call: a round trip per step would take almost a minute.
OPEN_ALL = f"""async (files) => {{
  const results = [], form = document.getElementById("form");
  for (const file of files) {{
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([Uint8Array.fromBase64(file)], "message.eml"));
    dispatchEvent(new DragEvent("drop", {{ dataTransfer }}));
    form.requestSubmit();
    while (form.dataset.busy) await new Promise((resolve) => setTimeout(resolve, 1));
    const wide = document.documentElement.scrollWidth > innerWidth;
    results.push({{ ...({GET_DISPLAYED})(), wide, view: document.body.dataset.view }});
  }}
  return results;
}}"""


def test_reader_displays_message_and_uploads_nothing(visitor, gateway_key, write_file):
    attachment = random.Random(1).randbytes(1_500_000)
    message = build_html_message(
        "<p>Hello <img src=cid:dot>", ("../q3 é.bin", "application/pdf", attachment)
    )
    sealed, requests = seal_with_code(CODE, message, gateway_key), []
    signers_url = visitor.url.replace("/read", "/v1/signers")
    visitor.page.on("request", lambda request: requests.append((request.method, request.url)))
    for file in (write_file(sealed), write_file(extract_container(sealed), "message.twinseal")):
        assert visitor.open_message(file, CODE.text).startswith(
            "Verified: signed by the gateway of a.test"
        )
        shown = visitor.page.evaluate(GET_DISPLAYED)
        assert (shown["subject"], shown["text"].strip()) == ("<b>Figures</b> é", "Hello")
        assert (shown["files"], shown["pictures"]) == (["_q3 é.bin"], [1])
        assert visitor.page.is_hidden("#notes")
        assert visitor.save_download("Save: _q3 é.bin").read_bytes() == attachment
    assert visitor.save_download("Save as .eml").read_bytes() == message
    sent = [each for each in requests if each[1].startswith("http")]
    assert sent == [("GET", visitor.url), *[("GET", signers_url)] * 2]
    stored = "async () => [document.cookie, localStorage.length, await indexedDB.databases()]"
    assert visitor.page.evaluate(stored) == ["", 0, []]


def test_reader_csp_blocks_uploads_and_injected_scripts(visitor):
    response = visitor.page.goto(visitor.url)
    policy = response.headers["content-security-policy"]
    assert re.match("default-src 'none'; script-src 'sha256-[^' ]+';", policy)
    assert "frame-ancestors 'none'" in policy
    assert int(response.headers["content-length"]) < 150_000
    upload = "() => fetch(location.origin + '/v1/signers').then(() => 'sent', () => 'refused')"
    visitor.load_page()
    wait_until(lambda: visitor.page.evaluate("1") and len(visitor.page.workers) == 2)
    # The first worker fetches the signers, and never gets a message or a code.
    results = [each.evaluate(upload) for each in (visitor.page, *visitor.page.workers)]
    assert results == ["refused", "sent", "refused"]
    inject = "document.body.innerHTML = '<img src=x onerror=\"window.ran = 1\">'"
    with visitor.page.expect_console_message(lambda entry: "inline event handler" in entry.text):
        visitor.page.evaluate(inject)
    assert visitor.page.evaluate("window.ran") is None
    visitor.page.goto(f"{visitor.url}?cancel")
    assert visitor.page.evaluate(upload) == "sent"  # control: no connect-src 'none' here


def test_reader_blocks_scripts_and_remote_content(visitor, gateway_key, write_file, canary_server):
    url, connections = canary_server
    html = f"""<meta http-equiv=refresh content="0;{url}"><base href={url}>
    <link rel=stylesheet href={url}/l><link rel=preconnect href={url}><script>window.ran=1</script>
    <style>@import "{url}/i"; p {{ background: url({url}/b) }}
    :host {{ position: fixed; inset: 0; background: red; z-index: 99 }}</style>
    <p>Hello</p><img src={url}/p onerror="window.ran=1"><img srcset="{url}/s 1x">
    <svg onload="window.ran=1"><image href={url}/v /></svg><iframe src={url}/f></iframe>
    <object data={url}/o></object><video poster={url}/m></video>
    <form action={url}><input id=code><button>Go</button></form>
    <a href="javascript:window.ran=1" style="position:fixed;inset:0">Click</a>"""
    page = ("page.html", "text/html", b"<script>window.ran=1</script>")
    console_messages = []
    visitor.page.on("console", lambda entry: console_messages.append(entry.text))
    assert (
        visitor.open_message(
            write_file(seal_with_code(CODE, build_html_message(html, page), gateway_key)), CODE.text
        )[:8]
        == "Verified"
    )
    visitor.page.get_by_text("Click").click()
    assert visitor.save_download("Save: page.html").read_bytes() == page[2]
    assert "Hello" in visitor.page.evaluate(GET_DISPLAYED)["text"]
    assert visitor.page.get_by_text("Pictures from the internet are not loaded").is_visible()
    visitor.page.click("#verdict")  # which fails if the message has covered it
    assert visitor.page.locator("#message").locator("input, form").count() == 0
    assert (visitor.page.evaluate("window.ran"), visitor.page.url, connections) == (
        None,
        visitor.url,
        [],
    )
    assert not [each for each in console_messages if url in each and "base" not in each]


def test_link_opens_in_new_tab_without_opener_or_referrer(
    visitor, context, gateway_key, write_file
):
    link = visitor.url.removesuffix("read")
    visitor.open_message(
        write_file(
            seal_with_code(CODE, build_html_message(f"<a href={link}>More</a>"), gateway_key)
        ),
        CODE.text,
    )
    with context.expect_page() as opened:
        visitor.page.get_by_text("More").click()
    with opened.value as other:
        other.wait_for_url(link)
        assert other.evaluate("[window.opener, document.referrer]") == [None, ""]


def test_reader_explains_each_input_error_and_shows_no_content(
    visitor, gateway_key, write_file, bob
):
    sealed = seal_with_code(CODE, build_sample_message(), gateway_key)
    bare, other = extract_container(sealed), AccessCode.generate().text
    flipped = bare[:-30] + bytes([bare[-30] ^ 1]) + bare[-29:]
    for data, code, expected_text, field in (
        (sealed, other, "That code does not open this message", "code"),
        (sealed, CODE.text[:-2], "has 24 letters and digits, and this has 22", "code"),
        (sealed, CODE.text[:-1] + "e", "No code has “E” in it", "code"),
        (sealed, " ", "Type your access code", "code"),
        (build_sample_message(), CODE.text, "This file is not a sealed message", "file"),
        (b"%PDF-1.7\n" + bytes(3000), CODE.text, "This file is not a sealed message", "file"),
        (b"", CODE.text, "This file is not a sealed message", "file"),
        (
            seal_bytes(build_sample_message(), gateway_key, bob),
            CODE.text,
            "This message has no access code",
            "file",
        ),
        (flipped, CODE.text, "This file is damaged", "file"),
        (bare[:40], CODE.text, "This file is damaged", "file"),
        (sealed[:-400], CODE.text, "This file is damaged", "file"),
    ):
        assert expected_text in visitor.open_message(write_file(data), code)
        assert visitor.page.evaluate("document.activeElement.id") == field
        assert visitor.page.evaluate(GET_DISPLAYED) is None
    visitor.fill_form(gone := write_file(sealed, "gone.eml"), CODE.text)
    gone.unlink()
    visitor.page.press("#code", "Enter")
    assert visitor.wait_for_outcome().startswith("The file could not be read")
    assert visitor.open_message(write_file(sealed), " olzs gbna cfhk rwxy 3479 dain ").startswith(
        "Verified"
    )
    assert visitor.page.input_value("#code") == CODE.text


def test_reader_reports_verdict_for_each_signer(server, visitor, gateway_key, write_file):
    person, compromised = server.enrol_new_key(), server.enrol_new_key()
    server.create_owner(compromised).revoke_key("compromised")
    borrowed = make_fast_key(person.public.name)
    borrowed = SecretKey(borrowed.public.with_certificate(person.public.certificate), borrowed.jwks)
    name = person.public.name
    for signer, author, expected_text in (
        (person, name, f"^Verified: signed by {name}"),
        (person, "ceo@a.test", f"^Not verified.*signed by {name}, who is not the sender"),
        (gateway_key, "ceo@b.test", "^Not verified.*who is not the sender"),
        (make_fast_key(name), name, "^Not verified.*does not vouch for that key"),
        (borrowed, name, "^Not verified.*does not vouch for that key"),
        (compromised, compromised.public.name, "^Not verified.*reported stolen"),
        (SecretKey.generate("", Kind.ANONYMOUS), name, "^Not verified.*could not tell who"),
    ):
        verdict = visitor.open_message(
            write_file(seal_with_code(CODE, build_sample_message(author), signer)), CODE.text
        )
        assert re.search(expected_text, verdict, re.DOTALL)
    spoofed = seal_with_code(CODE, build_sample_message(name), person).replace(
        name.encode(), b"ceo@a.test"
    )
    visitor.open_message(write_file(spoofed), CODE.text)
    assert "names another sender" in visitor.page.inner_text("#notes")


def test_retired_key_verifies_only_earlier_mail(server, context, write_file):
    retired = server.enrol_new_key()
    server.create_owner(retired).revoke_key("retired")
    with visit_reader(context, f"{server.pin.url}/read") as visitor:
        for year, expected in ((2020, "^Verified"), (2120, "^Not verified.*dated after")):
            message = build_sample_message(
                retired.public.name, fields=b"Date: 1 Jan %d 00:00 +0000\r\n" % year
            )
            verdict = visitor.open_message(
                write_file(seal_with_code(CODE, message, retired)), CODE.text
            )
            assert re.search(expected, verdict, re.DOTALL)


def test_offline_reader_opens_mail_as_unverified(context, gateway_key, write_file):
    with visit_reader(context, BUILT_PAGE.as_uri()) as offline:
        verdict = offline.open_message(
            write_file(seal_with_code(CODE, build_sample_message(), gateway_key)), CODE.text
        )
        assert re.match("Not verified.*could not be reached", verdict, re.DOTALL)
        assert contains_secret(offline.page.evaluate(GET_DISPLAYED)["text"].encode())


@pytest.mark.parametrize("width", [320, 390, 1200])
def test_reader_is_keyboard_operable_at_any_width(visitor, gateway_key, write_file, width):
    page, long_name = visitor.page, "figures" * 11
    message = build_html_message(
        f"<img src=cid:dot><table width=900><td>{'w' * 300}", (long_name, "text/csv", b"1,2")
    )
    page.set_viewport_size({"width": width, "height": 640})
    # Playwright starts to catch choosers only some time after it has a listener.
    page.on("filechooser", lambda _chooser: None)
    visitor.load_page()
    assert page.evaluate("document.documentElement.scrollWidth") == width
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Tab")
        page.keyboard.press("Space")
    chooser.value.set_files(write_file(seal_with_code(CODE, message, gateway_key)))
    page.keyboard.type(CODE.text)
    assert page.locator("#code").evaluate("(field) => field.scrollWidth <= field.clientWidth")
    page.keyboard.press("Enter")
    assert visitor.wait_for_outcome().startswith("Verified")
    assert page.evaluate("document.documentElement.scrollWidth") == width
    with page.expect_download() as download:
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
    assert download.value.suggested_filename == long_name
    assert download.value.path().read_bytes() == b"1,2"


def test_keyserver_home_page_links_to_reader(visitor, server):
    visitor.page.goto(server.pin.url)
    visitor.page.get_by_text("Read your sealed message").click()
    visitor.page.wait_for_url(visitor.url)


@pytest.mark.slow
def test_reader_displays_corpus_at_phone_width(visitor, gateway_key, corpus):
    originals = [path.read_bytes() for path in corpus]
    files = [
        base64.b64encode(seal_with_code(CODE, each, gateway_key)).decode() for each in originals
    ]
    visitor.page.set_viewport_size({"width": 360, "height": 640})
    visitor.load_page()
    visitor.page.fill("#code", CODE.text)
    requests, compared = [], 0
    visitor.page.on("request", lambda request: requests.append(request.url))
    for path, original, shown in zip(
        corpus, originals, visitor.page.evaluate(OPEN_ALL, files), strict=True
    ):
        assert (shown["view"], shown["wide"]) == ("message", False), path
        message = email.message_from_bytes(original, policy=email.policy.compat32)
        if re.fullmatch(r"[\w .,:-]+", subject := str(message["Subject"] or ""), re.ASCII):
            assert shown["subject"].split() == subject.split(), path
            compared += 1
        if message.get_content_type() == "text/plain" and not message.defects:
            words = re.findall(r"\b[a-z]{5,}\b", message.get_payload(decode=True).decode("latin1"))
            assert not words or shown["files"] or words[-1] in shown["text"], path
    assert compared > len(corpus) / 3
    assert not [url for url in requests if url.startswith("http") and not url.endswith("/signers")]
