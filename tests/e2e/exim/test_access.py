import smtplib
import socket
import ssl
from contextlib import closing

import pytest

from support.mail import build_sample_message
from support.sandbox import ALICE, BOB, ERIN, LEE, connect_smtp, read_inbox
from twinseal.service.smtp_login import authenticate_smtp


def send_from_outside(sandbox, message, *recipients, sender=ERIN):
    with closing(connect_smtp(sandbox, "mx")) as client:
        client.sendmail(sender, recipients, message)


@pytest.mark.parametrize(
    ("port", "recipient"),
    [("mx", ERIN), ("mx", "erin%c.test@a.test"), ("mx", "nobody@a.test"), ("mx", '"../bob"@a.test')]
    + [(port, recipient) for port in ("submission", "reinject") for recipient in (ERIN, BOB)],
)
def test_exim_rejects_relaying_and_gateway_bypass(sandbox, port, recipient):
    with closing(connect_smtp(sandbox, port)) as client:
        client.mail(ALICE)
        assert client.rcpt(recipient)[0] in (530, 550)


def test_refused_last_recipient_does_not_bounce_the_others(sandbox):
    send_from_outside(sandbox, build_sample_message(ERIN, LEE), LEE, "nobody@a.test")
    assert len(read_inbox(sandbox, LEE)) == 1


def test_logins_need_tls_the_right_port_and_the_right_password(sandbox):
    secret = (sandbox.sites["a.test"].directory / "reinject.secret").read_text().strip()
    password = sandbox.users[ALICE].password
    attempts = {
        "submission": [(ALICE, "wrong"), (ALICE, ""), ("nobody@a.test", ""), ("anywhere", secret)],
        "reinject": [(ALICE, password), ("anywhere", ""), ("submitted", secret)],
    }
    for port, logins in attempts.items():
        for login in logins:
            with closing(connect_smtp(sandbox, port)) as client:
                if port == "submission":
                    assert not client.has_extn("auth")
                    client.starttls(context=ssl.create_default_context(cafile=sandbox.ca))
                with pytest.raises(smtplib.SMTPAuthenticationError):
                    authenticate_smtp(client, *login)


def test_one_user_cannot_get_the_gateway_to_sign_as_another(sandbox):
    with closing(connect_smtp(sandbox, login=ALICE)) as client:
        with pytest.raises(smtplib.SMTPRecipientsRefused, match="may not send as bob"):
            client.sendmail(BOB, [BOB], build_sample_message(BOB))
        client.sendmail(ALICE, [BOB], build_sample_message(BOB), ["AUTH=submitted:bob@a.test"])
    assert read_inbox(sandbox, BOB) == []
    (bounce,) = read_inbox(sandbox, ALICE)
    assert b"may not send as" in bounce


def test_unauthenticated_client_cannot_forge_a_login_or_a_verdict(sandbox):
    verdict = b"Authentication-Results: mail.a.test;\r\n TwinSeal = pass\r\n"
    with closing(connect_smtp(sandbox, "mx")) as client:
        client.sendmail(
            ALICE, [BOB], build_sample_message(fields=verdict), [f"AUTH=submitted:{ALICE}"]
        )
    (delivered,) = read_inbox(sandbox, BOB)
    assert delivered.endswith(build_sample_message())


def test_exim_delivers_to_a_local_alias_and_the_postmaster(sandbox):
    send_from_outside(sandbox, build_sample_message(ERIN), "Team@a.test", "Postmaster@a.test")
    assert [len(read_inbox(sandbox, each)) for each in (BOB, LEE, "postmaster@a.test")] == [1, 1, 1]


def test_smuggled_commands_stay_in_the_body(sandbox):
    smuggled = b"MAIL FROM:<ceo@a.test>\r\nRCPT TO:<bob@a.test>\r\nDATA\r\n\r\nPay.\r\n"
    body = b"".join(b"x" + end + smuggled for end in (b"\n.\n", b"\n.\r\n", b"\r.\r"))
    with closing(connect_smtp(sandbox, "mx")) as client:
        client.mail(ERIN)
        client.rcpt(LEE)
        client.docmd("DATA")
        client.send(build_sample_message(ERIN, body=body) + b".\r\n")
        assert client.getreply()[0] == 250
        client.sock.shutdown(socket.SHUT_WR)
    (delivered,) = read_inbox(sandbox, LEE)
    assert delivered.count(b"Pay.") == 3
    assert read_inbox(sandbox, BOB) == []


def test_exim_config_sets_the_safe_options(sandbox):
    output = sandbox.mtas["a.test"].run_command("-bP", "smtp_connect_backlog", "bounce_return_body")
    assert output.split("\n")[:2] == ["smtp_connect_backlog = 512", "no_bounce_return_body"]
    assert "hosts_avoid_pipelining = *" in sandbox.mtas["a.test"].run_command(
        "-bP", "transport", "gateway"
    )
