import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest.mock import ANY

import pytest
from joserfc import jws
from joserfc.jwk import ECKey, RSAKey

from support.keys import build_altered_key_text, get_key_claims
from support.keyserver import expect_refusal, make_fast_key, run_key_server
from support.mail import open_bytes
from twinseal.directory.owner import sign_request
from twinseal.directory.transport import RefusedError
from twinseal.errors import OpenFailedError
from twinseal.keys.public import Kind
from twinseal.trust import RetiredStatus, TrustStatus


def test_sealed_code_completes_enrolment(server):
    address = server.create_mailbox()
    key = make_fast_key(address)
    code = server.request_enrolment_code(key)
    (mail,) = server.list_messages(address)
    assert code.encode() not in mail.read_bytes()
    assert server.look_up_address(address).holder is Kind.GATEWAY

    user_input = code.lower().replace("-", " ").replace("0", "o").replace("1", "l")
    certificate = server.create_owner(key).confirm_enrolment(f" {user_input}\n")
    answer = server.look_up_address(address)
    assert (answer.key, answer.key.certificate) == (key.public, certificate)
    assert server.create_client().refresh_document().certifies_key(answer.key)
    with expect_refusal("expired or been used"):
        server.create_owner(key).confirm_enrolment(code)
    assert [entry["action"] for entry in server.admin.list_audit_entries(address)] == ["enrol"]


def test_enrolment_requires_both_the_mailbox_and_the_key(server):
    address = server.create_mailbox()
    key, attacker_key = make_fast_key(address), make_fast_key(address)
    code = server.request_enrolment_code(key)
    with pytest.raises(OpenFailedError):
        open_bytes(server.list_messages(address)[0].read_bytes(), attacker_key)
    forged = sign_request(attacker_key, "confirm", code=code, fingerprint=key.public.fingerprint)
    with expect_refusal("not signed by that key"):
        server.create_client().transport.post_update("/v1/enrolments/confirm", forged)
    for expected in ("left: 4", "left: 3", "left: 2", "left: 1", "ask for a new one"):
        with expect_refusal(expected):
            server.create_owner(key).confirm_enrolment("0000-0000-0000")
    with expect_refusal("expired or been used"):
        server.create_owner(key).confirm_enrolment(code)


def test_enrolment_mail_is_rate_limited_per_address(server):
    address = server.create_mailbox()
    for _ in range(5):
        server.create_owner(make_fast_key(address)).request_code()
    with expect_refusal("limit of 5 codes an hour"):
        server.create_owner(make_fast_key(address)).request_code()
    assert len(server.list_messages(address)) == 5


def test_enrolment_reports_mta_outage_client_limit_and_expired_code(tmp_path):
    with run_key_server(tmp_path / "site", mails_per_client_hour=2, code_seconds=900) as server:
        key = make_fast_key(server.create_mailbox())
        code = server.request_enrolment_code(key)
        server.mail_server.stop()
        with expect_refusal("cannot be mailed now"):
            server.create_owner(make_fast_key(server.create_mailbox())).request_code()
        with expect_refusal("limit of 2 codes an hour"):
            server.create_owner(make_fast_key(server.create_mailbox())).request_code()
        with closing(sqlite3.connect(server.site_directory / "keyserver.db")) as database, database:
            database.execute("UPDATE enrolments SET expires = expires - 900")
        with expect_refusal("expired"):
            server.create_owner(key).confirm_enrolment(code)


def test_only_one_of_two_concurrent_enrolments_succeeds(server):
    for _ in range(5):
        address = server.create_mailbox()
        keys = [make_fast_key(address), make_fast_key(address)]
        with ThreadPoolExecutor(2) as executor:
            codes = list(map(server.request_enrolment_code, keys))
            futures = [
                executor.submit(server.create_owner(k).confirm_enrolment, c)
                for k, c in zip(keys, codes, strict=True)
            ]
        (winner,) = (key for key, each in zip(keys, futures, strict=True) if not each.exception())
        (error,) = filter(None, (each.exception() for each in futures))
        assert isinstance(error, RefusedError)
        assert "another key was enrolled" in str(error)
        assert [r["fingerprint"] for r in server.admin.list_key_records(address)] == [
            winner.public.fingerprint
        ]


