"""OpenPGP to an alias, and with a relay's footer, through real Exim and real Postfix."""

import pytest

from support.mail import SECRET_BODY, build_sample_message, contains_secret
from support.openpgp import build_pgp_mime_message, create_correspondent_gpg, parse_message
from support.sandbox import BOB, DAVE, LEE, read_inbox

from .test_mail_flow import import_autocrypt_key, send_from_outside, send_message


@pytest.fixture
def armour(sandbox):
    """For Bob, whose OpenPGP key the gateway makes when he first writes to Dave."""
    send_message(sandbox, build_sample_message(BOB, DAVE), DAVE, sender=BOB, login=BOB)
    with create_correspondent_gpg() as gpg:
        import_autocrypt_key(gpg, *read_inbox(sandbox, DAVE))
        return gpg.encrypt(b"\r\n" + SECRET_BODY + b"\r\n", BOB)


def receive_message(sandbox, address):
    sandbox.users[address].wait_for_mail()
    (message,) = read_inbox(sandbox, address)
    return message


def test_mail_to_an_alias_is_decrypted_for_the_keys_owner_and_no_other_member(sandbox, armour):
    assert (
        send_from_outside(
            sandbox, build_pgp_mime_message(DAVE, "team@a.test", armour), "team@a.test"
        )
        == ""
    )
    bobs, lees = receive_message(sandbox, BOB), receive_message(sandbox, LEE)
    assert (SECRET_BODY in bobs, b"twinseal=neutral" in bobs) == (True, True)
    assert (contains_secret(lees), lees.count(b"twinseal=none")) == (False, 1)


def test_inline_armour_with_a_footer_arrives_as_an_attached_message(sandbox, armour):
    body = armour.replace(b"\n", b"\r\n") + b"C Ltd, Test Road\r\n"
    assert send_from_outside(sandbox, build_sample_message(DAVE, BOB, body=body), BOB) == ""
    attachments = parse_message(receive_message(sandbox, BOB)).iter_attachments()
    decrypted, original = (each.get_content().get_content() for each in attachments)
    assert (decrypted.strip(), "Test Road" in original) == (SECRET_BODY.decode(), True)
