"""A sender can time the precheck, so S/MIME ciphertext must take the hop before any decryption."""

import pytest

from support.precheck import is_unchanged, record_calls
from support.smime import protect
from twinseal_gateway.methods.smime.identities import LocalIdentities

from .harness import build_message, create_partner, give_key, receive


def add_footer(encrypted):
    fields, _, entity = encrypted.partition(b"MIME-Version: 1.0\r\n")
    body = b"--B\r\n\r\nFooter\r\n--B\r\n%s--B--\r\n" % entity
    return fields + b"Content-Type: multipart/mixed; boundary=B\r\n\r\n" + body


@pytest.mark.parametrize("wrap", [bytes, add_footer], ids=["whole message", "beside a footer"])
def test_smime_takes_the_hop_before_any_private_key_is_used(server, create_harness, user, wrap):
    harness, (address, partner) = create_harness(), create_partner()
    plain = build_message(address, user)
    encrypted = wrap(protect(plain, partner, [give_key(server, harness, user)]))
    with record_calls(LocalIdentities, "get_identity") as get_identity:
        assert is_unchanged(harness, plain, user)
        assert not is_unchanged(harness, encrypted, user)
        assert not get_identity.called
        receive(harness, encrypted, user)
        assert get_identity.called
