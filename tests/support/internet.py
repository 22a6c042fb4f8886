"""A simulated Internet on one host of a test network: DNS, and a mail server for c.test."""

import asyncio
import smtplib
import ssl
import threading
from contextlib import closing, contextmanager

import dns.zone

from support.machine import CA_BUNDLE
from twinseal.config import Endpoint
from twinseal_deploy.tls.certificates import make_authority, make_server_certificate
from twinseal_gateway.model import Reply
from twinseal_loadtest.testbed.network import enter_namespace
from twinseal_milter.smtp.server import SmtpService
from twinseal_sandbox.servers.nameserver import NameServer


class Internet:
    def __init__(self, directory, host):
        self.address, self.received = host.address, []
        self.greylisted = set()
        authority = make_authority(["test", "example.org", "outlook.com"])
        self.ca = authority.certificate_pem
        self.issue_certificate = lambda *names: make_server_certificate(authority, *names)
        self.issue_certificate("mx.c.test").save_files(directory, "internet")
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(directory / "internet.crt", directory / "internet.key")

        def check_recipient(address):
            if address in self.greylisted:
                return Reply(451, "4.7.1 Greylisted")
            return Reply(550, "5.1.1 Unknown") if address.startswith("nobody@") else None

        with enter_namespace(host.namespace):
            self.dns = NameServer(Endpoint(host.address, 53))
            self.loop = asyncio.new_event_loop()
            service = SmtpService(
                self._store_message, 2**31, check_recipient=check_recipient, tls=tls
            )
            self.loop.run_until_complete(service.listen(Endpoint(host.address, 25)))
        self.dns.records |= {("c.test", "MX"): "10 mx.c.test.", ("mx.c.test", "A"): host.address}
        threading.Thread(target=self.loop.run_forever, daemon=True).start()

    async def _store_message(self, mail):
        with mail.spool:
            mail.spool.seek(0)
            message = mail.spool.read()
        self.received += [(each, message) for each in mail.recipients]
        return [Reply(250, "2.0.0 OK")] * len(mail.recipients)

    def get_messages(self, address):
        return [message for to, message in self.received if to == address]

    def publish_zone(self, zone):
        parsed = dns.zone.from_text(f"$TTL 1\n{zone}", ".", relativize=False, check_origin=False)
        for name, _ttl, record in parsed.iterate_rdatas():
            text = b"".join(record.strings).decode() if record.rdtype == 16 else record.to_text()
            self.dns.records[str(name).rstrip("."), record.rdtype.name] = text

    def configure_machine(self, machine, names=()):
        """Make this host the DNS server and the only trusted CA of `machine`."""
        machine.configure_dns(self.address, names)
        machine.get_path(CA_BUNDLE).write_text(self.ca)


@contextmanager
def run_internet(directory, host):
    internet = Internet(directory, host)
    try:
        yield internet
    finally:
        internet.dns.stop()
        internet.loop.call_soon_threadsafe(internet.loop.stop)


def send_from_host(source, to_address, port, message, *recipients, sender, login=None, tls=None):
    """Send from the host `source`. With `login`, use STARTTLS and skip certificate checks."""
    with enter_namespace(source.namespace):
        client = smtplib.SMTP(to_address, port, "client.test", timeout=60)
    with closing(client):
        if login or tls:
            client.starttls(context=tls or ssl._create_unverified_context())
        if login:
            client.login(*login)
        return client.sendmail(sender, recipients, message)
