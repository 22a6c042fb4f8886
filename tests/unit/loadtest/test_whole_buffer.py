import pytest
from cryptography.exceptions import InvalidSignature, InvalidTag

from twinseal_loadtest.paper1 import published, whole_buffer


@pytest.mark.parametrize("scheme", published.SCHEMES)
def test_decrypt_requires_every_key_and_verify_detects_tampering(scheme):
    keys, other = whole_buffer.generate_keys(scheme), whole_buffer.generate_keys(scheme)
    encrypted = whole_buffer.encrypt_message(keys.get_public_keys(), b"message")
    assert whole_buffer.decrypt_message(keys, encrypted) == b"message"
    for algorithm in ("rsa", "ecc"):
        if getattr(keys, algorithm):
            with pytest.raises((ValueError, InvalidTag)):
                whole_buffer.decrypt_message(
                    keys._replace(**{algorithm: getattr(other, algorithm)}), encrypted
                )
    signature = whole_buffer.sign_message(keys, b"message")
    whole_buffer.verify_signature(keys.get_public_keys(), signature, b"message")
    with pytest.raises(InvalidSignature):
        whole_buffer.verify_signature(keys.get_public_keys(), signature, b"massage")


def test_published_cells_are_empty_for_unmeasured_cases():
    assert published.get_step_cell("verify", "hybrid", 500).source.endswith("Table VII")
    assert (
        published.get_step_cell("sign", "post-quantum", 10)
        == published.get_step_cell("sign", "rsa", 11)
        == ""
    )
    assert published.get_key_exchange_cells("post-quantum") == []
