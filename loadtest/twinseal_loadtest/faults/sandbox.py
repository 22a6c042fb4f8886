"""A sandbox for fault injection: disks that can fill, two workers, and an SMTP proxy."""

import os
import subprocess
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import override

import tomlkit

from twinseal.address import get_domain
from twinseal.config import Endpoint
from twinseal.errors import LookupFailedError
from twinseal_deploy.tls.certificates import make_authority
from twinseal_loadtest.faults import accounts
from twinseal_loadtest.faults.disks import mount_disk
from twinseal_loadtest.faults.next_hop import SmtpProxy
from twinseal_loadtest.faults.silent_hosts import DnsProxy, serve_without_response
from twinseal_sandbox.account import get_server_account
from twinseal_sandbox.layout import HOME, OUTSIDE, PARTNER
from twinseal_sandbox.polling import wait_until
from twinseal_sandbox.programs import TWINSEAL, Daemon, allocate_endpoint
from twinseal_sandbox.sandbox import Sandbox, User
from twinseal_sandbox.servers.stub_mta import StubMta

RETRY_SECONDS = 2  # with less, Exim's queue runners take the CPU from a restarting gateway
# If the disk fills in a BDAT message's last block, Exim 4.96 sends no reply until this timeout.
_RECEIVE_TIMEOUT_SECONDS = 30
_ENROLMENT_TIMEOUT_SECONDS = 300


