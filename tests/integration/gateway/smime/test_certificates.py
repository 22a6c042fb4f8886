"""How the gateway imports, learns, trusts and withdraws S/MIME certificates."""

import threading
from dataclasses import replace
from functools import partial

import pytest

from support.accounts import build_user, store_accounts
from support.keyserver import expect_refusal
from support.sandbox import wait_until
from support.smime import ENTITY, Responder, build_crl, get_pki, issue_signer, protect, run_openssl
from twinseal.directory.smime import Role, list_records
from twinseal.errors import TwinsealError
from twinseal.io.worker_pool import WorkerPool
from twinseal.smime.pki.issuing import (
    build_key_usage,
    create_authority,
)
from twinseal_cli import smime_admin
from twinseal_cli.passphrase import Passphrase
from twinseal_gateway.methods.smime.records import build_record

from .harness import (
    build_message,
    create_partner,
    get_serial_numbers,
    get_verdict,
    give_key,
    receive,
    save_chain,
    send_outgoing,
    store_certificate,
)


@pytest.mark.parametrize("cause", ["expired", "was revoked"])
def test_withdrawn_certificate_refuses_instead_of_sending_plaintext(
    server, create_harness, user, cause
):
    responder = Responder()
    try:
        address, partner = create_partner(
            extensions=responder.build_extensions(crl="/crl"),
            validity_days=(-0.5, -0.1 if cause == "expired" else 900),
        )
        responder.responses["/crl"] = build_crl(partner.issuer, [partner])
        record = store_certificate(server, address, partner)
        harness = create_harness(
            [{"without_key": "plain"}], private_responders=True, responder_seconds=60
        )
        assert send_outgoing(harness, user, address) == [550]
        assert f"certificate of {address} {cause}" in harness.replies[0].text
        server.admin.post_update("smime/removals", name=address, fingerprint=record.fingerprint)
    finally:
        responder.stop()


def test_certificates_are_learned_and_renewals_followed(server, create_harness, user):
    address, old = create_partner(validity_days=(-0.9, 400))
    _, new = create_partner(address, validity_days=(-0.1, 900))
    harness = create_harness()
    receive(harness, protect(build_message(address, user), issue_signer(None, address)), user)
    assert send_outgoing(harness, user, address) == [550]
    for signer, expected in ((old, old), (new, new), (old, new)):
        receive(harness, protect(build_message(address, user), signer), user)
        assert send_outgoing(other := create_harness(), user, address) == [250]
        assert get_serial_numbers(other.sent[0]) == {expected.certificate.serial_number}
    smime_admin.remove_records(server.admin, [address], destroys_key=False)
    receive(harness := create_harness(), protect(build_message(address, user), new), user)
    assert send_outgoing(harness, user, address) == [550]


def test_separate_encryption_certificate_is_learned(create_harness, user, tmp_path):
    address, encryption = create_partner(extensions=[build_key_usage("key_encipherment")])
    signing = issue_signer(
        get_pki().root, address, extensions=[build_key_usage("digital_signature")]
    )
    options = ["-signer", signing.save_key(tmp_path / "key"), "-from", address]
    options += ["-certfile", encryption.save_certificate(tmp_path / "other")]
    receive(harness := create_harness(), run_openssl("cms", "-sign", *options, stdin=ENTITY), user)
    assert send_outgoing(harness, user, address) == [250]
    assert get_serial_numbers(harness.sent[0]) == {encryption.certificate.serial_number}


def test_imported_key_is_sealed_and_stays_for_old_mail(
    server, create_harness, run_admin_command, user, tmp_path
):
    credential, (address, partner) = issue_signer(get_pki().root, user), create_partner()
    (tmp_path / "passphrase").write_text("secret\n")
    key_file = credential.save_pkcs12(tmp_path / "key.p12", "secret")
    run_admin_command("import-key", user, key_file, "--passphrase-file", tmp_path / "passphrase")
    (record,) = list_records(server.admin, user)
    assert credential.key.private_numbers().private_value.to_bytes(32) not in record.secret
    assert b"only decrypts now" in run_admin_command("remove", user).stdout
    message = protect(build_message(address, user), partner, [credential])
    assert get_verdict(receive(create_harness(), message, user)[0]) == "pass"
    smime_admin.remove_records(server.admin, [record.fingerprint], destroys_key=True)
    assert get_verdict(receive(create_harness(), message, user)[0]) == "none"


