"""`twinseal decrypt`, on mail that the gateway delivered still encrypted."""

from support.accounts import build_user, store_accounts
from support.mail import SECRET_BODY, build_sample_message, seal_bytes
from support.openpgp import parse_message
from support.openpgp_incoming import (
    BOB,
    DORA,
    build_inbound_message,
    build_part,
    build_pgp_mime,
    debian_gnupg_only,
)
from support.programs import run_expecting_error, run_twinseal
from twinseal.container.stanzas import Recipient


@debian_gnupg_only
def test_decrypt_command_opens_saved_message(harness, server, encrypt, tmp_path, alice):
    command = "decrypt", "-c", server.site_directory / "gateway.toml"
    message = build_inbound_message(build_pgp_mime(encrypt()))
    (tmp_path / "in.eml").write_bytes(b"\xef\xbb\xbf" + message.replace(b"\r\n", b"\n"))
    result = run_twinseal(*command, "-o", tmp_path / "out.eml", tmp_path / "in.eml")
    assert result.stderr.startswith(f"Verified: from {DORA}")
    assert (
        parse_message((tmp_path / "out.eml").read_bytes()).get_content().strip()
        == SECRET_BODY.decode()
    )
    assert (tmp_path / "out.eml").stat().st_mode & 0o777 == 0o600

    to_alias = build_inbound_message(build_part(b"Hi\n" + encrypt())).replace(
        b"To: bob", b"To: sales"
    )
    assert "--recipient" in run_expecting_error(*command, stdin=to_alias)
    assert (
        SECRET_BODY in run_twinseal(*command, "--recipient", BOB, stdin=to_alias, expect=3).stdout
    )
    store_accounts(server.site_directory, [build_user(BOB, "sales@a.test")])
    try:
        assert SECRET_BODY in run_twinseal(*command, stdin=to_alias, expect=3).stdout
    finally:
        store_accounts(server.site_directory, [])
    assert "not a mail message" in run_expecting_error(
        *command, stdin=message.decode().encode("utf-16")
    )

    gateway_key = harness.gateway.context.keys.get_keyrings()["a.test"].current.public
    sealed = seal_bytes(build_sample_message(to=BOB), alice, Recipient.of(gateway_key, BOB))
    assert run_twinseal(*command, stdin=sealed, expect=3).stdout == build_sample_message(to=BOB)