class FaultSandbox(Sandbox):
    """Configures the sites before their first start. `stack` owns all that it adds."""

    def __init__(self, directory: Path, mta: str, stack: ExitStack, seed: int) -> None:
        self.is_postfix = mta == "postfix"
        super().__init__(
            directory, use_exim=True, use_postfix=self.is_postfix, use_dovecot=self.is_postfix
        )
        self.smtp_proxy, self.web_endpoint = SmtpProxy(seed), allocate_endpoint()
        self.spool_disks: list[Path] = []
        self.has_namespaces = False
        self._stack = stack

    @property
    def link_store(self) -> Path:
        return self.home.directory / "data/links"

    @override
    def enrol_user(self, address: str) -> User:
        """Retry, since the first enrolment can time out on an overloaded machine."""
        enrol = partial(super().enrol_user, address)
        description, errors = f"the enrolment of {address}", (LookupFailedError,)
        return wait_until(
            enrol, description, _ENROLMENT_TIMEOUT_SECONDS, interval=5, retry_on=errors
        )

    @override
    def _start_services(self, is_new: bool) -> None:
        self._add_mailboxes()
        self._edit_settings()
        if self.has_namespaces:
            directories = [self.sites[domain].directory / "spool" for domain in (HOME, PARTNER)]
            directories += [self.home.postfix_queue] if self.is_postfix else []
            self.spool_disks = [self._stack.enter_context(mount_disk(d)) for d in directories]
            self._stack.enter_context(mount_disk(self.link_store))
        self.link_store.mkdir(parents=True, exist_ok=True)
        routes = {domain: allocate_endpoint() for domain in self.home.routes}
        for domain, endpoint in routes.items():
            self._stack.enter_context(
                self.smtp_proxy.start_proxy(endpoint, self.home.routes[domain])
            )
        # These bypass the proxy, which would count plaintext allowed by policy as a leak.
        for address in (accounts.SILENT_WKD, accounts.DOMAIN_KEY):
            routes[get_domain(address)] = _start_outside_domain(self._stack, self, address)
        self.sites[HOME] = replace(self.home, routes=routes)
        for domain in (HOME, PARTNER):
            self.sites[domain] = replace(
                self.sites[domain],
                retry_seconds=RETRY_SECONDS,
                receive_timeout_seconds=_RECEIVE_TIMEOUT_SECONDS,
            )
        self.tracker = self._create_tracker()
        (self.sites[PARTNER].directory / "tracker.toml").unlink()  # the audit reads only HOME's
        super()._start_services(is_new)
        if self.is_postfix:
            self._route_postfix(routes)

    def _add_mailboxes(self) -> None:
        members = [each for group in accounts.MEMBERS.values() for each in group]
        others = (accounts.NO_KEY_INSIDE, accounts.PINNED, accounts.PLAIN_SENDER, accounts.ARCHIVE)
        unusual = (accounts.TAGGED_ONLY, accounts.SILENT_OCSP, *accounts.NEEDS_READER)
        for address in (*members, *others, *unusual):
            self.add_user(address)
        # Postfix expands a group by its own tables. On Exim the gateway does, by the directory.
        lines = (
            f"{alias.partition('@')[0]}: {', '.join(group)}\n"
            for alias, group in accounts.MEMBERS.items()
            if self.is_postfix or alias != accounts.GROUP
        )
        (self.home.directory / "aliases").write_text("".join(lines))

    def _edit_settings(self) -> None:
        assert self.home.nameserver
        self.dns, dns_endpoint = DnsProxy(self.home.nameserver), allocate_endpoint()
        self._stack.enter_context(self.dns.listen(dns_endpoint))
        self._stack.enter_context(serve_without_response(self.web_endpoint))
        for domain in (HOME, PARTNER):
            (self.sites[domain].directory / "spool").mkdir(exist_ok=True)
            with self.edit_gateway_settings(domain) as settings:
                settings.update(nameserver=str(dns_endpoint), workers=2, spool="spool")
                settings.get("openpgp", {}).update(
                    wkd_port=self.web_endpoint.port, wkd_private_addresses=True, wkd_seconds=1
                )
                settings.get("smime", {}).update(private_responders=True, responder_seconds=1)
        path = self.home.directory / "keyserver.toml"
        document = tomlkit.parse(path.read_text())
        document["mails_per_address_hour"] = 1000
        document.setdefault("replies", {})["per_code_hour"] = 1_000_000
        path.write_text(document.as_string())

    def _create_tracker(self) -> Daemon:
        """A process, so that it can be killed and measured. tracker.toml would start a thread."""
        directory, environment = self.home.directory, dict(os.environ)
        path = (directory / "tracker.toml").rename(directory / "tracker-process.toml")
        document = tomlkit.parse(path.read_text())
        if self.is_postfix:
            document["command"] = [f"{directory}/postfix/postqueue"]
            environment["MAIL_CONFIG"] = f"{directory}/postfix"
            environment["LD_LIBRARY_PATH"] = f"{directory}/postfix/lib"
        else:
            uid, gid = get_server_account()  # Exim requires its caller to own exim.conf
            account = ["setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups"]
            exim = [f"{directory}/exim", "-C", f"{directory}/exim.conf"]
            document["command"] = exim if os.getuid() else [*account, *exim]
        path.write_text(document.as_string())
        command = [*TWINSEAL, "tracker", "--config", str(path)]
        return Daemon(command, None, directory / "log/tracker.log", env=environment)

    def _route_postfix(self, routes: dict[str, Endpoint]) -> None:
        """The sandbox's Postfix has only a relay host, which is that of OUTSIDE."""
        table = self.home.directory / "postfix/transport"
        table.write_text(
            "".join(f"{domain} smtp:[{mx.host}]:{mx.port}\n" for domain, mx in routes.items())
        )
        command = [str(self.home.postconf), "-e", f"transport_maps=texthash:{table}"]
        subprocess.run(command, check=True)
        self.mtas[HOME].reload()


def _start_outside_domain(stack: ExitStack, sandbox: Sandbox, address: str) -> Endpoint:
    """A plain mail server with a mailbox for `address`. Returns its MX endpoint."""
    name, _, domain = address.partition("@")
    template_site = sandbox.sites[OUTSIDE]
    site = replace(
        template_site, directory=template_site.directory.with_name(domain), domain=domain, routes={}
    )
    site = replace(
        site, mx=allocate_endpoint(), submission=allocate_endpoint(), reinject=allocate_endpoint()
    )
    site.directory.mkdir()
    site.write_certificate(make_authority([domain]))
    site.write_files()
    sandbox.users[address] = User(address, site.add_user(name), site.get_maildir(name), None)
    server = StubMta(site, filtered=False)
    stack.callback(server.stop)
    server.start()
    return site.mx
