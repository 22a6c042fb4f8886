"""The directory client against a malicious server or a tampering network."""

import time
from dataclasses import replace

import pytest

from support.keyserver import make_fast_key
from twinseal.directory import client
from twinseal.directory.cache import create_cached_client, create_reader_trust
from twinseal.directory.client import DirectoryClient
from twinseal.directory.pin import Pin
from twinseal.directory.statements import sign_succession
from twinseal.directory.transport import Transport, UrlError
from twinseal.errors import LookupFailedError
from twinseal.keys.jose import StatementType
from twinseal.keys.keyring import Keyring
from twinseal.keys.public import Kind
from twinseal.keys.secret import SecretKey
from twinseal.trust import TrustStatus, trust_keys
from twinseal_keyserver.directory.authority import DirectoryKeys

BOB = "bob@a.test"


def generate_directory_key():
    return SecretKey.generate("a.test", Kind.DIRECTORY)


class FakeServer:
    url = "https://keys.a.test"

    def __init__(self):
        self.key = generate_directory_key()
        self.chain = [self.key.public.token]
        self.pin = Pin(self.url, self.key.public.fingerprint)
        self.claims, self.answer_key, self.typ, self.reply = {}, None, StatementType.ANSWER, None
        self.is_up, self.request_count, self.domains = True, 0, {"a.test": self.chain[:1]}

    def get_json(self, path):
        self.record_request()
        claims = {"nonce": path.partition("=")[2], "expires": int(time.time()) + 7 * 86400}
        claims |= {"own": ["a.test"], "domains": self.domains}
        domains = self.key.sign_statement(StatementType.DOMAINS, claims)
        return {"first": self.chain[0], "successions": self.chain[1:], "domains": domains}

    def post_query(self, _path, body):
        self.record_request()
        claims = {"nonce": body["nonce"], "address": BOB, "status": "none"}
        claims |= {"expires": int(time.time()) + 300} | self.claims
        answer = (self.answer_key or self.key).sign_statement(self.typ, claims)
        self.last_reply = {"results": [{"answer": answer}]} if self.reply is None else self.reply
        return self.last_reply

    def record_request(self):
        self.request_count += 1
        if not self.is_up:
            raise LookupFailedError("down")


@pytest.fixture
def fake_server(monkeypatch):
    server = FakeServer()
    monkeypatch.setattr(client, "Transport", lambda *_arguments, **_options: server)
    return server


def look_up_bob(directory):
    return directory.look_up_addresses([BOB])[BOB]


def test_lookup_accepts_a_signed_no_key_answer(fake_server):
    answer = look_up_bob(DirectoryClient(fake_server.pin))
    assert (answer.key, answer.withdrawn, answer.holder) == (None, None, None)


@pytest.mark.parametrize(
    "overrides",
    [
        {"answer_key": generate_directory_key()},
        {"typ": StatementType.SIGNER},
        {"claims": {"address": "eve@a.test"}},
        {"claims": {"expires": None}},
        {"claims": {"status": "unheard of"}},
        {"claims": {"status": "key"}},
        {"claims": {"status": "key", "key": make_fast_key("eve@a.test").public.text}},
        {"claims": {"status": "key", "key": make_fast_key("b.test", kind="gateway").public.text}},
        {"claims": {"status": "key", "key": make_fast_key("a.test", kind="recovery").public.text}},
        {"claims": {"status": "key", "key": (k := make_fast_key(BOB).public.text), "recovery": k}},
        *(
            {"reply": reply}
            for reply in ({}, {"results": []}, {"results": [None]}, {"results": [{}]})
        ),
        {"reply": {"results": [{"answer": 5}]}},
        {"reply": {"results": [{"error": "partner unavailable"}]}},
    ],
)
def test_lookup_fails_for_each_invalid_response(fake_server, overrides):
    vars(fake_server).update(overrides)
    assert isinstance(look_up_bob(DirectoryClient(fake_server.pin)), LookupFailedError)


def test_lookup_rejects_an_unexpired_replayed_answer(fake_server):
    look_up_bob(DirectoryClient(fake_server.pin))
    fake_server.reply = fake_server.last_reply
    assert "earlier request" in str(look_up_bob(DirectoryClient(fake_server.pin)))


def test_client_caps_the_answer_lifetime(fake_server):
    fake_server.claims = {"expires": int(time.time()) + 10**8}
    assert look_up_bob(DirectoryClient(fake_server.pin)).expires <= time.time() + 600


def test_client_rejects_an_unpinned_or_rolled_back_directory_key(fake_server):
    first, second = fake_server.key, generate_directory_key()
    with pytest.raises(LookupFailedError, match="not the pinned one"):
        look_up_bob(
            DirectoryClient(replace(fake_server.pin, fingerprint=second.public.fingerprint))
        )

    directory = DirectoryClient(fake_server.pin)
    fake_server.key, fake_server.chain = (
        second,
        [fake_server.chain[0], sign_succession(first, second.public)],
    )
    directory.refresh_document()
    fake_server.key, fake_server.chain = first, fake_server.chain[:1]
    assert "gone back" in str(look_up_bob(directory))

    unsigned = second.sign_statement(
        StatementType.SUCCESSION, {"old": fake_server.pin.fingerprint, "new": second.public.token}
    )
    fake_server.key, fake_server.chain = second, [fake_server.chain[0], unsigned]
    with pytest.raises(LookupFailedError, match="signature"):
        DirectoryClient(fake_server.pin).refresh_document()


def test_cached_domain_list_answers_for_other_domains_for_a_week(
    fake_server, tmp_path, monkeypatch
):
    create_cached_client(tmp_path, fake_server.pin).refresh_document()
    fake_server.is_up, fake_server.request_count = False, 0
    restarted = create_cached_client(tmp_path, fake_server.pin)
    assert restarted.look_up_addresses(["erin@c.test"])["erin@c.test"].holder is None
    assert fake_server.request_count == 0
    assert isinstance(look_up_bob(restarted), LookupFailedError)
    next_week = time.time() + 7 * 86400
    monkeypatch.setattr(time, "time", lambda: next_week)
    with pytest.raises(LookupFailedError):
        restarted.look_up_addresses(["erin@c.test"])


def test_offline_trust_requires_a_certificate_from_the_signers_directory(fake_server):
    partner = generate_directory_key()
    fake_server.domains["b.test"] = [partner.public.token]
    directory = DirectoryClient(fake_server.pin)
    directory.refresh_document()
    fake_server.is_up = False
    trust = create_reader_trust(directory, trust_keys([]))

    def make_certified_key(issuer, name):
        return DirectoryKeys(Keyring((issuer,)), []).certify_key(make_fast_key(name).public)

    valid_key = make_certified_key(fake_server.key, BOB)
    assert (
        trust(valid_key)
        is trust(make_certified_key(partner, "carol@b.test"))
        is TrustStatus.TRUSTED_OFFLINE
    )
    mismatched_key = make_fast_key(BOB).public.with_certificate(valid_key.certificate)
    for key in (make_certified_key(partner, BOB), mismatched_key, make_fast_key(BOB).public):
        assert trust(key) is TrustStatus.UNKNOWN


@pytest.mark.parametrize(
    "url", ["http://keys.a.test", "keys.a.test", "https://", "https://a.test:x"]
)
def test_transport_rejects_urls_that_are_not_valid_https(url):
    with pytest.raises(UrlError):
        Transport(url, None)
