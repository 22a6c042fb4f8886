"""The limits of docs/users/access-codes.md, tested just below and far above."""

import base64

import pytest

from e2e.reader.messages import CODE, GET_DISPLAYED, PIXEL, build_html_message
from support.mail import SECRET_SUBJECT, build_sample_message
from support.memory_cap import MIB, pad_to_size, write_oversized_file
from support.reader import seal_with_code

FROM = b"From: alice@a.test\r\n"


@pytest.fixture
def display_message(visitor, gateway_key, write_file):
    def open_message(message):
        assert (
            visitor.open_message(write_file(seal_with_code(CODE, message, gateway_key)), CODE.text)[
                :8
            ]
            == "Verified"
        )
        return visitor.page.evaluate(GET_DISPLAYED)

    return open_message


def build_multipart(count):
    headers = FROM + b"Content-Type: multipart/mixed; boundary=b\r\n\r\n"
    return headers + b"--b\r\n\r\nx\r\n" * count + b"--b--\r\n"


def test_reader_moves_oversized_text_to_attachment(visitor, display_message):
    longest = b"nineteen characters\n" * 100_000
    assert display_message(build_sample_message(body=longest))["text"] == longest.decode()
    for body in (longest + b"\n", longest * 5):
        shown = display_message(build_sample_message(body=body))
        assert (shown["subject"], shown["text"]) == (SECRET_SUBJECT.decode(), "")
        assert "too long to show here" in visitor.page.inner_text("#notes")
        assert visitor.save_download("Save: message.txt").read_text("utf-8-sig") == body.decode()


def test_reader_limit_counts_tags_and_style_rules_together(display_message):
    headers, at_limit = (
        FROM + b"Content-Type: text/html\r\n\r\n",
        b"<style>p {}</style>" + b"<!---->" * 29_997,
    )
    assert display_message(headers + at_limit)["files"] == []
    assert display_message(headers + at_limit.replace(b"p {}", b"p {} b {}"))["files"] == [
        "message.html"
    ]


def test_reader_attaches_whole_message_above_part_limit(visitor, display_message):
    assert display_message(build_multipart(9_999))["text"].count("x") == 9_999
    for count in (10_000, 200_000):
        assert display_message(build_multipart(count))["files"] == ["message.eml"]
        assert visitor.page.get_by_text("too many parts to show").is_visible()
    assert visitor.save_download("Save: message.eml").read_bytes() == build_multipart(200_000)


def test_reader_displays_headers_of_maximum_size(display_message):
    assert (
        display_message(pad_to_size(FROM + b"X:", b"\nx:", MIB) + b"Hello")["text"].strip()
        == "Hello"
    )
    subject = display_message(pad_to_size(FROM + b"Subject:", b" word", MIB))["subject"]
    assert (len(subject), subject[-6:]) == (64_001, "word …")


@pytest.mark.parametrize(
    ("start", "expected_text"),
    [(b"", "not a sealed message"), (b"twinseal/v1\n\xff\xff", "is damaged")],
)
def test_reader_rejects_invalid_8_gib_file(visitor, tmp_path, start, expected_text):
    assert expected_text in visitor.open_message(
        write_oversized_file(tmp_path / "file", start), CODE.text
    )


def test_reader_splits_long_text_at_line_ends(visitor, gateway_key, write_file):
    lines = "".join(f"مرحبا http://a.test/{number}\n" for number in range(2000))
    text = lines + "word " * 3000 + "😀" * 9000 + "\nthe end\n"
    message = b"From: alice@a.test\nContent-Type: text/plain; charset=utf-8\n\n" + text.encode()
    visitor.open_message(write_file(seal_with_code(CODE, message, gateway_key)), CODE.text)
    blocks = visitor.page.locator(".plain > div").all_text_contents()
    assert "".join(blocks) == text
    assert [block[-1] for block in blocks] == [*"\n" * 7, " ", " ", "😀", "\n"]
    assert visitor.page.locator(".plain a").count() == 2000


def test_reader_splits_long_html_without_changing_height(visitor, gateway_key, write_file):
    html = "<div style='font: 10px/20px serif'><font>" + "a line<br>\n" * 450 + "</font>"
    html += "<pre style='margin: 0; font: inherit'>" + "another line\n" * 1500
    visitor.open_message(
        write_file(seal_with_code(CODE, build_html_message(html), gateway_key)), CODE.text
    )
    assert visitor.page.locator(".body div div").count() == 4
    assert visitor.page.locator(".body").bounding_box()["height"] == 20 * 1950


def test_reader_saves_long_html_with_csp_and_limits_inline_images(
    visitor, gateway_key, write_file, canary_server
):
    url, connections = canary_server
    html = f"<img src={url}><script>document.title='ran'</script>" + "<br>\n" * 30_000
    visitor.open_message(
        write_file(seal_with_code(CODE, build_html_message(html), gateway_key)), CODE.text
    )
    page = write_file(visitor.save_download("Save: message.html").read_bytes(), "message.html")
    large = build_html_message(
        "<img src=cid:dot>\n" * 4, picture=base64.b64decode(PIXEL) + bytes(4_000_000)
    )
    visitor.open_message(write_file(seal_with_code(CODE, large, gateway_key)), CODE.text)
    assert visitor.page.locator("#message img[src]").count() == 2
    visitor.page.goto(page.as_uri())
    assert (visitor.page.locator("br").count(), visitor.page.title(), connections) == (
        30_000,
        "",
        [],
    )
