"""The logins and tables of a site's own Exim."""

import codecs
import smtplib
import ssl
from contextlib import closing

import pytest

from support.mail import build_sample_message
from support.sandbox import ALICE, ERIN, LEE, connect_smtp, read_inbox


def authenticate_with_auth_login(client, sandbox, address, password):
    client.starttls(context=ssl.create_default_context(cafile=sandbox.ca))
    client.ehlo()
    client.user, client.password = address, password
    client.auth("LOGIN", client.auth_login, initial_response_ok=False)


def test_auth_login_rejects_wrong_password(sandbox):
    with closing(connect_smtp(sandbox)) as client:
        assert not client.has_extn("auth")
        with pytest.raises(smtplib.SMTPAuthenticationError):
            authenticate_with_auth_login(client, sandbox, ALICE, sandbox.users[LEE].password)
    with closing(connect_smtp(sandbox)) as client:
        authenticate_with_auth_login(client, sandbox, ALICE.upper(), sandbox.users[ALICE].password)
        client.sendmail(ALICE, [LEE], build_sample_message())
    assert [each.endswith(build_sample_message()) for each in read_inbox(sandbox, LEE)] == [True]


def test_files_saved_with_a_byte_order_mark_and_crlf_keep_their_first_line(sandbox):
    first_lines = {"mailboxes": "lee", "passwords": LEE, "aliases": "desk"}
    names = [*first_lines, "lmtp.secret", "reinject.secret"]
    originals = {name: (sandbox.home.directory / name).read_text() for name in names}
    try:
        for name, text in originals.items():
            lines = text.splitlines() + ["desk: lee"] * (name == "aliases")
            lines.sort(key=lambda line: not line.startswith(first_lines.get(name, "")))
            content = "".join(f"{line}\r\n" for line in lines).encode()
            (sandbox.home.directory / name).write_bytes(codecs.BOM_UTF8 + content)
        with closing(connect_smtp(sandbox, "mx")) as client:
            for recipient in (LEE, "desk@a.test"):
                client.sendmail(ERIN, [recipient], build_sample_message(ERIN))
        assert sandbox.submit_message(LEE, [LEE], [build_sample_message(LEE)])[LEE].code == 250
        assert len(read_inbox(sandbox, LEE)) == 3
    finally:
        for name, text in originals.items():
            (sandbox.home.directory / name).write_text(text)
