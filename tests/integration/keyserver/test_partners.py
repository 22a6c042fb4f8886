import time
from dataclasses import replace

import pytest

from support.keyserver import expect_refusal, make_fast_key, run_key_server
from twinseal.errors import LookupFailedError
from twinseal.keys.public import Kind
from twinseal.trust import RetiredStatus, TrustStatus


@pytest.fixture(scope="package")
def other_server(tmp_path_factory):
    """The key server of b.test, which also claims a.test and c.test."""
    site_directory, domains = tmp_path_factory.mktemp("partner"), ["b.test", "a.test", "c.test"]
    with run_key_server(site_directory, "b.test", domains=domains, answer_seconds=60) as running:
        yield running


@pytest.fixture
def partner(server, other_server):
    server.admin.add_partner("b.test", other_server.pin)
    yield other_server
    server.admin.post_update("partners/removals", domain="b.test")


def test_partner_retired_key_keeps_its_end_time(server, partner):
    old = partner.enrol_new_key()
    new = make_fast_key(old.public.name, created=int(time.time()) + 100)
    partner.create_owner(old).rotate_key(new.public)
    assert server.create_client().get_trust_status(old.public) == RetiredStatus(new.public.created)


def test_partner_is_trusted_only_for_its_pinned_domain(server, partner):
    carol, local_key = partner.enrol_new_key(), server.enrol_new_key()
    forged_keys = [make_fast_key(local_key.public.name).public, make_fast_key("erin@c.test").public]
    list(partner.admin.import_keys(forged_keys, replace=True))

    answer = server.look_up_address(carol.public.name)
    assert answer.key == carol.public
    assert answer.expires <= partner.look_up_address(carol.public.name).expires
    assert server.look_up_address("nobody@b.test").holder is Kind.GATEWAY
    assert server.create_client().get_trust_status(carol.public) is TrustStatus.TRUSTED
    assert server.create_client().refresh_document().certifies_key(carol.public)

    assert server.look_up_address(local_key.public.name).key == local_key.public
    assert server.look_up_address("erin@c.test").holder is None
    for key in forged_keys:
        assert server.create_client().get_trust_status(key) is TrustStatus.UNKNOWN
        assert (
            not server.create_client()
            .refresh_document()
            .certifies_key(partner.look_up_address(key.name).key)
        )

    partner.admin.post_update("directory/rotations")
    later = partner.enrol_new_key()
    assert server.look_up_address(later.public.name).key == later.public
    assert server.create_client().refresh_document().certifies_key(later.public)


def test_add_partner_rejects_a_mismatched_domain_pin_or_ca(server, partner):
    for cause, domain, pin in (
        ("own domains", "a.test", partner.pin),
        ("not the directory of d.test", "d.test", partner.pin),
        ("not the pinned one", "c.test", replace(partner.pin, fingerprint="0" * 64)),
        ("not trusted", "c.test", replace(partner.pin, ca=server.pin.ca)),
    ):
        with expect_refusal(cause):
            server.admin.add_partner(domain, pin)
    assert [each["domain"] for each in server.admin.list_items("partners")] == ["b.test"]


def test_partner_outage_fails_only_its_addresses(server, partner, request):
    partner.daemon.stop()
    request.addfinalizer(partner.daemon.start)
    found = server.create_client().look_up_addresses(["away@b.test", "here@a.test"])
    assert isinstance(found["away@b.test"], LookupFailedError)
    assert found["here@a.test"].key
    with pytest.raises(LookupFailedError):
        server.create_client().get_trust_status(make_fast_key("away@b.test").public)
