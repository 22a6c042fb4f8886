"""A smart host, installed and operated by the commands in docs/admins/."""

import re
import smtplib
import ssl

import pytest

from support.host import create_host, read_doc_commands
from support.internet import send_from_host
from support.keys import make_key
from support.mail import SECRET_BODY, build_sample_message, open_bytes, seal_bytes
from support.sandbox import wait_until
from twinseal.container.stanzas import Recipient
from twinseal.keys.files import load_public_key
from twinseal.keys.public import Kind
from twinseal_deploy.tls.certificates import make_self_signed_certificate

ALICE, FAY, SITE = "alice@example.org", "fay@c.test", "/srv/twinseal"
TENANT = "6f1b2a52-7c1e-4c0e-9a55-0123456789ab"
SERVICE = "mx.c.test"  # the simulated Internet's server is also the mail service


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with create_host(tmp_path_factory.mktemp("smart")) as host:
        init, exim = read_doc_commands("A smart host")
        host.run_script(
            init.replace("mx.provider.example", f"{SERVICE} --microsoft-tenant {TENANT}")
        )
        host.machine.cpu_count = 2  # for the first start, so that workers run in confinement too
        host.run_script(*read_doc_commands("Starting the services"), suffix=exim)
        host.machine.cpu_count = 1
        host.publish_dns()
        host.machine.get_path(f"{SITE}/pinned/fay.pub").write_text(make_key(FAY).public.text)
        yield host


def send_and_receive(host, port, message, recipient, **options):
    before = len(host.internet.get_messages(recipient))
    send_from_host(host.hosts["internet"], host.address, port, message, recipient, **options)
    return wait_until(lambda: host.internet.get_messages(recipient)[before:])[0]


def seal_to_gateway(host):
    key = load_public_key(host.machine.get_path(f"{SITE}/gateway.key.pub"))
    return seal_bytes(build_sample_message(FAY), make_key(FAY), Recipient.of(key, ALICE))


def test_the_units_verify_and_each_account_reads_only_its_own_secrets(host):
    units = [f"twinseal-{name}.service" for name in ("gateway", "keyserver", "exim")]
    run_options = {"cwd": f"{SITE}/systemd"}
    assert host.machine.run_command(["systemd-analyze", "verify", *units], **run_options) == ""
    host.machine.run_command(
        ["systemd-analyze", "security", "--offline=1", "--threshold=25", *units], **run_options
    )
    readable = {
        account: set(
            host.machine.run_shell(
                "find *.key *.secret *.token passwords data -maxdepth 0 -readable",
                become=[f"--reuid={account}", f"--regid={account}", "--init-groups"],
                cwd=SITE,
            ).split()
        )
        for account in ("twinseal-gateway", "twinseal-keyserver", "Debian-exim")
    }
    assert readable == {
        "twinseal-gateway": {"gateway.key", "twinseal-rsa.dkim.key", "twinseal-ed25519.dkim.key"}
        | {"lmtp.secret", "reinject.secret", "outcomes.secret"},
        "twinseal-keyserver": {"directory.secret", "admin.token", "data", "tls.key"}
        | {"mail.secret", "outcomes.secret", "tracking.secret"},
        "Debian-exim": {
            "passwords",
            "tls.key",
            "lmtp.secret",
            "reinject.secret",
            "tracking.secret",
        },
    }


def test_smart_host_seals_outbound_and_opens_inbound_mail(host):
    login = ("relay@example.org", host.machine.get_path(f"{SITE}/relay.secret").read_text().strip())
    plain, opened = open_bytes(
        send_and_receive(host, 587, build_sample_message(ALICE), FAY, sender=ALICE, login=login),
        make_key(FAY),
    )
    assert (plain, opened.contents.signer.kind) == (build_sample_message(ALICE), Kind.GATEWAY)
    assert b"twinseal=pass" in send_and_receive(host, 25, seal_to_gateway(host), ALICE, sender=FAY)
    log = host.machine.get_path(f"{SITE}/log/mainlog")
    wait_until(lambda: re.search(rf"=> {ALICE} .*R=mail_service .* CV=yes", log.read_text()))

    for port, recipient, options, reply in (
        (587, FAY, {"sender": "boss@c.test", "login": login}, "may not send as"),
        (25, "nobody@example.org", {"sender": FAY}, "No such mailbox"),
        (25, FAY, {"sender": ALICE}, "Relaying"),
    ):
        with pytest.raises(smtplib.SMTPRecipientsRefused, match=reply):
            send_and_receive(host, port, build_sample_message(), recipient, **options)


def test_ordinary_incoming_mail_skips_the_hop(host):
    def is_hop_skipped():
        message = build_sample_message(FAY)
        delivered = send_and_receive(host, 25, message, ALICE, sender=FAY)
        assert delivered.endswith(message)
        return delivered.count(b"Received:") == 1

    wait_until(is_hop_skipped)  # under load, a precheck may time out


def create_client_context(credential, directory):
    credential.save_files(directory, name := str(credential.certificate.serial_number))
    context = ssl._create_unverified_context()
    context.load_cert_chain(directory / f"{name}.crt", directory / f"{name}.key")
    return context


