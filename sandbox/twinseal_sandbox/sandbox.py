"""Three domains on loopback: a.test and b.test run Twinseal as partners, and c.test does not."""

import json
import os
import re
import signal
import ssl
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import tomlkit

from twinseal.address import get_domain
from twinseal.config import Endpoint
from twinseal.directory.admin import AdminClient
from twinseal.directory.client import DirectoryClient
from twinseal.directory.owner import KeyOwnerClient, attach_certificate
from twinseal.directory.pin import Pin
from twinseal.directory.settings import AdminSettings
from twinseal.io.background_writer import BackgroundWriter, WriteFunction
from twinseal.io.output import write_file
from twinseal.keys.files import save_keyring
from twinseal.keys.keyring import Keyring
from twinseal.keys.secret import SecretKey
from twinseal_deploy.site.model import Site
from twinseal_gateway.model import Reply
from twinseal_milter.smtp.client import Peer, SmtpClient
from twinseal_sandbox.account import chown_to_server_account
from twinseal_sandbox.errors import SandboxError
from twinseal_sandbox.layout import DOMAINS, HOME, PARTNER, lock_layout
from twinseal_sandbox.openpgp_user import make_openpgp_user
from twinseal_sandbox.polling import wait_until
from twinseal_sandbox.programs import (
    Daemon,
    MailServer,
    create_site_daemon,
    find_program,
    start_daemons,
)
from twinseal_sandbox.servers.dovecot import create_dovecot_daemon
from twinseal_sandbox.servers.exim import Exim, find_exim
from twinseal_sandbox.servers.nameserver import NameServer
from twinseal_sandbox.servers.postfix import Postfix, find_postfix
from twinseal_sandbox.servers.stub_mta import StubMta
from twinseal_sandbox.smime_user import make_smime_user
from twinseal_sandbox.tracker import run_tracker

_KEY_HOLDERS = ("alice@a.test", "bob@a.test")
_OPENPGP_USER = "dave@c.test"
_SMIME_USER = "frank@c.test"
_OTHERS = ("carol@b.test", _OPENPGP_USER, "erin@c.test", _SMIME_USER)


@dataclass(frozen=True)
class User:
    address: str
    password: str
    maildir: Path
    key: Path | None

    def list_messages(self) -> list[Path]:
        return list((self.maildir / "new").iterdir())

    def wait_for_mail(self, count: int = 1, timeout: float = 60) -> list[Path]:
        description = f"{count} message(s) to {self.address}"
        wait_until(lambda: len(self.list_messages()) >= count, description, timeout, interval=0.003)
        return self.list_messages()


