"""Following a link as a recipient does, and its status page as a sender does."""

import http.client
import re
import ssl
from contextlib import closing
from urllib.parse import urlsplit

from support.reader import find_reader_link, get_body_text
from twinseal.directory.links import CONTENT_PATH


def find_link_id(notice):
    return re.search(r"\?m=([0-9a-f]{32})$", find_reader_link(notice))[1]


def find_status_path(mail):
    return urlsplit(find_reader_link(mail)).path


def send_request(pin, method, path, body=None, **headers):
    """Return the response, with its body as `data`."""
    url, tls = urlsplit(pin.url), ssl.create_default_context(cadata=pin.ca)
    with closing(http.client.HTTPSConnection(url.hostname, url.port, context=tls)) as connection:
        fields = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, path, body, fields)
        response = connection.getresponse()
        response.data = response.read()
        return response


def download_link(pin, link_id, **headers):
    return send_request(pin, "GET", CONTENT_PATH + link_id, **headers)


def find_mails(paths, text):
    mails = [path.read_bytes() for path in paths]
    return [mail for mail in mails if text in get_body_text(mail)]
