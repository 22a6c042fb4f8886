"""A reply to a link that the gateway sealed, on a site with Exim and two domains."""

import email

import pytest
from playwright.sync_api import expect

from support.mail import SECRET_BODY, build_sample_message, contains_secret
from support.programs import require_program
from support.reader import (
    build_reader,
    find_access_codes,
    find_reader_link,
    get_body_text,
    visit_reader,
)
from support.sandbox import ALICE, ERIN, open_as_user, read_inbox, wait_until
from twinseal_deploy.site.domains import add_domain
from twinseal_deploy.site.users import Users
from twinseal_sandbox.account import chown_to_server_account
from twinseal_sandbox.sandbox import Sandbox

SAM = "sam@second.test"


def add_second_domain(sandbox):
    """Return Sam's Maildir."""
    directory = sandbox.home.directory
    add_domain(directory, "second.test")
    users = Users(directory, "a.test", ["second.test"])
    users.add_user(SAM)
    chown_to_server_account(directory)
    for daemons in (sandbox.keyservers, sandbox.gateways, sandbox.mtas):
        daemons["a.test"].stop()
        daemons["a.test"].start()
    return users.get_maildir(SAM)


@pytest.mark.slow
def test_reply_to_a_link_reaches_a_second_domain(context, tmp_path):
    require_program("exim4", "exim")
    build_reader()
    with Sandbox(tmp_path, use_exim=True, use_dovecot=False) as sandbox:
        maildir = add_second_domain(sandbox)
        sandbox.set_policy('[[rule]]\nwithout_key = "code"\nlink = "always"')
        sandbox.submit_message(ALICE, [ERIN], [build_sample_message(ALICE, f"{ERIN}, {SAM}")])
        notice = sandbox.users[ERIN].wait_for_mail()[0].read_bytes()
        sealed_mails = [each for each in read_inbox(sandbox, ALICE) if b"message.twinseal" in each]
        texts = [get_body_text(open_as_user(sandbox, ALICE, each)[0]) for each in sealed_mails]
        (code,) = find_access_codes("\n".join(texts))

        with visit_reader(context, find_reader_link(notice)) as visitor:
            page = visitor.page
            visitor.load_page()
            page.fill("#code", code)
            page.press("#code", "Enter")
            page.click("#reply-all", timeout=60_000)
            page.click("#reply-send", timeout=60_000)
            expect(page.locator("#reply-sent")).to_contain_text(f"{ALICE}, {SAM}", timeout=60_000)

        (path,) = wait_until(lambda: list(maildir.glob("new/*")))
        opened = path.read_bytes()
        assert (
            "policy.auth=access-code" in email.message_from_bytes(opened)["Authentication-Results"]
        )
        assert f"> {SECRET_BODY.decode()}" in get_body_text(opened)
        (sealed,) = [each for each in read_inbox(sandbox, ALICE) if b".twinseal-reply@" in each]
        assert not contains_secret(sealed)
        assert get_body_text(open_as_user(sandbox, ALICE, sealed)[0]) == get_body_text(opened)
