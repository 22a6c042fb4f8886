"""What the reader shows, saves and prints."""

import base64
import io
from email.header import Header
from email.message import EmailMessage

import pypdfium2
import pytest
from PIL import Image

from e2e.reader.messages import CODE, GET_DISPLAYED, PIXEL, build_html_message
from support.reader import seal_with_code
from support.sandbox import wait_until
from twinseal_loadtest.bench.suites.slow_html import build_slow_documents

COUNT_LINES = """(element) => {
  const range = document.createRange();
  range.selectNodeContents(element);
  return range.getClientRects().length;
}"""


@pytest.fixture
def open_message(visitor, gateway_key, write_file):
    def open_sealed_copy(message):
        file = write_file(seal_with_code(CODE, message, gateway_key))
        assert "verified" in visitor.open_message(file, CODE.text).lower()
        return visitor.page

    return open_sealed_copy


@pytest.mark.parametrize("width", [800, 2400])
def test_a_printout_has_all_of_a_wide_table_and_no_buttons(open_message, width):
    html = f"<table width={width}><td width={width - 140}>Services<td>TOTAL 4,200.00</table>"
    page = open_message(build_html_message(html, ("a.csv", "text/csv", b"1")))
    (sheet,) = pypdfium2.PdfDocument(page.pdf(format="A4", margin={"left": "2cm", "right": "2cm"}))
    text = sheet.get_textpage().get_text_bounded()
    assert ("4,200.00" in text, "Verified" in text) == (True, True)
    assert not [label for label in ("Save", "Print", "Open another") if label in text]


def test_an_amount_stays_on_one_line_at_phone_width(open_message):
    description = "Consultation regarding the lease agreement and subsequent correspondence"
    page = open_message(build_html_message(f"<table><td>{description}<td>19%<td>17,850.00</table>"))
    page.set_viewport_size({"width": 320, "height": 640})
    assert page.get_by_text("17,850.00").evaluate(COUNT_LINES) == 1


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_with_variables_or_a_dark_theme_is_legible(open_message, scheme):
    html = """<style>:root { --navy: #036; --fill: var(--navy) }
    @media (prefers-color-scheme: dark) { body { color: #eee } #dark { background: #fff } }
    #sheet { background: var(--fill); color: var(--none, rgb(255, 255, 255)) }</style>
    <p id=dark>MMMM<p id=sheet>MMMM<p id=inline style="background: var(--navy); color: #fff">MMMM"""
    page = open_message(build_html_message(html))
    page.emulate_media(color_scheme=scheme)
    for name in ("dark", "sheet", "inline"):
        image = Image.open(io.BytesIO(page.locator(f"p#{name}").screenshot()))
        darkest, lightest = image.convert("L").getextrema()
        assert lightest - darkest > 120, name
    assert page.locator("p#inline").evaluate("(p) => p.style.backgroundColor") != ""


def test_reply_to_and_iso_2022_jp_fields_are_shown(open_message):
    subject = "お見積書の送付について" * 4
    encoded = Header(subject, "iso-2022-jp").encode()
    fields = f"From: alice@a.test\nReply-To: desk@a.test\nSubject: {encoded}"
    page = open_message(f"{fields}\n\nText\n".encode())
    assert page.evaluate(GET_DISPLAYED)["subject"] == subject
    assert page.locator("dt:text('Reply to') + dd").inner_text() == "desk@a.test"


def test_save_all_gives_every_part_its_own_name_and_bytes(open_message):
    calendar = "BEGIN:VCALENDAR\r\nSUMMARY:Café\r\nEND:VCALENDAR\r\n".encode("latin1")
    files = {
        **{
            f"{'Lease agreement ' * 7}version {n}.pdf": ("application/pdf", b"%d" % n)
            for n in (1, 2)
        },
        "Discount 50% offer.pdf": ("application/pdf", b"3"),
        "README": ("text/plain", b"4"),
        "meeting.ics": ("text/calendar", calendar),
        "inline.txt": ("text/plain", b"An inline file.\r\n" * 1000),
        "photo.png": ("image/png", base64.b64decode(PIXEL)),
    }
    message = EmailMessage()
    message.set_content("<img src=cid:photo.png>", subtype="html")
    for name, (content_type, content) in files.items():
        disposition = "inline" if name == "inline.txt" else "attachment"
        message.add_attachment(
            content,
            *content_type.split("/"),
            filename=name,
            disposition=disposition,
            cid=f"<{name[:9]}>",
        )
    page, downloads = open_message(message.as_bytes()), []
    page.on("download", lambda download: downloads.append(download))
    assert page.evaluate(GET_DISPLAYED)["pictures"] == [1]
    assert page.get_by_text("An inline file.").first.is_visible()
    page.get_by_text("Save all").click()
    wait_until(lambda: page.evaluate("1") and len(downloads) == len(files))
    saved = {each.suggested_filename: each.path().read_bytes() for each in downloads}
    assert saved == {name: content for name, (_, content) in files.items()}


def test_a_picture_past_the_limit_is_explained(open_message):
    picture = base64.b64decode(PIXEL) + bytes(1_000_000)
    page = open_message(build_html_message("<img src=cid:dot>" * 11, picture=picture))
    assert page.get_by_text("too large to show here").is_visible()


def test_a_picture_in_the_text_can_be_saved(open_message, visitor):
    page = open_message(build_html_message("<img src=cid:dot>"))
    page.get_by_text("Pictures in the text").click()
    name = page.locator("#message details button").inner_text()
    assert visitor.save_download(name).read_bytes() == base64.b64decode(PIXEL)


def test_slow_html_is_shown_as_text_and_a_newsletter_is_not(open_message, visitor):
    documents, header = build_slow_documents(), "Content-Type: text/html\n\n"
    for name in ("reopened formatting", "nested selectors", "nested grids"):
        html = f"<title>Hidden</title>A &amp; B{documents[name]}"
        page = open_message(f"{header}{html}".encode())
        assert "too complex" in page.inner_text("#notes"), name
        assert page.evaluate(GET_DISPLAYED)["text"].startswith("A & B")
    assert html in visitor.save_download("Save: message.html").read_text()
    style = "<style>u ~ div p, a:not([class^=x]), tr:nth-child(odd) { color: red }</style>"
    section = "<table width=100% style='margin:0 auto'><td style='padding:0'>" * 16
    page = open_message(f"{header}{style}{(section + 'News' + '</table>' * 16) * 30}".encode())
    assert page.locator("#message table").count() == 480
