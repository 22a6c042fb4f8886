from typing import NamedTuple

from support.links import find_link_id
from support.mail import SECRET_BODY, build_sample_message, generate_base64_lines
from support.reader import find_access_codes, get_body_text

ERIN, FAY = "erin@c.test", "fay@c.test"
ALWAYS = {"link": "always"}


class SentLinks(NamedTuple):
    message: bytes
    codes: list
    notices: dict  # by recipient
    ids: dict


def build_message(author, *recipients, size=0, fields=b""):
    body = SECRET_BODY + b"\r\n\r\n" + generate_base64_lines(size)
    return build_sample_message(author, ", ".join(recipients), fields, body)


def send_links(gateway, author, *recipients, size=0, fields=b"", **options):
    message = build_message(author, *recipients, size=size, fields=fields)
    assert set(gateway.send_message(message, *recipients, sender=author, **options)) == {250}
    mails = [each.data for each in gateway.sent if each.treatment == "code-mail"]
    notices = {each.recipients[0]: each.data for each in gateway.sent if each.treatment == "link"}
    return SentLinks(
        message,
        [code for mail in mails for code in find_access_codes(get_body_text(mail))],
        notices,
        {recipient: find_link_id(notice) for recipient, notice in notices.items()},
    )


def list_links(server, author):
    return {each["recipient"]: each for each in server.admin.list_items("links", sender=author)}


def list_stored_files(server):
    return set((server.site_directory / "data" / "links").glob("*/*"))
