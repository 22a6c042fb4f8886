"""One OpenPGP key for a whole domain."""

import itertools

import pytest

from support.keyserver import expect_refusal
from support.mail import SECRET_BODY, contains_secret
from support.openpgp import (
    build_pgp_mime_message,
    extract_ciphertext,
    get_direct_wkd_page,
    get_outcome,
)
from twinseal.directory.openpgp import OpenPgpRecord, Source
from twinseal.errors import BadKeyError
from twinseal_gateway.model import Origin

_domain_numbers = itertools.count()


@pytest.fixture
def domain():
    return f"partner{next(_domain_numbers)}.test"


def store_key(server, gpg, name, fingerprint, source=Source.ADMIN):
    record = OpenPgpRecord(name, fingerprint, source, gpg.export_public_key(fingerprint))
    server.admin.post_update("openpgp/imports", record=record.to_json())


def get_recipient_key(harness, gpg, address):
    assert get_outcome(harness, address) == "openpgp"
    decrypted = gpg.run_gpg(
        "--decrypt", stdin=extract_ciphertext(harness.sent[0].data), check=False
    )
    assert contains_secret(decrypted.stdout)
    return decrypted.stderr.split(b"DECRYPTION_KEY ")[1].split()[1].decode()


@pytest.mark.parametrize("spelling", ["*@{}", "{}", " @{} "])
def test_domain_key_is_imported_used_listed_and_removed(
    create_harness, run_admin_command, gpg, domain, spelling
):
    harness, key = create_harness("plain"), gpg.generate_key(f"gateway@{domain}")
    name = spelling.format(domain.upper())
    run_admin_command("import", name, gpg.export_public_key(key))
    assert get_recipient_key(harness, gpg, f"anyone+tag@{domain}") == key
    assert get_outcome(harness, f"anyone@sub.{domain}") == "plain"
    assert f"*@{domain}\t{key}\tadmin\n".encode() in run_admin_command("list").stdout
    run_admin_command("remove", name)
    assert get_outcome(harness, f"anyone@{domain}") == "plain"


def test_import_rejects_pattern_that_cannot_match(server, run_admin_command, gpg, domain):
    key = gpg.generate_key(f"gateway@{domain}")
    for pattern in ("*", f"d*@{domain}", f"*@*.{domain}", f"*.{domain}", "dave"):
        error = run_admin_command("import", pattern, gpg.export_public_key(key), expect=2).stderr
        assert "neither one address nor one domain" in error
    assert (
        "local users"
        in run_admin_command("import", "a.test", gpg.export_public_key(key), expect=1).stderr
    )
    store_key(server, gpg, f"d*@{domain}", key)  # as the first release accepted it
    run_admin_command("remove", f"d*@{domain}")


def test_address_key_takes_precedence_over_domain_key(server, create_harness, gpg, domain):
    harness, dave, erin = create_harness("plain"), f"dave@{domain}", f"erin@{domain}"
    keys = {each: gpg.generate_key(each) for each in (f"*@{domain}", dave, erin)}
    for name, key in keys.items():
        store_key(server, gpg, name, key, Source.AUTOCRYPT if name == erin else Source.ADMIN)
    assert get_recipient_key(harness, gpg, dave) == keys[dave]
    assert (
        get_recipient_key(harness, gpg, erin) == keys[erin]
    )  # although her record is not `mutual`
    gpg.revoke_key(keys[dave])
    store_key(server, gpg, dave, keys[dave])
    assert "was revoked" in get_outcome(harness, dave)


def test_wkd_key_takes_precedence_and_wkd_failure_falls_back_to_domain_key(
    server, create_harness, wkd_server, gpg, external_address
):
    harness, own_key, domain_key = (
        create_harness(**wkd_server.settings),
        gpg.generate_key(external_address),
        gpg.generate_key("gw@c.test"),
    )
    wkd_server.pages[get_direct_wkd_page(external_address)] = 200, gpg.export_public_key(own_key)
    wkd_server.pages[get_direct_wkd_page("colleague@c.test")] = 503, b""
    store_key(server, gpg, "*@c.test", domain_key)
    try:
        assert get_recipient_key(harness, gpg, "colleague@c.test") == domain_key
        assert get_recipient_key(harness, gpg, external_address) == own_key
    finally:
        server.admin.post_update("openpgp/removals", address="*@c.test")


def test_domain_key_verifies_only_mail_from_its_domain(server, create_harness, gpg, domain):
    harness, key, dave = create_harness(), gpg.generate_key(f"gateway@{domain}"), f"dave@{domain}"
    store_key(server, gpg, f"*@{domain}", key)
    store_key(server, gpg, dave, gpg.generate_key(dave))
    own_key = harness.gateway.context.openpgp.get_signing_key("alice@a.test", create=True)
    gpg.run_gpg("--import", stdin=own_key.public)
    armored = gpg.encrypt(b"\r\n" + SECRET_BODY, own_key.fingerprint, signer=key)
    for author, expected in ((f"erin@{domain}", True), (dave, True), (f"eve@sub.{domain}", False)):
        harness.send_message(
            build_pgp_mime_message(author, "alice@a.test", armored),
            "alice@a.test",
            origin=Origin.INBOUND,
        )
        assert (b"twinseal=pass" in harness.sent[0].data) == expected


def test_domain_key_is_accepted_only_from_admin(create_harness, gpg, domain):
    keys, name = create_harness().gateway.context.openpgp, f"*@{domain}"
    key = gpg.generate_key(name)
    with pytest.raises(BadKeyError, match="only an admin"):
        keys.import_key(name, gpg.export_public_key(key), Source.AUTOCRYPT, mutual=True)
    with expect_refusal("only an admin"):
        keys.mirror.submit_record(OpenPgpRecord(name, key, Source.WKD, gpg.export_public_key(key)))