class Sandbox:
    """A context manager. Exiting stops every service and keeps the files."""

    def __init__(
        self,
        directory: Path,
        *,
        use_exim: bool,
        use_dovecot: bool = True,
        use_postfix: bool = False,
        max_message_bytes: int = Site.max_message_bytes,
    ) -> None:
        self.directory = directory.resolve()
        self.ca = self.directory / "ca.crt"
        self.gnupg_home = self.directory / "dave.gnupg"
        self.smime_certificate = self.directory / "frank.crt"
        self.smime_key = self.directory / "frank.key"
        self._exim = find_exim() if use_exim else None
        self._postfix = find_postfix() if use_postfix else None  # replaces Exim for a.test
        self._dovecot = find_program("dovecot") if use_dovecot else None
        self._max_message_bytes = max_message_bytes
        self._services = ExitStack()
        self.sites: dict[str, Site] = {}
        self.users: dict[str, User] = {}
        self.gateways: dict[str, Daemon] = {}
        self.keyservers: dict[str, Daemon] = {}
        self.mtas: dict[str, MailServer] = {}
        self.imap: Endpoint | None = None

    def __enter__(self) -> Self:
        with self._services:
            layout = self._layout = self._services.enter_context(lock_layout(self.directory))
            (self.directory / "sandbox.json").unlink(missing_ok=True)
            layout.has_postfix = bool(self._postfix)
            layout.max_message_bytes = self._max_message_bytes
            self.sites = {domain: layout.build_site(domain) for domain in DOMAINS}
            if is_new := not layout.passwords:
                layout.write_sites()
                with self.edit_gateway_settings() as settings:
                    settings["smime"] = {}
                    settings["console_shows_codes"] = True
            for address in dict.fromkeys([*_KEY_HOLDERS, *_OTHERS, *layout.passwords]):
                self._register_user(address)
            self._start_services(is_new)
            for address in _KEY_HOLDERS if is_new else ():
                self.enrol_user(address)
            layout.save_layout()
            description = json.dumps(self._build_description(), indent=2) + "\n"
            write_file(self.directory / "sandbox.json", description, mode=0o600)
            self._services.callback((self.directory / "sandbox.json").unlink, missing_ok=True)
            self._services = self._services.pop_all()
        return self

    def __exit__(self, *_error: object) -> None:
        self._services.close()

    @property
    def home(self) -> Site:
        return self.sites[HOME]

    def create_admin_client(self, domain: str = HOME) -> AdminClient:
        return AdminClient(AdminSettings.load(self.sites[domain].directory / "admin.toml"))

    def get_pin(self, domain: str = HOME) -> Pin:
        return self.create_admin_client(domain).pin

    def add_user(self, address: str) -> User:
        """Create a mailbox and a login for `address`, with no key."""
        user = self._register_user(address)
        chown_to_server_account(user.maildir)
        if mta := self.mtas.get(get_domain(address)):
            mta.reload()
        self._layout.save_layout()
        return user

    def enrol_user(self, address: str) -> User:
        """Generate a key for `address` and enrol it with the mailed code."""
        user, key = self.users[address], SecretKey.generate(address)
        client = DirectoryClient(self.get_pin(get_domain(address)))
        owner, existing_mail = KeyOwnerClient(client, key), set(user.list_messages())
        message_id = owner.request_code()
        mail = set(user.wait_for_mail(len(existing_mail) + 1)) - existing_mail
        if not (certificate := owner.confirm_enrolment(owner.find_code(mail, message_id) or "")):
            raise SandboxError(f"{address} already has a key")
        for path in mail:
            path.unlink()
        pin = replace(client.pin, document=client.refresh_document().raw)
        save_keyring(
            self._get_key_path(address),
            pin.add_to_keyring(Keyring((attach_certificate(key, certificate),))),
        )
        return self._register_user(address)

    @contextmanager
    def edit_gateway_settings(self, domain: str = HOME) -> Iterator[dict[str, Any]]:
        """Yield gateway.toml's document, and save it on exit. The gateway is not reloaded."""
        path = self.sites[domain].directory / "gateway.toml"
        settings = tomlkit.parse(path.read_text())
        yield settings
        path.write_text(settings.as_string())

    def set_policy(self, rules: str, domain: str = HOME) -> None:
        """Replace `[senders]`, the rules and the content rules, and wait for the gateway's reload.

        `rules` is TOML. Its keys before the first table header belong to `[senders]`.
        """
        with self.edit_gateway_settings(domain) as settings:
            settings.pop("rule", None)
            settings.pop("content_rule", None)
            settings.update(tomllib.loads(f"[senders]\n{rules}"))
        gateway = self.gateways[domain]
        log_offset = gateway.log.stat().st_size
        os.kill(gateway.pid, signal.SIGHUP)

        def find_reload_result() -> re.Match[bytes] | None:
            os.kill(gateway.pid, 0)  # raises if the gateway no longer exists
            return re.search(rb"reloaded|kept the old.*", gateway.log.read_bytes()[log_offset:])

        result = wait_until(find_reload_result, "the gateway's reload", 120, interval=0.01)
        if result[0] != b"reloaded":
            raise SandboxError(result[0].decode())

    def submit_message(
        self, author: str, recipients: Sequence[str], message: Iterable[bytes]
    ) -> dict[str, Reply]:
        """Send as a mail client would: STARTTLS, a login, then BDAT."""

        def write_to(write: WriteFunction) -> None:
            with BackgroundWriter() as writer:
                writer.write_all(message, write)

        tls = ssl.create_default_context(cafile=self.ca)
        submission = self.sites[get_domain(author)].submission
        client = SmtpClient(Peer(submission, author, self.users[author].password, tls=tls))
        try:
            return client.send_message(author, recipients, write_to)
        finally:
            client.close()

    def _get_key_path(self, address: str) -> Path:
        return self.directory / f"{address}.key"

    def _register_user(self, address: str) -> User:
        name, _, domain = address.rpartition("@")
        site, passwords, key = (
            self.sites[domain],
            self._layout.passwords,
            self._get_key_path(address),
        )
        if address not in passwords:
            passwords[address] = site.add_user(name)
        user = User(
            address, passwords[address], site.get_maildir(name), key if key.exists() else None
        )
        self.users[address] = user
        return user

    def _start_services(self, is_new: bool) -> None:
        self.nameserver = NameServer(self._layout.get_endpoint("nameserver"))
        self._services.callback(self.nameserver.stop)
        sasl = self._layout.get_endpoint("sasl")
        for domain in (HOME, PARTNER):
            site = self.sites[domain]
            self.nameserver.records |= {
                (name, "TXT"): text
                for each in site.domains
                for name, text in site.get_dkim_records(each).items()
            }
            # Its other ports are bound before it can answer.
            self.keyservers[domain] = create_site_daemon("keyserver", site, site.keyserver_metrics)
            self.gateways[domain] = create_site_daemon("gateway", site, site.metrics)
            if self._postfix and domain == HOME:
                self.mtas[domain] = Postfix(self._postfix, site, sasl)
            elif self._exim:
                self.mtas[domain] = Exim(self._exim, site)
        mail_servers: list[Daemon] = [*self.mtas.values()]
        if self._dovecot:
            self.imap = self._layout.get_endpoint("imap")
            imap_server = create_dovecot_daemon(self._dovecot, self.sites[HOME], self.imap, sasl)
            mail_servers.append(self._services.enter_context(imap_server))
        chown_to_server_account(self._layout.servers)
        for domain in self.sites.keys() - self.mtas.keys():
            stub_mta = StubMta(self.sites[domain], filtered=domain in self.gateways)
            self._services.callback(stub_mta.stop)
            stub_mta.start()
        start_daemons(self._services, [*self.keyservers.values(), *mail_servers])
        if is_new:  # a server's first response is slow, and a partner's timeout is short
            self.create_admin_client(PARTNER).list_items("waiting")
        for domain, partner in ((HOME, PARTNER), (PARTNER, HOME)) if is_new else ():
            self.create_admin_client(domain).add_partner(partner, self.get_pin(partner))
        if is_new and self.sites[HOME].has_gnupg:
            key = make_openpgp_user(self.gnupg_home, _OPENPGP_USER)
            for domain in self.gateways:
                self.create_admin_client(domain).post_update(
                    "openpgp/imports", record=key.to_json()
                )
        if is_new:
            record = make_smime_user(self.smime_certificate, self.smime_key, _SMIME_USER)
            self.create_admin_client().post_update("smime/imports", **record.to_json())
        start_daemons(self._services, list(self.gateways.values()))
        for domain in self.gateways:
            if ((directory := self.sites[domain].directory) / "tracker.toml").exists():
                mta = self.mtas[domain].create_tracked_mta() if domain in self.mtas else None
                self._services.enter_context(run_tracker(directory, mta))

    def _build_description(self) -> dict[str, object]:
        home, pin = self.sites[HOME], self.get_pin()
        users = {
            user.address: {"password": user.password, "maildir": str(user.maildir)}
            | ({"key": str(user.key)} if user.key else {})
            for user in self.users.values()
        }
        if self.gnupg_home.exists():
            users[_OPENPGP_USER]["gnupg_home"] = str(self.gnupg_home)
        if self.smime_key.exists():
            users[_SMIME_USER]["smime_certificate"] = str(self.smime_certificate)
            users[_SMIME_USER]["smime_key"] = str(self.smime_key)
        return {
            "submission": str(home.submission),
            "mx": str(home.mx),
            **({"imap": str(self.imap)} if self.imap else {}),
            "ca": str(self.ca),
            "keyserver": pin.url,
            "fingerprint": pin.fingerprint,
            "admin": str(home.directory / "admin.toml"),
            "console": f"https://{home.console}",
            "console_token": AdminSettings.load(home.directory / "admin.toml").token,
            "metrics": f"http://{home.metrics}/metrics",
            "users": users,
        }
