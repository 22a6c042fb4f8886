"""Test messages for the reader, and a script that extracts the displayed content."""

import base64
from email.message import EmailMessage

from twinseal.access_code import AccessCode

CODE = AccessCode.parse("0125-68MA-CFHK-RWXY-3479-0A1M")
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="  # noqa: E501
GET_DISPLAYED = """() => {
  const root = document.querySelector("#message > div")?.shadowRoot;
  const rich = root?.querySelector(".content > div")?.shadowRoot;
  return root && { subject: root.querySelector("h1")?.textContent ?? "",
    files: [...root.querySelectorAll(".name")].map((one) => one.textContent),
    text: (rich?.lastChild ?? root.querySelector(".plain")).textContent,
    pictures: [...rich?.querySelectorAll("img") ?? []].map((one) => one.naturalWidth) };
}"""


def build_html_message(html, *files, picture=b""):
    message = EmailMessage()
    message["From"], message["Subject"] = "Alice <alice@a.test>", "<b>Figures</b> é"
    message.set_content(html, subtype="html")
    message.add_related(picture or base64.b64decode(PIXEL), "image", "png", cid="<dot>")
    for name, kind, content in files:
        message.add_attachment(content, *kind.split("/"), filename=name)
    return message.as_bytes()