@pytest.mark.parametrize(
    ("old_key", "expected_status"),
    [("retired", RetiredStatus(ANY)), ("compromised", TrustStatus.COMPROMISED)],
)
def test_replacing_a_lost_key_requires_admin_approval(server, old_key, expected_status):
    old = server.enrol_new_key()
    new = make_fast_key(address := old.public.name)
    approval = {"fingerprint": new.public.fingerprint, "old_key": old_key}
    code = server.request_enrolment_code(new)
    with expect_refusal("awaits approval"):
        server.admin.post_update("approvals", **approval)
    assert server.create_owner(new).confirm_enrolment(code) is None
    with expect_refusal("awaits an admin"):
        server.create_owner(new).request_code()
    assert server.look_up_address(address).key == old.public
    assert server.create_client().get_trust_status(new.public) is TrustStatus.UNKNOWN

    server.admin.post_update("approvals", **approval)
    assert server.look_up_address(address).key == new.public
    assert server.create_owner(new).fetch_certificate()
    assert server.create_client().get_trust_status(old.public) == expected_status


def test_enrolment_after_revocation_requires_admin_approval(server):
    old = server.enrol_new_key()
    server.create_owner(old).revoke_key("compromised")
    new = make_fast_key(old.public.name)
    assert server.create_owner(new).confirm_enrolment(server.request_enrolment_code(new)) is None
    with expect_refusal("on record, and is compromised"):
        server.create_owner(old).request_code()


@pytest.mark.filterwarnings("ignore:Key size")
def test_enrolment_rejects_invalid_keys_with_the_cause_and_no_state_change(server):
    key = make_fast_key(address := server.create_mailbox())
    claims = get_key_claims(key)
    without_rsa = {name: value for name, value in claims.items() if name != "rsa"}
    p384 = ECKey.generate_key("P-384")
    texts = {
        "at most 65536": key.public.token + "~" + "x" * 70_000,
        "1 MiB": "x" * 1_100_000,
        "well-formed": "hello",
        "ES256": jws.serialize_compact(
            {"alg": "ES384", "typ": "twinseal-key-v1"}, "{}", p384, ["ES384"]
        ),
        "wrong algorithm": build_altered_key_text(key, kem=p384.as_dict(private=False)),
        "1024 bits": build_altered_key_text(
            key, rsa=RSAKey.generate_key(1024).as_dict(private=False)
        ),
        "weak RSA": build_altered_key_text(key, rsa=claims["rsa"] | {"e": "Aw"}),
        "point on the curve": build_altered_key_text(
            key, kem=claims["kem"] | {"y": claims["sign"]["y"]}
        ),
        "private half": build_altered_key_text(key, kem=key.jwks["kem"]),
        "signature": make_fast_key(address).sign_statement("twinseal-key-v1", claims),
        "no use for": build_altered_key_text(key, scheme="ecc"),
        "one-layer": key.sign_statement("twinseal-key-v1", without_rsa | {"scheme": "ecc"}),
        "expired": build_altered_key_text(key, expires=1),
        "only for a.test": build_altered_key_text(key, name="alice@b.test"),
        "only an admin": build_altered_key_text(key, kind="gateway", name="a.test"),
        "must be spelt": build_altered_key_text(key, name=address.upper()),
        "NFKC": build_altered_key_text(key, name="\uff41lice@a.test"),
        "not a mail address": build_altered_key_text(key, name="ali\u200bce@a.test"),
        "like name@": build_altered_key_text(key, name="\ud800\0@a.test"),
    }
    before = server.dump_state()
    for cause, text in texts.items():
        with expect_refusal(cause):
            server.create_client().transport.post_update("/v1/enrolments", {"key": text})
    assert (server.dump_state(), server.list_messages(address)) == (before, [])
