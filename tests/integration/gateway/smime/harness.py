"""Partners, certificates and messages for the S/MIME gateway tests."""

import email
import email.policy
import itertools
import re

from asn1crypto import cms
from cryptography.hazmat.primitives.serialization import Encoding

from support.smime import ENTITY, get_pki, issue_signer
from twinseal.directory.smime import Role
from twinseal.smime.pki.issuing import (
    issue_credential,
)
from twinseal_gateway.methods.smime.records import build_record, lock_key
from twinseal_gateway.model import Origin

name_numbers = itertools.count()


def create_partner(address=None, **options):
    """All share one RSA key, which is slow to generate."""
    address = address or f"teller@bank{next(name_numbers)}.test"
    return address, issue_credential(get_pki().root, address, get_pki().bob.key, **options)


def store_certificate(server, name, credential, role=Role.IMPORTED, secret=b""):
    record = build_record(name, role, [credential.identity.certificate], secret)
    server.admin.post_update("smime/imports", **record.to_json())
    return record


def give_key(server, harness, name):
    credential = issue_signer(get_pki().root, name if "@" in name else f"gateway@{name}")
    secret = lock_key(credential.key, name, harness.gateway.context.keys.get_keyrings()["a.test"])
    store_certificate(server, name, credential, Role.OWN, secret)
    harness.gateway.context.smime.mirror.synchronize_records()
    return credential


def build_message(author, *recipients, subject="Figures"):
    fields = f"From: {author}\r\nTo: {', '.join(recipients)}\r\nSubject: {subject}\r\n"
    return fields.encode() + b"Message-ID: <%d@x.test>\r\n" % next(name_numbers) + ENTITY


def send_outgoing(harness, user, *recipients, listed=None, **options):
    message = build_message(user, *(listed or recipients), **options)
    return harness.send_message(message, *recipients, sender=user)


def receive(harness, message, *recipients):
    codes = harness.send_message(message, *recipients, origin=Origin.INBOUND, sender="x@x.test")
    assert codes == [250] * len(recipients)
    return harness.sent


def get_verdict(sent):
    return re.search(rb"twinseal=(\w+)", sent.data)[1].decode()


def read_envelope(sent):
    body = email.message_from_bytes(sent.data).get_payload(decode=True)
    return cms.ContentInfo.load(body)["content"]


def get_serial_numbers(sent):
    infos = read_envelope(sent)["recipient_infos"]
    return {each.chosen["rid"].native["serial_number"] for each in infos}


def save_chain(path, *credentials):
    path.write_bytes(b"".join(each.certificate.public_bytes(Encoding.PEM) for each in credentials))
    return path
