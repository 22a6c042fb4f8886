import base64
import io
import random

from twinseal.container.stanzas import Recipient
from twinseal.mail.outer import find_container
from twinseal.opening import open_message
from twinseal.sealing import seal_message
from twinseal.trust import trust_keys

SECRET_SUBJECT = b"Merger with Zebra Holdings"
SECRET_BODY = b"The offer is nine million."


def build_sample_message(
    author="alice@a.test", to="bob@a.test", fields=b"", body=SECRET_BODY + b"\r\n"
):
    header_block = f"From: {author}\r\nTo: {to}\r\n".encode()
    return header_block + fields + b"Subject: " + SECRET_SUBJECT + b"\r\n\r\n" + body


def contains_secret(data):
    return SECRET_SUBJECT in data or SECRET_BODY in data


def generate_base64_lines(size, width=76, line_end=b"\r\n", seed=0):
    text = base64.b64encode(random.Random(seed).randbytes(size))
    return b"".join(
        text[offset : offset + width] + line_end for offset in range(0, len(text), width)
    )


def seal_bytes(message, signer, *recipients):
    sealed = io.BytesIO()
    to = [r if isinstance(r, Recipient) else Recipient.of(r.public) for r in recipients]
    seal_message(io.BytesIO(message), sealed, signer, to, allow_baseline=True)
    return sealed.getvalue()


def open_bytes(sealed, key, *trusted):
    plain = io.BytesIO()
    trust = trust_keys(each.public for each in trusted)
    opened = open_message(io.BytesIO(sealed), plain, [key], trust)
    return plain.getvalue(), opened


def extract_container(sealed):
    return b"".join(find_container([sealed])[1])


def split_at_offsets(data, points):
    offsets = [0, *sorted(point % (len(data) + 1) for point in points), len(data)]
    return [data[offsets[index] : offsets[index + 1]] for index in range(len(offsets) - 1)]