def test_port_25_relays_only_for_the_services_certificate_and_our_tenant(host, tmp_path):
    def submit(tls, *tenants, recipient=FAY):
        fields = "".join(f"X-MS-Exchange-CrossTenant-id: {each}\r\n" for each in tenants)
        message = build_sample_message(ALICE, fields=fields.encode())
        return send_and_receive(host, 25, message, recipient, sender=ALICE, tls=tls)

    name = "mail.protection.outlook.com"
    service, stranger, forged = (
        create_client_context(each, tmp_path)
        for each in (
            host.internet.issue_certificate(name),
            host.internet.issue_certificate("mx.c.test"),
            make_self_signed_certificate(name),
        )
    )
    assert (
        open_bytes(submit(service, TENANT), make_key(FAY))[1].contents.signer.kind is Kind.GATEWAY
    )
    for tls in (stranger, forged, ssl._create_unverified_context()):
        with pytest.raises(smtplib.SMTPRecipientsRefused, match="Relaying is not permitted"):
            submit(tls, TENANT)
    for tenants in ([], ["another"], [TENANT, "another"], ["another", TENANT]):
        with pytest.raises(smtplib.SMTPDataError, match="for this tenant"):
            submit(service, *tenants)
    assert SECRET_BODY in submit(service, "another", recipient=ALICE)

    host.run_script(
        f"cd {SITE}; sed -i -e '/^TENANT_FIELD/s/=.*/= X-Twinseal-Tenant/' exim.conf\n"
        "systemctl restart twinseal-exim"
    )
    message = build_sample_message(ALICE, fields=f"X-Twinseal-Tenant: {TENANT}\r\n".encode())
    sealed = send_and_receive(host, 25, message, FAY, sender=ALICE, tls=service)
    assert TENANT.encode() not in sealed + open_bytes(sealed, make_key(FAY))[0]


@pytest.mark.slow
def test_an_added_domain_is_signed_for_and_opened(host):
    dan = "dan@second.example"
    host.run_script(*read_doc_commands("Domains", "admins/operations.md"))
    host.run_script("systemctl restart twinseal-exim")
    host.publish_dns()
    assert "up to date" in host.machine.run_shell(f"twinseal upgrade --site {SITE}")
    assert "publishes the gateway's key for second.example" in host.run_live_check()
    login = ("relay@example.org", host.machine.get_path(f"{SITE}/relay.secret").read_text().strip())
    sealed = send_and_receive(host, 587, build_sample_message(dan), FAY, sender=dan, login=login)
    signer = open_bytes(sealed, make_key(FAY))[1].contents.signer
    assert (signer.name, b"d=second.example" in sealed) == ("second.example", True)
    incoming = seal_bytes(build_sample_message(FAY), make_key(FAY), Recipient.of(signer, dan))
    assert b"twinseal=pass" in send_and_receive(host, 25, incoming, dan, sender=FAY)


def test_smart_host_relays_a_long_line_unchanged(host):
    message = build_sample_message(FAY, body=b"<td>" * 2000 + b"\r\n")
    assert send_and_receive(host, 25, message, ALICE, sender=FAY).endswith(message)


@pytest.mark.slow
def test_old_mail_opens_after_a_rotation_a_public_certificate_and_a_restore(host):
    old_mail = seal_to_gateway(host)
    host.run_script(*read_doc_commands("Rotation", "admins/operations.md"))
    assert "Nothing failed" in host.run_live_check()
    live = host.machine.get_path("/etc/letsencrypt/live/mail.example.org")
    live.mkdir(parents=True)
    issued = host.internet.issue_certificate("mail.example.org")
    (live / "fullchain.pem").write_text(issued.certificate_pem)
    (live / "privkey.pem").write_text(issued.key_pem)
    host.machine.run_shell("echo 'a long passphrase' >/root/passphrase; mkdir -p /var/backups")
    back_up, restore = read_doc_commands("Backup and restore", "admins/operations.md")[:2]
    renew, _ = read_doc_commands("Certificates", "admins/operations.md")[0].split("systemctl")
    host.run_script(renew + back_up)

    host.run_script(
        f"systemctl stop twinseal-exim twinseal-gateway twinseal-keyserver; rm -r {SITE}"
    )
    host.run_script(restore, suffix="systemctl start twinseal-exim")
    opened = send_and_receive(host, 25, old_mail, ALICE, sender=FAY)
    assert (SECRET_BODY in opened, b"twinseal=pass" in opened) == (True, True)
    assert (
        "https://mail.example.org:8443 answers, with the pinned directory key"
        in host.run_live_check()
    )
    assert not host.machine.get_path(f"{SITE}/ca.crt").exists()


def test_live_check_reports_stopped_services(host):
    host.run_script("systemctl stop twinseal-gateway twinseal-keyserver twinseal-exim")
    output = host.run_live_check(expect=1)
    failures = re.findall(r"(?m)^FAIL  (gateway|key server|ports) .*refused.*\n +Fix: ", output)
    assert set(failures) == {"gateway", "key server", "ports"}
