import base64
import ssl
import urllib.error
import urllib.request
from dataclasses import replace

import pytest

from support.dkim import sign_with_dkimpy
from support.keyserver import expect_refusal, make_fast_key
from support.mail import build_sample_message, contains_secret
from support.openpgp import extract_ciphertext, get_direct_wkd_page, get_outcome
from twinseal.directory.openpgp import (
    OpenPgpRecord,
    Source,
    compute_wkd_hash,
    fetch_changes,
    offer_record,
)
from twinseal.keys.files import load_keyring
from twinseal_gateway.model import Origin

SENSITIVE = b"Sensitivity: private\r\n"


def get_stored_record(server, address):
    return next(iter(server.admin.list_items("openpgp", address=address)), None)


def build_autocrypt_message(
    address, key, date="Fri, 1 Jan 2021 00:00:00 +0000", attributes="prefer-encrypt=mutual;"
):
    text = base64.encodebytes(key).decode().strip().replace("\n", "\r\n ")
    fields = f"Date: {date}\r\nAutocrypt: addr={address}; {attributes} keydata=\r\n {text}\r\n"
    return build_sample_message(address, fields=fields.encode())


def test_wkd_hash_matches_example_in_draft():
    assert compute_wkd_hash("joe.doe@example.org") == "iy9q119eutrkn8s1mk4r39qejnbu3n5q"


def test_imported_key_is_updated_but_replaced_only_with_option(
    server, create_harness, run_admin_command, gpg, external_address
):
    harness, first = create_harness("plain"), gpg.generate_key(external_address)
    before = gpg.export_public_key(first)
    run_admin_command(
        "import",
        external_address,
        b"\xef\xbb\xbf" + gpg.export_public_key(first, "--armor").replace(b"\n", b"\r\n"),
    )
    assert (
        get_outcome(harness, external_address)
        == get_outcome(harness, external_address.replace("@", "+x@"))
        == "openpgp"
    )

    gpg.revoke_key(first)
    run_admin_command("import", external_address, gpg.export_public_key(first))
    run_admin_command("import", external_address, before)
    assert "was revoked" in get_outcome(harness, external_address)
    second = gpg.generate_key(external_address)
    assert (
        "--replace"
        in run_admin_command(
            "import", external_address, gpg.export_public_key(second), expect=1
        ).stderr
    )
    run_admin_command("import", external_address, gpg.export_public_key(second), "--replace")
    assert get_outcome(harness, external_address) == "openpgp"
    assert second.encode() in run_admin_command("list").stdout
    run_admin_command("remove", external_address)
    assert get_outcome(harness, external_address) == "plain"
    assert len(list(server.admin.list_audit_entries(external_address))) >= 4


def test_expired_key_rejects_mail_until_renewed(
    create_harness, run_admin_command, gpg, external_address
):
    harness = create_harness("plain")
    key = gpg.generate_key(external_address, "--faked-system-time=20200101T000000", expires="1d")
    gpg.run_gpg("--faked-system-time=20200101T000001", "--quick-set-expire", key, "1d", "*")
    run_admin_command("import", external_address, gpg.export_public_key(key))
    assert "has expired" in get_outcome(harness, external_address)
    gpg.run_gpg("--quick-set-expire", key, "1y")
    subkey = (
        gpg.run_gpg("--with-colons", "--list-keys", key)
        .stdout.split(b"fpr:::::::::")[2][:40]
        .decode()
    )
    run_admin_command("import", external_address, gpg.export_public_key(key))
    assert "no valid encryption subkey" in get_outcome(harness, external_address)
    gpg.run_gpg("--quick-set-expire", key, "1y", subkey)
    run_admin_command("import", external_address, gpg.export_public_key(key))
    assert get_outcome(harness, external_address) == "openpgp"
    assert contains_secret(
        gpg.run_gpg("--decrypt", stdin=extract_ciphertext(harness.sent[0].data), check=False).stdout
    )


def test_import_rejects_unusable_key_files(run_admin_command, gpg, external_address):
    key = gpg.export_public_key(gpg.generate_key(external_address))
    assert (
        "1 MiB"
        in run_admin_command("import", external_address, key + bytes(1 << 20), expect=1).stderr
    )
    for content, expected in (
        (b"hello", "holds no OpenPGP key"),
        (key[: 2 + key[1]], "with a user ID"),
        (key[:-1], "truncated"),
        (key + b"\xc2\0" * 20_000, "20000 packets"),
        (key + gpg.export_public_key(gpg.generate_key(external_address)), "several OpenPGP keys"),
    ):
        assert expected in run_admin_command("import", external_address, content, expect=1).stderr
    assert "local users" in run_admin_command("import", "alice@a.test", key, expect=1).stderr