def test_requested_certificate_signs_in_place_of_the_issued_one(
    server, create_harness, user, tmp_path
):
    config, root = server.site_directory / "gateway.toml", get_pki().root
    create_harness().gateway.context.smime.identities.find_signer(user)
    request = smime_admin.request_certificate(server.admin, config, user)
    assert smime_admin.request_certificate(server.admin, config, user) == request
    options = ["-CA", root.save_key(tmp_path / "ca"), "-copy_extensions", "copy", "-days", 365]
    (tmp_path / "answer").write_bytes(run_openssl("x509", "-req", *options, stdin=request.encode()))
    smime_admin.import_certificates(server.admin, user, tmp_path / "answer")
    assert {each.role for each in list_records(server.admin, user)} == {Role.ISSUED, Role.OWN}
    harness = create_harness([{"sign": "smime", "without_key": "tls"}])
    assert send_outgoing(harness, user, "erin@c.test") == [250]
    verify = ["cms", "-verify", "-CAfile", root.save_certificate(tmp_path / "root")]
    assert run_openssl(*verify, stdin=harness.sent[0].data).endswith(ENTITY)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("other@bank.test", {}, "no certificate for other@bank.test; it is for teller@bank.test"),
        ("teller@bank.test", {"validity_days": (-9, -1)}, "expired on"),
        ("a.test", {}, "use `twinseal keys smime import-key`"),
    ],
)
def test_unsuitable_import_names_the_cause(server, tmp_path, name, options, expected):
    path = create_partner("teller@bank.test", **options)[1].save_certificate(tmp_path / "file")
    with pytest.raises(TwinsealError, match=expected):
        smime_admin.import_certificates(server.admin, name, path)


def test_trusted_file_supplies_its_intermediate_ca(server, create_harness, user, tmp_path, capsys):
    responder, root = Responder(), create_authority("Bank root")
    authority, address = create_authority("Bank", root), "teller@chain.test"
    revoked = issue_signer(authority, address, extensions=responder.build_extensions(crl="/crl"))
    responder.responses["/crl"] = build_crl(authority, [revoked])
    smime_admin.trust_authorities(
        server.admin, save_chain(tmp_path / "ca", revoked, authority, root)
    )
    roles = {each.fingerprint: each.role for each in list_records(server.admin, "*")}
    assert [roles.get(c.identity.certificate.sha256.hex()) for c in (revoked, authority, root)] == [
        None,
        Role.INTERMEDIATE,
        Role.TRUSTED,
    ]
    smime_admin.import_certificates(server.admin, address, save_chain(tmp_path / "own", revoked))
    assert "not checked" not in capsys.readouterr().out
    try:
        harness = create_harness()
        assert send_outgoing(harness, user, address) == [550]
        assert "smime.private_responders" in harness.replies[0].text
        harness = create_harness(private_responders=True, responder_seconds=60)
        assert send_outgoing(harness, user, address) == [550]
        assert "was revoked" in harness.replies[0].text
    finally:
        responder.stop()
    without_chain = replace(issue_signer(authority, "clerk@chain.test"), issuer=None)
    message = protect(build_message("clerk@chain.test", user), without_chain)
    assert get_verdict(receive(harness, message, user)[0]) == "pass"


def test_second_import_keeps_the_chain_and_removal_can_name_one_holder(server, tmp_path):
    authority, names = create_authority("Other bank"), ["teller@twice.test", "twice.test"]
    leaf = issue_signer(authority, names[0])
    for name, chain in ((names[0], [leaf, authority]), (names[0], [leaf]), (names[1], [leaf])):
        smime_admin.import_certificates(server.admin, name, save_chain(tmp_path / "file", *chain))
    fingerprint = leaf.identity.certificate.sha256.hex()
    smime_admin.remove_records(server.admin, [names[1], fingerprint], destroys_key=False)
    (record,) = (each for name in names for each in list_records(server.admin, name))
    assert (record.name, record.public.count("BEGIN")) == (names[0], 2)


