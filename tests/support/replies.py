"""A code holder who replies through the key server's API, with the Python implementation."""

import http.client
import io
import json
import ssl
from email.utils import formatdate
from urllib.parse import urlsplit

from support.mail import SECRET_BODY
from twinseal.access_code import AccessCode
from twinseal.container.stanzas import Recipient
from twinseal.directory.owner import attach_certificate, sign_request
from twinseal.keys.public import Kind, PublicKey
from twinseal.keys.secret import SecretKey
from twinseal.mail.outer import find_container
from twinseal.sealing import seal_message

PARENT_ID = "<original@a.test>"


def seal_reply(key, grant, author, to, fields="", body=SECRET_BODY, recipients=None):
    """Return the whole sealed message, as if it were to be sent by ordinary mail."""
    header = (
        f"From: {author}\r\nTo: {', '.join(to)}\r\nSubject: Re: figures\r\n"
        f"Message-ID: {grant['message_id']}\r\nIn-Reply-To: {PARENT_ID}\r\n"
        f"{fields or f'Date: {formatdate()}\r\n'}\r\n"
    )
    recipients = recipients or [
        Recipient(PublicKey.parse(each["key"]), each["name"]) for each in grant["recipients"]
    ]
    sealed = io.BytesIO()
    signer = attach_certificate(key, grant["certificate"])
    seal_message(io.BytesIO(header.encode() + body + b"\r\n"), sealed, signer, recipients)
    return sealed.getvalue()


class CodeHolder:
    def __init__(self, pin, code, address):
        self.pin, self.code, self.address = pin, code, address

    def post_request(self, route, body):
        """Return the status and the JSON of the response."""
        context = ssl.create_default_context(cadata=self.pin.ca)
        connection = http.client.HTTPSConnection(urlsplit(self.pin.url).netloc, context=context)
        if isinstance(body, dict):
            body = json.dumps({"token": self.code.token} | body).encode()
        try:
            connection.request(
                "POST", f"/v1/replies/{route}", body, {"Content-Type": "application/json"}
            )
            response = connection.getresponse()
            return response.status, json.loads(response.read())
        finally:
            connection.close()

    def list_reachable(self, *addresses):
        return self.post_request("sessions", {"addresses": addresses})[1]["addresses"]

    def certify_key(self, *addresses):
        key = SecretKey.generate("", Kind.ANONYMOUS, lifetime_days=None)
        request = {"key": key.public.token, "addresses": addresses}
        status, grant = self.post_request("certificates", request)
        assert status == 200, grant
        return key, grant

    def upload_reply(self, grant, sealed, to, **envelope):
        fields = {"token": self.code.token, "to": to, "message_id": grant["message_id"]}
        line = json.dumps(fields | {"references": [PARENT_ID]} | envelope)
        container = b"".join(find_container([sealed])[1])
        return self.post_request("uploads", f"{line}\n".encode() + container)

    def send_reply(self, *to, **message):
        """Return the reply's Message-ID."""
        key, grant = self.certify_key(*to)
        sealed = seal_reply(key, grant, **{"author": self.address, "to": to} | message)
        assert self.upload_reply(grant, sealed, to) == (200, {"refused": []})
        return grant["message_id"]


def post_grant(server, key, code, holder, *addresses):
    proof = sign_request(key, "reply-grant", holders={code.handle: holder}, addresses=addresses)
    server.create_client().transport.post_update("/v1/replies/grants", proof)


def create_holder(server, key, *addresses, holder="erin@c.test"):
    """Make a code as the add-on does."""
    code = AccessCode.generate()
    proof = sign_request(key, "code-check", handles=[code.handle])
    server.create_client().transport.post_update("/v1/codes/checks", proof)
    post_grant(server, key, code, holder, *addresses)
    return CodeHolder(server.pin, code, holder)