@pytest.mark.parametrize("method", ["direct", "advanced", "redirect"])
def test_wkd_key_is_fetched_and_shared_with_other_gateways(
    create_harness, wkd_server, nameserver, gpg, external_address, method
):
    page, key = (
        get_direct_wkd_page(external_address),
        gpg.export_public_key(gpg.generate_key(external_address)),
    )
    if method == "advanced":
        nameserver.records["openpgpkey.c.test", "A"] = "127.0.0.1"
        page = "openpgpkey.c.test", page[1].replace("/hu/", "/c.test/hu/")
    elif method == "redirect":
        wkd_server.pages[page], page = (302, "/moved"), ("c.test", "/moved")
    wkd_server.pages[page] = 200, key
    assert get_outcome(create_harness(**wkd_server.settings), external_address) == "openpgp"
    assert get_outcome(create_harness(wkd=False), external_address) == "openpgp"


def test_wkd_never_replaces_stored_key_but_imports_its_revocation(
    server, create_harness, wkd_server, gpg, external_address
):
    first, second = gpg.generate_key(external_address), gpg.generate_key(external_address)
    for page in (
        (200, gpg.export_public_key(first)),
        (200, gpg.export_public_key(second)),
        (503, b""),
    ):
        wkd_server.pages[get_direct_wkd_page(external_address)] = page
        assert get_outcome(create_harness(**wkd_server.settings), external_address) == "openpgp"
    assert (
        get_stored_record(server, external_address)["fingerprint"],
        get_stored_record(server, external_address)["conflict"],
    ) == (
        first,
        second,
    )
    gpg.revoke_key(first)
    wkd_server.pages[get_direct_wkd_page(external_address)] = 200, gpg.export_public_key(first)
    assert "was revoked" in get_outcome(
        create_harness("plain", **wkd_server.settings), external_address
    )


def test_wkd_distinguishes_missing_key_from_unusable_key(
    create_harness, wkd_server, gpg, external_address
):
    key = gpg.export_public_key(gpg.generate_key(external_address))
    pages = [
        ((404, b""), "plain"),
        ((200, b"<html>Welcome</html>"), "plain"),
        (
            (
                200,
                b"<pre>" + gpg.export_public_key(gpg.generate_key("webmaster@c.test"), "--armor"),
            ),
            "plain",
        ),
        ((302, get_direct_wkd_page(external_address)[1]), "plain"),
        ((302, "http://c.test/key"), "plain"),
        ((200, key + bytes(2 << 20)), "limited to 1 MiB"),
        ((200, key[: 2 + key[1]]), "no user ID"),
        ((200, gpg.export_public_key(gpg.generate_key("other@c.test"))), "no user ID"),
    ]
    for wkd_server.pages[get_direct_wkd_page(external_address)], expected in pages:
        assert expected in get_outcome(
            create_harness("plain", **wkd_server.settings), external_address
        )


def test_wkd_refuses_private_addresses_and_untrusted_certificates(
    create_harness, wkd_server, gpg, external_address
):
    wkd_server.pages[get_direct_wkd_page(external_address)] = (
        200,
        gpg.export_public_key(gpg.generate_key(external_address)),
    )
    for omitted_name in ("wkd_private_addresses", "wkd_ca_file"):
        settings = {
            name: value for name, value in wkd_server.settings.items() if name != omitted_name
        }
        assert "has no encryption key" in get_outcome(create_harness(**settings), external_address)
    assert wkd_server.requests == []


def test_autocrypt_key_is_imported_only_with_aligned_dkim_signature(
    server, create_harness, nameserver, gpg, external_address
):
    harness, key = create_harness(), gpg.export_public_key(gpg.generate_key(external_address))
    valid_message = build_autocrypt_message(external_address, key)
    for message in (
        valid_message,
        sign_with_dkimpy(valid_message, nameserver, "d.test"),
        sign_with_dkimpy(valid_message, nameserver, signed_fields=[b"from"]),
        sign_with_dkimpy(valid_message, nameserver) + b"altered\r\n",
        sign_with_dkimpy(valid_message.replace(b"addr=", b"addr=x"), nameserver),
        sign_with_dkimpy(
            build_autocrypt_message(external_address, key, attributes="critical=1;"), nameserver
        ),
        sign_with_dkimpy(build_autocrypt_message(external_address, b"no key"), nameserver),
    ):
        assert harness.send_message(message, "lee@a.test", origin=Origin.INBOUND) == [250]
        assert get_stored_record(server, external_address) is None
    harness.send_message(
        sign_with_dkimpy(valid_message, nameserver), "lee@a.test", origin=Origin.INBOUND
    )
    assert get_outcome(harness, external_address) == "openpgp"