def test_authority_vouches_only_for_the_domains_that_it_is_trusted_for(
    server, create_harness, run_admin_command, user, tmp_path
):
    def verify_author(author, signer):
        message = protect(build_message(author, user), signer)
        return get_verdict(receive(harness, message, user)[0])

    bank = create_authority("Limited bank")
    run_admin_command("trust", save_chain(tmp_path / "ca", bank), "--for", "Limited.test")
    harness, root = create_harness(), get_pki().root
    for author, authority, expected in (
        ("teller@limited.test", bank, "pass"),
        ("teller@other.test", bank, "neutral"),
        ("teller@other.test", root, "pass"),
        (user, root, "neutral"),
    ):
        assert verify_author(author, issue_signer(authority, author)) == expected, author
    assert verify_author(user, give_key(server, harness, user)) == "pass"


def test_key_of_an_alias_decrypts_for_its_user(server, create_harness, user):
    alias, other = f"alias-of-{user}", f"colleague-of-{user}"
    store_accounts(server.site_directory, [build_user(user, alias), build_user(other)])
    try:
        harness = create_harness()
        message = protect(build_message("x@x.test", user), None, [give_key(server, harness, alias)])
        assert [get_verdict(each) for each in receive(harness, message, user, other)] == [
            "neutral",
            "none",
        ]
    finally:
        store_accounts(server.site_directory, [])


def test_gateway_cannot_add_a_trusted_authority(create_harness):
    record = build_record("*", Role.TRUSTED, [issue_signer(None).identity.certificate])
    with expect_refusal("only an admin"):
        create_harness().gateway.context.smime.mirror.submit_record(record)


def test_silent_responder_delays_only_mail_that_needs_it(server, create_harness, user):
    responder, is_released = Responder(), threading.Event()
    responder.responses["/crl"] = lambda: is_released.wait() and build_crl(get_pki().root)
    slow_address, slow_partner = create_partner(extensions=responder.build_extensions(crl="/crl"))
    store_certificate(server, slow_address, slow_partner)
    store_certificate(server, *(other := create_partner()))
    harness = create_harness(private_responders=True, responder_seconds=60)
    find_certificate, pool = (
        harness.gateway.context.smime.correspondents.find_correspondent,
        WorkerPool(1, 8),
    )
    try:
        waiting = [pool.submit_task(partial(find_certificate, slow_address)) for _ in range(3)]
        wait_until(lambda: responder.requests)
        assert pool.submit_task(partial(find_certificate, other[0])).result(30).error == ""
        assert not any(each.done() for each in waiting)
    finally:
        is_released.set()
        responder.stop()
    assert [each.result().error for each in waiting] == [""] * 3


def test_removed_certificate_no_longer_verifies(server, create_harness, user):
    harness, (address, partner) = create_harness(), create_partner()
    message = protect(build_message(address, user), partner)
    assert get_verdict(receive(harness, message, user)[0]) == "pass"
    smime_admin.remove_records(server.admin, [address], destroys_key=False)
    assert get_verdict(receive(create_harness(), message, user)[0]) == "neutral"


def test_cached_certificate_is_refused_once_it_expires(server, create_harness, user, monkeypatch):
    address, partner = create_partner(validity_days=(-1, 1))
    record, harness = store_certificate(server, address, partner), create_harness()
    correspondents = harness.gateway.context.smime.correspondents
    assert correspondents.find_correspondent(address).error == ""
    with monkeypatch.context() as patch:
        patch.setattr("time.time", lambda: record.expires + 1)
        assert correspondents.find_correspondent(address).error.startswith("expired")
    smime_admin.remove_records(server.admin, [address], destroys_key=False)


def test_pkcs12_file_gives_a_partners_certificate_or_an_expired_own_key(server, user, tmp_path):
    (tmp_path / "passphrase").write_text("secret")
    passphrase, (address, partner) = Passphrase(tmp_path / "passphrase"), create_partner()
    path = partner.save_pkcs12(tmp_path / "partner.PFX", "secret")
    smime_admin.import_certificates(server.admin, address, path, passphrase)
    expired = issue_signer(get_pki().root, user, validity_days=(-0.5, -0.1))
    path, config = expired.save_pkcs12(path, "secret"), server.site_directory / "gateway.toml"
    smime_admin.import_keys(server.admin, config, user, path, passphrase)
    imported, own = (each for name in (address, user) for each in list_records(server.admin, name))
    assert (imported.role, imported.secret) == (Role.IMPORTED, b"")
    assert (own.role, own.expires) == (Role.RETIRED, 0)
