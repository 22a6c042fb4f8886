"""An archive's Maildir, which a real gateway fills with journal copies."""

import io
import zipfile
from base64 import encodebytes
from email.utils import format_datetime

from support.gateway import GatewayHarness
from support.keys import make_key, save_key
from twinseal.keys.public import Kind
from twinseal_gateway.model import Origin

ARCHIVE = "archive@a.test"


class Archive:
    def __init__(self, directory):
        self.maildir, self.recovery = directory / "archive", make_key("a.test", Kind.RECOVERY)
        (self.maildir / "new").mkdir(parents=True)
        self.key_path = save_key(make_key(ARCHIVE), directory / "archive.key")
        self.recovery_path = save_key(self.recovery, directory / "recovery.key")
        journal = {"address": ARCHIVE, "key": directory / "archive.key.pub"}
        self._harness = GatewayHarness(directory, rule=[{"journal": journal, "without_key": "tls"}])
        alice_path = save_key(make_key("alice@a.test"), directory / "signer.key")
        self.options = ["--key", self.key_path, "--key", self.recovery_path]
        self.trust = ["--trust", f"{self._harness.key_file}.pub", "--trust", f"{alice_path}.pub"]

    def add_message(self, name, message, *recipients, sender="alice@a.test"):
        origin = Origin.SUBMITTED if sender.endswith("@a.test") else Origin.INBOUND
        self._harness.send_message(message, *recipients, sender=sender, origin=origin)
        (copy,) = (each for each in self._harness.sent if each.treatment == "journal")
        (path := self.maildir / "new" / name).write_bytes(copy.data)
        return path


def build_dated_message(author, to, date, subject, entity):
    fields = f"From: {author}\r\nTo: {to}\r\nDate: {format_datetime(date)}\r\n"
    return f"{fields}Subject: {subject}\r\n".encode() + entity


def build_attachment_entity(name, content):
    fields = f"Content-Type: application/octet-stream; name={name}\r\n"
    fields += "Content-Transfer-Encoding: base64\r\n\r\n"
    part = fields.encode() + encodebytes(content).replace(b"\n", b"\r\n")
    return b"Content-Type: multipart/mixed; boundary=B\r\n\r\n--B\r\n%s--B--\r\n" % part


def build_word_document(text):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("[Content_Types].xml", "<Types/>")
        archive.writestr("word/document.xml", f"<document><p><t>{text}</t></p></document>")
    return content.getvalue()
