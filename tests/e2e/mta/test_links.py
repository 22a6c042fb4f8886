"""Links, from submission to the outside mailbox, on each MTA."""

import io

from support.links import download_link, find_link_id, find_status_path, send_request
from support.mail import (
    SECRET_BODY,
    build_sample_message,
    contains_secret,
    extract_container,
    generate_base64_lines,
)
from support.reader import build_reader, find_access_codes, get_body_text, open_with_code
from support.sandbox import (
    ALICE,
    BOB,
    CAROL,
    ERIN,
    LEE,
    open_as_user,
    read_inbox,
)
from twinseal.access_code import AccessCode
from twinseal.container.stanzas import Recipient
from twinseal.directory.client import DirectoryClient
from twinseal.keys.files import load_keyring
from twinseal.sealing import seal_message

POLICY = '[[rule]]\nwithout_key = "code"\nlink_bytes = 100_000'


def test_large_mail_goes_as_a_link_that_its_sender_can_withdraw(sandbox):
    build_reader()
    sandbox.set_policy(POLICY)
    recipient, pin = sandbox.add_user("linked@c.test").address, sandbox.get_pin()
    body = SECRET_BODY + b"\r\n\r\n" + generate_base64_lines(100_000)
    message = build_sample_message(LEE, f"{recipient}, {BOB}", body=body)
    replies = sandbox.submit_message(LEE, [recipient, BOB], [message])
    assert {reply.code for reply in replies.values()} == {250}
    (notice,) = read_inbox(sandbox, recipient)
    assert len(notice) < 10_000 and b"DKIM-Signature" in notice and not contains_secret(notice)
    assert contains_secret(open_as_user(sandbox, BOB, *read_inbox(sandbox, BOB))[0])
    sandbox.users[LEE].wait_for_mail(2)
    code_mail, link_mail = sorted(read_inbox(sandbox, LEE), key=lambda mail: b"Link sent" in mail)
    (code,) = find_access_codes(get_body_text(code_mail))
    assert open_with_code(code, download_link(pin, find_link_id(notice)).data).endswith(body)
    send_request(pin, "POST", find_status_path(link_mail), "withdraw=all")
    assert download_link(pin, find_link_id(notice)).status == 410


def test_presealed_mail_is_linked_for_the_keyless_and_attached_for_a_partner(sandbox):
    build_reader()
    sandbox.set_policy(POLICY)
    code, sealed = AccessCode.generate(), io.BytesIO()
    response = DirectoryClient(pin := sandbox.get_pin()).look_up_addresses([CAROL])[CAROL]
    body = SECRET_BODY + b"\r\n\r\n" + generate_base64_lines(100_000)
    seal_message(
        io.BytesIO(build_sample_message(ALICE, f"{ERIN}, {CAROL}", body=body)),
        sealed,
        load_keyring(sandbox.users[ALICE].key).current,
        [Recipient.of(code), *response.build_recipients()],
        reader=f"{sandbox.home.url}/read",
    )
    sandbox.submit_message(ALICE, [ERIN, CAROL], [sealed.getvalue()])
    (notice,), (opened,) = read_inbox(sandbox, ERIN), read_inbox(sandbox, CAROL)
    assert contains_secret(opened) and len(notice) < 10_000
    assert download_link(pin, find_link_id(notice)).data == extract_container(sealed.getvalue())
    sandbox.users[ALICE].wait_for_mail()
    link_mail, _ = open_as_user(sandbox, ALICE, *read_inbox(sandbox, ALICE))
    assert ERIN in get_body_text(link_mail) and CAROL not in get_body_text(link_mail)
