"""The reply routes' login, recipients and limits, and the verdict that their certificate gives."""

import io
import json
import time
from email.utils import formatdate

import pytest

from support.keyserver import expect_refusal, run_key_server
from support.programs import run_twinseal
from support.replies import CodeHolder, create_holder, post_grant, seal_reply
from twinseal.access_code import AccessCode
from twinseal.container.stanzas import Recipient
from twinseal.directory.cache import create_reader_trust
from twinseal.keys.files import save_keyring
from twinseal.keys.jose import Statement, StatementType
from twinseal.keys.keyring import Keyring
from twinseal.keys.public import Kind
from twinseal.keys.secret import SecretKey
from twinseal.opening import open_message
from twinseal.trust import trust_keys
from twinseal_sandbox.servers.stub_mta import StubMta

ERIN = "erin@c.test"
MAX_BYTES, PER_CODE_HOUR = 2 * 1024**2, 3


@pytest.fixture(scope="module")
def reply_server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("replies") / "a"
    limits = {"max_bytes": MAX_BYTES, "per_code_hour": PER_CODE_HOUR}
    with run_key_server(directory, domains=["a.test", "second.test"]) as server:
        server.daemon.stop()
        lines = "".join(f"{name} = {value}\n" for name, value in limits.items())
        text = server.config.read_text().replace("[replies]\n", f"[replies]\n{lines}")
        server.config.write_text(text)
        server.daemon.start()
        yield server


@pytest.fixture(scope="module")
def sender(reply_server):
    return reply_server.enrol_new_key()


@pytest.fixture(scope="module")
def colleague(reply_server):
    return reply_server.enrol_new_key()


def get_verdict(server, key, sealed):
    trust = create_reader_trust(server.create_client(), trust_keys([]))
    return open_message(io.BytesIO(sealed), io.BytesIO(), [key], trust).verdict


def test_command_reports_the_holder(reply_server, sender, tmp_path):
    create_holder(reply_server, sender).send_reply(name := sender.public.name)
    save_keyring(tmp_path / "key", reply_server.pin.add_to_keyring(Keyring((sender,))))
    latest = max(reply_server.list_messages(name), key=lambda path: path.stat().st_mtime_ns)
    assert run_twinseal("open", "--key", tmp_path / "key", latest).stderr == (
        "Verified by access code: written by the holder of the access code"
        f" that {name} gave to {ERIN}\n"
    )


def test_reply_reaches_only_granted_local_addresses(reply_server, sender, colleague):
    name, other = sender.public.name, colleague.public.name
    holder = create_holder(reply_server, sender, "carol@b.test", "keyless@second.test")
    assert holder.list_reachable(other, "carol@b.test", "keyless@second.test") == [name]
    key, grant = holder.certify_key(name)
    sealed = seal_reply(key, grant, ERIN, [name])
    for address in (other, "carol@b.test", ERIN):
        request = {"key": key.public.token, "addresses": [name, address]}
        assert holder.post_request("certificates", request)[0] == 403
        assert holder.upload_reply(grant, sealed, [address])[0] == 403
        assert holder.upload_reply(grant, sealed, [name], cc=[address])[0] == 403
    post_grant(reply_server, sender, holder.code, ERIN, other)
    assert holder.list_reachable(other) == [other, name]


def test_only_the_sender_grants_and_the_holder_never_changes(reply_server, sender, colleague):
    holder = create_holder(reply_server, sender)
    with expect_refusal("must be that of an access code of"):
        post_grant(reply_server, colleague, holder.code, ERIN, colleague.public.name)
    post_grant(reply_server, sender, holder.code, "other@c.test")
    assert holder.post_request("sessions", {"addresses": []})[1]["holder"] == ERIN
    local = create_holder(reply_server, sender, holder=colleague.public.name)
    assert local.post_request("sessions", {"addresses": []})[0] == 404