def test_autocrypt_key_is_used_by_default_only_while_mutual(
    server, create_harness, nameserver, gpg, external_address
):
    harness, first, second = (
        create_harness("plain"),
        gpg.generate_key(external_address),
        gpg.generate_key(external_address),
    )

    def receive_autocrypt(key, day, attributes):
        message = build_autocrypt_message(
            external_address, gpg.export_public_key(key), f"{day} Jan 2021 00:00 +0000", attributes
        )
        harness.send_message(
            sign_with_dkimpy(message, nameserver), "lee@a.test", origin=Origin.INBOUND
        )
        return get_outcome(harness, external_address)

    assert receive_autocrypt(first, 2, "") == "plain"
    assert get_outcome(harness, external_address, SENSITIVE) == "openpgp"
    assert receive_autocrypt(first, 4, "prefer-encrypt=mutual;") == "openpgp"
    assert receive_autocrypt(first, 3, "") == "openpgp"
    assert receive_autocrypt(second, 5, "") == "openpgp"
    assert get_stored_record(server, external_address)["fingerprint"] == first
    assert receive_autocrypt(first, 6, "") == "plain"


def test_gateways_share_one_user_key_that_the_key_server_publishes(server, create_harness, gpg):
    gateways = [create_harness().gateway.context.openpgp for _ in range(2)]
    gateways[1].mirror.synchronize_records()
    first, second = (each.get_signing_key("uma@a.test", create=True) for each in gateways)
    assert first == second
    stored = gateways[0].mirror.get_record("uma@a.test")
    assert stored.secret.startswith(b"twinseal/v1\n")

    tls, base = (
        ssl.create_default_context(cadata=server.pin.ca),
        f"{server.pin.url}/.well-known/openpgpkey",
    )
    name = f"hu/{compute_wkd_hash('uma@a.test')}?l=uma"
    for request in (
        f"{base}/a.test/{name}",
        urllib.request.Request(f"{base}/{name}", headers={"Host": "a.test"}),
    ):
        with urllib.request.urlopen(request, context=tls) as response:
            assert response.read() == first.public
    assert b":secret" not in gpg.run_gpg("--list-packets", stdin=first.public).stdout
    urllib.request.urlopen(f"{base}/a.test/policy", context=tls).close()
    for path in (f"c.test/{name}", f"a.test/hu/{compute_wkd_hash('nobody@a.test')}", "a.test/hu"):
        with pytest.raises(urllib.error.HTTPError, match="404"):
            urllib.request.urlopen(f"{base}/{path}", context=tls)


def test_only_gateway_may_read_or_submit_records(server):
    record = OpenPgpRecord("x@c.test", "A" * 40, Source.WKD, b"key")
    for key, cause in (
        (server.enrol_new_key(), "needs a gateway"),
        (make_fast_key("a.test", kind="gateway"), "not on record"),
    ):
        with expect_refusal(cause):
            fetch_changes(server.create_client(), key, 0)
        with expect_refusal(cause):
            offer_record(server.create_client(), key, record)
    with expect_refusal("only an admin"):
        gateway = load_keyring(server.site_directory / "gateway.key").current
        offer_record(server.create_client(), gateway, replace(record, source=Source.ADMIN))


def test_key_server_outage_uses_mirror_and_defers_without_one(
    server, create_harness, run_admin_command, gpg, external_address, tmp_path
):
    run_admin_command(
        "import", external_address, gpg.export_public_key(gpg.generate_key(external_address))
    )
    assert get_outcome(create_harness(cache=tmp_path), external_address) == "openpgp"
    server.daemon.stop()
    try:
        restarted = create_harness("plain", cache=tmp_path)
        assert restarted.send_message(build_sample_message(), external_address, "erin@c.test") == [
            250,
            250,
        ]
        assert [each.treatment for each in restarted.sent] == ["openpgp", "plain"]
        assert create_harness("plain").send_message(build_sample_message(), external_address) == [
            451
        ]
    finally:
        server.daemon.start()