def test_only_a_live_code_logs_in(reply_server, sender):
    name, holder = sender.public.name, create_holder(reply_server, sender)
    key, grant = holder.certify_key(name)
    sealed = seal_reply(key, grant, ERIN, [name])
    transport = reply_server.create_client().transport
    transport.post_update("/v1/codes/cancellations", {"token": holder.code.token})
    stranger = CodeHolder(reply_server.pin, AccessCode.generate(), ERIN)
    for each, status in ((holder, 409), (stranger, 404)):
        request = {"key": key.public.token, "addresses": [name]}
        assert each.post_request("sessions", {"addresses": []})[0] == status
        assert each.post_request("certificates", request)[0] == status
        assert each.upload_reply(grant, sealed, [name])[0] == status
    assert holder.post_request("sessions", {"token": holder.code.handle, "addresses": []})[0] == 404


def test_upload_must_be_a_container_within_the_limit_with_clean_fields(reply_server, sender):
    name, holder = sender.public.name, create_holder(reply_server, sender)
    key, grant = holder.certify_key(name)
    sealed = seal_reply(key, grant, ERIN, [name])
    for envelope in (
        {"references": ["<a@b>\r\nBcc: x@y.test"]},
        {"references": ["<a@b>\n"]},
        {"message_id": "<chosen@a.test>"},
        {"cc": [f"{name}\r\nBcc: x@y.test"]},
    ):
        assert holder.upload_reply(grant, sealed, [name], **envelope)[0] == 422
    line = json.dumps({"token": holder.code.token, "to": [name], "message_id": grant["message_id"]})
    for body in (b"", line.encode(), f"{line}\nSubject: plaintext\n\nHello".encode()):
        assert holder.post_request("uploads", body)[0] == 422
    large = seal_reply(key, grant, ERIN, [name], body=b"!" * MAX_BYTES)
    status, response = holder.upload_reply(grant, large, [name])
    assert (status, str(MAX_BYTES) in response["detail"]) == (413, True)
    holder.send_reply(name, body=b"!" * (MAX_BYTES - 20_000))


def test_rate_limit_is_per_code_and_an_outage_does_not_count(reply_server, sender, request):
    name, holder = sender.public.name, create_holder(reply_server, sender)
    key, grant = holder.certify_key(name)
    sealed = seal_reply(key, grant, ERIN, [name])
    reply_server.mail_server.stop()
    try:
        assert holder.upload_reply(grant, sealed, [name])[0] == 503
    finally:
        reply_server.mail_server = StubMta(reply_server.site, filtered=False)
        reply_server.mail_server.start()
        request.addfinalizer(reply_server.mail_server.stop)
    statuses = [holder.upload_reply(grant, sealed, [name])[0] for _ in range(PER_CODE_HOUR + 1)]
    assert statuses == [200] * PER_CODE_HOUR + [429]
    request = {"key": key.public.token, "addresses": [name]}
    assert holder.post_request("certificates", request)[0] == 429
    create_holder(reply_server, sender).send_reply(name)


def test_certificate_is_bound_to_key_author_recipients_and_time(reply_server, sender, colleague):
    to = [sender.public.name]
    key, grant = create_holder(reply_server, sender).certify_key(*to)
    verdict = get_verdict(reply_server, sender, seal_reply(key, grant, ERIN, to))
    assert (verdict.verified, verdict.author, verdict.code_sender) == (True, ERIN, *to)

    other_key = SecretKey.generate("", Kind.ANONYMOUS, lifetime_days=None)
    claims = Statement.parse(StatementType.REPLY_CERTIFICATE, grant["certificate"]).claims
    self_signed = grant | {
        "certificate": colleague.sign_statement(StatementType.REPLY_CERTIFICATE, claims)
    }
    late_date = f"Date: {formatdate(time.time() + 7200)}\r\n"
    for reader, sealed, reason in (
        (sender, seal_reply(key, grant, "fay@c.test", to), "claims to be from fay@c.test"),
        (sender, seal_reply(key, grant, f"{ERIN}, fay@c.test", to), "no single address"),
        (sender, seal_reply(key, grant, ERIN, to, late_date), "dated after"),
        (sender, seal_reply(other_key, grant, ERIN, to), "nobody vouches"),
        (sender, seal_reply(key, self_signed, ERIN, to), "nobody vouches"),
        (
            colleague,
            seal_reply(key, grant, ERIN, to, recipients=[Recipient.of(colleague.public)]),
            "may not write to this recipient",
        ),
    ):
        verdict = get_verdict(reply_server, reader, sealed)
        assert (verdict.verified, verdict.code_sender) == (False, None)
        assert reason in verdict.reason
